"""Where to end the batches of a Parquet row group.

A dictionary, a run or a shared prefix may decode to thousands of times its size. So a column is looked into as far as
it takes to rule that out: at the footer, at its dictionary, or page by page.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from recprep.pipelines.sources.base import CHUNK_BYTES
from recprep.pipelines.sources.files.faults import ignoring_damage
from recprep.pipelines.sources.sizes import parquet_pages
from recprep.pipelines.sources.sizes.arrays import VALUE_BYTES
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES, cell_too_large, require_small_block
from recprep.pipelines.sources.sizes.parquet_pages import CODED, DATA_V2, DICTIONARY, PREFIXED, ParquetPage

_UNSEEN_BYTES = 4 * CHUNK_BYTES
"""Texts that could not decode to more than this, however they repeat, are not looked into."""
_EVEN_BYTES = CHUNK_BYTES // 4
"""A column that decodes to less is taken to spread evenly over its rows."""
_LONG_ENTRY = 256
_ORDINARY_GROWTH = 8
_STEP = 1 << 20
_SMALLER_PAGES = "write the file with smaller pages (in PyArrow, with write_batch_size=16)"


class Leaf(NamedTuple):
    """A stored column that is to be read."""

    number: int
    schema: pq.ColumnSchema
    can_be_coded: bool
    """Whether it may be read as a dictionary."""
    is_coded: bool
    """Whether it will be in any case."""


class Batches(NamedTuple):
    coded: frozenset[str]
    """The columns that must be read as dictionaries."""
    most_rows: int
    growth: "_Growth | None" = None
    """Of all the columns that may be large."""

    def rows_after(self, row: int) -> int:
        """The length of the batch that follows this many rows of the group."""
        if not self.growth:
            return self.most_rows
        rows, size = self.growth
        full = np.interp(np.interp(row, rows, size) + CHUNK_BYTES, size, rows, right=row + self.most_rows)
        return min(max(int(full) - row, 1), self.most_rows)


class _Growth(NamedTuple):
    """A column's first `rows[i]` rows decode to `size[i]` bytes. Between these points it grows evenly."""

    rows: np.ndarray
    size: np.ndarray


