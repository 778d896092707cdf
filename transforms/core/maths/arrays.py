"""The array operations in NumPy. Those that need Numba or Arrow import it on first use, which a reader may never do."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recprep.schemas.errors import ConfigError, DataError
from recprep.transforms.core.maths import TEXT, Array

_SMALLEST_NORMAL = np.finfo(np.float32).tiny
_FEW_VALUES = 1024


class NumPyMaths:
    asarray = staticmethod(np.asarray)
    arange = staticmethod(np.arange)
    minimum = staticmethod(np.minimum)
    maximum = staticmethod(np.maximum)
    where = staticmethod(np.where)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    sqrt = staticmethod(np.sqrt)
    floor = staticmethod(np.floor)
    right_shift = staticmethod(np.right_shift)
    size = staticmethod(np.size)
    reshape = staticmethod(np.reshape)
    stack = staticmethod(np.stack)
    concatenate = staticmethod(np.concatenate)
    cumsum = staticmethod(np.cumsum)
    repeat = staticmethod(np.repeat)
    sort = staticmethod(np.sort)
    argsort = staticmethod(np.argsort)
    searchsorted = staticmethod(np.searchsorted)
    flatnonzero = staticmethod(np.flatnonzero)
    abs = staticmethod(np.abs)
    sign = staticmethod(np.sign)
    rint = staticmethod(np.rint)
    isfinite = staticmethod(np.isfinite)
    isnan = staticmethod(np.isnan)

    @staticmethod
    def running() -> contextlib.AbstractContextManager[Any]:
        """For steps to run in. They also compute on whatever lies under an absent value, which is worth no warning."""
        return np.errstate(all="ignore")

    @staticmethod
    def constant(values: Sequence[Any], dtype: Any) -> Array:
        if np.dtype(dtype).kind != "O":
            return np.array(values, dtype)
        from recprep.transforms.core.maths.texts import Texts

        return Texts.constant(values)

    @staticmethod
    def variable(values: Array) -> Callable[[], Array]:
        """For a large constant. A graph takes it as an `ArrayFile`."""
        return lambda: values

    @staticmethod
    def tracked(model: Any) -> Any:
        """For a loaded SavedModel that a step calls."""
        return model

    @staticmethod
    def astype(values: Array, dtype: str) -> Array:
        if dtype == "bfloat16":
            import ml_dtypes

            return values.astype(ml_dtypes.bfloat16, copy=False)
        return values.astype(dtype, copy=False)

    @staticmethod
    def view(values: Array, dtype: str) -> Array:
        """The same bits as another dtype of the same size."""
        return values.view(dtype)

    @staticmethod
    def flushed(floats: Array) -> Array:
        """With zeros in place of subnormal float32s, which is how TensorFlow's arithmetic takes them."""
        return floats * (np.abs(floats) >= _SMALLEST_NORMAL)

    @staticmethod
    def remainder(values: Array, divisor: int) -> Array:
        return values - values // divisor * divisor  # NumPy has vector code for `//`, and none for `%`.

    @staticmethod
    def log1p(values: Array) -> Array:
        from recprep.transforms.core.maths import loops

        return loops.log1p(values)

    @staticmethod
    def any(marks: Array, axis: int) -> Array:
        """The axis stays, with a length of 1."""
        return marks if marks.shape[axis] == 1 else marks.any(axis, keepdims=True)

    @staticmethod
    def nowhere(values: Array) -> Array:
        """False for each value."""
        return np.zeros(values.shape, bool)

    @staticmethod
    def unless_empty(marks: Array) -> Array | None:
        """The marks, or None if it is plain that none is true."""
        return marks if (np.count_nonzero(marks) if marks.size < _FEW_VALUES else marks.any()) else None

    @staticmethod
    def replace(values: Array, marks: Array | None, value: Any) -> Array:
        """With one value in place of those that are marked.

        >>> NumPyMaths.replace(np.array([1.5, np.nan] * 600), np.array([False, True] * 600), -2)[:2].tolist()
        [1.5, -2.0]
        """
        if marks is None:
            return values
        filler = NumPyMaths.constant([value], values.dtype)
        if values.size < _FEW_VALUES or values.dtype.kind == "O":
            return np.where(marks, filler, values)
        # `where` branches on each mark, which takes several times as long as this when they fall at random.
        words = f"u{values.itemsize}"
        bits, pattern = values.view(words), filler.view(words)[0]
        replaced = (bits ^ pattern) * ~marks ^ pattern if pattern else bits * ~marks
        return replaced.view(values.dtype)

    @staticmethod
    def count_reached(bounds: np.ndarray, values: Array) -> Array:
        """How many of its own ascending bounds each value reaches.

        `values` is `[columns, rows, length]`, and `bounds` is `[columns, length, n]` or, for all alike, `[1, 1, n]`.
        """
        from recprep.transforms.core.maths import loops

        return loops.count_reached(bounds, values)

    @staticmethod
    def fingerprint(texts: Array) -> Array:
        """FarmHash's Fingerprint64 of each string, modulo the largest int64."""
        return texts.fingerprints()

    @staticmethod
    def lookup(keys: np.ndarray, values: np.ndarray, default: int) -> Callable[[Array], Array]:
        """A function from int64 keys to their values, which are int64s that are not negative."""
        from recprep.transforms.core.maths.hash_table import HashTable

        return HashTable(keys, values, default).find

    @staticmethod
    def from_tensor(tensor: Any) -> Array:
        if tensor.dtype.name != "string":
            return np.asarray(tensor)
        from recprep.transforms.core.maths.texts import Texts

        return Texts.from_tensor(tensor)

    @staticmethod
    def require(condition: Array, message: str) -> None:
        if not condition.all():
            raise DataError(message)

    @staticmethod
    def take(values: Array, places: Array, axis: int = 0) -> Array:
        return values.take(places, axis)

    @staticmethod
    def ranges(starts: Array, lengths: Array) -> Array:
        """
        >>> NumPyMaths.ranges(np.array([5, 9, 0]), np.array([2, 0, 3])).tolist()
        [5, 6, 0, 1, 2]
        """
        return np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())

    @staticmethod
    def for_entries(of_rows: Array, splits: Array) -> Array:
        """From `[1, rows, 1]` to `[1, entries, 1]`: each row's value, once for each entry of its list.

        >>> NumPyMaths.for_entries(np.array([[[7], [8], [9]]]), np.array([0, 2, 2, 3])).ravel().tolist()
        [7, 7, 9]
        """
        if of_rows.dtype == TEXT:
            return of_rows.take(np.arange(len(splits) - 1).repeat(np.diff(splits)), 1)
        from recprep.transforms.core.maths import loops

        return loops.for_entries(of_rows, splits)

    @staticmethod
    def row_sums(values: Array, splits: Array) -> Array:
        """The int64 sum of each list's integers or bools.

        >>> NumPyMaths.row_sums(np.array([True, True, False]), np.array([0, 2, 2, 3])).tolist()
        [2, 0, 0]
        """
        from recprep.transforms.core.maths import loops

        return loops.row_sums(values, splits)

    @staticmethod
    def sums(floats: Array, rows: Array, count: Array) -> Array:
        """For each of `count` rows, the sum of the float64s that name it, in their order."""
        return np.bincount(rows, floats, count).astype(np.float64, copy=False)

    @staticmethod
    def distinct(values: Array) -> Array:
        """In the order in which they first appear."""
        return values[np.sort(np.unique(values, return_index=True)[1])]

    @staticmethod
    def marked(places: Array, size: Array, mark: bool = True) -> Array:
        """`size` bools, which are `mark` at `places` alone."""
        marks = np.full(size, not mark)
        marks[places] = mark
        return marks

    @staticmethod
    def uniform(count: Array, key: Array, counter: Array) -> Array:
        return np.random.default_rng([key, counter]).random(count)

    @staticmethod
    def cond(condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
        return if_true() if condition else if_false()

    @staticmethod
    def at_least(number: Array, least: int, message: str) -> Array:
        """Gives `number` back, or fails with it in place of the message's `{}`."""
        if number < least:
            raise ConfigError(message.format(number))
        return number
