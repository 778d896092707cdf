"""An item, user or edge table as keys and weights. A row that breaks the sampler's rules always fails the job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.stages.join.reading import rows_in_round
from recprep.pipelines.stages.join.records import ColumnReader
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.pipelines.stages.read.units import Unit
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.features import Field
from recprep.schemas.sampler import HARD, ITEM_KEY, USER_KEY
from recprep.transforms.core.absent import with_rules
from recprep.transforms.core.column import derive
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.types import ColumnType
from recprep.transforms.plan.sampler import SamplerPlan
from recprep.transforms.plan.sampler_tables import ITEM, OWN_WEIGHT, USER, WEIGHT
from recprep.transforms.rows.sampler_keys import KeepKey

Chunks = Iterator[tuple[Chunk, np.ndarray]]
"""Each with those of its rows that pass the table's filter."""

_ID_NAMES = {ITEM: "item", USER: "user"}


@dataclass(frozen=True)
class TableRows:
    """The rows of one chunk that count."""

    chunk: Chunk
    rows: np.ndarray
    values: Mapping[str, pa.Array]
    """As in `TableColumns`."""
    keys: Mapping[str, np.ndarray]
    """By role."""
    weights: np.ndarray


@dataclass(frozen=True)
class SamplerTable:
    kind: str
    plan: SamplerPlan
    chunks: Callable[[], Chunks]
    """Reads all of it. Only keys are passed on, so an error reads it again to find a row's place."""

    def __str__(self) -> str:
        return f"The {self.kind} table {self.plan.tables[self.kind].name!r}"

    def read(self, chunks: Chunks) -> Iterator[TableRows]:
        """Without the rows that name a user or an item which the job's filter excludes."""
        for chunk, rows in chunks:
            if len(rows) and len(rows := self._not_erased(chunk, rows)):
                values = self._columns(chunk, rows)
                keys = {role: self._keys(chunk, rows, role, values[role]) for role in _ID_NAMES if role in values}
                yield TableRows(chunk, rows, values, keys, self._weights(chunk, rows, values))

    def refuse_repeats(self, role: str, sorted_keys: np.ndarray) -> None:
        for key in sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]][:1]:
            (first, _), (place, value) = islice(self._places(role, key), 2)
            raise DataError(f"{place}: the {self.kind} {value} is listed twice, first at {first}. Keep one of them")

    def refuse_unlisted(self, role: str, key: int) -> None:
        """Fails if an edge of this table has the key, which the table of items or users lacks."""
        for place, value in self._places(role, key):
            what = _ID_NAMES[role]
            raise DataError(
                f"{place}: the {what} {value} is not in the {what} table. Add the {what}, or remove the edge"
            )

    def emptied(self) -> DataError:
        return DataError(f"{self} has no row left. Check its files, its filter, and the ids that the job excludes")

    def _places(self, role: str, key: int) -> Iterator[tuple[str, str]]:
        """The place and the id of each row with the key."""
        for read in self.read(self.chunks()):
            for at in np.flatnonzero(read.keys[role] == key).tolist():
                value = read.values[role][at].as_py()
                text = f"{value.decode(errors='replace')!r:.100}" if isinstance(value, bytes) else str(value)
                yield read.chunk.origins.describe(read.rows[at]), text

    @cached_property
    def _columns(self) -> ColumnReader:
        return ColumnReader(self.plan.tables[self.kind].columns)

    def _not_erased(self, chunk: Chunk, rows: np.ndarray) -> np.ndarray:
        columns = self.plan.tables[self.kind].columns
        for role, key in ((ITEM, ITEM_KEY), (USER, USER_KEY)):
            if role in columns and self.plan.erased[key] and len(rows):
                ids = ColumnReader({role: columns[role]})(chunk, rows)[role]
                rows = rows[~np.asarray(pc.is_in(ids, pa.array(self.plan.erased[key], ids.type)))]
        return rows

    def _keys(self, chunk: Chunk, rows: np.ndarray, role: str, ids: pa.Array) -> np.ndarray:
        field = self.plan.keys[ITEM_KEY if role == ITEM else USER_KEY]
        if ids.null_count:
            bad = BadRow("absent", field.name, "the id is missing. Give it one, or remove the row")
            refuse(chunk, {rows[ids.is_null().index(True).as_py()]: bad})
        # A row's key is taken after `ignore_val` and `default_val`, and must still find the row's own item.
        return keys_of(field if role == ITEM else Field(field.name, field.dtype), ids)

    def _weights(self, chunk: Chunk, rows: np.ndarray, values: Mapping[str, pa.Array]) -> np.ndarray:
        given = [values[name].cast(pa.float32(), safe=False) for name in (OWN_WEIGHT, WEIGHT) if name in values]
        if not given:
            return np.ones(len(rows), np.float32)
        column, name = pc.coalesce(*given), self.plan.config.weight_field
        if self.kind == HARD:
            column = column.fill_null(1)
        if column.null_count:
            detail = "the weight is missing. Give it one, or remove the row"
            if WEIGHT not in values:
                detail = (
                    "it is both the `weight_field` and an attribute that is not one number. Declare it as FLOAT, or "
                    "name another `weight_field`"
                )
            refuse(chunk, {rows[column.is_null().index(True).as_py()]: BadRow("absent", name, detail)})
        weights = column.to_numpy()
        for at in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
            detail = f"the weight is {weights[at]:g}, but must be a finite number of at least 0"
            refuse(chunk, {rows[at]: BadRow("bad weight", name, detail)})
        return weights


def sampler_of(job: Job) -> SamplerPlan:
    assert job.plan.sampler, "the plan has no sampler"
    return job.plan.sampler


def tables_of(job: Job) -> dict[str, SamplerTable]:
    """By kind."""

    def all_chunks(name: str) -> Chunks:
        for unit in units_of_log(job, name):
            yield from chunks_of(job, name, unit)

    def make() -> dict[str, SamplerTable]:
        sampler = sampler_of(job)
        return {
            kind: SamplerTable(kind, sampler, partial(all_chunks, each.name)) for kind, each in sampler.tables.items()
        }

    return job.shared("sampler's tables", make)


def chunks_of(job: Job, name: str, unit: Unit) -> Chunks:
    log = job.plan.logs[name]
    for chunk, checked in rows_in_round(job, log, len(log.rounds), unit):
        job.attempt.check_running()
        yield chunk, np.flatnonzero(checked.good())


def keys_of(field: Field, ids: pa.Array) -> np.ndarray:
    column = Given.column(ITEM, ColumnType(field.dtype))
    return Computed(Program({ITEM: derive(KeepKey(), with_rules(column, field))}), {ITEM: ids}).arrays()[ITEM]


def refuse(chunk: Chunk, bad_rows: Mapping[int, BadRow]) -> None:
    if bad_rows:
        raise DataError(bad_rows[min(bad_rows)].describe(chunk.origins.describe(min(bad_rows))))