class _Column:
    def __init__(self, stream: Any, place: str, rows: int, stored: pq.ColumnChunkMetaData, leaf: Leaf) -> None:
        self.stream, self.place, self.rows, self.stored, self.leaf = stream, place, rows, stored, leaf.schema
        self.can_be_coded = leaf.can_be_coded
        self.is_text = stored.physical_type == "BYTE_ARRAY"
        self.width = max(self.leaf.length or 0, VALUE_BYTES)
        self.number, self.is_coded = leaf.number, leaf.is_coded
        self.entry = 0
        """The longest entry of its dictionary, unless it is read as one."""

    def plain_bytes(self) -> int:
        """Its decoded size, if no text is repeated."""
        return self.stored.num_values * self.width + (self.stored.total_uncompressed_size if self.is_text else 0)

    def may_be_large(self) -> bool:
        """As far as the footer tells, a repeated text may be as long as all the column's pages."""
        pages = self.stored.total_uncompressed_size
        if self.is_text and self.stored.num_values * pages > _UNSEEN_BYTES:
            return pages > CHUNK_BYTES or _may_repeat(self.stored.encodings)
        return pages > CHUNK_BYTES

    def growth(self, text_bytes: Callable[[int], int | None]) -> _Growth:
        stored, encodings, size = self.stored, self.stored.encodings, self.plain_bytes()
        if not (self.is_text or self.leaf.max_repetition_level):
            return _Growth(np.array([0, self.rows]), np.array([0, size]))
        has_prefixes = "DELTA_BYTE_ARRAY" in encodings  # Arrow leaves those out of the size that it notes.
        texts = text_bytes(self.number) if self.is_text and not has_prefixes else None
        if texts is not None and texts <= _EVEN_BYTES:
            size = stored.num_values * self.width + texts
            if size <= _EVEN_BYTES or not self.leaf.max_repetition_level:
                return _Growth(np.array([0, self.rows]), np.array([0, size]))
        with ignoring_damage(), contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            if self.is_text:
                first = next(parquet_pages.pages(self.stream, stored), None)
                if first and first.kind == DICTIONARY:
                    self._require_small(first)
                    self.entry = 0 if self.is_coded else parquet_pages.longest_entry(self.stream, stored, first)
            size += stored.num_values * self.entry
            # Where the rows have few values, those of a batch are small enough, however the texts are spread.
            is_narrow = self.entry <= _LONG_ENTRY and not self.leaf.max_repetition_level
            is_narrow &= not self.is_text or stored.total_uncompressed_size <= _EVEN_BYTES
            if has_prefixes or not (is_narrow or size <= CHUNK_BYTES):
                return self._by_page()
        return _Growth(np.array([0, self.rows]), np.array([0, size]))

    def _by_page(self) -> _Growth:
        pages = list(parquet_pages.pages(self.stream, self.stored))
        for page in pages:
            self._require_small(page)
        pages = [page for page in pages if page.kind != DICTIONARY and page.values]
        if self.can_be_coded and self.entry > _LONG_ENTRY and all(page.encoding in CODED for page in pages):
            self.is_coded, self.entry = True, 0
        steps = [step for page in pages for step in self._steps(page)]
        rows, values, sizes = np.array(steps, np.float64).reshape(-1, 3).T
        if (unknown := rows < 0).any():
            rows[unknown] = max(self.rows - rows[~unknown].sum(), 0) * values[unknown] / values[unknown].sum()
        return _Growth(np.append(0, rows.cumsum()), np.append(0, sizes.cumsum()))

    def _steps(self, page: ParquetPage) -> Iterator[tuple[int, int, float]]:
        """The page's rows, values and decoded bytes, in parts. The rows are -1 where they are not worth counting."""
        size = page.values * self.width
        if self.is_text:
            size += page.values * self.entry if page.encoding in CODED else page.size
        if self.is_text and page.encoding == PREFIXED:
            size += parquet_pages.prefix_bytes(self.stream, self.stored, self.leaf, page)
        if not self.leaf.max_repetition_level:
            yield page.values, page.values, size
        elif size <= _ORDINARY_GROWTH * page.stored and page.values <= MAX_CELL_BYTES:
            yield page.header[3] if page.kind == DATA_V2 else -1, page.values, size
        else:
            counts = parquet_pages.values_by_row(self.stream, self.stored, self.leaf, page, self.rows)
            if counts.max() > MAX_CELL_BYTES:
                raise cell_too_large(self.place, self.stored.path_in_schema)
            totals, each = counts.cumsum(), size / page.values
            lasts = np.flatnonzero(np.diff(totals * each // _STEP, append=-1))
            lasts = np.union1d(lasts, lasts[:-1] + 1)
            for rows, values in zip(np.diff(lasts, prepend=0), np.diff(totals[lasts], prepend=0), strict=True):
                yield rows, values, values * each

    def _require_small(self, page: ParquetPage) -> None:
        name = self.stored.path_in_schema
        if self.is_text and page.size > (MAX_CELL_BYTES + VALUE_BYTES) * max(page.values, 1):
            raise cell_too_large(self.place, name)
        require_small_block(f"{self.place}, column {name!r}", "a page", page.size, _SMALLER_PAGES)


def _may_repeat(encodings: Sequence[str]) -> bool:
    return any(each.endswith("DICTIONARY") or each == "DELTA_BYTE_ARRAY" for each in encodings)


def is_small(group: pq.RowGroupMetaData) -> bool:
    """For a table without lists: whether the group is small even if each row were as large as all its pages."""
    return group.num_rows * group.total_byte_size <= _UNSEEN_BYTES


def plan_batches(
    stream: Any,
    place: str,
    group: pq.RowGroupMetaData,
    leaves: Sequence[Leaf],
    text_bytes: Callable[[int], int | None],
    most_rows: int,
) -> Batches:
    """`text_bytes` gives the decoded bytes of a column's texts by its number, if the footer has them."""
    columns = [_Column(stream, place, group.num_rows, group.column(leaf.number), leaf) for leaf in leaves]
    are_large = sum(column.plain_bytes() for column in columns) > CHUNK_BYTES
    growths = [column.growth(text_bytes) for column in columns if are_large or column.may_be_large()]
    coded = frozenset(column.leaf.path for column in columns if column.is_coded)
    if not growths:
        return Batches(coded, most_rows)
    points = np.unique(np.concatenate([growth.rows for growth in growths]))
    sizes = sum((np.interp(points, *growth) for growth in growths), points.astype(np.float64))
    return Batches(coded, most_rows, _Growth(points, sizes))
