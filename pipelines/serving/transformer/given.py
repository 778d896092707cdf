"""Python's lists and NumPy's arrays as Arrow arrays."""

import uuid
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.reader.arrays.tables import Ragged, bounds
from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow

_LISTS = (list, tuple, np.ndarray)
_ALWAYS_APART = {np.datetime64, Decimal, np.ma.MaskedArray}
"""In a list, Arrow would refuse the first, give all of the second as many digits, and lose the third's mask."""


class ValuesByKind(NamedTuple):
    """Values of several kinds, sorted by kind. Arrow would read them all as the first is, a number as a date's days."""

    places: pa.Array
    """It has the shape of the rows, and for each value its number."""
    groups: list[tuple[np.ndarray, Any]]
    """For each kind, its values' numbers and its values."""


def by_kind(given: Any, dtype: str) -> ValuesByKind | None:
    """None if Arrow can be left to read the rows. `dtype` is the field's.

    >>> places, groups = by_kind([[1, "a"], None, [2]], "int64")
    >>> places.to_pylist(), [(numbers.tolist(), values) for numbers, values in groups]
    ([[0, 1], None, [2]], [([0, 2], [1, 2]), ([1], ['a'])])
    """
    if not (isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.object_):
        return None
    if isinstance(given, Ragged):
        given = np.split(np.asarray(given.values, object), _splits(given)[1:-1]) if _holds_objects(given) else []
    kinds = _kinds(given) - {type(None)}
    if uuid.UUID in kinds:
        raise ValueError("a UUID may have been logged as text or as 16 bytes; give str(value) or value.bytes")
    if (len(kinds) <= 1 and not kinds & _ALWAYS_APART) or (dtype == "float32" and kinds == {int, float}):
        return None
    found: dict[object, dict[int, Any]] = {}
    for number, value in enumerate(_values(given)):
        found.setdefault(_kind(value), {})[number] = value
    groups = []
    for kind, values in found.items():
        listed = list(values.values())
        groups.append((np.array(list(values)), np.array(listed) if isinstance(kind, np.dtype) else listed))
    return ValuesByKind(pa.array(_numbered(list(given), count())), groups)


def _holds_objects(given: Ragged) -> bool:
    return getattr(given.values, "dtype", np.object_) == np.object_


def _kind(value: Any) -> object:
    if isinstance(value, datetime):
        return type(value), value.tzinfo is None
    if isinstance(value, Decimal):
        return Decimal, value.as_tuple().exponent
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
        kinds |= types & _ALWAYS_APART | typed | _kinds(list(chain.from_iterable(untyped)))
    return kinds


def _values(given: Any) -> Iterator[Any]:
    for each in given:
        if not _is_absent(each):
            yield from _values(each) if isinstance(each, _LISTS) else [each]


def _numbered(given: Any, numbers: Iterator[int]) -> Any:
    if _is_absent(given):
        return None
    return [_numbered(each, numbers) for each in given] if isinstance(given, _LISTS) else next(numbers)


def _is_absent(given: Any) -> bool:
    return given is None or given is np.ma.masked


def as_arrow(given: Any, dtype: str) -> pa.Array:
    """For values of one kind."""
    if isinstance(given, pa.Array):
        return given
    if isinstance(given, pa.ChunkedArray):
        return given.combine_chunks()
    if isinstance(given, Ragged):
        return arrow.from_values(as_arrow(given.values, dtype), VARIABLE, _splits(given))
    if getattr(given, "ndim", 1) > 1 or hasattr(given, "numpy"):
        given = np.asanyarray(given)
    if getattr(given, "ndim", 1) > 1:
        splits = np.arange(len(given) + 1) * given[:1].size
        return arrow.from_values(as_arrow(given.ravel(), dtype), VARIABLE, splits)
    try:
        converted = pa.array(in_arrows_dtypes(given), from_pandas=dtype != "float32")
    except (OverflowError, pa.ArrowInvalid):
        converted = pa.array(_without_large_integers(given, dtype), from_pandas=dtype != "float32")
    return as_arrow(converted, dtype)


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


def _without_large_integers(given: Any, dtype: str) -> Any:
    """Arrow takes no integer beyond int64, nor one beside floats that a float cannot hold."""
    if isinstance(given, _LISTS):
        return [_without_large_integers(each, dtype) for each in given]
    if not isinstance(given, int):
        return given
    if dtype in ("float32", "bytes"):
        return float(given) if dtype == "float32" else str(given)
    if not -(2**63) <= given < 2**64:
        raise ValueError(f"{given} does not fit in 64 bits")
    return given - 2**64 if given >= 2**63 else given  # An unsigned id keeps its bits, as in the files.
