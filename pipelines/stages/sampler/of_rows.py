"""What the rows tell the sampler: the train rows' items, and which pairs are liked, trained on or held out."""

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.stages.sampler.earlier import earlier_sampler
from recprep.pipelines.stages.sampler.edges import PairMark, Pairs
from recprep.pipelines.stages.sampler.items import ItemFeatures, item_records
from recprep.pipelines.stages.sampler.records import RecordWriter
from recprep.pipelines.stages.sampler.tables import keys_of, sampler_of
from recprep.pipelines.stages.shuffle.group import Grouped
from recprep.pipelines.stages.state.index import earlier_state
from recprep.schemas.config import TRAIN
from recprep.schemas.features import Field
from recprep.schemas.sampler import ITEM_KEY, ITEMS, POSITIVES, USER_KEY
from recprep.transforms.core import arrow
from recprep.transforms.core.maths.hash_table import Numbering
from recprep.transforms.plan import Plan


class RowCollector:
    """For one unit. It does nothing in a job without a sampler."""

    def __init__(self, job: Job, unit: str) -> None:
        self._job, self._writer = job, RecordWriter(job, unit)

    def add(self, checked: CheckedRows) -> None:
        plan = self._job.plan
        if not plan.sampler:
            return
        config = plan.sampler.config
        trains = checked.train_rows() if TRAIN in plan.splits else np.empty(0, int)
        # As in the fit, a pending row counts on its own day. Its label is known only on a later one.
        is_counted = not (checked.resumed and earlier_state(self._job).fitted_pending)
        if ITEMS in config.of_train_rows and is_counted:
            self._add_items(checked, trains[self._has_id(checked, ITEM_KEY)[trains]])
        if POSITIVES in config.of_train_rows or (config.has_edge_table and _may_hold_out(self._job)):
            marks = np.where(checked.good() | checked.awaited(), PairMark.HELD_OUT, 0)
            marks[trains] = np.where(
                _is_positive(plan, checked)[trains], PairMark.TRAINED_ON | PairMark.LIKED, PairMark.TRAINED_ON
            )
            marks *= self._has_id(checked, USER_KEY)
            rows = np.flatnonzero(marks if config.has_edge_table else marks & PairMark.LIKED)
            if len(rows):
                users, items = checked.flag(USER_KEY)[rows], checked.flag(ITEM_KEY)[rows]
                self._writer.add_pairs(Pairs.of(users, items, marks[rows]))

    def _has_id(self, checked: CheckedRows, key: str) -> np.ndarray:
        """As in a join, rows without an id are not one user or one item."""
        lacking = self._job.shared(f"no {key}", lambda: _keys_of_no_id(sampler_of(self._job).keys[key]))
        return np.logical_and.reduce([checked.flag(key) != each for each in lacking])

    def _add_items(self, checked: CheckedRows, rows: np.ndarray) -> None:
        """Each item's last row, weighted by the number of all."""
        if not len(rows):
            return
        keys, features = checked.flag(ITEM_KEY), ItemFeatures.of(self._job)
        from_end = Numbering().of(keys[rows[::-1]])
        lasts = rows[::-1][np.diff(np.maximum.accumulate(from_end), prepend=-1) > 0][::-1]
        computed = features(checked.chunk, lasts, checked.chunk.load(features.inputs, lasts))
        self._writer.add_items(item_records(computed, keys[lasts], np.bincount(from_end)[::-1]))

    def finish(self) -> Grouped:
        return self._writer.finish()


def _keys_of_no_id(field: Field) -> np.ndarray:
    """An empty text is no id, since a CSV file cannot tell it from a missing one."""
    ids = [None, b""] if field.dtype == "bytes" else [None]
    return keys_of(Field(field.name, field.dtype), pa.array(ids, arrow.arrow_type(field.dtype, 1)))


def _may_hold_out(job: Job) -> bool:
    """Whether the job, or an earlier run of its series, can have rows that are not for training."""
    return list(job.plan.splits) != [TRAIN] or bool(earlier_sampler(job).held_out.runs)


def _is_positive(plan: Plan, checked: CheckedRows) -> np.ndarray:
    """As downsampling has it. Where no label is logged, each row is one."""
    labels = [checked.outputs[task] for task in plan.config.tasks if task in checked.outputs]
    positives = [(label > 0).reshape(len(label), -1).any(axis=1) for label in labels]
    return checked.good() & np.any(positives, axis=0) if labels else np.ones(len(checked.chunk), bool)
