"""What every worker knows about the job, and the one record of its finished work."""

import contextlib
import json
import pkgutil
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

import pydantic
from apache_beam.metrics import Metrics
from apache_beam.utils.shared import Shared

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.checksums import checksums_of, size_and_crc32c
from recprep.pipelines.runners.attempt import Attempt
from recprep.pipelines.runners.exporter import Exporter
from recprep.pipelines.runners.failures import damaged
from recprep.pipelines.runners.payload import WorkerPayload, no_folder
from recprep.pipelines.sources.base import Source
from recprep.pipelines.sources.files.dates import NamedDates
from recprep.pipelines.storage.sealed import seal_of, unseal
from recprep.schemas.manifest import Shard
from recprep.transforms.plan import Plan

T = TypeVar("T")

Listener = Callable[[str, int, int, int], None]
"""Called with a stage's name, its total of bytes (0 if unknown), and the bytes and rows that were just finished."""

_RECORDS, STAGED_RECORDS = "finished", "staged"
_MOST_UNFLUSHED = 16


class WroteShards(pydantic.BaseModel):
    """The result of a task whose shards may not be on the disk yet. It is recorded only once they are."""

    shards: dict[str, list[Shard]] = {}
    """By split."""

    def shard_paths(self) -> list[str]:
        return [shard.path for shards in self.shards.values() for shard in shards]


class OpenTable(NamedTuple):
    source: Source
    size: int


