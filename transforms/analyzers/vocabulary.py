"""Exact token counts, and the ids that follow from them."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.errors import DataError
from recprep.schemas.features import MISSING
from recprep.transforms.analyzers.base import SUMMARY, Analyzer, Fitted
from recprep.transforms.analyzers.id_ledger import INCLUDED, IdLedger
from recprep.transforms.core import arrow, hashing
from recprep.transforms.core.coded import AnyColumn, Coded, CodedLists
from recprep.transforms.core.distinct import SLACK, number_strings
from recprep.transforms.core.fit import vocabulary_salt
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.step import ORDER

_SIGN = np.int64(-(2**63))
_BYTES_TO_COUNT_A_TOKEN = 8
_BY_RANK = [("count", "descending"), ("value", "ascending")]


class Vocabulary(Analyzer):
    """A summary has a row for each distinct token, under its key in the fit's table.

    An earlier fit's tokens keep their ids. New ones take the next free ids by falling count, while there is room.
    """

    takes_nulls = grows = True

    _waiting: tuple[tuple[pa.Array, np.ndarray | None], ...] = ()
    """Tokens, each with its count unless all are 1."""

    def add(self, column: AnyColumn) -> None:
        column = column.entries if isinstance(column, CodedLists) else column
        tokens, counts = (column.values, column.counts()) if isinstance(column, Coded) else (column, None)
        tokens = tokens.flatten() if tokens.type.num_fields else tokens
        self._waiting += ((tokens.cast(pa.int64()) if tokens.type == pa.bool_() else tokens, counts),)
        self.held_bytes += tokens.nbytes + _BYTES_TO_COUNT_A_TOKEN * len(tokens)

    def include(self, tokens: pa.Array) -> None:
        """They get an id before any other token, however rare they are."""
        distinct = tokens.cast(pa.int64()).unique() if tokens.type == pa.bool_() else tokens.unique()
        self._waiting += ((distinct, np.full(len(distinct), INCLUDED)),)

    def summarize(self, region: int) -> pa.RecordBatch:
        waiting, self._waiting, self.held_bytes = self._waiting, (), 0
        kind = pa.large_binary() if self.dtype == "bytes" else pa.int64()
        tokens = pa.concat_arrays([pa.array([], kind), *(tokens for tokens, _ in waiting)])
        weights = np.concatenate(
            [[0], *(np.ones(len(each), int) if counts is None else counts for each, counts in waiting)]
        )
        distinct, counts = _counted(tokens, weights[1:])
        is_token = np.asarray(
            pc.not_equal(distinct, pa.scalar(MISSING["int64" if kind == pa.int64() else "bytes"], kind))
        )
        rows = np.flatnonzero(is_token & (counts > 0))
        is_text = kind == pa.large_binary()
        keys = fingerprints(distinct) if is_text else hashing.fingerprint(NumPyMaths, arrow.numbers(distinct))
        distinct = distinct if is_text else _as_words(distinct)
        return pa.record_batch([keys ^ vocabulary_salt(self.entry), distinct, counts], SUMMARY).take(rows)

    def merge(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        keys = rows[ORDER].to_numpy()
        repeated = keys[1:] == keys[:-1]
        if pc.any(pc.and_(pc.not_equal(rows["value"][1:], rows["value"][:-1]), pa.array(repeated))).as_py():
            raise DataError(
                f"Two tokens of {self.entry!r} have the same 63-bit fingerprint; use `hash` for this feature"
            )
        firsts = np.flatnonzero(np.append(True, ~repeated))
        counts = np.add.reduceat(rows["count"].to_numpy(), firsts)
        counts = np.where(counts >= INCLUDED, counts % INCLUDED + INCLUDED, counts)
        frequent = (counts >= self.options.min_count) | (self._known(keys[firsts]) >= 0)
        return rows.take(firsts[frequent]).set_column(2, "count", pa.array(counts[frequent]))

    def prune(self, rows: pa.RecordBatch, room: float | None = None) -> pa.RecordBatch:
        """It also sorts them. That runs in parallel, and makes the sort in `finish` read memory in order."""
        if len(rows) > (room := self._room if room is None else room):
            known = self._known(rows[ORDER].to_numpy()) >= 0
            new = rows.filter(~known)
            rows = pa.concat_batches([rows.filter(known), new.take(pc.select_k_unstable(new, int(room), _BY_RANK))])
        return rows.sort_by(_BY_RANK)

    def new_by_count(self, rows: pa.RecordBatch) -> Counter[int]:
        """How many of the tokens have no id yet, by the largest power of two that their count reaches."""
        counts = rows["count"].to_numpy()[self._known(rows[ORDER].to_numpy()) < 0]
        tokens = np.bincount(np.frexp(counts)[1])
        return Counter({1 << bits - 1: int(tokens[bits]) for bits in np.flatnonzero(tokens).tolist()})

    def at_least(self, rows: pa.RecordBatch, count: int) -> pa.RecordBatch:
        """The tokens that have this count, or an id already."""
        if count <= 1:
            return rows
        return rows.filter((rows["count"].to_numpy() >= count) | (self._known(rows[ORDER].to_numpy()) >= 0))

    def collect(self, rows: pa.RecordBatch) -> None:
        """It holds a few times the room at once."""
        if (known := (places := self._known(rows[ORDER].to_numpy())) >= 0).any():
            self._counts[places[known]] += rows["count"].to_numpy()[known]
            rows = rows.filter(~known)
        self.collected.append(rows)
        if self._room < math.inf and sum(map(len, self.collected)) > 3 * self._room:
            self.collected = [self.prune(pa.concat_batches(self.collected))]

    def finish(self) -> Fitted:
        rows, self.collected = pa.concat_batches([pa.RecordBatch.from_pylist([], SUMMARY), *self.collected]), []
        ledger = self._ledger.after_run(self._counts, self.excluded)
        rows = self.prune(rows, ledger.room)
        if self.options.include:
            rows = rows.set_column(2, "count", pa.array(rows["count"].to_numpy() % INCLUDED)).sort_by(_BY_RANK)
        tokens = rows["value"] if self.dtype == "bytes" else _as_text(rows["value"])
        return ledger.with_new(tokens, rows["count"], rows[ORDER])

    @cached_property
    def _ledger(self) -> IdLedger:
        return IdLedger.of(self.options, self.earlier, self.replaced)

    @cached_property
    def _counts(self) -> np.ndarray:
        """This run's, of the tokens that have an id already."""
        return np.zeros(len(self._ledger.tokens), np.int64)

    @cached_property
    def _room(self) -> float:
        """The most new tokens that can get an id, as they would if this run saw none of the others."""
        return self._ledger.after_run(np.zeros_like(self._counts), self.excluded).room

    def _known(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row among the tokens that have an id already, or -1."""
        if not len(self._ledger.tokens):
            return np.full(len(keys), -1)
        ordered, rows = self._ledger.earlier.by_key
        places = np.minimum(ordered.searchsorted(keys), len(rows) - 1)
        return np.where(ordered[places] == keys, rows[places], -1)


def enough_of(new_by_count: Mapping[int, int], options: Any, known: int) -> tuple[int, int]:
    """The count down to which new tokens fill the vocabulary, or 1; and the size that it gets with `known` others.

    >>> from types import SimpleNamespace
    >>> enough_of({8: 2, 4: 5, 1: 90}, SimpleNamespace(top_k=6, capacity=None), known=0)
    (4, 6)
    """
    most, found = min(options.top_k or math.inf, options.capacity or math.inf), 0
    for count in sorted(new_by_count, reverse=True):
        found += new_by_count[count]
        if found >= most:
            return count, max(int(most), known)
    return 1, int(min(found + known, max(most, known)))


def _counted(tokens: pa.Array, weights: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct tokens, and the sum of each one's weights. A null adds nothing to whatever lies under it."""
    if tokens.null_count:
        weights = weights * ~arrow.nulls(tokens)
        tokens = arrow.with_nulls(tokens, np.zeros(len(tokens), bool))
    if tokens.type == pa.int64():
        data, bounds = arrow.numbers(tokens).view(np.uint8), np.arange(0, 8 * len(tokens) + 1, 8)
    else:
        data, bounds = arrow.byte_ranges(tokens)
    if len(data) >= 2**31:
        raise DataError("One batch of rows has 2 GiB of tokens for a vocabulary; use `hash` for such long texts")
    spans = np.stack([bounds[:-1], bounds[1:]], axis=1, dtype=np.int32, casting="same_kind")
    numbered = number_strings(np.concatenate([data, np.zeros(SLACK, np.uint8)]), spans)
    assert numbered, "it gives up only if told when to"
    codes, firsts = numbered
    return tokens.take(firsts), np.bincount(codes, weights, len(firsts)).astype(np.int64)


def _as_words(numbers: pa.Array) -> pa.Array:
    """Bytes that sort like the numbers."""
    words = (arrow.numbers(numbers) ^ _SIGN).astype(">i8")
    return arrow.from_byte_ranges(words.view(np.uint8), np.arange(0, 8 * len(words) + 1, 8))


def _as_text(words: pa.Array) -> pa.Array:
    numbers = arrow.byte_ranges(words)[0].view(">i8").astype(np.int64) ^ _SIGN
    return pa.array(numbers).cast(pa.large_string()).cast(pa.large_binary())
