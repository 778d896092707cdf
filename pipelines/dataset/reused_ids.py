"""Finds an id that stands for two tokens among some days of a series, as it can with `expire`."""

import json
from collections.abc import Collection, Sequence

import numpy as np

from recprep.pipelines.dataset.meanings import Dataset
from recprep.pipelines.dataset.used_ids import USED_IDS, unpack
from recprep.schemas.errors import DatasetError


def require_one_meaning(days: Sequence[Dataset], names: Collection[str]) -> None:
    """For the vocabularies of these features and labels. The last day's ids all count, since it is the one to serve."""
    last = days[-1]
    for entry, name in {entry: name for name, entry in last.definitions.vocabularies.items() if name in names}.items():
        having = [day for day in days if entry in day.statistics]
        if len({day.statistics[entry].get("reused", 0) for day in having}) == 1:
            continue
        keys, owners = np.empty(0, np.int64), np.empty(0, np.int64)
        for number, day in reversed(list(enumerate(having))):
            ids, theirs = _meanings(day, entry, whole=day is last)
            more = 0, max(ids.max(initial=0) + 1 - len(keys), 0)
            keys, owners = np.pad(keys, more), np.pad(owners, more, constant_values=-1)
            if len(clashes := ids[(owners[ids] >= 0) & (keys[ids] != theirs)]):
                raise DatasetError(
                    f"The id {clashes[0]} of {name!r} stands for one token in {day.folder} and for another in "
                    f"{having[owners[clashes[0]]].folder}, since the first has expired. Leave out that day and the "
                    "earlier ones"
                )
            keys[ids], owners[ids] = theirs, number


def _meanings(day: Dataset, entry: str, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ids that a day's rows hold, and their tokens' keys."""
    vocabulary = day.vocabulary(entry)
    ids, keys = vocabulary["id"].to_numpy(), vocabulary["key"].to_numpy()
    used = json.loads(day.files.read(USED_IDS)).get(entry) if USED_IDS in day.manifest.files and not whole else None
    counted = slice(None) if used is None else np.isin(ids, unpack(used))
    return ids[counted], keys[counted]
