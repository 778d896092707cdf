"""The workloads' jobs, written without recprep. Run one as `python -m benchmarks.peers.NAME CONFIG OUTPUT`."""
