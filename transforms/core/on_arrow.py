"""Runs a program on Arrow columns, with NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from recprep.schemas.errors import BadRow
from recprep.schemas.features import MISSING, VARIABLE, Dtype
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import CODED, AnyColumn, Coded, CodedLists, decoded
from recprep.transforms.core.column import Operation, derive
from recprep.transforms.core.maths import TEXT, Array
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.maths.texts import Texts
from recprep.transforms.core.program import Program, Results
from recprep.transforms.core.sources import Given
from recprep.transforms.core.stack import Stack, either, is_marker, side_by_side
from recprep.transforms.core.step import Fault
from recprep.transforms.core.types import ColumnType
from recprep.transforms.core.wiring import Intake

_MARKED = ("int64", "float32", "float64", "bytes")
_NEAR_THE_MARKER = int(MISSING["int64"]) + 2**16
_DTYPES: dict[Any, Dtype] = {arrow.arrow_type(dtype, 1): dtype for dtype in get_args(Dtype)}


class Computed:
    """A program's outputs for every row, and the first fault of each bad row.

    What is made of one coded column alone, or of each entry of coded lists, is computed once for each value.
    """

    def __init__(self, program: Program, columns: Mapping[str, AnyColumn], serving: bool = False) -> None:
        coded = frozenset(name for name in program.inputs if isinstance(columns[name], Coded))
        by_input, rest = program.by_input(coded) if coded else ({}, program)
        self._parts: list[tuple[Results, Coded | None]] = []
        for name, own in by_input.items():
            results, faults = _run(own, {name: columns[name].values}, serving)
            if any(fault.where.any() for fault in faults):  # Only all the steps in order can tell a row's first fault.
                self._parts, rest = [], program
                break
            self._parts.append((results, columns[name]))
        rest, made = _by_entry(rest, columns, serving)
        results, faults = _run(rest, columns, serving, made)
        self._parts.append((results, None))
        self.bad_rows = bad_rows_of(faults)

    def columns(self) -> dict[str, pa.Array]:
        """With a null for each absent value."""
        return {name: to_column(stack) for name, stack, _ in self.stacks()}

    def held(self) -> dict[str, AnyColumn]:
        """The same, but that those which were computed by value stay coded."""
        return {
            name: Coded(to_column(stack), coded.codes) if coded is not None else to_column(stack)
            for results, coded in self._parts
            for name, stack, _ in by_name(results)
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """For outputs that are numbers of a fixed length. An absent value is zero."""
        filled = ((name, stack.filled(NumPyMaths)[0], kind) for name, stack, kind in self.stacks())
        return {name: values[:, 0] if kind.scalar else values for name, values, kind in filled}

    def stacks(self) -> Iterator[tuple[str, Stack, ColumnType]]:
        for results, coded in self._parts:
            for name, stack, kind in by_name(results):
                yield name, stack if coded is None else _spread(stack, coded), kind


def _by_entry(program: Program, columns: Mapping[str, AnyColumn], serving: bool) -> tuple[Program, dict[str, Stack]]:
    """Computes what it can of coded lists once for each of their values. Gives the program that goes on from there."""
    made = {}
    for name in program.inputs:
        if not isinstance(lists := columns[name], CodedLists):
            continue
        own, rest = program.by_entry(name)
        values = lists.entries.values
        results, faults = _run(own, {name: arrow.from_values(values, VARIABLE, np.array([0, len(values)]))}, serving)
        stacks = {output: stack._replace(splits=None) for output, stack, _ in by_name(results)}
        keeps_entries = all(stack.values.size == len(values) for stack in stacks.values())
        if keeps_entries and not any(fault.where.any() for fault in faults):
            program = rest
            for output, stack in stacks.items():
                made[output] = _spread(stack, lists.entries)._replace(splits=lists.splits)
    return program, made


def _run(
    program: Program, columns: Mapping[str, AnyColumn], serving: bool, made: Mapping[str, Stack] | None = None
) -> tuple[Results, list[Fault]]:
    """The inputs that have been `made` already are lists, and so each is an intake of its own."""

    def take_in(intake: Intake) -> Stack:
        if made and intake.names[0] in made:
            return made[intake.names[0]]
        parts = [columns[name] for name in intake.names]
        if intake.is_hashed and any(isinstance(part, CODED) for part in parts):
            stacks = [_hashed(part, intake._replace(names=intake.names[:1])) for part in parts]
            return side_by_side(NumPyMaths, stacks) if len(stacks) > 1 else stacks[0]
        parts = [_as_dtype(decoded(part), intake.type) for part in parts]
        return taken_in(pa.concat_arrays(parts) if len(parts) > 1 else parts[0], intake)

    return program.run(NumPyMaths, take_in, serving)


def _hashed(column: AnyColumn, intake: Intake) -> Stack:
    if isinstance(column, CodedLists):
        return _hashed(column.entries, intake)._replace(splits=column.splits)
    return _spread(taken_in(column.values, intake), column) if isinstance(column, Coded) else taken_in(column, intake)


def _spread(stack: Stack, coded: Coded) -> Stack:
    """From one column with a row for each of the values to one with the coded column's rows."""
    if stack.values.shape[2] > 1 or stack.values.dtype == TEXT or stack.splits is not None:
        return stack.rows(NumPyMaths, coded.codes.astype(np.int64))
    return stack.moved(lambda each: coded.spread(each.ravel())[None, :, None])


