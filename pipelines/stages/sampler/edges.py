"""Pairs of a user and an item, reduced by user to each one's positives and hard negatives."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.stages.sampler.tables import SamplerTable
from recprep.schemas.sampler import HARD, POSITIVES, USERS
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.sorting import stable_order
from recprep.transforms.plan.sampler_tables import USER

LISTS = {POSITIVES: "positives", HARD: "hard"}
"""The stored column for each kind of edge."""


class PairMark(enum.IntFlag):
    """What is known of a pair."""

    HELD_OUT = enum.auto()
    TRAINED_ON = enum.auto()
    LIKED = enum.auto()
    """A train row that has it is positive."""
    POSITIVE_EDGE = enum.auto()
    HARD_EDGE = enum.auto()
    LISTED_USER = enum.auto()
    """It stands for a row of the user table, and has no item."""


OF_TABLE = {POSITIVES: PairMark.POSITIVE_EDGE, HARD: PairMark.HARD_EDGE, USERS: PairMark.LISTED_USER}
_OF_ROWS = PairMark.HELD_OUT | PairMark.TRAINED_ON | PairMark.LIKED
_EDGES = PairMark.POSITIVE_EDGE | PairMark.HARD_EDGE
_NO_PLACE = np.iinfo(np.int64).max


class Pairs(NamedTuple):
    """By their keys. A hard edge also has its weight, and a number that gives its place in the table's order."""

    users: np.ndarray
    items: np.ndarray
    marks: np.ndarray
    weights: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, users: np.ndarray, items: np.ndarray, marks: np.ndarray | int) -> "Pairs":
        """Pairs that are no hard edges."""
        count = len(users)
        return cls(users, items, np.full(count, marks, np.uint8), np.full(count, -1, np.float32), np.zeros(count, int))

    @classmethod
    def from_records(cls, records: pa.RecordBatch) -> "Pairs":
        users, items, marks, *ranks = (column.to_numpy() for column in records.columns)
        return cls(users, items, marks, *ranks) if ranks else cls.of(users, items, marks)

    def records(self, with_ranks: bool) -> pa.RecordBatch:
        """As they are regrouped. Only a job with hard edges needs their weights and places."""
        count = len(self) if with_ranks else 3
        return pa.record_batch(list(self[:count]), [ORDER, *self._fields[1:count]])

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[rows] for column in self))

    def have(self, marks: PairMark) -> np.ndarray:
        """True for those with any of the marks."""
        return (self.marks & np.uint8(marks)) != 0


def distinct_pairs(batches: Iterable[pa.RecordBatch], tables: Mapping[str, SamplerTable]) -> Iterator[Pairs]:
    """From records that are sorted by user, each pair once, by user and then item. No user spans two results.

    A user who has more records than a batch holds takes memory only for the distinct ones.
    """
    last = None
    for records in batches:
        pairs = Pairs.from_records(records)
        if last:
            pairs = Pairs(*map(np.concatenate, zip(last, pairs, strict=True)))
        if USERS in tables:
            tables[USERS].refuse_repeats(USER, pairs.users[pairs.have(PairMark.LISTED_USER)])
        pairs = _reduced(pairs)
        cut = int(pairs.users.searchsorted(pairs.users[-1]))
        if cut:
            yield pairs.take(slice(cut))
        last = pairs.take(slice(cut, None))
    if last:
        yield last


def _reduced(pairs: Pairs) -> Pairs:
    """A pair has the marks of all its records, and the weight and place of the first among its heaviest."""
    by_item = stable_order(pairs.items)
    users, items, marks, weights, places = pairs.take(by_item[stable_order(pairs.users[by_item])])
    firsts = np.flatnonzero(np.append(True, (users[1:] != users[:-1]) | (items[1:] != items[:-1])))
    heaviest = np.maximum.reduceat(weights, firsts)
    places = np.where(weights == heaviest.repeat(np.diff(firsts, append=len(users))), places, _NO_PLACE)
    marks, places = np.bitwise_or.reduceat(marks, firsts), np.minimum.reduceat(places, firsts)
    return Pairs(users[firsts], items[firsts], marks, heaviest, places)


def user_lists(pairs: Pairs, tables: Mapping[str, SamplerTable]) -> pa.RecordBatch:
    """Under `ORDER` each user who has an edge, with `LISTS` of item keys: positives ascending, hard ones by rank.

    An edge that a held-out row has is used only if a train row vouches for it: for a positive edge, a positive row.
    """
    if USERS in tables:
        strangers = np.setdiff1d(pairs.users[pairs.have(_EDGES)], pairs.users[pairs.have(PairMark.LISTED_USER)])
        refuse_unlisted(tables, USER, strangers)
    is_held_out, is_liked = pairs.have(PairMark.HELD_OUT), pairs.have(PairMark.LIKED)
    if tables.keys() & LISTS.keys():
        is_positive = pairs.have(PairMark.POSITIVE_EDGE) & (is_liked | ~is_held_out)
    else:
        is_positive = is_liked
    is_hard = pairs.have(PairMark.HARD_EDGE) & (pairs.have(PairMark.TRAINED_ON) | ~is_held_out) & ~is_positive
    users, hard = np.unique(pairs.users[is_positive | is_hard]), pairs.take(is_hard)
    ranked = hard.take(np.lexsort([hard.places, -hard.weights, hard.users]))

    def lists(edges: Pairs) -> pa.Array:
        return pa.LargeListArray.from_arrays(np.append(edges.users.searchsorted(users), len(edges.users)), edges.items)

    return pa.record_batch({ORDER: users, LISTS[POSITIVES]: lists(pairs.take(is_positive)), LISTS[HARD]: lists(ranked)})


def remembered(pairs: Pairs) -> Pairs:
    """What the next run of a series must know of today's rows, since its tables may have their pairs.

    Those are the held-out pairs, and the edges that train rows have vouched for.
    """
    kept = pairs.take(pairs.have(PairMark.HELD_OUT) | (pairs.have(_EDGES) & pairs.have(_OF_ROWS)))
    return kept._replace(marks=kept.marks & np.uint8(_OF_ROWS))


def refuse_unlisted(tables: Mapping[str, SamplerTable], role: str, keys: np.ndarray) -> None:
    """`keys` are those of edges, and not in the table of their role, `ITEM` or `USER`."""
    for kind in LISTS:
        if kind in tables and len(keys):
            tables[kind].refuse_unlisted(role, keys[0])
