"""A request's candidates as a listwise model was trained on them: as rows of `groups.size`."""

from collections.abc import Callable, Mapping

import numpy as np

from recprep.schemas.features import GROUP, GROUP_MASK, Groups
from recprep.transforms.core.maths import Array, Maths

Take = Callable[[Array, Array], Array]
"""Gives the rows of a feature that have some numbers. The number after its last is that of a row of zeros."""


def as_lists(xp: Maths, features: Mapping[str, Array], groups: Groups, count: Array, take: Take) -> dict[str, Array]:
    """`features` are those of `count` candidates."""
    size = groups.size or 1
    rows = xp.arange((count + size - 1) // size)
    places = xp.minimum(rows[:, None] * size + np.arange(size), count)
    lists = {name: take(values, rows * 0 if name in groups.context else places) for name, values in features.items()}
    return lists | {GROUP: rows * 0, GROUP_MASK: places < count}
