"""Benchmark suites. `python -m benchmarks --help` lists them."""
