"""A model of a job of 10 TB on many workers, from the tasks of the real graph on a store that adds 50 ms a request."""

import math
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks import contenders, scaled_job
from benchmarks.slow_store import Account, SlowStore
from recprep.pipelines.stages import phase

_FILES, _SHRUNK, _SIZES = 100_000, 8192, (600, 1200, 1800)
_CREW = 32
"""The shrunk jobs' crews are smaller, so that each of their phases has several."""
_WHOLE_FILES, _USERS = 2, 2_000_000


class Timed(NamedTuple):
    """At 10 TB."""

    serial: float
    tasks: float
    work: float
    """The seconds of all its tasks."""
    requests: float

    def seconds(self, workers: int) -> float:
        """The last wave of tasks takes as long as a full one."""
        return self.serial + (math.ceil(self.tasks / workers) * self.work / self.tasks if self.tasks else 0)


def main(scale: float, workdir: Path) -> None:
    if not contenders.wanted("recprep"):
        return
    sizes = [max(round(size * scale), size // 200) for size in _SIZES]
    # The first job compiles its kernels, and pays for importing TensorFlow as a real job's last task does.
    first, whole = _measure(1, 100, _USERS), _measure(_WHOLE_FILES, round(1 / min(scale, 1)), _USERS)
    whole.serial["export and report"].cpu += first.serial["export and report"].cpu
    shrunk = [_measure(files, _SHRUNK, 1000, _CREW) for files in sizes]
    of_whole_crews = _measure(sizes[0], _SHRUNK, 1000)
    names = dict.fromkeys(name for spent in (shrunk[-1], whole) for name in (*spent.serial, *spent.tasks))
    stages = {name: _at_full_size(name, whole, sizes, shrunk) for name in names}
    # Each phase ends only once its last crew is added up.
    slowest = max((each.seconds for each in of_whole_crews.tasks.get(scaled_job.CREWS, ())), default=0)
    for name, stage in stages.items():
        if stage.tasks > phase.CREW and name not in (scaled_job.CREWS, "deleting", "moving shards"):
            stages[name] = stage._replace(serial=stage.serial + slowest)
    for name, stage in list(stages.items()):
        if name.endswith("round-1"):  # These sizes need no second round, which does what the first does.
            stages[name.replace("round-1", "round-2")] = stage
    print(f"{'':32}{'tasks':>10}{'requests':>14}{'worker-hours':>14}{'serial s':>10}{'1,000 workers':>15}")
    for name, stage in stages.items():
        counts = f"{stage.tasks:>10,.0f}{stage.requests:>14,.0f}{stage.work / 3600:>14.1f}"
        print(f"  {name:30}{counts}{stage.serial:>10.1f}{stage.seconds(1000):>15.0f}")
    serial = sum(stage.serial for stage in stages.values())
    few, many = (sum(stage.seconds(workers) for stage in stages.values()) for workers in (100, 1000))
    print(f"{shrunk[-1].barriers} barriers; {few:,.0f} s on 100 workers, and {many:,.0f} s on 1,000")
    print(f"Serial: {serial:.0f} s, {serial / many:.1%} (goal: under 5%). Speed-up: {few / many:.1f}× (goal: 8×)")


def _measure(files: int, shrunk: int, users: int, crew: int = phase.CREW) -> scaled_job.Spent:
    store = SlowStore()
    with store.in_use(), scaled_job.as_a_large_job(shrunk), mock.patch.object(phase, "CREW", crew):
        spent = scaled_job.run(scaled_job.write_logs(store, files, shrunk, users), workers=1)
    tasks = [account for some in spent.tasks.values() for account in some]
    serial, requests = sum(account.seconds for account in spent.serial.values()), sum(each.requests for each in tasks)
    print(f"{files:,} files: {len(tasks):,} tasks, {requests:,} requests, {serial:.1f} s serial", flush=True)
    return spent


def _at_full_size(name: str, whole: scaled_job.Spent, sizes: list[int], shrunk: list[scaled_job.Spent]) -> Timed:
    """The shrunk jobs tell what grows with the number of files, and the whole one what grows with their bytes."""

    def grown(values: list[float]) -> float:
        fewer = _CREW / phase.CREW if name == scaled_job.OF_CREWS else 1
        return max(np.polyfit(sizes, values, 1)[0], 0) * _FILES * fewer

    serial = [spent.serial.get(name, Account()).seconds for spent in (whole, *shrunk)]
    alone = max(serial) + grown(serial[1:])
    (fewest, *_, most), of_whole = (spent.tasks.get(name, []) for spent in shrunk), whole.tasks.get(name, [])
    if len(most) <= len(fewest):  # Its work does not grow, so it is all that the workers wait for.
        return Timed(alone + max((each.seconds for each in of_whole), default=0), 0, 0, 0)
    times = _FILES / sizes[-1]
    cpu = sum(each.cpu for each in most) * times
    if not name.endswith("-thinned"):  # `top_k` bounds its rows.
        cpu = max(cpu, sum(each.cpu for each in of_whole) * _FILES / _WHOLE_FILES)
    waited, requests = sum(each.waited for each in most) * times, sum(each.requests for each in most) * times
    return Timed(alone, len(most) * times, cpu + waited, requests)
