"""`sequence`. A list is cut where the operation stands, but padded at the chain's end, out of sight of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from recprep.schemas.model import Name, Section
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack, as_held, zero
from recprep.transforms.core.step import Operand, Operands
from recprep.transforms.core.types import FLAG, NUMBERS, ColumnType
from recprep.transforms.features.operations.link import Finished, Link


class Cut(Link):
    name = "sequence"
    summary = "Cut and pad a variable-length list."
    accepts = (*NUMBERS, "bytes")
    keeps_values = finishes = True

    class Options(Section):
        length: int = Field(gt=0, le=1 << 24, description="The most entries to keep.")
        keep: Literal["first", "last"] = Field("last", description="Which end of a longer list stays.")
        pad: Literal["left", "right", "none"] = Field("right", description="Where zeros go; `none` stays ragged.")
        mask: Name | None = Field(
            None, description="A new bool feature, true at real entries. Lists that share it must be equally long."
        )

    @property
    def adds(self) -> str | None:
        return self.options.mask

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        if not first.ragged:
            raise ValueError(f"the feature is {first}, but must be a variable-length list (input_dim: -1)")
        return first

    def compute(self, operands: Operands) -> Stack:
        xp, lists = operands.xp, operands.first.stack
        starts, ends = lists.splits[:-1], lists.splits[1:]
        if xp.unless_empty(ends - starts > self.options.length) is None:
            return lists
        lengths = xp.minimum(ends - starts, self.options.length)
        return lists.entries(xp, starts if self.options.keep == "first" else ends - lengths, lengths)

    def definition(self) -> Mapping[str, Any]:
        return {"length": self.options.length, "keep": self.options.keep}

    def finish(self, columns: Mapping[str, Column], starts: Mapping[str, Column]) -> Finished:
        length, side, mask = self.options.length, self.options.pad, self.options.mask
        lists = dict(columns)
        if mask:
            # No other operation changes a list's length, so the mask needs none of them, and no fit.
            first = next(iter(starts.values()))
            lists[mask] = derive(RealEntries(), derive(self, first), name=mask)
        padded = lists if side == "none" else {name: derive(Pad(length, side), each) for name, each in lists.items()}
        if not mask or len(starts) == 1:
            return Finished(padded)
        check = derive(EvenLengths(tuple(starts)), *starts.values())
        return Finished(padded, dict.fromkeys(padded, check))


@dataclass(frozen=True)
class Pad(Operation):
    """Fills up lists with zeros.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(Pad(3, "left"), [[7, 8], []])
    [[0, 7, 8], [0, 0, 0]]
    """

    name = "pad"
    reversible = keeps_values = True

    length: int
    side: str

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, length=self.length)

    def unfilled(self, column: Column) -> Sequence[Column]:
        """A longer list is expected to have padding, but one of a single entry then has no value at all."""
        return [column, column.inputs[0]] if self.length == 1 else [column]

    def compute(self, operands: Operands) -> Stack:
        xp, lists = operands.xp, operands.first.stack
        starts, ends = lists.splits[:-1, None], lists.splits[1:, None]
        if self.side == "right":
            places = starts + np.arange(1, self.length + 1)
            is_real = places <= ends
        else:
            places = ends + np.arange(1 - self.length, 1)
            is_real = places > starts
        places = places * xp.astype(is_real, "int64")

        def padded(entries: Array) -> Array:
            """Place 0 holds a zero, and the entries follow it."""
            filler = xp.constant([as_held(entries, zero(entries))], entries.dtype)
            return xp.take(xp.concatenate([filler, xp.reshape(entries, [-1])]), places)[None]

        return lists.moved(padded)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"pad {names} on the {self.side}"


@dataclass(frozen=True)
class RealEntries(Operation):
    """True for each entry of a list."""

    name = "mask"
    has_origin = False
    only_hashes = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("bool", first.length)

    def compute(self, operands: Operands) -> Stack:
        return operands.result(~operands.xp.nowhere(operands.values))


@dataclass(frozen=True)
class EvenLengths(Operation):
    """A row is bad unless its parallel lists, which belong to the `features`, are equally long."""

    name = "even_lengths"
    only_hashes = can_reject = True

    features: tuple[str, ...]

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        xp = operands.xp
        splits = xp.stack([each.stack.splits for each in (operands.first, *operands.others)])
        lengths = (splits[:, 1:] - splits[:, :-1])[:, :, None]
        uneven = lengths != lengths[:1]
        detail = f"it has {{}} entries, unlike the parallel list {self.features[0]!r}"
        operands.reject(Operand(Stack(lengths), FLAG, self.features, xp), uneven, "uneven parallel lists", detail)
        return Stack(~xp.any(uneven, 0))
