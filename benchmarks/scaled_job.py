"""Runs the real graph of a job with two joins on a slow store, and records what each of its tasks spends."""

import contextlib
import gc
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.slow_store import ROOT, Account, SlowStore, charging
from recprep.pipelines.job import commit
from recprep.pipelines.job.driver import run_job
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.report import observe
from recprep.pipelines.runners.beam_internals import LocalRunner
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages import phase
from recprep.pipelines.stages.fit import builtin
from recprep.pipelines.stages.join import answer, broadcast
from recprep.pipelines.stages.read import units
from recprep.pipelines.stages.shuffle import merge, regroup, runs, used_up
from recprep.schemas.manifest import Manifest

FILE_BYTES = 100_000_000
CREWS, OF_CREWS = "crews", "adding up the crews"
OUTPUT = f"{ROOT}/out"
_ROW_BYTES, _ITEMS, _FILES_A_FOLDER, _VIEWS_A_CLICK = 34, 1000, 100, 10
_SHARD_BYTES = 512 << 20
_SIZES = [
    (units, "_MAX_BYTES"),
    (runs, "RUN_BYTES"),
    (merge, "MERGE_BYTES"),
    (answer, "PART_BYTES"),
    (builtin, "_PART_BYTES"),
    (broadcast, "_FILTERED_BYTES"),
    (observe, "_SMALL_UNIT_BYTES"),
]


class Spent(NamedTuple):
    """Each is by the name of a stage."""

    serial: dict[str, Account]
    """What all workers wait for: listing a stage's tasks, ending it, and loading what its tasks share."""
    tasks: dict[str, list[Account]]
    barriers: int
    manifest: Manifest


