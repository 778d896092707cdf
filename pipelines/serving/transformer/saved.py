"""The feature steps as files of the dataset. They hold data alone, so loading them runs no stored code."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recprep.pipelines.serving.transformer.request import RequestField
from recprep.schemas.errors import DatasetError
from recprep.schemas.features import Field
from recprep.schemas.times import Clock
from recprep.transforms.core.absent import DefaultForEmpty, FillAbsent, IgnoreValue, UseDefault
from recprep.transforms.core.ancestry import ancestors
from recprep.transforms.core.column import Column, Operation
from recprep.transforms.core.sources import Given, source_of
from recprep.transforms.core.stack import text_fingerprint
from recprep.transforms.core.types import ColumnType
from recprep.transforms.core.wiring import Wiring
from recprep.transforms.expressions.entrywise import Calculate, Choose, Compare, CompareTexts, Logic
from recprep.transforms.expressions.totals import Length, Total
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.features.extract import Extraction
from recprep.transforms.features.mantissa import MantissaMask
from recprep.transforms.features.operations import operations
from recprep.transforms.features.operations.sequence import EvenLengths, Pad, RealEntries
from recprep.transforms.features.requests import NullValues, UnlessNoEvent
from recprep.transforms.features.slicing import ColumnSlice
from recprep.transforms.features.stored_tables import FindRow, StoredTable, TakeRow

STEPS = "transform/steps.json"
_VERSION = 1
_RECORDS: dict[str, Any] = {"type": ColumnType, "clock": Clock, "field": Field, "request_field": RequestField}
_STEPS: Sequence[type[Operation]] = (
    *(NullValues, UnlessNoEvent, IgnoreValue, UseDefault, DefaultForEmpty, FillAbsent, FindRow, TakeRow),
    *(MantissaMask, ColumnSlice, Pad, RealEntries, EvenLengths, Downcasting, Extraction),
    *(Calculate, Choose, Compare, CompareTexts, Logic, Length, Total),
)
"""The operations of features that are not those of a chain."""
_UPGRADE = "It was written by a later release; upgrade recprep"


@dataclass(frozen=True)
class SavedSteps:
    fields: Mapping[str, RequestField]
    context: Sequence[str]
    columns: Mapping[str, Column]
    """The features, and the checks, whose names start with a NUL."""

    def to_files(self) -> dict[str, bytes]:
        """By their names in the dataset."""
        writer, needed = _Writer(), ancestors(self.columns.values())
        numbers = {column: number for number, column in enumerate(needed)}
        nodes, hashed = [], Wiring(self.columns).hashed
        for column in needed:
            node = {"name": column.name, "type": writer.encoded(column.type)}
            if not source_of(column):
                saved = column.operation.saved()
                if column.inputs[0] in hashed:  # The dataset does not show this field, so nor do its rules.
                    saved = {key: _as_fingerprints(value) for key, value in saved.items()}
                options = {key: writer.encoded(value) for key, value in saved.items()}
                node |= {"operation": column.operation.name, "options": options, "entry": column.entry}
                node |= {"inputs": [numbers[each] for each in column.inputs]}
            nodes.append(node)
        document = {
            "version": _VERSION,
            "fields": {name: writer.encoded(field) for name, field in self.fields.items()},
            "context": list(self.context),
            "columns": nodes,
            "outputs": {name: numbers[column] for name, column in self.columns.items()},
        }
        return {STEPS: json.dumps(document).encode()} | writer.table_files()

    @classmethod
    def from_files(cls, read: Callable[[str], bytes]) -> "SavedSteps":
        document, decoded = json.loads(read(STEPS)), _Reader(read).decoded
        if document["version"] > _VERSION:
            raise DatasetError(f"{STEPS} has version {document['version']}. {_UPGRADE}")
        columns: list[Column] = []
        for node in document["columns"]:
            if "operation" not in node:
                columns.append(Given.column(node["name"], decoded(node["type"])))
                continue
            if node["operation"] not in _operations():
                raise DatasetError(f"{STEPS} has the unknown operation {node['operation']!r}. {_UPGRADE}")
            options = {key: decoded(value) for key, value in node["options"].items()}
            operation = _operations()[node["operation"]].restored(options)
            inputs = tuple(columns[number] for number in node["inputs"])
            columns.append(Column(operation, inputs, decoded(node["type"]), node["name"], node["entry"]))
        fields = {name: decoded(field) for name, field in document["fields"].items()}
        return cls(fields, document["context"], {name: columns[at] for name, at in document["outputs"].items()})


def _as_fingerprints(option: Any) -> Any:
    if isinstance(option, tuple):
        return tuple(map(_as_fingerprints, option))
    return text_fingerprint(option) if isinstance(option, bytes) else option


class _Writer:
    """What JSON has no type for is an object with one key, which says what it is."""

    def __init__(self) -> None:
        self._tables: dict[StoredTable, str] = {}

    def encoded(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return list(map(self.encoded, value))
        if isinstance(value, Mapping):
            return {"json": value}
        if isinstance(value, bytes):
            return {"bytes": value.decode(errors="surrogateescape")}
        if isinstance(value, StoredTable):
            return {"table": self._tables.setdefault(value, f"transform/tables/{len(self._tables)}.arrow")}
        for key, record in _RECORDS.items():
            if isinstance(value, record):
                parts = {each: getattr(value, each.name) for each in dataclasses.fields(value)}
                saved = (each for each in parts if parts[each] or not each.metadata.get("saved_only_if_set"))
                return {key: {each.name: self.encoded(parts[each]) for each in saved}}
        return value

    def table_files(self) -> dict[str, bytes]:
        files = {}
        for table, name in self._tables.items():
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, table.rows.schema) as writer:
                writer.write_batch(table.rows)
            files[name] = stream.getvalue()
        return files


class _Reader:
    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._table = functools.cache(lambda name: StoredTable(pa.ipc.open_stream(read(name)).read_next_batch()))

    def decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.decoded, value))
        if not isinstance(value, dict):
            return value
        ((key, content),) = value.items()
        if key in _RECORDS:
            return _RECORDS[key](**{name: self.decoded(each) for name, each in content.items()})
        if key == "table":
            return self._table(content)
        return content.encode(errors="surrogateescape") if key == "bytes" else content


@functools.cache
def _operations() -> dict[str, type[Operation]]:
    return {each.name: each for each in _STEPS} | operations()
