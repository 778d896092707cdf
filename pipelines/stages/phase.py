"""The one shape of every stage: list the tasks, do each once on some worker, and gather the results.

Rows lie in the job's folder, and an element only names a task or a finished phase. So the graph is a straight chain of
`FlatMap`s and `GroupByKey`s, which every runner has, and what a runner holds does not grow with the rows.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import apache_beam as beam
import pyarrow as pa
from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.runners import lanes
from recprep.pipelines.runners.job import Job

Tasks = Callable[[Job], Iterable[Any]]
Work = Callable[[Job, Any], BaseModel | None]
Finish = Callable[[Job, Iterator[Any]], BaseModel | None]

_READ_AHEAD = 20  # A wide table's result takes megabytes.


@beam.ptransform_fn
def Start(pipeline: beam.Pipeline, job: Job) -> beam.PCollection:
    """The one element that a chain of phases starts with. Dask runs a chain as wide as its first `Create`."""
    width = len(job.lanes) if job.remote and job.lanes else 1
    return pipeline | beam.Create(range(width)) | "First" >> beam.Filter(lambda lane: not lane)


@beam.ptransform_fn
def Phase(
    previous: beam.PCollection, job: Job, name: str, tasks: Tasks, work: Work, finish: Finish
) -> beam.PCollection:
    """Starts with the one element of `previous`, and gives one. Then `result_of(job, name)` is what `finish` returned.

    `finish` is given the results of `work` in the order of `tasks`, which must be the same each time.
    """
    return (
        previous
        | "List tasks" >> beam.ParDo(_Step(_list, job, name, tasks, job.lanes)).with_output_types(tuple[int, object])
        | "Spread" >> (beam.GroupByKey() if job.lanes else beam.Reshuffle())
        | "Work" >> beam.ParDo(_Step(_work, job, name, work)).with_output_types(tuple[int, int])
        | "Wait" >> beam.GroupByKey()
        | "Finish" >> beam.ParDo(_Step(_finish, job, name, tasks, finish))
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


def _list(_: Any, job: Any, name: Any, tasks: Any, keys: Any) -> Any:
    with job.attempt.task():
        yield from lanes.assign(job, name, enumerate(() if job.has_finished(f"{name}.all") else tasks(job), 1), keys)


def _work(assigned: Any, job: Any, name: Any, work: Any) -> Any:
    lanes.work_through(job, name, assigned[1], work)
    return [(0, 0)]


def _finish(_: Any, job: Any, name: Any, tasks: Any, finish: Any) -> Any:
    def results() -> Iterator[Any]:
        # The tasks are counted here, so one that a runner lost is missed.
        names = (f"{name}/{number}" for number, _ in enumerate(tasks(job), 1))
        while some := list(islice(names, _READ_AHEAD)):
            yield from storage.each_brief(job.result, some)

    job.once(f"{name}.all", finish, results())
    pa.default_memory_pool().release_unused()  # The next phase may need that memory for TensorFlow or NumPy.
    return [name]


def result_of(job: Job, name: str) -> Any:
    """What a finished phase's `finish` returned. A process reads it once."""
    return job.shared(f"{name}.all", lambda: job.result(f"{name}.all"))
