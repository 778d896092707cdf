"""Cuts the large files of the input and of the tables, and lists each log's units."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import InputFile, Piece, Source
from recprep.pipelines.sources.files.twins import without_codec
from recprep.pipelines.sources.text.cutting import Stretch, cut_rows, scan_stretch
from recprep.pipelines.sources.text.source import TextSource
from recprep.pipelines.stages.phase import Phase, result_of
from recprep.pipelines.stages.read.copies import cut_copy
from recprep.pipelines.stages.read.units import Unit, input_units, is_large, listed_groups, unit_bytes
from recprep.pipelines.stages.state.pending import resumed_parts
from recprep.pipelines.stages.sums import Sum

CUTS = "cuts"

_FEW_FILES = 4
_LARGEST_WHOLE_BYTES = 4 << 30
_MOST_SCANNED_UNITS = 4
"""A text file of more units is scanned by a task for each."""


class _Large(NamedTuple):
    table: str
    """Empty for the input."""
    file: InputFile
    size: int
    """That of a unit."""
    is_copied: bool
    stretch: int | None = None
    """For a text file that several tasks scan, this one's."""


class Cuts(Sum):
    """Both are by table, with the input under "", and then by path."""

    pieces: dict[str, dict[str, list[Piece]]] = {}
    stretches: dict[str, dict[str, list[Stretch | None]]] = {}


def cutting(logs: Iterable[Sequence[InputFile]]) -> Phase:
    """`logs` has the files of the input and of each table."""
    sizes = ((files, sum(file.size for file in files)) for files in logs)
    has_work = any(is_large(file, total) for files, total in sizes for file in files)
    return Phase(CUTS, _tasks, _cut, Cuts, _join_stretches, is_light=not has_work)


def units_of(job: Job) -> Iterator[Unit]:
    """The input's."""
    resumed = (Unit("", [Piece(file)], file.size, resumed=keys) for file, keys in resumed_parts(job))
    return _numbered([*resumed, *input_units(job).staged_units, *_units_of_files(job, "")])


def units_of_log(job: Job, name: str | None) -> Iterator[Unit]:
    return _numbered(list(_units_of_files(job, name))) if name else units_of(job)


def _numbered(units: Sequence[Unit]) -> Iterator[Unit]:
    return (Unit(f"{number:07}", *unit[1:]) for number, unit in enumerate(units))


def _units_of_files(job: Job, table: str) -> Iterator[Unit]:
    cut = result_of(job, CUTS).pieces.get(table, {})
    for files in listed_groups(job, table):
        parts = [[piece] for piece in cut.get(files[0].path, ())] or [list(map(Piece, files))]
        yield from (Unit("", pieces, sum(file.size for file in files) // len(parts)) for pieces in parts)


def _source(job: Job, table: str) -> Source:
    source = job.tables[table].source if table else job.source
    assert source, "only files are cut"
    return source


def _large_files(job: Job) -> Iterator[_Large]:
    for table in ("", *job.tables):
        files = [file for group in listed_groups(job, table) for file in group]
        total = sum(file.size for file in files)
        # A compressed file is worth a copy where the others would not keep the workers busy while it is read.
        most_whole = min(total / _FEW_FILES, _FEW_FILES * total / max(len(files), 1), _LARGEST_WHOLE_BYTES)
        for file in (file for file in files if is_large(file, total)):
            yield _Large(table, file, unit_bytes(total), file.size > most_whole)


def _tasks(job: Job) -> Iterator[_Large]:
    for large in _large_files(job):
        count = math.ceil(large.file.size / large.size)
        is_text = (
            isinstance(_source(job, large.table), TextSource) and without_codec(large.file.path) == large.file.path
        )
        if is_text and count > _MOST_SCANNED_UNITS:
            yield from (large._replace(stretch=number) for number in range(count))
        else:
            yield large


def _cut(job: Job, large: _Large) -> Cuts:
    source, file = _source(job, large.table), large.file
    if large.stretch is not None:
        assert isinstance(source, TextSource)
        stretch = scan_stretch(file, source.dialect, large.size, large.stretch)
        if stretch or large.stretch:  # Without a first stretch, it is no plain text after all.
            return Cuts(stretches={large.table: {file.path: [stretch]}})
    copied = large.is_copied and cut_copy(source, file, large.size, job.path("copies"))
    return Cuts(pieces={large.table: {file.path: copied or list(source.cut(file, large.size))}})


def _join_stretches(job: Job, total: Cuts) -> Cuts:
    for table, file, size, *_ in _large_files(job) if total.stretches else ():
        pieces, source = total.pieces.setdefault(table, {}), _source(job, table)
        if file.path not in pieces:
            assert isinstance(source, TextSource)
            pieces[file.path] = cut_rows(file, source.dialect, size, total.stretches[table][file.path])
    return Cuts(pieces=total.pieces)
