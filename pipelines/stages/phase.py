"""The one shape of every stage: list the tasks, do each once on some worker, and add up the results.

Rows lie in the job's folder, and an element only names a task. So the graph is a straight chain of `FlatMap`s and
`GroupByKey`s, which every runner has, and what a runner holds does not grow with the rows.

Many tasks are divided into crews. The task that completes a crew adds up its results, so the task that ends the phase
reads one record for each crew.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.runners import lanes
from recprep.pipelines.runners.failures import DamagedWork
from recprep.pipelines.runners.job import Job
from recprep.pipelines.runners.processes import run_task
from recprep.pipelines.stages.shuffle import used_up
from recprep.pipelines.stages.sums import Sum

CREW = 256
PAGES = "pages"
_READ_AHEAD = 32  # A wide table's result takes megabytes.


@dataclass(frozen=True)
class Phase:
    """Once it has run, `result_of(job, name)` is what `finish` returned."""

    name: str
    tasks: Callable[..., Iterable[Any]]
    """Takes the job. They must be the same each time."""
    work: Callable[..., Sum | None]
    """Takes the job and a task."""
    result: type[Sum] = Sum
    """What `work` returns. The results are added up in the order of the tasks."""
    finish: Callable[..., BaseModel | None] = lambda job, total: total
    """Takes the job and the total of the results."""
    is_light: bool = False
    """Whether it is known to have so little work that one task can do it all, and no barrier is needed."""

    def given(self, *arguments: Any) -> "Phase":
        """For functions that take these `arguments` before the job."""
        tasks, work = partial(self.tasks, *arguments), partial(self.work, *arguments)
        return replace(self, tasks=tasks, work=work, finish=partial(self.finish, *arguments))


Stage = Sequence[Phase]
"""Phases that do not depend on each other, and share their barriers."""


def light(stages: Iterable[Stage]) -> list[Stage]:
    """For stages that are known to have no work."""
    return [[replace(phase, is_light=True) for phase in phases] for phases in stages]


def ending_together(*chains: Sequence[Stage]) -> list[Stage]:
    """Independent chains of stages as one, in which their last stages share a barrier, and so on backwards."""
    stages: list[list[Phase]] = [[] for _ in range(max(map(len, chains)))]
    for own in chains:
        for at, phases in enumerate(own, len(stages) - len(own)):
            stages[at] += phases
    return [*stages]


@beam.ptransform_fn
def Start(pipeline: beam.Pipeline, job: Job) -> beam.PCollection:
    """The one element that a chain of stages starts with. Dask runs a chain as wide as its first `Create`."""
    width = len(job.lanes) if job.remote and job.lanes else 1
    return pipeline | beam.Create(range(width)) | "First" >> beam.Filter(lambda lane: not lane)


@beam.ptransform_fn
def InTurn(previous: beam.PCollection, job: Job, stages: Sequence[Stage]) -> beam.PCollection:
    """Runs the stages one after the other. It starts with the one element of `previous`, and gives one."""
    for phases in filter(None, stages):
        label = ", ".join(phase.name for phase in phases)
        if all(phase.is_light for phase in phases):
            previous |= label >> beam.ParDo(_Step(_run_alone, job, phases))
        else:
            previous |= label >> _Spread(job, phases)
    return previous


@beam.ptransform_fn
def _Spread(previous: beam.PCollection, job: Job, phases: Stage) -> beam.PCollection:
    return (
        previous
        | "List tasks" >> beam.ParDo(_Step(_list, job, phases, job.lanes)).with_output_types(tuple[int, object])
        | "Spread" >> (beam.GroupByKey() if job.lanes else beam.Reshuffle())
        | "Work" >> beam.ParDo(_Step(_work, job, phases, bool(job.lanes))).with_output_types(tuple[int, object])
        | "Wait" >> beam.GroupByKey()
        | "Finish" >> beam.ParDo(_Step(_finish, job, phases))
    )


class _Step(beam.DoFn):
    """`beam.FlatMap`, at a third of its cost to build and start. A job has dozens."""

    def __init__(self, function: Callable[..., Iterable[Any]], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __dir__(self) -> list[str]:
        """Beam looks for state and timers in the signature of each method that is listed, several times over."""
        return ["process"]

    def process(self, element: Any) -> Any:
        return self._function(element, *self._arguments)


class _Task(NamedTuple):
    phase: int
    """Its phase's place in the stage."""
    number: int
    """From 1."""
    crew: range | None
    """The numbers of its crew's tasks, in a phase that has several crews."""
    argument: Any


class _Listed(NamedTuple):
    """What the task that lists a stage tells the one that ends it."""

    counts: list[int]
    """The tasks of each phase. So one that a runner has lost is missed."""
    used_up: list[str]


