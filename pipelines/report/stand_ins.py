"""Sampled rows without the raw values that the dataset does not give away."""

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.types import ColumnType
from recprep.transforms.plan import Plan
from recprep.transforms.plan.disclosure import Disclosure


def is_listed(plan: Plan, disclosure: Disclosure, source: Column, tokens: pa.Array) -> np.ndarray:
    """True for each of a field's tokens that one of its vocabularies holds."""
    listed, given = np.zeros(len(tokens), bool), Given.column("tokens", ColumnType(source.type.dtype))
    for column in disclosure.listings(source):
        program = Program({"ids": derive(column.operation, given, entry=column.entry)}, plan.features.fit)
        ids = Computed(program, {"tokens": tokens}).arrays()["ids"]
        listed |= ids.ravel() >= column.operation.first_listed_id()
    return listed


def with_stand_ins(plan: Plan, disclosure: Disclosure, source: Column, column: pa.Array) -> pa.Array:
    """A field's column with a small number in place of each value that the dataset does not give away."""
    if (readable := disclosure.readable(source)) is None:
        return column
    values, splits = arrow.flat_values(column)
    length, places = source.type.length, np.arange(len(values))
    kept = is_listed(plan, disclosure, source, values) | np.isin(places % length, list(readable))
    numbers = pa.array(places % 100)
    # As digits, so that a user's function that parses its text still runs.
    stand_ins = (numbers.cast(pa.string()) if values.type == pa.large_binary() else numbers).cast(values.type)
    # Taking copies nothing of what lies under a null.
    picks = pa.array(np.where(kept, places, places + len(values)), mask=arrow.nulls(values))
    return arrow.from_values(pa.concat_arrays([values, stand_ins]).take(picks), length, splits, column.is_null())
