"""The operations of an expression that go value by value. A single value meets each entry of a list or a vector."""

import abc
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recprep.schemas.features import Scalar
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Literals, Operation
from recprep.transforms.core.maths import TEXT, Array, Maths
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.stack import Marks, Stack, as_held, either, zero
from recprep.transforms.core.step import Operand, Operands
from recprep.transforms.core.types import ColumnType

Formula = Callable[..., Array]


def _divide(xp: Maths, dividend: Array, divisor: Array) -> Array:
    """The graph optimizer would turn a division by a constant into a product, so the divisor is never a constant."""
    gaps = xp.unless_empty(xp.isnan(dividend))
    return dividend / (divisor if gaps is None else xp.where(gaps, dividend, divisor))


def as_final(xp: Maths, floats: Array, absent: Marks) -> tuple[Array, Marks]:
    """Gives floats, and which are absent or not finite.

    The choice between each and 0 keeps the graph optimizer from regrouping the arithmetic before and after it.
    """
    endless = xp.unless_empty(~xp.isfinite(floats))
    return xp.replace(floats, endless, 0), either(absent, endless)


EXACT: dict[str, Formula] = {
    "+": lambda xp, a, b: a + b,
    "-": lambda xp, a, b: a - b,
    "*": lambda xp, a, b: a * b,
    "//": lambda xp, a, b: a // b,
    "%": lambda xp, a, b: a % b,
    "abs": lambda xp, a: xp.abs(a),
    "min": lambda xp, *all_: functools.reduce(xp.minimum, all_),
    "max": lambda xp, *all_: functools.reduce(xp.maximum, all_),
}
"""These make integers of integers."""
OF_LIBRARIES = ("**", "log", "exp")
"""The two backends may differ in the last bit of a float64 for these, so their results are rounded to float32."""
ROUND = "round"
_OF_FLOATS: dict[str, Formula] = EXACT | {
    # The two backends' own `//` and `%` differ for floats.
    "//": lambda xp, a, b: xp.floor(_divide(xp, a, b)),
    "%": lambda xp, a, b: a - b * xp.floor(_divide(xp, a, b)),
    "/": _divide,
    ROUND: lambda xp, a: a,
    "**": lambda xp, a, b: a**b,
    "log": lambda xp, a: xp.log(a),
    "exp": lambda xp, a: xp.exp(a),
    "sqrt": lambda xp, a: xp.sqrt(a),
}
_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
_COMPARISONS[">="] = operator.ge
_BEYOND_INT64 = 2.0**63


@dataclass(frozen=True)
class Entrywise(Operation):
    stacks = has_origin = False

    op: str
    arguments: tuple[Scalar | None, ...]
    """Each is a constant, or None for the next of the column's inputs."""
    dtype: Any
    """The result's dtype. A float is a float64 until the expression's end."""

    @abc.abstractmethod
    def apply(self, xp: Maths, arguments: Sequence["Argument"]) -> tuple[Array, Marks]:
        """The values, and which of them are missing."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        lengths = {each.length for each in (first, *others)} - {1}
        if len(lengths) > 1:
            kinds = " and ".join(dict.fromkeys(str(each) for each in (first, *others) if each.length != 1))
            raise ValueError(f"{kinds} do not have the same length")
        return ColumnType(self.dtype, min(lengths, default=1))

    def compute(self, operands: Operands) -> Stack:
        xp, inputs = operands.xp, [operands.first, *operands.others]
        shape = next((each for each in inputs if each.type.length != 1), operands.first)
        aligned = (Argument(*_aligned(xp, each, shape), each.type.dtype) for each in inputs)
        values, absent = self.apply(
            xp, [next(aligned) if each is None else _constant(xp, each) for each in self.arguments]
        )
        return Stack(values, None if absent is None else absent | xp.nowhere(values), shape.stack.splits)

    def definition(self) -> Mapping[str, Any]:
        constants = {
            f"constant {at + 1}": Literals.of(each) for at, each in enumerate(self.arguments) if each is not None
        }
        return {"op": self.op, **constants}


@dataclass(frozen=True)
class Argument:
    values: Array
    absent: Marks
    dtype: str

    def numbers(self, xp: Maths, dtype: str) -> Array:
        return xp.astype(xp.flushed(self.values) if self.dtype == "float32" else self.values, dtype)

    def truths(self, xp: Maths) -> Array:
        return self.values if self.dtype == "bool" else self.numbers(xp, "float64") != 0


def of_constants(operation: Entrywise) -> Scalar | None:
    """What an operation without inputs gives. None stands for a missing value."""
    arguments = [_constant(NumPyMaths, each) for each in operation.arguments if each is not None]
    with np.errstate(all="ignore"):
        values, absent = operation.apply(NumPyMaths, arguments)
    return None if absent is not None and absent.any() else values.item()


def _constant(xp: Maths, value: Scalar) -> Argument:
    dtype = {bool: "bool", int: "int64", float: "float64", bytes: "bytes"}[type(value)]
    return Argument(
        xp.reshape(xp.constant([value], TEXT if dtype == "bytes" else np.dtype(dtype)), [1, 1, 1]), None, dtype
    )


def _aligned(xp: Maths, operand: Operand, shape: Operand) -> tuple[Array, Marks]:
    """Gives the operand a value for each entry of `shape`'s lists. A list of another length has only missing ones."""
    stack, splits = operand.stack._replace(absent=operand.lacks_value()), shape.stack.splits
    if splits is None or operand is shape:
        return stack.values, stack.absent
    if stack.splits is None:
        return stack.moved(lambda each: xp.for_entries(each, splits))[:2]
    lengths = splits[1:] - splits[:-1]
    is_uneven = xp.for_entries((stack.splits[1:] - stack.splits[:-1] != lengths)[None, :, None], splits)
    places = xp.replace(xp.ranges(stack.splits[:-1], lengths), is_uneven[0, :, 0], 0)
    # Its lists may all be empty, so there must be one more value to take.
    values = xp.concatenate(
        [stack.values, xp.reshape(xp.constant([_zero(stack.values)], stack.values.dtype), [1, 1, 1])], 1
    )
    absent = xp.concatenate([operand.spelt_out(stack.absent), np.ones((1, 1, 1), bool)], 1)
    return xp.take(values, places, 1), xp.take(absent, places, 1) | is_uneven