def by_name(results: Results) -> Iterator[tuple[str, Stack, ColumnType]]:
    """Each output by itself."""
    for output, (values, absent, splits) in results:
        for name, at in output.places.items():
            own = slice(at, at + 1)
            yield name, Stack(values[own], None if absent is None else absent[own], splits), output.type


def _as_dtype(column: pa.Array, kind: ColumnType) -> pa.Array:
    """A float that a condition sees in full is read as a float64 for all its uses."""
    if kind.dtype == "float32" and pa.types.is_float64(getattr(column.type, "value_type", column.type)):
        return column.cast(arrow.arrow_type("float32", arrow.length_of(column)))
    return column


def taken_in(joined: pa.Array, intake: Intake) -> Stack:
    """The stack of an intake, from its columns end to end. A marker is absent too."""
    values, absent, splits = to_stack(joined, len(intake.names), intake.is_hashed)
    # The marker of an int64 lies far below nearly all values, and a minimum is much quicker to find.
    is_plainly_unmarked = intake.type.dtype == "int64" and values.min(initial=0) > _NEAR_THE_MARKER
    if intake.type.dtype in _MARKED and not is_plainly_unmarked:
        absent = either(absent, NumPyMaths.unless_empty(is_marker(NumPyMaths, values, intake.type.dtype)))
    return Stack(values, absent, splits)


def to_stack(joined: pa.Array, count: int = 1, is_hashed: bool = False) -> Stack:
    """From `count` columns end to end. Numbers are not copied."""
    flat, splits, length, absent = joined, None, 1, arrow.nulls(joined)
    if joined.type.num_fields:
        (flat, splits), length = arrow.flat_values(joined), max(arrow.length_of(joined), 1)
        absent = either(arrow.nulls(flat), None if absent is None or splits is not None else absent.repeat(length))
    shape = count, -1, length
    return Stack(_array(flat, is_hashed).reshape(shape), None if absent is None else absent.reshape(shape), splits)


def _array(flat: pa.Array, is_hashed: bool) -> Array:
    if is_hashed:
        return fingerprints(flat).view(np.uint64)
    if flat.type == pa.large_binary():
        return Texts(flat)
    numbers = arrow.numbers(flat)
    if numbers.dtype != np.uint16:
        return numbers
    import ml_dtypes

    return numbers.view(ml_dtypes.bfloat16)


def to_column(stack: Stack) -> pa.Array:
    """The inverse of `to_stack`, for one column. Nothing but zeros lies under its nulls."""
    values, absent, splits = stack
    if values.dtype == TEXT:
        flat = values.to_arrow(absent)
    else:
        filled = stack.filled(NumPyMaths)
        is_bfloat16 = filled.dtype.kind == "V"
        flat = arrow.from_numbers(filled.view(np.uint16) if is_bfloat16 else filled, absent)
    return arrow.from_values(flat, values.shape[2] if splits is None else VARIABLE, splits)


def bad_rows_of(faults: Sequence[Fault]) -> dict[int, BadRow]:
    bad_rows: dict[int, BadRow] = {}
    for fault in faults:
        described = _describe(fault)
        bad_rows = bad_rows | described if fault.fatal else described | bad_rows
    return bad_rows


def _describe(fault: Fault) -> dict[int, BadRow]:
    (values, _, splits), names = fault.operand.stack, fault.operand.names
    columns, places = np.nonzero(fault.where.any(axis=2))
    rows = places if splits is None else np.searchsorted(splits, places, "right") - 1
    bad_rows = {}
    for row, first in zip(*np.unique(rows, return_index=True), strict=True):
        at = columns[first], places[first]
        detail = fault.detail.format(values[at][fault.where[at].argmax()])
        bad_rows[int(row)] = BadRow(fault.reason, names[at[0]], detail, fault.fatal)
    return bad_rows


def applied(operation: Operation, *columns: pa.Array, serving: bool = False) -> Computed:
    """Runs one operation, whose output is `result`."""
    named = {str(number): column for number, column in enumerate(columns)}
    inputs = []
    for name, column in named.items():
        dtype = _DTYPES[getattr(column.type, "value_type", column.type)]
        inputs.append(Given.column(name, ColumnType(dtype, arrow.length_of(column))))
    return Computed(Program({"result": derive(operation, *inputs)}), named, serving)


def evaluate(operation: Operation, *columns: list[list[Any]]) -> list[Any]:
    """What an operation makes of some rows, for examples and tests. Rows of unlike lengths are a list column."""
    arrays = []
    for rows in columns:
        dtype = {"double": "float32", "string": "bytes"}.get(name := str(pa.array(rows).type.value_type), name)
        lists = pa.array(rows, arrow.arrow_type(dtype, VARIABLE))
        length = len(rows[0]) if len(set(map(len, rows))) == 1 else VARIABLE
        arrays.append(lists if length == VARIABLE else arrow.from_values(lists.flatten(), length))
    ((_, stack, kind),) = applied(operation, *arrays).stacks()
    results = to_column(stack).to_pylist()
    return [[value] for value in results] if kind.length == 1 and not kind.scalar else list(results)
