"""`DIR/transform/files.bin`: digests of the files that a series of runs has read, so that none is read twice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.dataset.fit_files import SEEN_FILES
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import InputFile, Piece, Source
from recprep.pipelines.sources.files.identity import head_digest
from recprep.pipelines.sources.files.twins import without_codec
from recprep.pipelines.stages.fit.earlier import EARLIER
from recprep.pipelines.stages.phase import Phase
from recprep.pipelines.stages.read.units import input_units, listed_groups
from recprep.pipelines.stages.sums import Sum
from recprep.schemas.errors import DataError
from recprep.transforms.core import hashing
from recprep.transforms.plan.joins.state import is_carried

_END_BYTES = 4096
_FEW_FILES = 16


class Digests(Sum):
    digests: list[int] = []


def recording_files(files: Sequence[InputFile], tables: Iterable[Sequence[InputFile]]) -> Phase:
    """`files` are the input's, where it has any."""
    count = len(files) + sum(map(len, tables))
    return Phase("files", _tasks, _work, Digests, _write, is_light=bool(files) and count <= _FEW_FILES)


def _tasks(job: Job) -> Iterator[tuple[str | None, list[InputFile]]]:
    """The input's files, and those of each table whose earlier rows are in the state."""
    for unit in input_units(job).staged_units:
        yield None, [piece.file for piece in unit.pieces if not piece.start]
    yield from ((None, files) for files in listed_groups(job))
    for name in job.tables:
        if is_carried(job.plan.config, name):
            yield from ((name, files) for files in listed_groups(job, name))


def _work(job: Job, task: tuple[str | None, list[InputFile]]) -> Digests:
    """The files' digests. Refuses a file with rows that an earlier run has read."""
    name, files = task
    source = job.tables[name].source if name else job.source
    files = [file for file in files if file.partition or file.modified]  # Not a topic, or rows that a user made.
    found = storage.each_brief(_digests, files)
    for file, digests in zip(files, found, strict=True):
        if not job.shared("seen files", partial(_earlier, job)).isdisjoint(digests) and _has_rows(job, source, file):
            new = "partitions, by `partitions` or a date window" if file.partition else "files"
            raise DataError(
                f"{file.partition or file.path} was read by an earlier run of this series, as it is or before it grew, "
                f"so its rows would count twice. Give this run only the new {new}, continue from the dataset before "
                "that run, or add --rebuild to read them afresh with the same ids"
            )
    return Digests(digests=[digest for digests in found for digest in digests])


def _write(job: Job, total: Digests) -> None:
    digests = _earlier(job).union(total.digests)
    storage.write(job.staged(SEEN_FILES), np.array(sorted(digests), "<i8").tobytes())


def _earlier(job: Job) -> set[int]:
    path = job.path(EARLIER, SEEN_FILES)
    return set(np.frombuffer(storage.read(path), "<i8").tolist()) if storage.stat(path) else set()


def _digests(file: InputFile) -> list[int]:
    """One that a copy under any name shares, and one that the file keeps when it grows or is compressed."""
    if file.partition:  # A table rewrites its files, so they do not tell which rows are new.
        return [hashing.hash_text(file.partition)]
    head = storage.read_range(file.path, 0, min(_END_BYTES, file.size))
    tail = storage.read_range(file.path, file.size - _END_BYTES, file.size) if file.size > _END_BYTES else b""
    return [hashing.hash_text(file.size, head, tail), hashing.hash_text(without_codec(file.path), head_digest(file))]


def _has_rows(job: Job, source: Source | None, file: InputFile) -> bool:
    fields = {name: replace(field, optional=True) for name, field in job.plan.source_fields.items()}
    return any(map(len, (source or open_source(job.plan.config.input, fields, [file])).read([Piece(file)])))
