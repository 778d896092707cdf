"""The shuffled narrow job on Dask and on Prism against the local one."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import contenders, job_table, measure, workloads

_BIN = Path(sys.executable).parent
_SCHEDULER, _PRISM, _POOL = 8786, 8099, 50000
_TINY_ROWS = 1000


def main(scale: float, workdir: Path) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        # Prism and Beam's worker pool listen on every interface, so the suite starts again in a network of its own.
        again = [sys.executable, "-m", "benchmarks", "cluster", "--scale", str(scale), "--workdir", workdir]
        if subprocess.run([Path(__file__).parents[1] / ".ci/cluster", "exec", *again]).returncode:
            raise measure.BenchmarkError("see above")
        return
    if not contenders.wanted("recprep"):
        return
    rows = max(_TINY_ROWS, round(workloads.NARROW_ROWS * scale))
    tiny, whole = (workloads.with_output(workloads.narrow(workdir, n), shuffle=True) for n in (_TINY_ROWS, rows))
    job_table.heading(f"{rows:,} rows, shuffled")
    local = None
    for name, cluster, goal in (("local", _local, ""), ("Dask", _dask, "1.5×"), ("Prism", _prism, "2×")):
        with cluster() as (flags, servers), _peaks(servers) as peaks:
            contenders.recprep(tiny, _TINY_ROWS, *flags)
            start_up = contenders.recprep(tiny, _TINY_ROWS, *flags).seconds
            result = contenders.recprep(whole, rows, *flags)
        net = result.seconds - start_up
        local = net if local is None else local
        ratio = f"{net / local:.2f}× time" if min(net, local) > 1 else "too short"
        job_table.row(name, result, ratio, goal and f"at most {goal}, start-up aside; under 1.5 GB a worker")
        memory = "".join(f"; {server} {peak / 1e6:,.0f} MB" for server, peak in peaks.items())
        print(f"    start-up {start_up:.2f} s{memory}", flush=True)


Cluster = Iterator[tuple[list[str], dict[str, int]]]
"""A job's flags, and the servers' process ids by name."""


@contextlib.contextmanager
def _local() -> Cluster:
    yield ["--workers", "2"], {}


@contextlib.contextmanager
def _dask() -> Cluster:
    import distributed

    address = f"tcp://127.0.0.1:{_SCHEDULER}"
    flags = "--nworkers 2 --nthreads 1 --no-dashboard --preload recprep.pipelines.runners.own_process"
    with (
        _server(_SCHEDULER, _BIN / "dask", "scheduler", "--host", "127.0.0.1", "--no-dashboard") as scheduler,
        _server(_SCHEDULER, _BIN / "dask", "worker", address, *flags.split()) as workers,
    ):
        with distributed.Client(address) as client:
            client.wait_for_workers(2, 120)
        flags = f"--runner DaskRunner --dask_client_address {address} --shared_filesystem"
        yield flags.split(), {"scheduler": scheduler, "largest worker": workers}


@contextlib.contextmanager
def _prism() -> Cluster:
    pool = sys.executable, "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port", _POOL
    flags = f"--runner PortableRunner --job_endpoint localhost:{_PRISM} --shared_filesystem"
    flags += f" --environment_type EXTERNAL --environment_config localhost:{_POOL}"
    with (
        _server(_PRISM, "prism", "--job_port", _PRISM, "--serve_http=false") as prism,
        _server(_POOL, *pool) as workers,
    ):
        yield flags.split(), {"Prism": prism, "its one worker process": workers}


@contextlib.contextmanager
def _server(port: int, *command: object) -> Iterator[int]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet) as process:
        try:
            _wait(lambda: process.poll() is not None or _listens(port))
            if process.poll() is not None:
                raise measure.BenchmarkError(f"{command[0]} did not start")
            yield process.pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def _wait(condition: Callable[[], bool]) -> None:
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    raise measure.BenchmarkError("a server did not start in two minutes")


@contextlib.contextmanager
def _peaks(servers: dict[str, int]) -> Iterator[dict[str, int]]:
    """The peak memory of each server's largest process. Prism's worker ends with its job, so they are sampled."""
    import psutil

    peaks, ended = dict.fromkeys(servers, 0), threading.Event()

    def sample() -> None:
        while not ended.wait(0.5):
            for name, pid in servers.items():
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
                        kilobytes = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                        peaks[name] = max(peaks[name], int(kilobytes) << 10)

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield peaks
    finally:
        ended.set()
        sampler.join()
