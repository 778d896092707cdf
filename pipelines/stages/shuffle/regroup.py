"""`Regroup` cuts sorted runs into even parts by key, and hands each part, in order, to one task.

A task reads from about `FAN_IN` runs at most. Where there are more, rounds first merge that many layers into one, as an
external sort does. So the pieces that are read stay large, and their number grows in proportion to the data.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import Finish, Phase, result_of
from recprep.pipelines.stages.shuffle import runs
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged
from recprep.pipelines.stages.shuffle.runs import Run

FAN_IN = 64
_ROUNDS = 2
_SMALL_JOB_BYTES = 2 << 30
"""Rows that take less in memory make too few runs to repay a round."""
_EXPANSION = 32
"""Rows may take this many times as much in memory as in their files."""


class Group(BaseModel):
    """The runs of the rows that are sorted together."""

    layers: list[list[Run]] = []
    histogram: list[int] = []
    """Empty for rows without keys, which stay in the order of their runs."""
    rows: int = 0
    bytes: int = 0

    def add(self, found: Iterable[Run]) -> None:
        for run in found:
            if run.histogram:
                self.histogram = np.add(run.counts(), self.histogram or 0).tolist()
                self.layers.append([replace(run, histogram="")])
            else:
                self.layers = self.layers or [[]]
                self.layers[0].append(replace(run, low=self.rows, high=self.rows + run.high))
            self.rows, self.bytes = self.rows + run.rows, self.bytes + run.bytes

    def ranges(self, count: int) -> list[KeyRange]:
        """About equally many rows each. A key is never divided, so a range may have none."""
        numbers = [part * self.rows // count for part in range(1, count)]
        bounds = runs.even_bounds(self.histogram, count) if self.histogram else numbers
        return [KeyRange(*ends) for ends in pairwise([None, *bounds, None])] if count else []


class Grouped(BaseModel):
    """The base of what the phase before a `Regroup` finishes with."""

    groups: dict[str, Group] = {}

    def add_runs(self, group: str, found: Iterable[Run]) -> None:
        self.groups.setdefault(group, Group()).add(found)


class Part(NamedTuple):
    group: str
    number: int
    group_bytes: int
    batches: Iterator[pa.RecordBatch]
    """Read on demand, and each of a bounded size. Rows with equal keys are in the order of their runs."""


Count = Callable[[Job, Group], int]
Task = Callable[[Job, Part], BaseModel | None]


@beam.ptransform_fn
def Regroup(
    previous: beam.PCollection, job: Job, source: str, name: str, count: Count, task: Task, finish: Finish
) -> beam.PCollection:
    """A `Phase` whose tasks are the parts of the groups that the phase `source` finished with."""
    parts = partial(_list_parts, source, count), partial(_read, source, task)
    return previous | MergeRuns(job, source) | "Parts" >> Phase(job, name, *parts, finish)


@beam.ptransform_fn
def MergeRuns(previous: beam.PCollection, job: Job, source: str) -> beam.PCollection:
    """The rounds over the groups that the phase `source` finished with. Read them through `merged_groups` after it."""
    for number, name in enumerate(_phases(job, source)[1:]):
        steps = (partial(step, source, number) for step in (_list_merges, _merge, _gather))
        previous = previous | f"Round {number + 1}" >> Phase(job, name, *steps)
    return previous


def merged_groups(job: Job, source: str) -> dict[str, Group]:
    return _groups(job, source, -1)


def _groups(job: Job, source: str, rounds: int) -> dict[str, Group]:
    """After so many rounds. A worker lets go of the earlier lists of runs, which are large in a large job."""
    for earlier in (phases := _phases(job, source))[:rounds]:
        job.forget(f"{earlier}.all")
    return result_of(job, phases[rounds]).groups


def _phases(job: Job, source: str) -> list[str]:
    """`source` and its rounds. The graph is built before any row is read, and only a tiny job's has none."""
    stored = job.input_bytes + sum(table.size for table in job.tables.values())
    most = stored * _EXPANSION if job.input_bytes else math.inf
    rounds = 0 if most < _SMALL_JOB_BYTES else 1 if most < _SMALL_JOB_BYTES * FAN_IN else _ROUNDS
    return [source, *(f"{source}-round-{number + 1}" for number in range(rounds))]


class Merge(NamedTuple):
    group: str
    layers: range
    keys: KeyRange


class Merged(BaseModel):
    group: str
    first_layer: int
    runs: list[Run]


def plan_merges(name: str, group: Group, rounds: int) -> Iterator[Merge]:
    """The tasks of the first of `rounds`, after which a part can be read from all the layers that are left."""
    fan_in = max(FAN_IN, math.ceil(len(group.layers) ** (1 / (rounds + 1))))
    bundles = round(len(group.layers) / fan_in) if group.bytes >= _SMALL_JOB_BYTES else 1
    for start, stop in pairwise(n * len(group.layers) // bundles for n in range(bundles + 1)) if bundles > 1 else ():
        size = sum(run.bytes for layer in group.layers[start:stop] for run in layer)
        yield from (Merge(name, range(start, stop), keys) for keys in group.ranges(math.ceil(size / runs.RUN_BYTES)))


def _list_merges(source: str, done: int, job: Job) -> Iterator[Merge]:
    for name, group in _groups(job, source, done).items():
        yield from plan_merges(name, group, len(_phases(job, source)) - 1 - done)


def _merge(source: str, done: int, job: Job, merge: Merge) -> Merged:
    layers = _groups(job, source, done)[merge.group].layers[merge.layers.start : merge.layers.stop]
    stem = job.path("merged", f"{source}-{done + 1}", merge.group, f"{merge.layers.start}-{merge.keys.low}")
    found = [runs.write_run(f"{stem}-{number}", rows) for number, rows in enumerate(merged(layers, merge.keys))]
    found = [replace(run, histogram="") for run in found]
    return Merged(group=merge.group, first_layer=merge.layers.start, runs=found)


def _gather(source: str, done: int, job: Job, results: Iterator[Merged]) -> Grouped:
    groups, layers = dict(_groups(job, source, done)), dict[str, dict[int, list[Run]]]()
    for result in results:
        layers.setdefault(result.group, {}).setdefault(result.first_layer, []).extend(result.runs)
    for name, merged_layers in layers.items():
        # Every merge has its record by now, so none reads these again, even if this task is repeated.
        paths = (run.path for layer in groups[name].layers for run in layer)
        job.attempt.delete(path for path in paths if path.startswith(job.path("")))
        groups[name] = groups[name].model_copy(update={"layers": list(merged_layers.values())})
    return Grouped(groups=groups)


def _list_parts(source: str, count: Count, job: Job) -> Iterator[tuple[str, int, KeyRange]]:
    for name, group in merged_groups(job, source).items():
        yield from ((name, number, keys) for number, keys in enumerate(group.ranges(count(job, group))))


def _read(source: str, task: Task, job: Job, part: tuple[str, int, KeyRange]) -> Any:
    name, number, keys = part
    group = merged_groups(job, source)[name]
    return task(job, Part(name, number, group.bytes, merged(group.layers, keys)))
