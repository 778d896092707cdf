"""Each table's units of work."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.read.units import Unit, cut_group, group_files, units_of

UNITS = "join-units"


class TableUnits(BaseModel):
    pieces: dict[str, list[list[Piece]]] = {}


def list_groups(job: Job) -> Iterator[tuple[str, Sequence[InputFile]]]:
    for name, table in job.tables.items():
        yield from ((name, files) for files in group_files(table.files, table.size))


def cut(job: Job, group: tuple[str, Sequence[InputFile]]) -> TableUnits:
    name, files = group
    return TableUnits(pieces={name: cut_group(job.tables[name].source, files, job.tables[name].size, job)})


def gather(job: Job, results: Iterator[TableUnits]) -> TableUnits:
    whole = TableUnits()
    for result in results:
        for name, pieces in result.pieces.items():
            whole.pieces.setdefault(name, []).extend(pieces)
    return whole


def units_of_log(job: Job, name: str | None) -> Iterator[Unit]:
    if name is None:
        return units_of(job)
    units = result_of(job, UNITS).pieces.get(name, ())
    return (Unit(f"{number:07}", pieces, 0) for number, pieces in enumerate(units))
