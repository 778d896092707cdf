"""Finds the few distinct values of a column in which most repeat, so that only those need to be converted."""

from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import CHUNK_BYTES
from recprep.pipelines.sources.columns.cells import Cells
from recprep.schemas.features import Field
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import MOST_CODES
from recprep.transforms.core.distinct import number_strings

FEWEST_NUMBERS = 8192
"""Shorter chunks are those of wide tables, whose numbers are better computed side by side."""


def distinct_values(values: Any, field: Field) -> tuple[Any, np.ndarray] | None:
    """For `Cells` or an Arrow dictionary: its distinct values, and each row's code, unless that gains nothing."""
    if field.length != 1 or not len(values):
        return None
    if not isinstance(values, Cells):
        return _of_dictionary(values) if pa.types.is_dictionary(values.type) else None
    if field.is_only_stored:
        return None
    is_number = field.dtype != "bytes"
    if values.absent is not None or len(values) > MOST_CODES or (is_number and len(values) < FEWEST_NUMBERS):
        return None
    found = number_strings(values.buffer, values.spans, give_up_at=max(len(values) // 16, 256))
    if not found or (is_number and 2 * len(found[1]) > len(values)):
        return None
    return values.take(found[1]), found[0].astype(np.uint16)


def _of_dictionary(column: pa.DictionaryArray) -> tuple[pa.Array, np.ndarray] | None:
    values, codes = column.dictionary, arrow.numbers(column.indices)
    if len(values) >= min(MOST_CODES, 2 * len(column)) or values.get_total_buffer_size() > CHUNK_BYTES:
        return None
    if column.null_count:
        values, codes = (
            pa.concat_arrays([values, pa.nulls(1, values.type)]),
            np.where(arrow.nulls(column), len(values), codes),
        )
    return values, codes.astype(np.uint16)
