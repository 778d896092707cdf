"""Negatives as features of a batch."""

from collections.abc import Callable, Iterable

import numpy as np

from recprep.pipelines.reader.negatives.by_row import hard_negatives, mask
from recprep.pipelines.reader.negatives.draws import Distribution, log_shares
from recprep.pipelines.reader.negatives.request import Request
from recprep.pipelines.reader.negatives.stored import read_index, read_items, read_records, read_users
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.outputs import Columns
from recprep.schemas.features import Feature, Schema
from recprep.schemas.sampler import HARD_INDICES, ITEM_KEY, LOG_Q, MASK, USER_KEY
from recprep.transforms.core.maths import Array, Maths

ItemFeatures = Callable[[Schema, dict[str, Feature], Iterable[bytes]], Callable[[Array], Columns]]
"""From a stored schema, some of its columns and `columnar` records, makes a function that gives those of some rows."""


class Sampler:
    """Holds a dataset's tables in memory. It has no state, so batches may be sampled for in any order."""

    def __init__(self, xp: Maths, request: Request, options: Options, item_features: ItemFeatures) -> None:
        self._xp, self._request, self._key = xp, request, options.key("negatives")
        index = read_index(folder := request.folder)
        items, self._draws = read_items(folder, index.items), index.draws
        self._item_numbers, log_q = _numbering(xp, items["key"]), items["log_q"]
        self._distribution = Distribution(xp, log_q, items["keep"], items["alias"], index.draws.replacement)
        self._log_q = xp.asarray(log_shares(log_q, request.count, index.draws.replacement))
        columns = {name: index.features.columns[name] for name in request.features}
        records = read_records(folder, index.features)
        self._features = item_features(index.features.layout, columns, records) if columns else lambda _: {}
        users, self._lists = read_users(xp, folder, index.users, len(log_q)) if index.users else (None, {})
        self._user_numbers = None if users is None else _numbering(xp, users)

    def add(self, features: Columns, columns: Columns, number: Array, replica: Array) -> Columns:
        """`features` with the negatives for a replica's part of global batch `number`. `columns` has the rows' keys."""
        xp, request, items = self._xp, self._request, self._item_numbers(columns[ITEM_KEY])
        users = self._user_numbers(columns[USER_KEY]) if self._user_numbers else None
        positives = self._lists["positives"].of(users) if "positives" in self._lists else None
        features, hard, excluded = features | {LOG_Q: xp.take(self._log_q, items)}, None, None
        if request.hard is not None:
            hard, features[HARD_INDICES] = hard_negatives(xp, self._lists["hard"], request.hard, users, items)
        if self._draws.exclude == "batch":
            excluded = xp.concatenate([xp.astype(items, "int32"), positives[0]]) if positives else items
            positives = None  # None of them is drawn, so none needs masking.
        shared = self._distribution.draw(request.count, excluded, self._key + replica, number)
        features[MASK] = mask(xp, shared, request.count, items, positives, self._distribution.size)
        return request.arrange(xp, features, self._describe, shared, hard)

    def _describe(self, items: Array) -> Columns:
        return self._features(items) | {LOG_Q: self._xp.take(self._log_q, items)}


def _numbering(xp: Maths, keys: np.ndarray) -> Callable[[Array], Array]:
    """Finds keys among `keys`. An unknown one gets the number after the last."""
    return xp.lookup(keys, np.arange(len(keys)), len(keys))
