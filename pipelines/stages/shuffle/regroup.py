"""`regrouping` cuts sorted runs into even parts by key, and hands each part, in order, to one task.

A task reads from about `FAN_IN` layers at most. Where there are more, rounds first merge that many into one, as an
external sort does. So the pieces that are read stay large, and their number grows in proportion to the data.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import Phase, Stage, result_of
from recprep.pipelines.stages.shuffle import group as groups
from recprep.pipelines.stages.shuffle import runs, used_up
from recprep.pipelines.stages.shuffle.group import Group, Grouped, shelved_layer
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged
from recprep.pipelines.stages.shuffle.pages import Page, count_layers
from recprep.pipelines.stages.shuffle.runs import Run
from recprep.pipelines.stages.sums import Sum

_SMALL_JOB_BYTES = 2 << 30
"""Rows that take less in memory make too few runs to repay a round."""
_ONE_ROUND_TIMES = 1536
"""So many times as much makes 65,536 runs, which one round merges 256 at a time."""
EXPANSION = 32
"""Rows may take this many times as much in memory as in their files."""
_MANY_PARTS, _MOST_GROWTH = 8192, 8


class Part(NamedTuple):
    group: str
    number: int
    group_bytes: int
    batches: Iterator[pa.RecordBatch]
    """Read on demand, and each of a bounded size. Rows with equal keys are in the order of their runs."""


Count = Callable[[Job, Group], int]
Task = Callable[[Job, Part], Sum | None]


def regrouping(
    job: Job, source: str, name: str, count: Count, task: Task, result: type[Sum], finish: Callable[[Job, Any], Any]
) -> list[Stage]:
    """Its last phase's tasks are the parts of the groups that the phase `source` finished with."""
    parts = partial(_list_parts, source, count), partial(_read, source, task)
    return [*merging(job, source), [Phase(name, *parts, result, partial(_finish, source, finish))]]


def merging(job: Job, source: str) -> list[Stage]:
    """The rounds over the groups that the phase `source` finished with. `merged_groups` gives the outcome."""
    rounds = enumerate(_phases(job, source)[1:])
    return [[Phase(name, _list_merges, _merge, Merged, _gather).given(source, done)] for done, name in rounds]


def merged_groups(job: Job, source: str) -> dict[str, Group]:
    return _groups(job, source, -1)


def discard_groups(job: Job, source: str) -> None:
    """For the end of the last phase that reads them."""
    used_up.discard(
        job.attempt, source, (layer for each in merged_groups(job, source).values() for layer in each.layers)
    )


def rounds_of(job: Job) -> int:
    """The graph is built before any row is read, so the size of the files decides. Only a tiny job has none."""
    stored = job.input_bytes + sum(table.size for table in job.tables.values())
    most = stored * EXPANSION if job.input_bytes else math.inf
    return 0 if most < _SMALL_JOB_BYTES else 1 if most < _SMALL_JOB_BYTES * _ONE_ROUND_TIMES else 2


def is_large_job(job: Job) -> bool:
    """Whether it may have enough work to share out even what a small job leaves to one task."""
    return bool(rounds_of(job))


def count_parts(size: int, part: int, whole: int | None = None) -> int:
    """For `size` bytes in parts of about `part`. They are larger where the `whole` would make very many tasks."""
    return math.ceil(size / min(max((whole or size) / _MANY_PARTS, part), _MOST_GROWTH * part))


def _groups(job: Job, source: str, rounds: int) -> dict[str, Group]:
    """After so many rounds."""
    return result_of(job, _phases(job, source)[rounds]).groups


def _phases(job: Job, source: str) -> list[str]:
    return [source, *(f"{source}-round-{number + 1}" for number in range(rounds_of(job)))]


class Merge(NamedTuple):
    group: str
    layers: range
    keys: KeyRange


class NewLayer(Sum):
    runs: list[Run | Page] = []

    def shelve(self, stem: str) -> None:
        self.runs = shelved_layer(stem, self.runs)


class Merged(Sum):
    layers: dict[str, dict[int, NewLayer]] = {}
    """By group, and by the first of the layers that were merged."""


def plan_merges(name: str, group: Group, rounds: int) -> Iterator[Merge]:
    """The tasks of the first of `rounds`, after which a part can be read from all the layers that are left."""
    ends = np.cumsum([0, *map(count_layers, group.layers)])
    fan_in = max(groups.FAN_IN, math.ceil(ends[-1] ** (1 / (rounds + 1))))
    bundles = round(ends[-1] / fan_in) if group.bytes >= _SMALL_JOB_BYTES else 1
    if bundles < 2:
        return
    ranges = cache(group.ranges)
    for start, stop in pairwise(np.unique(ends.searchsorted(np.arange(bundles + 1) * ends[-1] // bundles)).tolist()):
        size = sum(each.bytes for layer in group.layers[start:stop] for each in layer)
        for keys in ranges(count_parts(size, runs.RUN_BYTES, group.bytes)):
            yield Merge(name, range(start, stop), keys)


def _list_merges(source: str, done: int, job: Job) -> Iterator[Merge]:
    for name, group in _groups(job, source, done).items():
        yield from plan_merges(name, group, rounds_of(job) - done)


def _merge(source: str, done: int, job: Job, merge: Merge) -> Merged:
    layers = _groups(job, source, done)[merge.group].layers[merge.layers.start : merge.layers.stop]
    stem = job.path("merged", f"{source}-{done + 1}", merge.group, f"{merge.layers.start}-{merge.keys.low}")
    found = [runs.write_run(f"{stem}-{number}", rows) for number, rows in enumerate(merged(layers, merge.keys))]
    layer = NewLayer(runs=[replace(run, histogram="") for run in found])
    return Merged(layers={merge.group: {merge.layers.start: layer}})


def _gather(source: str, done: int, job: Job, total: Merged) -> Grouped:
    found = dict(_groups(job, source, done))
    used_up.discard(job.attempt, f"{source}-{done}", [layer for name in total.layers for layer in found[name].layers])
    for name, layers in total.layers.items():
        found[name] = found[name].model_copy(update={"layers": [layer.runs for layer in layers.values()]})
    return Grouped(groups=found)


def _list_parts(source: str, count: Count, job: Job) -> Iterator[tuple[str, int, KeyRange]]:
    for name, group in merged_groups(job, source).items():
        yield from ((name, number, keys) for number, keys in enumerate(group.ranges(count(job, group))))


def _read(source: str, task: Task, job: Job, part: tuple[str, int, KeyRange]) -> Any:
    name, number, keys = part
    group = merged_groups(job, source)[name]
    return task(job, Part(name, number, group.bytes, merged(group.layers, keys)))


def _finish(source: str, finish: Callable[[Job, Any], Any], job: Job, total: Sum) -> Any:
    result = finish(job, total)
    discard_groups(job, source)
    return result
