"""Reads each column's sample, with text still as text."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import InputFile, Piece, Source
from recprep.pipelines.sources.columns.values import TOTAL
from recprep.pipelines.sources.delimited import ESCAPED_QUOTE
from recprep.pipelines.sources.files.partitions import partitions
from recprep.pipelines.sources.sample import SampledRows, sample_rows
from recprep.pipelines.sources.text.source import WRONG_ENCODING
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from recprep.tools.init.column import Column, Texts
from recprep.tools.init.draft import Draft
from recprep.tools.init.numbers import UNROUNDED

_ROWS = 500_000
_BYTES = 64 << 20
_MOST_BAD = 0.2


def bounded_sample(source: Source, files: Sequence[InputFile], rows: int) -> list[SampledRows]:
    """Fewer rows if they are wide."""
    head = next(source.read([Piece(file) for file in files]), None)
    row_bytes = pa.table(head.load(list(source.fields))).nbytes // len(head) if head else 0
    parts = list(sample_rows(source, files, min(rows, _BYTES // (row_bytes + 1) + 1)))
    if misread := [text for part in parts for reason, text in part.problems if reason == WRONG_ENCODING]:
        raise DataError(misread[0]) from UnicodeError(source.config.encoding)
    return parts


def read_sample(draft: Draft, columns: Sequence[Column], files: Sequence[InputFile]) -> None:
    config = Table.parse({**draft.config, "input_fields": [column.declaration for column in columns]})
    fields = {field.name: field for field in config.declared_fields()}
    for column in columns:
        if column.input_type == "FLOAT" and not column.keeps_type:
            fields[column.name] = replace(fields[column.name], compared=UNROUNDED)
    parts = bounded_sample(open_source(config, fields, files), files, _ROWS)
    if any(reason == ESCAPED_QUOTE.reason for part in parts for reason, _ in part.problems):
        draft.config["escape"] = "\\"
        parts = bounded_sample(open_source(config.model_copy(update={"escape": "\\"}), fields, files), files, _ROWS)
    if config.quoting is False:
        draft.warnings.append("Most quotes at a cell's start do not enclose it, so all quotes are kept as text.")
    rows, problems = sum(part.rows for part in parts), [text for part in parts for _, text in part.problems]
    if not rows or len(problems) > max(_MOST_BAD * rows, 2):
        raise DataError(problems[0] if problems else f"No data: {draft.config['inputs']} holds no rows")
    table = pa.concat_tables(pa.table(part.columns) for part in parts)
    own = [table[name].is_valid() for name in fields if name not in partitions(files[0])]
    if config.input_type == "csv":  # Spreadsheets save an empty row as its separators.
        table = table.filter(functools.reduce(pc.or_, own))
    for column in columns:
        column.values = table[column.name].combine_chunks()
    draft.notes.insert(0, f"Inferred from a sample (rows: {len(table):,}). Check the types.")
    if problems:
        draft.warnings.append(f"Bad rows in the sample: {len(problems):,}. The job stops at the first: {problems[0]}")


def refuse_total_row(columns: Sequence[Column]) -> None:
    for column in columns:
        if column.is_text and not column.is_list and not column.role:
            last = Texts(column.values[-1:])
            if (totals := last.some(last.match(TOTAL))) and pc.equal(column.values, column.values[-1]).true_count == 1:
                raise column.question(
                    f"is {totals[0]!r} in the last row only. If that row is a spreadsheet's total, delete it. "
                    "Or is it a row like the others?",
                    id="it is, and the row stays",
                )
