"""The elements of a user's PCollection, as tables of the fields that a job reads."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.tables import Matcher, Part, TableSource
from recprep.schemas.errors import DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.maths.fingerprints import fingerprints


def tables_of(rows: Iterable[Any], names: Sequence[str]) -> list[pa.Table]:
    """From dicts, named tuples or `beam.Row`s. Rows whose values have other types get a table of their own."""
    dicts = [row._asdict() if hasattr(row, "_asdict") else row for row in rows]
    if other := next((type(row) for row in dicts if not isinstance(row, Mapping)), None):
        raise DataError(f"rows: an element is a {other.__name__}, not a dict, a pyarrow.RecordBatch or a pyarrow.Table")
    columns = {name: [_lookup(row, name) for row in dicts] for name in names}
    with contextlib.suppress(DataError):
        return [pa.table(dict(map(_column, names, columns.values())))]
    alike = defaultdict(list)
    for row in zip(*columns.values(), strict=True):
        alike[tuple(frozenset(_kinds([value])) for value in row)].append(row)
    return [pa.table(dict(map(_column, names, zip(*same, strict=True)))) for same in alike.values()]


def _column(name: str, values: Sequence[Any]) -> tuple[str, pa.Array]:
    problem = f"rows, feature {name!r}: the values do not have one type"
    try:
        column = pa.array(values)
    except MemoryError:
        raise
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(f"{problem}: {error}") from None
    # Arrow reads all times like the first: a number as microseconds, a datetime as its day, a local time as UTC.
    if _holds_times(column.type) and len(kinds := _kinds(values) - {"NoneType", "list"}) > 1:
        raise DataError(f"{problem}: {', '.join(sorted(kinds))}")
    return name, column


def _holds_times(kind: pa.DataType) -> bool:
    return _holds_times(kind.value_type) if pa.types.is_list(kind) else pa.types.is_temporal(kind)


def _kinds(values: Iterable[Any]) -> set[str]:
    """The types of the values, and of those in their lists."""
    kinds = set()
    for value in values:
        if isinstance(value, list | tuple):
            kinds |= {"list", *_kinds(value)} - {"NoneType"}
        elif isinstance(value, datetime):
            kinds.add("datetime with a zone" if value.tzinfo else "datetime")
        else:
            kinds.add(type(value).__name__)
    return kinds


def content_hashes(columns: Iterable[pa.Array]) -> np.ndarray:
    """An int64 for each row, from all its values."""
    from pandas.util import hash_array  # Other jobs do without that import.

    hashes: Any = np.uint64(0)
    for column in columns:
        values, splits = arrow.flat_values(column)
        is_text = values.type == pa.large_binary()
        numbers = fingerprints(values) if is_text else np.asarray(values.fill_null(pa.scalar(0).cast(values.type)))
        sums = np.append(np.uint64(0), np.where(values.is_valid(), hash_array(numbers), 0).cumsum())
        ends = np.arange(len(column) + 1) * (len(values) // len(column)) if splits is None else splits
        hashes = hash_array(hashes + np.diff(sums[ends]))
    return np.asarray(hashes).view(np.int64)


def _lookup(row: Any, name: str) -> Any:
    """A field, or a nested one by its dotted path."""
    head, _, rest = name.partition(".")
    if name in row or not rest:
        return row.get(name)
    return _member(row.get(head), rest)


def _member(value: Any, name: str) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, list | tuple | np.ndarray):
        return [_member(each, name) for each in value]
    return _lookup(value, name) if isinstance(value, Mapping) else None


@dataclass(frozen=True, kw_only=True)
class InMemory(TableSource):
    """Converts a table's values just as those of a Parquet file."""

    table: pa.Table

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part]:
        matcher.match(piece.file, self.table.schema)
        yield from (Part(batch, 0, 0) for batch in self.table.combine_chunks().to_batches())
