"""Dividing the input into units of work. They depend on the files alone, never on the number of workers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.shuffle.group import Grouped
from recprep.pipelines.stages.shuffle.merge import KeyRange

READ = "read"
"""The name under which rows from a PCollection are recorded."""

_MIN_BYTES, _MAX_BYTES, _WANTED_UNITS = 8 << 20, 128 << 20, 64
_MAX_FILES = 512


class Unit(NamedTuple):
    name: str
    """Names sort in the order of the input."""
    pieces: Sequence[Piece]
    size: int
    staged: tuple[str, KeyRange] | None = None
    """For rows from a PCollection: their group and keys among the staged runs."""
    resumed: KeyRange | None = None
    """For rows that the run before left pending: their numbers."""


class InputUnits(Grouped):
    """Its groups are the rows that were staged from a PCollection."""

    size: int = 0
    staged_units: list[Unit] = []
    counted_in: dict[int, str] = {}
    """For each unit that `ReadRows` read, what its places count, such as "line"."""
    tally: Tally = Tally()
    """The rows that never reached the job, since `ReadRows` or the user's own transform dropped them."""


def input_units(job: Job) -> InputUnits:
    return InputUnits(size=job.input_bytes) if job.source else result_of(job, READ)


def write_listing(job: Job, files: Sequence[InputFile], table: str | None = None) -> None:
    """Puts a table's files or the input's in a list that few tasks read, so that no other worker has to hold them.

    Small files share a line.
    """
    with storage.create(_listing(job, table)) as lines:
        for group in group_files(files, sum(file.size for file in files)):
            lines.write(json.dumps(group).encode() + b"\n")


def _listing(job: Job, table: str | None) -> str:
    return job.path(f"table-{job.plan.logs[table].number}.jsonl" if table else "inputs.jsonl")


def group_files(files: Iterable[InputFile], total: int) -> Iterator[list[InputFile]]:
    group, size, most = list[InputFile](), 0, unit_bytes(total)
    for file in files:
        if group and (size + file.size > most or len(group) == _MAX_FILES):
            yield group
            group, size = [], 0
        group.append(file)
        size += file.size
    if group:
        yield group


def listed_groups(job: Job, table: str | None = None) -> Iterator[list[InputFile]]:
    """What `write_listing` wrote."""
    if table or job.source:
        for line in storage.read(_listing(job, table)).splitlines():
            yield [InputFile(*file) for file in json.loads(line)]


def unit_bytes(total: int) -> int:
    return min(max(total // _WANTED_UNITS, _MIN_BYTES), _MAX_BYTES)


def is_large(file: InputFile, total: int) -> bool:
    return file.size > 2 * unit_bytes(total)