@dataclass(eq=False, repr=False)
class Job:
    """A process has one for each job, however many stages and threads hold it: it pickles as a reference."""

    plan: Plan
    source: Source | None
    """None where the rows come from a PCollection."""
    input_bytes: int
    """0 if it is not known."""
    fits: bool
    """False where it applies an earlier fit."""
    provenance: dict[str, Any]
    """The manifest's entries that say what the job was given."""
    remote: bool = False
    """Whether the workers are known to be on other machines."""
    tables: Mapping[str, OpenTable] = field(default_factory=dict)
    """The config's `tables` that joins use."""
    dates: dict[str | None, NamedDates] = field(default_factory=dict)
    """What the folders of each table, and under None of the input, say of the time that they cover."""
    identity: str = ""
    """Its dataset's `Identity.job`."""
    began: float = field(default_factory=time.time)
    _attempt: Attempt | None = None

    def __post_init__(self) -> None:
        self.listener: Listener | None = None
        self.lanes: Sequence[int] = ()
        self.processes: Executor | None = None
        self.exporter: Exporter | None = None
        self.flusher: Executor | None = None
        """Threads that wait for the disk in a worker's place. The phase then calls `wait_for_records`."""
        self._flushing: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
        self._objects: dict[str, Any] = {}
        self._making = threading.RLock()
        self._payload = WorkerPayload(Shared())

    def __reduce__(self) -> tuple[Any, ...]:
        self._payload.handle.acquire(lambda: self)
        return _receive, (self._payload,)

    def begin(self, work: str) -> None:
        """Gives the job its folder, which is the same for the same config and inputs, so a rerun finds its files."""
        self._attempt = Attempt(work, uuid.uuid4().hex)
        self._attempt.begin()
        self.publish()

    def publish(self, listener: Listener | None = None) -> None:
        """Writes what workers load. They report to `listener`, and unless they are local their versions are checked."""
        content = {each.name: getattr(self, each.name) for each in fields(self)}, listener
        path = self.path("payloads", uuid.uuid4().hex)
        self._payload = self._payload.written(path, content, same_versions=self.remote or not self.source)

    def listen(self, listener: Listener | None) -> None:
        self.listener = listener

    @property
    def has_begun(self) -> bool:
        return self._attempt is not None

    @property
    def attempt(self) -> Attempt:
        if not self._attempt:
            raise no_folder()
        return self._attempt

    def path(self, *names: str) -> str:
        return storage.join(self.attempt.work, *names)

    def staged(self, *names: str) -> str:
        """Where a file of the dataset waits for the commit."""
        return self.path("dataset", *names)

    @property
    def fit_folder(self) -> str:
        return self.staged(fit_files.FIT_FOLDER)

    @property
    def continues(self) -> bool:
        return "continues" in self.provenance

    @property
    def in_series(self) -> bool:
        """Whether it is one of several daily runs, and so may see too few rows for some checks."""
        return self.plan.config.keep_state or self.continues

    def fitted_plan(self) -> Plan:
        """The plan with its statistics, once all are fitted."""
        return self.shared("plan", lambda: self.plan.fitted(fit_files.read_fit(self.fit_folder)))

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """One object for all the threads of a worker process."""
        with self._making:
            if name not in self._objects:
                self._objects[name] = make()
            return self._objects[name]

    def forget(self, name: str) -> None:
        with self._making:
            self._objects.pop(name, None)

    def release(self) -> None:
        """Lets go of the shared objects, since Beam's idle threads and its caches can keep a job alive."""
        self._objects = {}
        forget_jobs()

    def once(self, name: str, task: Callable[..., pydantic.BaseModel | None], *arguments: Any) -> None:
        """Records `task(job, *arguments)`, unless a retry or an earlier run did. Two at once write the same files."""
        if self.has_finished(name):
            return
        with self.attempt.task():
            try:
                with storage.noting_created() as created:
                    result = task(self, *arguments)
                self._record_staged(name, created)
            except Exception:
                if self.has_finished(name):  # By a spare copy, after which its inputs may have been deleted.
                    return
                raise
            # The next task reads a total at once.
            if name.endswith(".all") or not (self.flusher and isinstance(result, WroteShards)):
                self._write_record(name, result)
                return
            self._flushing.put(self.flusher.submit(self._write_record, name, result))
            if self._flushing.qsize() > _MOST_UNFLUSHED:  # So a failing disk soon stops the phase.
                with contextlib.suppress(queue.Empty):
                    self._flushing.get_nowait().result()

    def _record_staged(self, name: str, created: Iterable[str]) -> None:
        """A staged file may wait for days between a kill and the commit, so it gets its checksum at once."""
        staged = self.staged("")
        if found := checksums_of({path[len(staged) :]: path for path in created if path.startswith(staged)}):
            record = json.dumps(found).encode()
            storage.write(self.path(STAGED_RECORDS, name), record + seal_of(record))

    def staged_records(self) -> list[str]:
        """The tasks that have staged a file."""
        folder = self.path(STAGED_RECORDS, "")
        return [file.path[len(folder) :] for file in storage.walk(folder) if not storage.is_partial(file.path)]

    def checked_staged(self, task: str) -> dict[str, tuple[int, int]]:
        """The checksums of the files that a task has staged. It refuses one that has changed since."""
        if not (record := unseal(storage.read(path := self.path(STAGED_RECORDS, task)))):
            raise damaged(path)
        checksums = {name: tuple(each) for name, each in json.loads(bytes(record)).items()}
        for name, checksum in checksums.items():
            if not storage.stat(self.staged(name)) or size_and_crc32c(self.staged(name)) != checksum:
                raise damaged(self.staged(name))
        return checksums

    def wait_for_records(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._flushing.get_nowait().result()

    def _write_record(self, name: str, result: pydantic.BaseModel | None) -> None:
        """Also after another task has stopped the job, so that a rerun can use this one's work."""
        try:
            for path in result.shard_paths() if isinstance(result, WroteShards) else ():
                storage.make_durable(path)
        finally:
            self.attempt.require_marker()  # Else the task's files may be gone, and the next job would trust the record.
        kind = f"{type(result).__module__}:{type(result).__qualname__}"
        is_total = name.endswith(".all")  # What it stands for may be deleted next.
        record = (f"{kind}\n{result.model_dump_json()}" if result else "None").encode()
        storage.write(self.record_path(name), record + seal_of(record), durable=is_total)

    def has_finished(self, name: str) -> bool:
        """A task whose record is damaged is done again. A crew's records are deleted once their phase has ended."""
        phase, _, within = name.partition("/")
        is_of_crew = "/" in within or within.endswith(".all")
        return self.has_record(name) or (is_of_crew and self.has_record(f"{phase}.all"))

    def has_record(self, name: str) -> bool:
        return self._record(name) is not None

    def count_finished(self, crew: str) -> int:
        return sum(not storage.is_partial(file.path) for file in storage.walk(self.path(_RECORDS, crew)))

    def record_path(self, name: str) -> str:
        return self.path(_RECORDS, name)

    def _record(self, name: str) -> memoryview | None:
        with contextlib.suppress(FileNotFoundError):
            return unseal(storage.read(self.record_path(name)))
        return None

    def has_results(self) -> bool:
        """Whether any task, of this attempt or an earlier one, has finished."""
        return next(storage.walk(self.path(_RECORDS)), None) is not None

    def result(self, name: str) -> Any:
        """What a finished task returned. It is JSON of one of our own models, so reading it runs no stored code."""
        if (record := self._record(name)) is None:
            raise damaged(self.record_path(name))
        kind, _, text = bytes(record).partition(b"\n")
        return pkgutil.resolve_name(kind.decode()).model_validate_json(text) if kind.startswith(b"recprep.") else None

    def advance(self, stage: str, total: int, size: int, rows: int) -> None:
        """Progress, for display only: a retried task reports twice."""
        self.attempt.check_running()
        Metrics.counter("recprep", f"{stage} bytes").inc(size)
        Metrics.counter("recprep", f"{stage} rows").inc(rows)
        if self.listener:
            self.listener(stage, total, size, rows)


def forget_jobs() -> None:
    """Beam keeps the latest shared object of a process alive, until another is asked for."""
    Shared().acquire(lambda: None)


def _receive(payload: WorkerPayload) -> Any:
    return payload.handle.acquire(lambda: None) or _Reference(payload)


class _Reference:
    """Stands for a job, and loads it on first use. A scheduler, which only passes it on, needs no access to it."""

    def __init__(self, payload: WorkerPayload) -> None:
        self._payload = payload
        self._job: Job | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._payload,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._job = self._job or self._payload.handle.acquire(self._load)
        return getattr(self._job, name)

    def _load(self) -> Job:
        content, listener = self._payload.read()
        job = Job(**content)
        job._payload, job.listener = self._payload, listener
        return job
