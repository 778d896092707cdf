"""What the rows tell the sampler: the train rows' items and positives, and the pairs that only held-out rows have."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.stages.sampler.items import ItemFeatures
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged, with_whole_keys
from recprep.pipelines.stages.shuffle.runs import Run, RunWriter
from recprep.schemas.config import TRAIN
from recprep.schemas.sampler import ITEM_KEY, USER_KEY
from recprep.transforms.core.step import ORDER, SPLIT

ITEMS, PAIRS = "items", "pairs"
COUNT = "\0count"
_HELD_OUT, _TRAINED_ON, _LIKED = range(3)


class RowCollector:
    """For one unit. It does nothing in a job without a sampler."""

    def __init__(self, job: Job, unit: str) -> None:
        plan = self._plan = job.fitted_plan()
        self._writers = {name: RunWriter(job.path("sampler", name, unit)) for name in (ITEMS, PAIRS)}
        own_tables = plan.sampler.config.of_train_rows if plan.sampler else []
        self._features = None
        if plan.sampler and "item" in own_tables:
            sampler = plan.sampler
            self._features = job.shared("item features", lambda: ItemFeatures(plan, sampler))
        has_users = bool(plan.sampler and plan.sampler.user_id)
        self._wants_pairs = has_users and (len(plan.splits) > 1 or "positive-edge" in own_tables)

    def add(self, checked: CheckedRows) -> None:
        if not (self._features or self._wants_pairs) or not len(
            rows := np.flatnonzero(checked.good() | checked.awaited())
        ):
            return
        items = checked.flag(ITEM_KEY)[rows]
        trains = np.isin(checked.flag(SPLIT)[rows], [at for at, name in enumerate(self._plan.splits) if name == TRAIN])
        if self._features and trains.any():
            keys, lasts, counts = np.unique(items[trains][::-1], return_index=True, return_counts=True)
            order = np.argsort(-lasts)
            features = self._features(checked.chunk, rows[trains][::-1][lasts[order]])
            self._writers[ITEMS].add(
                features.append_column(ORDER, pa.array(keys[order])).append_column(COUNT, pa.array(counts[order]))
            )
        if self._wants_pairs:
            kinds = trains * np.where(self._is_positive(checked)[rows], _LIKED, _TRAINED_ON)
            pairs = {USER_KEY: checked.flag(USER_KEY)[rows], ITEM_KEY: items, "kind": kinds.astype(np.uint8)}
            self._writers[PAIRS].add(pa.record_batch(pairs))

    def _is_positive(self, checked: CheckedRows) -> np.ndarray:
        """As downsampling has it. Where no label is logged, each row is one."""
        labels = [checked.outputs[task] for task in self._plan.config.tasks if task in checked.outputs]
        positives = [(label > 0).reshape(len(label), -1).any(axis=1) for label in labels]
        return checked.good() & np.any(positives, axis=0) if labels else np.ones(len(checked.chunk), bool)

    def finish(self) -> dict[str, list[Run]]:
        return {name: writer.finish() for name, writer in self._writers.items()}


def train_items(groups: Mapping[str, Group]) -> Iterator[pa.RecordBatch]:
    """Each item once, under `ORDER`, with the features of its last row and the `COUNT` of all."""
    for rows in with_whole_keys(merged(groups.get(ITEMS, Group()).layers, KeyRange())):
        keys = rows[ORDER].to_numpy()
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        counts = np.add.reduceat(rows[COUNT].to_numpy(), firsts)
        lasts = rows.take(np.append(firsts[1:], len(rows)) - 1)
        yield lasts.drop_columns(COUNT).append_column(COUNT, pa.array(counts))


class Pairs(NamedTuple):
    """Of users and items, by their keys."""

    users: np.ndarray
    items: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, groups: Mapping[str, Group]) -> "Pairs":
        batches = list(merged(groups.get(PAIRS, Group()).layers, KeyRange()))
        names = (USER_KEY, np.int64), (ITEM_KEY, np.int64), ("kind", np.uint8)
        return cls(
            *(
                np.concatenate([np.empty(0, dtype), *(each[name].to_numpy() for each in batches)])
                for name, dtype in names
            )
        )

    @property
    def are_liked(self) -> np.ndarray:
        return self.kinds == _LIKED

    @property
    def are_held_out(self) -> np.ndarray:
        return self.kinds == _HELD_OUT