def write_logs(store: SlowStore, files: int, shrunk: int, users: int) -> dict[str, Any]:
    """Views in `files` files, each `shrunk` times smaller than `FILE_BYTES`, and their tables. Gives the config."""
    random, rows, clicks = np.random.default_rng(0), FILE_BYTES // shrunk // _ROW_BYTES, []
    for number in range(files):
        views = {
            "time": 1_700_000_000_000 + number * rows + np.arange(rows),
            "user": 10**6 + random.integers(users, size=rows),
            "item": random.integers(_ITEMS, size=rows),
            "price": random.integers(10**6, size=rows) / 100,
        }
        folder = f"{number // _FILES_A_FOLDER:04}"
        store.hold(f"{ROOT}/views/{folder}/{number:06}.csv", _csv(pa.table(views)))
        clicks.append(pa.table({name: each[::_VIEWS_A_CLICK] for name, each in views.items()}))
        if len(clicks) == _VIEWS_A_CLICK or number == files - 1:
            store.hold(f"{ROOT}/clicks/{folder}/{number:06}.csv", _csv(pa.concat_tables(clicks)))
            clicks = []
    store.hold(f"{ROOT}/items.csv", _csv(pa.table({"item": np.arange(_ITEMS), "shop": np.arange(_ITEMS) % 30})))
    time, user, item, shop = ({"input_name": name, "input_type": "INT64"} for name in ("time", "user", "item", "shop"))
    time |= {"input_type": "TIME"}
    return {
        "inputs": f"{ROOT}/views",
        "input_fields": [time, user, item, {"input_name": "price", "input_type": "FLOAT"}],
        "time": "time",
        "tables": {
            "clicks": {"inputs": f"{ROOT}/clicks", "input_fields": [time, user, item], "time": "time"},
            "items": {"inputs": f"{ROOT}/items.csv", "input_fields": [item, shop]},
        },
        "joins": [
            {"table": "clicks", "by": "user", "aggregates": {"clicks": {"op": "count"}}},
            {"table": "items", "by": "item", "fields": ["shop"]},
        ],
        "preprocess": {"features": {"user": [{"vocabulary": {"top_k": 1_000_000}}], "price": ["z_score"]}},
        "output": {"layout": "columnar", "shard_size": _SHARD_BYTES // shrunk},
    }


def _csv(table: pa.Table) -> bytes:
    pyarrow.csv.write_csv(table, text := io.BytesIO())
    return text.getvalue()


@contextlib.contextmanager
def as_a_large_job(shrunk: int) -> Iterator[None]:
    """It has two rounds of merging and the largest parts, and each size is `shrunk` times smaller."""
    with contextlib.ExitStack() as stack:
        for module, name in _SIZES:
            stack.enter_context(mock.patch.object(module, name, getattr(module, name) // shrunk))
        stack.enter_context(
            mock.patch.object(runs, "_LARGEST_BLOCK_BYTES", max(runs._LARGEST_BLOCK_BYTES // shrunk, 2048))
        )
        stack.enter_context(mock.patch.object(units, "_MIN_BYTES", units._MAX_BYTES))
        stack.enter_context(mock.patch.multiple(regroup, _SMALL_JOB_BYTES=0, _MANY_PARTS=1))
        yield


class Cluster:
    """Threads that get their tasks through the runner, as a cluster's workers do."""

    remote = True

    def __init__(self, workers: int) -> None:
        self._workers, self.barriers = workers, 0

    def check(self, *_: Any) -> None:
        """The store is in this process."""

    check_cluster = check

    def run(self, job: Job, build: Callable[[beam.Pipeline], None], _: Any = None) -> None:
        pipeline = beam.Pipeline(LocalRunner(), PipelineOptions([], direct_num_workers=self._workers))
        pipeline.options.view_as(beam.options.pipeline_options.DirectOptions).direct_running_mode = None
        job.lanes = range(self._workers)
        build(pipeline)
        with charging(Account()):  # A real runner's work is not the driver's.
            steps = pipeline.to_runner_api().components.transforms.values()
            self.barriers = sum(step.spec.urn == "beam:transform:group_by_key:v1" for step in steps)
            pipeline.run().wait_until_finish()


def run(config: dict[str, Any], workers: int, **options: Any) -> Spent:
    serial, tasks, cluster = (
        defaultdict[str, Account](Account),
        defaultdict[str, list[Account]](list),
        Cluster(workers),
    )

    def charged(function: Callable[..., Any], account_of: Callable[..., Account]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with charging(account_of(*arguments)):
                return function(*arguments)

        return call

    def of_step(step: Any, element: Any) -> Iterator[Any]:
        """A step's outputs are encoded before it goes on, so that counts too."""
        function, arguments = step._function, step._arguments
        with charging(Account() if function is phase._work else serial[arguments[1][0].name]):
            yield from function(element, *arguments)

    def of_task(stage: str) -> Account:
        tasks[stage].append(account := Account())
        return account

    def shared(job: Job, name: str, make: Callable[[], Any]) -> Any:
        return make_shared(job, name, charged(make, lambda: serial["loading by each worker"]))

    def total(job: Job, each: phase.Phase, read: Callable[[Any], Any], parts: Any) -> Any:
        is_of_crews = read.__name__ == "of_crew"
        with charging(serial[OF_CREWS]) if is_of_crews else contextlib.nullcontext():
            return add_up(job, each, read, parts)

    folder, make_shared, add_up = commit.OutputFolder, Job.shared, phase._total
    replaced = [
        (phase, "_do", lambda job, each, task: of_task(each.name)),
        (phase, "_add_up_crew", lambda *_: of_task(CREWS)),
        (used_up, "delete", lambda *_: of_task("deleting")),
        (folder, "do_share", lambda *_: of_task("moving shards")),
        (commit, "_stage_dataset", lambda *_: serial["export and report"]),
        *((folder, name, lambda *_: serial["commit"]) for name in ("begin_commit", "finish_interrupted_commit")),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, account_of in replaced:
            stack.enter_context(mock.patch.object(owner, name, charged(getattr(owner, name), account_of)))
        stack.enter_context(mock.patch.object(phase._Step, "process", of_step))
        stack.enter_context(mock.patch.object(Job, "shared", shared))
        stack.enter_context(mock.patch.object(phase, "_total", total))
        gc.collect()
        gc.disable()  # A collection would charge one task for the objects of all.
        stack.callback(gc.enable)
        with charging(serial["driver"]):
            spec = JobSpec.of(config, None).with_files(OUTPUT)
            manifest = run_job(spec, OUTPUT, cluster, **{"overwrite": False} | options, rows=None, listener=None)
    return Spent(dict(serial), dict(tasks), cluster.barriers, manifest)
