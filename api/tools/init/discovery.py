"""Finds out how files are written, and which columns they have."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import CHUNK_ROWS, InputFile
from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.columns.nested import leaves
from recprep.pipelines.sources.columns.values import is_text
from recprep.pipelines.sources.compat.rtp_v2 import BETWEEN_PAIRS, IN_PAIR
from recprep.pipelines.sources.files.partitions import partitions
from recprep.pipelines.sources.jsonl import refuse_other_syntax
from recprep.pipelines.sources.records import read_records
from recprep.pipelines.sources.sample import places
from recprep.pipelines.sources.survey import ExampleSurvey
from recprep.pipelines.sources.text.rows import Dialect, Rows, json_document, top_rows
from recprep.pipelines.sources.text.sniffing import sniff
from recprep.pipelines.sources.text.source import TextSource
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.features import VARIABLE, Field
from recprep.schemas.inputs import Table
from recprep.tools.init.column import Column
from recprep.tools.init.sample import bounded_sample

_FILES = 64
_LINES = 100_000
_RECORDS = 10_000
_KINDS = {"bytes_list": "STRING", "float_list": "FLOAT", "int64_list": "INT64"}
_LIBSVM = re.compile(r"\s*[-+]?[\d.,]+(\s+qid:\d+)?(\s+\d+(:\d+)?:[-+\d.eE]+)+\s*(#.*)?")

Found = tuple[dict[str, Any], list[Column]]
"""The format's options, and the columns."""


def discover(config: Table, files: Sequence[InputFile]) -> Found:
    options, columns = _FINDERS.get(config.input_type or "", _table)(config, files)
    if not any(column.keeps_type for column in columns):
        names = {column.name for column in columns}
        folders = _united([(file, [Column(key) for key in partitions(file)]) for file in _some(files)])
        columns += [column for column in folders if column.name not in names]
    return options, columns


