"""`vocabulary`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from recprep.schemas.model import Name, Section
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID, Fit, next_id, vocabulary_salt
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Buckets, Link, ids


class Vocabulary(Link):
    """Ids: 0 padding, 1 missing, the out-of-vocabulary buckets, then tokens by falling count, ties by value."""

    name = "vocabulary"
    summary = "The id of the token, by falling count."
    accepts = hashing.TOKEN_DTYPES
    by_position = takes_tokens = only_hashes = True

    class Options(Section):
        min_count: PositiveInt = Field(1, description="A rarer token is out of vocabulary.")
        top_k: PositiveInt | None = Field(None, description="Keep at most this many tokens.")
        oov_buckets: Buckets = Field(1, description="The number of ids that out-of-vocabulary tokens are hashed to.")
        shared: Name | None = Field(None, description="Features that give the same name here share one vocabulary.")
        capacity: Buckets | None = Field(None, description="The feature's cardinality, however many tokens come later.")
        expire: int | None = Field(None, ge=2, description="Free the id of a token that so many runs have not seen.")
        include: Name | None = Field(None, description="Give an id to each key of this table too, however rare.")
        of: Name | None = Field(None, description="Use this feature's vocabulary, without counting tokens towards it.")

        @model_validator(mode="after")
        def _has_room(self) -> Self:
            if self.capacity and self.capacity <= FIRST_ID + self.oov_buckets:
                taken = FIRST_ID + self.oov_buckets
                raise ValueError(f"capacity: {taken} ids go to padding, missing and unknown values; give more")
            return self

        @model_validator(mode="after")
        def _borrows_whole(self) -> Self:
            if self.of and (others := self.model_dump(exclude_defaults=True).keys() - {"of"}):
                raise ValueError(f"`of` takes the vocabulary as it is; give {min(others)} in the chain of {self.of!r}")
            return self

    @property
    def statistic(self) -> str | None:
        return None if self.options.of else "vocabulary"

    @property
    def lender(self) -> str | None:
        return self.options.of

    @property
    def included_table(self) -> str | None:
        return self.options.include

    def entry(self, feature: str, position: int) -> str | None:
        return f"{self.options.shared}:shared" if self.options.shared else super().entry(feature, position)

    def borrow(self, feature: str, first: Column, lent: Sequence[Column]) -> tuple[Column, Column]:
        theirs = [column for column in lent if isinstance(column.operation, Vocabulary)]
        if not theirs:
            raise ValueError(f"{self.lender!r} is no other feature with a vocabulary")
        lender: Any = theirs[-1]
        if first.type.dtype != (dtype := lender.inputs[0].type.dtype):
            raise ValueError(f"the tokens of {self.lender!r} are {dtype}, but these are {first.type.dtype}")
        borrowed = Vocabulary(lender.operation.options.model_copy(update={"of": self.lender}))
        return derive(borrowed, first, name=feature, entry=lender.entry), lender

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ids(first, self.options.capacity)

    def cardinality(self, column: Column, fit: Fit) -> int | None:
        statistics = fit.statistics.get(column.entry or "")
        return self.options.capacity or (next_id(statistics, self.options) if statistics else None)

    def first_listed_id(self) -> int:
        return FIRST_ID + self.options.oov_buckets

    def compute(self, operands: Operands) -> Stack:
        xp, buckets = operands.xp, self.options.oov_buckets
        salts = operands.once(lambda: np.array([[[vocabulary_salt(entry or "")]] for entry in operands.entries]))
        prints = hashing.fingerprint(xp, operands.values)
        found = operands.run.fit.lookup(xp)(prints ^ salts)
        if buckets > 1:
            found = xp.where(found == FIRST_ID, xp.remainder(prints, buckets) + FIRST_ID, found)
        return operands.result(xp.replace(found, operands.first.absent, MISSING_ID))

    @property
    def reuses_ids(self) -> bool:
        return bool(self.options.expire)

    def saved(self) -> Mapping[str, Any]:
        """A borrowed one has its lender's options, which no config may give beside `of`."""
        return {"options": {key: value for key, value in self.stated().items() if key != "of"}}

    def definition(self) -> Mapping[str, Any]:
        return {key: value for key, value in self.stated().items() if key == "oov_buckets"}

    def fitting(self) -> Mapping[str, Any]:
        return {key: value for key, value in self.stated().items() if key in ("min_count", "top_k", "capacity")}
