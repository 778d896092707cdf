"""Strings for the NumPy operations, with no Python object a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.core import arrow
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.maths import TEXT
from recprep.transforms.core.maths.fingerprints import fingerprints


class Texts:
    """An array of strings, as their places in a pool. Whatever only moves values around moves the places.

    >>> texts = Texts.constant([b"a", b"bc"])
    >>> np.where([True, False], Texts.constant([b"x"]), texts[::-1]).to_arrow().to_pylist()
    [b'x', b'a']
    """

    dtype = TEXT

    def __init__(self, pool: pa.Array, places: np.ndarray | None = None) -> None:
        """`pool` is `large_binary`. Whatever lies under one of its nulls counts as a string."""
        self.pool, self.places = pool, np.arange(len(pool)) if places is None else places
        if pool.null_count:
            self.pool = pa.Array.from_buffers(pool.type, len(pool), [None, *pool.buffers()[1:]], offset=pool.offset)

    @classmethod
    def constant(cls, values: Sequence[bytes]) -> "Texts":
        return cls(pa.array(values, pa.large_binary()))

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "Texts":
        flat = tf.reshape(tensor, [-1])
        bounds = np.append(0, np.cumsum(tf.strings.length(flat), dtype=np.int64))
        return cls(arrow.from_byte_ranges(tf.strings.reduce_join(flat, axis=0).numpy(), bounds)).reshape(tensor.shape)

    def to_tensor(self) -> Tensor:
        if not self.size:
            return tf.zeros(self.shape, tf.string)
        data, bounds = arrow.byte_ranges(self.pool)
        starts, ends = bounds[self.places.ravel()], bounds[self.places.ravel() + 1]
        return tf.reshape(tf.raw_ops.Substr(input=data.tobytes(), pos=starts, len=ends - starts), self.shape)

    def to_arrow(self, absent: np.ndarray | None = None) -> pa.Array:
        """The values end to end."""
        return self.pool.take(arrow.from_numbers(self.places, absent))

    def fingerprints(self) -> np.ndarray:
        return fingerprints(self.pool).take(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def size(self) -> int:
        return self.places.size

    def __getitem__(self, index: Any) -> "Texts":
        return Texts(self.pool, self.places[index])

    def take(self, places: np.ndarray, axis: int = 0) -> "Texts":
        return Texts(self.pool, self.places.take(places, axis))

    def reshape(self, shape: Any) -> "Texts":
        return Texts(self.pool, self.places.reshape(shape))

    def __eq__(self, value: object) -> Any:
        """Compares each string with one `bytes`."""
        return np.asarray(pc.equal(self.pool, pa.scalar(value, self.pool.type))).take(self.places)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> "Texts":
        """For `where`, `concatenate`, `stack` and `reshape`, which get places in one pool of all their strings."""
        pools: dict[int, tuple[pa.Array, int]] = {}

        def placed(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [placed(each) for each in argument]
            if not isinstance(argument, Texts):
                return argument
            taken = sum(len(pool) for pool, _ in pools.values())
            _, start = pools.setdefault(id(argument.pool), (argument.pool, taken))
            return argument.places + np.int64(start) if start else argument.places

        places = function(*placed(arguments), **options)
        joined = [pool for pool, _ in pools.values()]
        return Texts(pa.concat_arrays(joined) if len(joined) > 1 else joined[0], places)
