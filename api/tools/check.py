"""`recprep check`: what the heads of a few input files show about a config. It needs no TensorFlow."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Chunk, InputFile, Piece
from recprep.pipelines.sources.missing import MissingSource
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.names import listed, suggest
from recprep.transforms.core.step import FILTERED
from recprep.transforms.plan import Plan

_FILES = 4


@dataclass
class Heads:
    files: int
    rows: int = 0
    bad_rows: int = 0
    first_problem: str | None = None
    unseen: list[str] = field(default_factory=list)
    """The fields that these rows lack, but later ones may have."""


def check_heads(plan: Plan, files: Sequence[InputFile], table: str | None = None) -> Heads:
    """Raises `DataError` where the job would fail, or where a field that no row has looks misspelt."""
    config, fields = (
        (plan.logs[table].table, plan.logs[table].fields) if table else (plan.config.input, plan.source_fields)
    )
    source = open_source(config, fields, files)
    opened = [files[number] for number in np.unique(np.linspace(0, len(files) - 1, _FILES).round().astype(int))]
    heads, absent, sound, whole = Heads(len(opened)), Counter[str](), 0, len(opened) == len(files)
    for file in opened:
        chunks = source.read([Piece(file)])
        if (chunk := next(chunks, None)) is None:
            continue
        readable = np.ones(len(chunk), bool)
        readable[list(chunk.bad_rows)] = False
        sound += int(readable.sum())
        absent.update({name: int((rows & readable).sum()) for name, rows in chunk.absent().items()})
        _add_problems(heads, chunk, chunk.bad_rows if table else _absent_labels(plan, chunk) | chunk.bad_rows)
        whole = whole and next(chunks, None) is None

    heads.unseen = [name for name, each in fields.items() if not each.optional and absent[name] == sound > 0]
    declared = {each.name for each in config.declared_fields()} | fields.keys()
    others = [name for file in opened for name in source.names(file) if name not in declared] if heads.unseen else []
    for name in heads.unseen:
        # A rare feature may first come late in a file, so only a near miss or the whole input proves a mistake.
        if whole or difflib.get_close_matches(name.casefold(), map(str.casefold, others)):
            where = "No row" if whole else f"None of the first {sound:,} rows"
            if table:
                where += f" of {config.name}"
            raise DataError(
                f"{where} has {name!r}.{suggest(name, others)} If the files may lack it, mark it as `optional`."
            )
    if heads.first_problem and not plan.config.ignore_data_errors:
        raise DataError(heads.first_problem)
    if whole and not heads.rows and not isinstance(source, MissingSource):
        raise DataError(f"No data: {listed([file.path for file in files])} hold(s) no rows")
    return heads


def _add_problems(heads: Heads, chunk: Chunk, bad_rows: dict[int, BadRow]) -> None:
    if fatal := [row for row, bad in bad_rows.items() if bad.fatal]:
        raise DataError(bad_rows[min(fatal)].describe(chunk.origins.describe(min(fatal))))
    problems = [bad_rows[row].describe(chunk.origins.describe(row)) for row in sorted(bad_rows)[:1]]
    heads.first_problem = heads.first_problem or next(map(str, [*problems, *chunk.unread]), None)
    heads.rows += len(chunk)
    heads.bad_rows += len(bad_rows)


def _absent_labels(plan: Plan, chunk: Chunk) -> dict[int, BadRow]:
    """A row that is filtered or merged needs no label, and a `seg_dense_schema` reads an absent one as 0."""
    if FILTERED in plan.rows.outputs or (plan.logs and plan.logs[None].rounds) or plan.config.input.seg_dense_schema:
        return {}
    return {
        row: BadRow("absent label", name, "the label is absent")
        for name, rows in chunk.absent().items()
        if name in plan.fields and plan.fields[name].is_label and plan.fields[name].default is None
        for row in np.flatnonzero(rows).tolist()
    }