def _some(files: Sequence[InputFile]) -> list[InputFile]:
    return list(dict.fromkeys([*files[:: -(-len(files) // _FILES)], files[-1]]))


def _listed(is_list: bool) -> dict[str, Any]:
    return {"input_dim": VARIABLE} if is_list else {}


def _united(tables: Sequence[tuple[InputFile, list[Column]]]) -> list[Column]:
    """The columns of all files. A log may gain or lose a few over time."""
    versions: dict[tuple[str, int], list[Column]] = {}
    for _, columns in tables:
        seen = Counter[str]()
        for column in columns:
            seen[column.name] += 1
            versions.setdefault((column.name, seen[column.name]), []).append(column)
    # pandas gives a column without values the null type or floats, and floats to integers with a gap.
    order = ["NULL", "BOOL", "INT64", "FLOAT", "TIME", "STRING"]
    united = [
        max(each, key=lambda column: (column.is_list, order.index(column.input_type))) for each in versions.values()
    ]
    for column, each in zip(united, versions.values(), strict=True):
        column.input_type = column.input_type.replace("NULL", "STRING")
        column.options |= {"optional": True} if len(each) < len(tables) else {}
    return united


def _one_table(tables: Sequence[tuple[InputFile, list[Column]]], exactly: bool = False) -> list[Column]:
    first, *others = ((file, {column.name for column in columns}) for file, columns in tables)
    for file, names in others:
        if names != first[1] and (exactly or len(names & first[1]) <= len(names | first[1]) / 2):
            raise DataError(
                f"{first[0].path} and {file.path} hold different tables: only one has {min(names ^ first[1])!r}. "
                "Which is the one to train on? Name its file, or its files with a glob in quotes."
            )
    return _united(tables)


def _delimited(config: Table, files: Sequence[InputFile]) -> Found:
    options, header, rows = sniff(config, files)
    if rows and all(_LIBSVM.fullmatch(" ".join(row)) for row in rows):
        raise DataError(f"{files[0].path}: recprep does not read libsvm or libffm text. Save it as Parquet or CSV.")
    stated = config.model_copy(update=options)
    filled = (file for file in _some(files) if top_rows(file, Dialect(config.encoding), 1))
    tops = [(file, sniff(stated, [file])) for file in filled] if files[1:] else []
    tables = [(file, _named(top.header, top.rows)) for file, top in tops] or [(files[0], _named(header, rows))]
    options |= {"null_values": ["\\N"]} if any("\\N" in row for row in rows) else {}
    return options, _one_table(tables, exactly=header is None)


def _named(header: list[str] | None, rows: list[list[str]]) -> list[Column]:
    return [Column(name) for name in header] if header else _numbered(len(rows[0]))


def _numbered(width: int) -> list[Column]:
    return [Column(f"column{number}") for number in range(1, width + 1)]


class _Lines(TextSource):
    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        return {"": Entries(rows.cells)}, {}


def _lines(config: Table, files: Sequence[InputFile]) -> Iterator[bytes]:
    """For the formats in which each line names its own columns."""
    for part in bounded_sample(_Lines(config, {"": Field("", "bytes")}), files, _LINES):
        yield from part.columns[""].drop_null().to_pylist()


def _rtp(config: Table, files: Sequence[InputFile]) -> Found:
    """Takes the first of the outer columns, and the one that packs the features."""
    cells = next(_lines(config, files), b"").decode(errors="replace").split(config.rtp_separator)
    packed = next((index for index, cell in enumerate(cells) if BETWEEN_PAIRS in cell), len(cells) - 1)
    return {"selected_cols": sorted({0, packed})}, _numbered(cells[packed].count(BETWEEN_PAIRS) + 1 + (packed > 0))


def _rtp_v2(config: Table, files: Sequence[InputFile]) -> Found:
    pairs = (pair for line in _lines(config, files) for pair in line.decode(errors="replace").split(BETWEEN_PAIRS))
    return {}, [Column(key) for key in dict.fromkeys(pair.partition(IN_PAIR)[0] for pair in pairs if IN_PAIR in pair)]


def _json_leaves(value: Any, name: str, in_list: bool) -> Iterator[tuple[str, bool]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _json_leaves(member, f"{name}.{key}" if name else key, in_list)
    elif isinstance(value, list):
        for element in value if value and isinstance(value[0], dict | list | None) else value[:1]:
            yield from _json_leaves(element, name, True)
    elif value is not None:
        yield name, in_list


def _json_lines(config: Table, files: Sequence[InputFile]) -> Found:
    found: dict[tuple[str, bool], None] = {}
    lines = 0
    for lines, line in enumerate(_lines(config, files), 1):
        try:
            found |= dict.fromkeys(_json_leaves(json.loads(line), "", False))
        except (ValueError, RecursionError):  # The source says what is wrong with any other line.
            if lines == 1:
                refuse_other_syntax(line, files[0].path)
    names = dict.fromkeys(name for name, _ in found)
    if lines == 1 and len(files) == 1 and not (found and all("." not in name for name in names)):
        from_pandas = "From pandas, save it with `to_json(orient='records', lines=True)`."
        raise DataError(f"{json_document(files[0].path)}. {from_pandas}")
    return {}, [Column(name, options=_listed((name, True) in found)) for name in names]


def _table(config: Table, files: Sequence[InputFile]) -> Found:
    """For the formats that state their types."""
    tables, are_records = [], config.input_type in ("sequence_example", "batch_tfrecord")
    for file in _some(files):
        columns = [
            Column(name, _input_type(kind), _listed(in_list), keeps_type=are_records)
            for name, kind, in_list in leaves(pa.struct(_schema(config, file)))
            if not name.startswith("__index_level_")
        ]
        tables.append((file, columns))
    return {}, _one_table(tables)


def _schema(config: Table, file: InputFile) -> pa.Schema:
    source: Any = open_source(config, {}, [file])
    if not (schema := source.schema(file)):
        raise DataError(f"{file.path}: it has no columns, so it is damaged, cut short or not {config.input_type}")
    return schema


def _input_type(kind: pa.DataType) -> str:
    if is_text(kind) or pa.types.is_null(kind):
        return "STRING" if is_text(kind) else "NULL"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "TIME"
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
        return "FLOAT"
    return "BOOL" if pa.types.is_boolean(kind) else "INT64"


def _examples(config: Table, files: Sequence[InputFile]) -> Found:
    survey, runs = ExampleSurvey(), places(open_source(config, {}, files), files)
    for records in filter(None, (next(read_records(run, CHUNK_ROWS), None) for run in runs)):
        survey.add(records, slice(None, None, -(len(records.starts) * len(runs) // _RECORDS + 1)))
    if not survey.lengths:
        raise DataError(f"{files[0].path}: {[*survey.problems, 'its records hold no features'][0]}")
    kinds = dict(sorted(survey.lengths, key=lambda key: survey.lengths[key].total() - survey.lengths[key][0]))
    by_number = sorted(kinds, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return {}, [Column(name, _KINDS[kinds[name]], _listed(True), keeps_type=True) for name in by_number]


def _criteo(config: Table, files: Sequence[InputFile]) -> Found:
    types = {field.name: "FLOAT" if field.dtype == "float32" else "INT64" for field in config.fixed_fields()}
    return {}, [Column(name, input_type, keeps_type=True) for name, input_type in types.items()]


_FINDERS: dict[str, Callable[[Table, Sequence[InputFile]], Found]] = {
    "csv": _delimited,
    "rtp": _rtp,
    "rtp_v2": _rtp_v2,
    "jsonl": _json_lines,
    "tfrecord": _examples,
    "criteo": _criteo,
}