def _zero(values: Array) -> Scalar:
    return as_held(values, zero(values))


def _any_absent(arguments: Sequence[Argument]) -> Marks:
    return either(*(each.absent for each in arguments))


class Calculate(Entrywise):
    """Floats are computed in float64. A result that its type cannot hold is missing."""

    name = "calculate"

    def kept_inputs(self, column: Column) -> Sequence[Column]:
        return column.inputs if self.op in ("min", "max") and self.dtype == "int64" else ()

    def constants(self, column: Column) -> Sequence[Scalar]:
        return [each for each in self.arguments if each is not None]

    def apply(self, xp: Maths, arguments: Sequence[Argument]) -> tuple[Array, Marks]:
        floats = _OF_FLOATS[self.op](xp, *(each.numbers(xp, "float64") for each in arguments))
        if self.dtype == "float32":
            floats = xp.flushed(xp.astype(floats, "float32"))
        if self.dtype != "int64":
            return as_final(xp, floats, _any_absent(arguments))
        integers = [each.numbers(xp, "int64") for each in arguments]
        lacking = either(_any_absent(arguments), ~xp.isfinite(floats), xp.abs(floats) >= _BEYOND_INT64)
        if self.op in ("//", "%"):  # TensorFlow fails on a division by 0, and the processor on one that overflows.
            integers[1] = xp.where(lacking | (integers[0] == -(2**63)), np.int64(1), integers[1])
        return EXACT[self.op](xp, *integers), lacking


class Compare(Entrywise):
    """A float64 is rounded to float32 to meet one, so that 0.7 in the data equals 0.7 in the config."""

    name = "compare"

    def apply(self, xp: Maths, arguments: Sequence[Argument]) -> tuple[Array, Marks]:
        first, *others = self.comparable(xp, arguments)
        if self.op == "in":
            return functools.reduce(operator.or_, (first == each for each in others)), _any_absent(arguments)
        return _COMPARISONS[self.op](first, *others), _any_absent(arguments)

    def comparable(self, xp: Maths, arguments: Sequence[Argument]) -> list[Array]:
        dtypes = {each.dtype for each in arguments}
        if "float32" in dtypes:
            arguments = [
                Argument(xp.astype(each.values, "float32"), None, "float32") if each.dtype == "float64" else each
                for each in arguments
            ]
        return [each.numbers(xp, "int64" if dtypes <= {"int64", "bool"} else "float64") for each in arguments]


class CompareTexts(Compare):
    """Its constants are the fingerprints of texts."""

    name = "compare_texts"
    only_hashes = True

    def comparable(self, xp: Maths, arguments: Sequence[Argument]) -> list[Array]:
        return [hashing.fingerprint(xp, each.values) if each.dtype == "bytes" else each.values for each in arguments]


class Logic(Entrywise):
    """As in SQL, one true operand decides an `or`, and one false operand an `and`, even if others are missing."""

    name = "logic"

    def apply(self, xp: Maths, arguments: Sequence[Argument]) -> tuple[Array, Marks]:
        truths = [each.truths(xp) for each in arguments]
        if self.op == "not":
            return ~truths[0], _any_absent(arguments)
        deciding = (each if self.op == "or" else ~each for each in truths)
        known = (each if it.absent is None else each & ~it.absent for each, it in zip(deciding, arguments, strict=True))
        is_decided, lacking = functools.reduce(operator.or_, known), _any_absent(arguments)
        return is_decided if self.op == "or" else ~is_decided, None if lacking is None else lacking & ~is_decided


class Choose(Entrywise):
    """`a if c else b`, of `c`, `a` and `b`. The value that is not chosen may be missing."""

    name = "choose"

    def kept_inputs(self, column: Column) -> Sequence[Column]:
        return column.inputs[1:] if self.arguments[0] is None else column.inputs

    def constants(self, column: Column) -> Sequence[Scalar]:
        return [each for each in self.arguments[1:] if each is not None]

    def apply(self, xp: Maths, arguments: Sequence[Argument]) -> tuple[Array, Marks]:
        condition, *choices = arguments
        holds = condition.truths(xp)
        values = [each.values if self.dtype == "bytes" else each.numbers(xp, self.dtype) for each in choices]
        chosen = (holds, ~holds)
        lacking = [each.absent & where for each, where in zip(choices, chosen, strict=True) if each.absent is not None]
        return xp.where(holds, *values), either(condition.absent, *lacking)
