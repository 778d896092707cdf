"""Python's lists and NumPy's arrays as Arrow arrays."""

import uuid
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.reader.arrays.tables import Ragged, bounds
from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow

_LISTS = (list, tuple, np.ndarray)


class Unmixed(NamedTuple):
    """Values of several kinds, sorted by kind. Arrow would read them all as the first is, a number as a date's days."""

    places: pa.Array
    """It has the shape of the rows, and for each value its number."""
    groups: list[tuple[np.ndarray, Any]]
    """For each kind, its values' numbers and its values."""


def unmixed(given: Any, is_float: bool) -> Unmixed | None:
    """None if Arrow can be left to read the rows. `is_float` is true for a field of floats.

    >>> places, groups = unmixed([[1, "a"], None, [2]], is_float=False)
    >>> places.to_pylist(), [(numbers.tolist(), values) for numbers, values in groups]
    ([[0, 1], None, [2]], [([0, 2], [1, 2]), ([1], ['a'])])
    """
    if not (isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.object_):
        return None
    if isinstance(given, Ragged):
        given = np.split(np.asarray(given.values), _splits(given)[1:-1]) if _holds_objects(given) else []
    kinds = _kinds(given) - {type(None)}
    if uuid.UUID in kinds:
        raise ValueError("a UUID may have been logged as text or as 16 bytes; give str(value) or value.bytes")
    if (len(kinds) <= 1 and np.datetime64 not in kinds) or (is_float and kinds == {int, float}):
        return None
    by_kind: dict[object, dict[int, Any]] = {}
    for number, value in enumerate(_values(given)):
        by_kind.setdefault(_kind(value), {})[number] = value
    groups = []
    for kind, values in by_kind.items():
        listed = list(values.values())
        groups.append((np.array(list(values)), np.array(listed) if isinstance(kind, np.dtype) else listed))
    return Unmixed(pa.array(_numbered(list(given), count())), groups)


def _holds_objects(given: Ragged) -> bool:
    return getattr(given.values, "dtype", np.object_) == np.object_


def _kind(value: Any) -> object:
    if isinstance(value, datetime):
        return type(value), value.tzinfo is None
    return value.dtype if isinstance(value, np.generic) else type(value)


def _kinds(given: Any) -> set[object]:
    types: set[Any] = set(map(type, given))
    kinds = {each for each in types if not issubclass(each, (*_LISTS, datetime))}
    if any(issubclass(each, datetime) for each in types):
        kinds |= {_kind(value) for value in given if isinstance(value, datetime)}
    if any(issubclass(each, _LISTS) for each in types):
        lists = [each for each in given if isinstance(each, _LISTS)]
        typed = {each.dtype for each in lists if isinstance(each, np.ndarray)} - {np.dtype(object)}
        untyped = (each for each in lists if getattr(each, "dtype", np.object_) == np.object_)
        kinds |= typed | _kinds(list(chain.from_iterable(untyped)))
    return kinds


def _values(given: Any) -> Iterator[Any]:
    for each in given:
        if isinstance(each, _LISTS):
            yield from _values(each)
        elif each is not None:
            yield each


def _numbered(given: Any, numbers: Iterator[int]) -> Any:
    if isinstance(given, _LISTS):
        return [_numbered(each, numbers) for each in given]
    return None if given is None else next(numbers)


def as_arrow(given: Any, is_float: bool) -> pa.Array:
    """For values of one kind."""
    if isinstance(given, pa.Array):
        return given
    if isinstance(given, pa.ChunkedArray):
        return given.combine_chunks()
    if isinstance(given, Ragged):
        return arrow.from_values(as_arrow(given.values, is_float), VARIABLE, _splits(given))
    if getattr(given, "ndim", 1) > 1 or hasattr(given, "numpy"):
        given = np.asanyarray(given)
    if getattr(given, "ndim", 1) > 1:
        splits = np.arange(len(given) + 1) * given[:1].size
        return arrow.from_values(as_arrow(given.ravel(), is_float), VARIABLE, splits)
    try:
        converted = pa.array(in_arrows_dtypes(given), from_pandas=not is_float)
    except OverflowError:  # An unsigned id keeps its bits, as in the files.
        return as_arrow(_signed(given), is_float)
    return as_arrow(converted, is_float)


def _splits(given: Ragged) -> np.ndarray:
    splits = bounds(np.asarray(given.lengths))
    if splits[-1] != len(given.values) or (np.diff(splits) < 0).any():
        raise ValueError(f"its lengths do not divide its {len(given.values)} values")
    return splits


def in_arrows_dtypes(given: Any) -> Any:
    """Arrow would cut one of NumPy's strings at a NUL, and has neither bfloat16 nor times in minutes."""
    if not isinstance(given, np.ndarray):
        return given
    if given.dtype.kind in "US":
        return given.astype(object)
    if given.dtype.kind == "M":
        return given.astype("datetime64[ms]")
    return given.astype(np.float32) if given.dtype.kind == "V" and given.dtype.name == "bfloat16" else given


def _signed(given: Any) -> Any:
    if isinstance(given, _LISTS):
        return list(map(_signed, given))
    if not isinstance(given, int):
        return given
    if not -(2**63) <= given < 2**64:
        raise ValueError(f"{given} does not fit in 64 bits")
    return given - 2**64 if given >= 2**63 else given