def _tasks_of(job: Job, phases: Stage, counts: list[int]) -> Iterator[_Task]:
    """It appends each phase's number of tasks to `counts`."""
    for at, phase in enumerate(phases):
        waiting = iter(() if job.has_finished(f"{phase.name}.all") else phase.tasks(job))
        head, count = list(islice(waiting, CREW + 1)), 0
        waiting = chain(head, waiting)
        while arguments := list(islice(waiting, CREW)):
            numbers = range(count + 1, count + len(arguments) + 1)
            crew = numbers if len(head) > CREW else None
            yield from (_Task(at, number, crew, each) for number, each in zip(numbers, arguments, strict=True))
            count += len(arguments)
        counts.append(count)


def _list(_: Any, job: Any, phases: Any, keys: Any) -> Any:
    with job.attempt.task():
        lists, deletions = used_up.waiting(job.attempt)
        listed = _Listed([], lists)
        # A second try of this task may find other deletions, and must still give each task to the same lane.
        for tasks in (deletions, _tasks_of(job, phases, listed.counts)):
            yield from lanes.assign(job, phases[0].name, tasks, keys)
        yield from ((key, listed) for key in keys or [0])


def _work(assigned: Any, job: Any, phases: Any, is_lane: Any) -> Any:
    told = []

    def do(task: Any) -> None:
        if isinstance(task, _Listed):
            told.append((0, task))
        elif isinstance(task, _Task):
            _do(job, phases[task.phase], task)
        else:
            used_up.delete(job.attempt, task)

    lanes.work_through(job, phases[0].name, assigned[1], is_lane, do)
    return told


def _do(job: Job, phase: Phase, task: _Task) -> None:
    run_task(job, _task_name(phase, task.number, task.crew), phase.work, task.argument)
    if task.crew and job.count_finished(_crew_name(phase, task.crew)) >= len(task.crew):
        with contextlib.suppress(DamagedWork):  # The task whose record is damaged will be done again.
            _add_up_crew(job, phase, task.crew)


def _finish(waited: Any, job: Any, phases: Any) -> Any:
    listed = next(iter(waited[1]))
    job.attempt.delete(listed.used_up)
    return _end(job, phases, listed.counts)


def _run_alone(_: Any, job: Any, phases: Any) -> Any:
    counts: list[int] = []
    with job.attempt.task():
        tasks = list(_tasks_of(job, phases, counts))
    for task in tasks:
        _do(job, phases[task.phase], task)
    job.wait_for_records()
    return _end(job, phases, counts)


def _end(job: Job, phases: Stage, counts: Sequence[int]) -> list[str]:
    for phase, count in zip(phases, counts, strict=True):
        job.once(f"{phase.name}.all", _conclude, phase, count)
        if records := [used_up.Totalled(job.record_path(_crew_name(phase, crew))) for crew in _crews(count)]:
            with job.attempt.task():
                used_up.leave(job.attempt, f"{phase.name}-crews", records)
    pa.default_memory_pool().release_unused()  # The next phase may need that memory for TensorFlow or NumPy.
    return [phases[-1].name]


def _conclude(job: Job, phase: Phase, count: int) -> BaseModel | None:
    def of_crew(crew: range) -> Any:
        try:
            return job.result(f"{_crew_name(phase, crew)}.all")
        except DamagedWork:  # The task that completed the crew has died, or its record was not yet on the disk.
            _add_up_crew(job, phase, crew)
            return job.result(f"{_crew_name(phase, crew)}.all")

    if crews := _crews(count):
        return phase.finish(job, _total(job, phase, of_crew, crews))
    tasks = (_task_name(phase, number + 1, None) for number in range(count))
    return phase.finish(job, _total(job, phase, job.result, tasks))


def _crews(count: int) -> list[range]:
    """None for so few tasks that one crew would take them all."""
    return [range(1, count + 1)[at : at + CREW] for at in range(0, count, CREW)] if count > CREW else []


def _add_up_crew(job: Job, phase: Phase, crew: range) -> None:
    name = _crew_name(phase, crew)
    if job.has_record(f"{name}.all"):  # In a rerun, each of the crew's tasks finds the crew complete.
        return
    try:
        total = _total(job, phase, job.result, (_task_name(phase, number, crew) for number in crew))
    except DamagedWork:
        if job.has_finished(f"{name}.all"):  # Another task has added them up, and they have been deleted.
            return
        raise

    def shelved(job: Job) -> Sum:
        total.shelve(job.path(PAGES, name))
        return total

    job.once(f"{name}.all", shelved)


def _total(job: Job, phase: Phase, read: Callable[[Any], Any], parts: Iterable[Any]) -> Sum:
    total, waiting = phase.result(), iter(parts)
    each = storage.each_brief if storage.is_local(job.path()) else storage.each
    while some := list(islice(waiting, _READ_AHEAD)):
        for result in filter(None, each(read, some)):
            total.add(result)
    return total


def _crew_name(phase: Phase, crew: range) -> str:
    return f"{phase.name}/from-{crew.start}"


def _task_name(phase: Phase, number: int, crew: range | None) -> str:
    return f"{_crew_name(phase, crew) if crew else phase.name}/{number}"


def result_of(job: Job, name: str) -> Any:
    """What a finished phase's `finish` returned. A process reads it once."""
    return job.shared(f"{name}.all", lambda: job.result(f"{name}.all"))
