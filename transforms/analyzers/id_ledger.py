"""Which ids of a vocabulary are taken, through the runs of a series."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.analyzers.base import VOCABULARY, Fitted
from recprep.transforms.core import arrow
from recprep.transforms.core.fit import FIRST_ID, next_id

INCLUDED = 2**40
"""Added to a run's count of a token that the vocabulary's `include` has."""
_FROM_REPLACED_DAY = -1
"""As a token's idle runs. It becomes 0 in a run that does not see the token."""


@dataclass(frozen=True)
class IdLedger:
    options: Any
    earlier: Fitted
    """Its tokens have an id already. Those that are `is_new` have it from the day that this run repairs."""
    continues: bool
    next_id: int
    """No id from this on has ever been given out."""
    resting: Mapping[int, int] = field(default_factory=dict)
    """With `expire`, the ids of erased tokens until they expire, each with its idle runs."""
    first_unused: int = 0
    """The `next_id` of the run before."""
    reused: int = 0

    @classmethod
    def of(cls, options: Any, earlier: Fitted | None, replaced: Fitted | None) -> "IdLedger":
        statistics: dict[str, Any] = earlier.statistics if earlier else {"tokens": 0}
        first_unused, resting = next_id(statistics, options), dict(statistics.get("resting", ()))
        known = earlier or Fitted(statistics, pa.RecordBatch.from_pylist([], VOCABULARY))
        ledger = cls(options, known, bool(earlier), first_unused, resting, first_unused, statistics.get("reused", 0))
        return ledger._with_those_of(replaced.tokens) if replaced else ledger

    @property
    def tokens(self) -> pa.RecordBatch:
        return self.earlier.tokens

    def _with_those_of(self, replaced: pa.RecordBatch) -> "IdLedger":
        """With the ids that a replaced day gave out, unless the days before now give the id or the token another."""
        given = replaced.filter(replaced["is_new"])
        ids = arrow.numbers(given["id"])
        # An id that was about to expire went to the new token then, and does so again.
        is_taken = np.isin(ids, self.after_run(np.zeros(len(self.tokens), np.int64), ())._taken)
        is_free = (ids >= self.next_id) | (~is_taken & bool(self.options.expire))
        is_free &= ids < (self.options.capacity or math.inf)
        given = given.filter(is_free & ~np.isin(arrow.numbers(given["key"]), arrow.numbers(self.tokens["key"])))
        given = _with(
            given, count=np.zeros(len(given), np.int64), idle=np.full(len(given), _FROM_REPLACED_DAY, np.int32)
        )
        whole = pa.concat_batches([self.tokens.filter(pc.invert(pc.is_in(self.tokens["id"], given["id"]))), given])
        after = max(self.next_id, int(arrow.numbers(given["id"]).max(initial=0)) + 1)
        return replace(self, earlier=Fitted(self.earlier.statistics, whole), next_id=after)

    def after_run(self, counts: np.ndarray, excluded: Sequence[bytes]) -> "IdLedger":
        """With a run's `counts` of the tokens, and without those that have expired or are `excluded`."""
        rows, expire = self.tokens, self.options.expire
        was_idle = arrow.numbers(rows["idle"])
        idle = np.where(counts > 0, 0, was_idle + 1) if expire else np.zeros(len(rows))
        rows = _with(
            rows,
            count=arrow.numbers(rows["count"]) + counts % INCLUDED,
            is_new=was_idle == _FROM_REPLACED_DAY,
            idle=idle.astype(np.int32),
        )
        is_erased = np.asarray(pc.is_in(rows["token"], pa.array(excluded, pa.large_binary())))
        resting = {each: runs + 1 for each, runs in self.resting.items()}
        resting |= dict(zip(arrow.numbers(rows["id"])[is_erased].tolist(), idle[is_erased].tolist(), strict=True))
        return replace(
            self,
            earlier=Fitted(self.earlier.statistics, rows.filter(~is_erased & (idle < (expire or 1)))),
            resting={each: runs for each, runs in resting.items() if expire and runs < expire},
        )

    @property
    def _taken(self) -> np.ndarray:
        return np.concatenate([arrow.numbers(self.tokens["id"]), np.fromiter(self.resting, np.int64)])

    @cached_property
    def _freed(self) -> np.ndarray:
        """The ids below `next_id` that new tokens take first. Without `expire`, an erased token's stays unused."""
        first = FIRST_ID + self.options.oov_buckets
        is_free = np.full(self.next_id - first if self.options.expire else 0, True)
        if self.options.expire:
            is_free[self._taken - first] = False
        return np.flatnonzero(is_free) + first

    @property
    def room(self) -> float:
        return free_ids({"tokens": len(self.tokens), "next_id": self.next_id, "freed": len(self._freed)}, self.options)

    def with_new(self, tokens: pa.Array, counts: pa.Array, keys: pa.Array) -> Fitted:
        """The vocabulary with some more tokens, for which there is `room`."""
        taken = self._freed[: len(tokens)]
        after = self.next_id + len(tokens) - len(taken)
        ids = np.concatenate([taken, np.arange(self.next_id, after)])
        marks = np.ones(len(tokens), bool), np.zeros(len(tokens), np.int32)
        whole = pa.record_batch([tokens, counts, ids, keys, *marks], VOCABULARY)
        if len(self.tokens):
            whole = pa.concat_batches([self.tokens, whole])
            if (np.diff(arrow.numbers(whole["id"])) < 0).any():
                whole = whole.sort_by("id")
        digest, is_dense = (
            hashlib.sha256(whole["key"].to_numpy()),
            after == next_id({"tokens": len(whole)}, self.options),
        )
        if not is_dense:
            digest.update(whole["id"].to_numpy())
        statistics: dict[str, Any] = {"tokens": len(whole), "digest": digest.hexdigest()[:16]}
        if self.continues or not is_dense:
            statistics |= {"new": whole["is_new"].true_count, "next_id": after}
        reused = self.reused + pc.and_(whole["is_new"], pc.less(whole["id"], self.first_unused)).true_count
        more = {"freed": len(self._freed) - len(taken), "reused": reused, "resting": sorted(self.resting.items())}
        return Fitted(statistics | {name: value for name, value in more.items() if value}, whole)


def free_ids(statistics: Mapping[str, Any], options: Any) -> float:
    """How many more tokens a vocabulary can take."""
    by_capacity = (options.capacity or math.inf) - next_id(statistics, options) + statistics.get("freed", 0)
    return max(min(by_capacity, (options.top_k or math.inf) - statistics["tokens"]), 0)


def _with(rows: pa.RecordBatch, **columns: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch([columns.get(name, rows[name]) for name in VOCABULARY.names], VOCABULARY)
