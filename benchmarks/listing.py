"""A model of the command's time before a job starts, for many input files on a store that adds 50 ms a request."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from benchmarks import contenders, scaled_job
from benchmarks.slow_store import ROOT, Account, SlowStore, charging
from recprep.pipelines import storage
from recprep.pipelines.job.driver import run_job
from recprep.pipelines.job.spec import JobSpec

_FILES = (1000, 100_000, 1_000_000)
_LAYOUTS: dict[str, Callable[[int], str]] = {
    "one folder": lambda number: f"part-{number:07}.csv",
    "100 a folder": lambda number: f"{number // 100:05}/{number:07}.csv",
}


class _Launched(Exception):
    """The command has done all that comes before the job's first task."""


class _NoCluster(scaled_job.Cluster):
    def run(self, *_: Any) -> NoReturn:
        raise _Launched


def main(scale: float, workdir: Path) -> None:
    if not contenders.wanted("recprep"):
        return
    _measure(1, _LAYOUTS["one folder"])  # It pays for the imports.
    print(f"{'':14}{'files':>10}{'requests':>10}{'waiting s':>11}{'CPU s':>8}{'in all':>8}")
    for layout, name in _LAYOUTS.items():
        for files in (max(round(count * scale), 1) for count in _FILES):
            spent = _measure(files, name)
            times = f"{spent.waited:>11.1f}{spent.cpu:>8.1f}{spent.seconds:>8.1f}"
            print(f"{layout:14}{files:>10,}{spent.requests:>10,}{times}", flush=True)


def _measure(files: int, name: Callable[[int], str]) -> Account:
    store, spent = SlowStore(), Account()
    with store.in_use():
        config = scaled_job.write_logs(store, 1, shrunk=8192, users=100)
        content = storage.read(next(storage.walk(config["inputs"])).path)
        config["inputs"] = f"{ROOT}/views-of-many-files"
        for number in range(files):
            store.hold(f"{config['inputs']}/{name(number)}", content)
        with charging(spent), contextlib.suppress(_Launched):
            spec = JobSpec.of(config, None).with_files(scaled_job.OUTPUT)
            run_job(spec, scaled_job.OUTPUT, _NoCluster(1), overwrite=False, rows=None, listener=None)
    return spent
