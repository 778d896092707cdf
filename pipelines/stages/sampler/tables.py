"""Reads an item, user or edge table in any format. A bad row always fails the job: it would bias every batch."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Chunk, InputFile, Piece, Source
from recprep.pipelines.sources.compat.graph_table import ID_TYPES, WEIGHT_TYPES, TypedTextSource, has_typed_header
from recprep.pipelines.sources.detect import detect_format
from recprep.pipelines.stages.join.reading import rows_in_round
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.pipelines.stages.read.guards import read_unchanged
from recprep.pipelines.stages.sampler.listing import table_of
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table
from recprep.schemas.sampler import ITEM_KEY, MAX_EDGES, MAX_ITEMS, MAX_USERS, USER_KEY
from recprep.transforms.core.absent import with_rules
from recprep.transforms.core.column import derive
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.types import ColumnType
from recprep.transforms.plan.sampler import SamplerPlan
from recprep.transforms.rows.sampler_keys import KeepKey

ITEM, USER, WEIGHT = "<itemid>", "<userid>", "<weight>"
"""The roles of columns. They are also the columns' names in EasyRec's tables, where no attribute can have them."""

_IDS = {"item": [ITEM], "user": [USER], "positive-edge": [USER, ITEM], "hard-edge": [USER, ITEM]}

EachChunk = Callable[[Chunk, np.ndarray], None]
"""Called with a chunk and those of its rows that stay."""


class SamplerTable(abc.ABC):
    """Rows are numbered across the table's files. Only an error needs a row's place, so it is then read again."""

    def __init__(self, kind: str, plan: SamplerPlan) -> None:
        self.kind, self._item_id = kind, plan.item_id
        ids = {ITEM: plan.item_id, USER: plan.user_id or plan.item_id}
        self._roles = {role: Field(ids[role].name, ids[role].dtype, clock=ids[role].clock) for role in _IDS[kind]}
        self._erased = {ITEM: plan.erased[ITEM_KEY], USER: plan.erased.get(USER_KEY, ())}

    @abc.abstractmethod
    def all_chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each with those of its rows that belong to the table."""

    def read(self, each_chunk: EachChunk, most_chunks: int | None = None) -> dict[str, np.ndarray]:
        """The keys and weights, by role."""
        parts: dict[str, list[np.ndarray]] = {role: [] for role in self._roles}
        total, limit = 0, {"item": MAX_ITEMS, "user": MAX_USERS}.get(self.kind, MAX_EDGES)
        for chunk, rows in islice(self._chunks(), most_chunks):
            total += len(rows)
            if total > limit:
                raise DataError(f"{self}: it has more rows than the limit of {limit:,}. Keep the most useful ones")
            columns = chunk.load([field.name for field in self._roles.values()], rows)
            refuse(chunk, chunk.bad_rows)
            for role, field in self._roles.items():
                values = _checked(chunk, rows, role, field, columns[field.name])
                if role != WEIGHT:
                    values = _keys(self._item_id if role == ITEM else field, values)
                parts[role].append(values)
            each_chunk(chunk, rows)
        if not total:
            raise DataError(f"{self}: it has no rows")
        return {role: np.concatenate(parts.pop(role)) for role in self._roles}

    def refuse_repeats(self, role: str, keys: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        if len(repeats := order[1:][np.diff(keys[order]) == 0]):
            place, value = self.find(role, row := repeats.min())
            first, _ = self.find(role, (keys == keys[row]).argmax())
            raise DataError(f"{place}: the {self.kind} {value} is listed twice, first at {first}. Keep one of them")

    def find(self, role: str, row: int) -> tuple[str, str]:
        """A row's place, and one of its ids."""
        for chunk, rows in self._chunks():
            if row < len(rows):
                (column,) = chunk.load([self._roles[role].name]).values()
                value = column[int(rows[row])].as_py()
                text = f"{value.decode(errors='replace')!r:.100}" if isinstance(value, bytes) else str(value)
                return chunk.origins.describe(rows[row]), text
            row -= len(rows)
        raise DataError(f"{self}: it changed while it was read. Run the job again")

    def _chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each with its rows that name no user or item which the job's filter excludes."""
        for chunk, rows in self.all_chunks():
            for role in (role for role in _IDS[self.kind] if self._erased[role] and len(rows)):
                (ids,) = chunk.load([self._roles[role].name], rows).values()
                rows = rows[~np.asarray(pc.is_in(ids, pa.array(self._erased[role], ids.type)))]
            if len(rows):
                yield chunk, rows
            if chunk.unread:
                raise DataError(str(chunk.unread[0]))


class NamedTable(SamplerTable):
    """One of the config's `tables`, after its joins and its filter."""

    def __init__(self, kind: str, job: Job, name: str, plan: SamplerPlan) -> None:
        super().__init__(kind, plan)
        self._job, self._log, weight = job, job.plan.logs[name], plan.config.weight_field
        if any(weight in grouping.sides[side].columns for grouping, side in self._log.published if side == kind):
            self._roles[WEIGHT] = Field(weight, "float32", default=None if kind == "item" else 1.0)

    def all_chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        for unit in units_of_log(self._job, self._log.name):
            for chunk, checked in rows_in_round(self._job, self._log, len(self._log.rounds), unit):
                yield chunk, np.flatnonzero(checked.good())

    def __str__(self) -> str:
        return f"The {self.kind} table {self._log.name!r}"


class FileTable(SamplerTable):
    """One that is given by its paths. Its columns have the types of the input's fields."""

    def __init__(self, kind: str, files: Sequence[InputFile], plan: SamplerPlan, wanted: Sequence[Field]) -> None:
        """`wanted` are the attributes to read."""
        super().__init__(kind, plan)
        self._files, settings = files, plan.config
        attributes = [field.name for field in plan.attributes] if kind == "item" else []
        names = dict.fromkeys([*(field.name for field in self._roles.values()), settings.weight_field, *attributes])
        config = table_of(settings, kind, names)
        config = config.model_copy(update={"input_type": config.input_type or detect_format(config, files)})
        typed = config.input_type == "csv" and has_typed_header(config, files)
        if typed:
            self._roles = {role: replace(field, name=role) for role, field in self._roles.items()}
            self._roles[WEIGHT] = Field(WEIGHT, "float32")
        elif kind == "hard-edge" or (kind == "item" and settings.distribution == "weighted"):
            self._roles[WEIGHT] = Field(settings.weight_field, "float32", default=None if kind == "item" else 1.0)
            for field in (field for field in wanted if field.name == settings.weight_field):
                if field.dtype not in ("int64", "float32") or field.length != 1:
                    raise DataError(
                        f"{self}: {field.name!r} is both its `weight_field` and an attribute that is not one number. "
                        "Declare it as FLOAT, or name another `weight_field`"
                    )
        fields = {field.name: _spelt(field, config) for field in (*self._roles.values(), *wanted)}
        columns = {role: WEIGHT_TYPES if role == WEIGHT else ID_TYPES for role in self._roles}
        self._source: Source = (
            TypedTextSource(config, fields, columns, attributes, settings.attr_delimiter)
            if typed
            else open_source(config, fields, files)
        )

    def all_chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        chunks = read_unchanged(self._source, [Piece(file) for file in self._files])
        return ((chunk, np.arange(len(chunk))) for chunk in chunks)

    def __str__(self) -> str:
        return f"The {self.kind} table {self._files[0].path}" + ", ..." * (len(self._files) > 1)


def refuse(chunk: Chunk, bad_rows: Mapping[int, BadRow]) -> None:
    if bad_rows:
        raise DataError(bad_rows[min(bad_rows)].describe(chunk.origins.describe(min(bad_rows))))


def _spelt(field: Field, table: Table) -> Field:
    """An attribute is written as in the rows, unless `table_format` says otherwise."""
    decimal = table.decimal if "decimal" in table.model_fields_set else field.decimal
    return replace(field, decimal=decimal, null_values=(*table.null_values, *field.null_values))


def _keys(field: Field, ids: pa.Array) -> np.ndarray:
    """A row's key is taken after `ignore_val` and `default_val`, and must still find the row's own item."""
    column = Given.column(ITEM, ColumnType(field.dtype))
    return Computed(Program({ITEM: derive(KeepKey(), with_rules(column, field))}), {ITEM: ids}).arrays()[ITEM]


def _checked(chunk: Chunk, rows: np.ndarray, role: str, field: Field, column: pa.Array) -> np.ndarray | pa.Array:
    if field.default is not None:
        column = column.fill_null(field.default)
    if column.null_count:
        what = "weight" if role == WEIGHT else "id"
        row = rows[column.is_null().index(True).as_py()]
        refuse(chunk, {row: BadRow("absent", field.name, f"the {what} is missing. Give it one, or remove the row")})
    if role != WEIGHT:
        return column
    weights = column.to_numpy().astype(np.float32)
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        detail = f"the weight is {weights[row]:g}, but must be a finite number of at least 0"
        refuse(chunk, {rows[row]: BadRow("bad weight", field.name, detail)})
    return weights
