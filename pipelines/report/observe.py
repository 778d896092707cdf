"""The report's share of the main pass. Fates and labels are counted on every row, and all else is sampled."""

import math
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.report.counts import DELAY_STEPS, FATES, NO_SPLIT, Counts, Outcomes, Weights
from recprep.pipelines.report.periods import period_of
from recprep.pipelines.report.sample import Sample, write_batches
from recprep.pipelines.sources.checked import MERGED, PENDING, CheckedRows
from recprep.schemas.features import weight_column
from recprep.transforms.core import arrow, hashing
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.coded import AnyColumn, Coded
from recprep.transforms.core.step import FILTERED, SAMPLED_OUT, SPLIT, UNLABELLED
from recprep.transforms.plan import Plan
from recprep.transforms.rows.rectify import flipped_column, window_ms

SAMPLED_UNITS = 64
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_BYTES = 256, 8192, 12 << 20
_SMALL_UNIT_BYTES = 8 << 20
_DRAWS = 64
"""Taking rows has a cost for each column, so a job does it about this many times, and once for each sampled unit."""


class Observer:
    """Watches one unit. What it finds depends on the unit alone, so a retry finds the same."""

    def __init__(self, plan: Plan, folder: str, unit: str, size: int, total: int) -> None:
        """`folder` takes the unit's sample. `size` is its share of the job's `total` bytes."""
        self._plan, self._path, self._began = plan, storage.join(folder, f"{unit}.arrow"), time.time()
        self._counts = Counts()
        self._random = np.random.default_rng(hashing.hash_text("report", plan.config.seed, unit) % 2**63)
        chance = min(1, SAMPLED_UNITS * max(size, _SMALL_UNIT_BYTES) / max(total, 1)) if int(unit) else 1
        self._sampled = self._random.random() < chance
        self._share_a_byte = 1 / max(chance * total, 1)
        self._owed = 0.0
        """The share of the job's sample that the input since the last draw has earned."""
        self._batches: list[pa.RecordBatch] = []

    def sample(
        self, checked: CheckedRows, read: Mapping[str, AnyColumn], finished: pa.RecordBatch, splits: np.ndarray
    ) -> None:
        """`read` and `finished` hold the same rows. Those with a negative split are not written."""
        self._owed += checked.chunk.input_bytes * self._share_a_byte
        written = np.flatnonzero(splits >= 0)
        if checked.resumed and self._plan.serving.joins:  # These rows hold an earlier day's table, unlike the graph.
            return
        if not self._sampled or not len(written) or (self._batches and self._owed < 1 / _DRAWS):
            return
        stored = finished.select([*self._plan.feature_names, *self._plan.config.tasks])
        coded = {name: column for name, column in read.items() if isinstance(column, Coded)}
        plain = pa.record_batch({name: column for name, column in read.items() if name not in coded})
        row_bytes = (stored.nbytes + plain.nbytes) / len(stored)
        row_bytes += sum(column.values.nbytes / len(column.values) for column in coded.values())
        budget = min(max(_SAMPLE_BYTES // (row_bytes + 1), _FEWEST_ROWS), _MOST_ROWS)
        count = min(math.ceil(self._owed * budget) or 1, len(written))
        rows = np.sort(self._random.choice(written, count, replace=False))
        taken = _taken(plain, rows) | {name: column.take(rows).decoded() for name, column in coded.items()}
        self._batches.append(
            Sample({name: taken[name] for name in read}, _taken(stored, rows), splits[rows]).to_batch()
        )
        self._owed = 0

    def count(self, checked: CheckedRows) -> None:
        if not len(checked.chunk):
            return
        good, dropped = checked.good(), checked.flag(SAMPLED_OUT)
        by_split, by_period = _fates(checked)
        found = Counts.model_construct(by_split=by_split, by_period=by_period)
        labels = [name for name, task in self._plan.config.tasks.items() if not task.feature]
        positive = {task: (np.asarray(checked.outputs[task]) > 0).any(axis=1) for task in labels}
        logged = {task: good & (rows | checked.flag(flipped_column(task))) for task, rows in positive.items()}
        for number, split in enumerate(self._plan.splits):
            rows = good & (checked.flag(SPLIT) == number)
            written, tasks = rows & ~dropped, found.outcomes.setdefault(split, {})
            for task, is_positive in positive.items():
                weights = checked.flag(weight_column(task))
                counts = map(_count, (rows, rows & logged[task], rows & is_positive))
                sides = (Weights.of(weights[written & side]) for side in (is_positive, ~is_positive))
                tasks[task] = Outcomes._make([*counts, *sides])
        if self._sampled:
            found.delays = _delays(checked, logged)
        self._counts.add(found)

    def finish(self) -> Counts:
        if self._batches:
            write_batches(self._path, self._batches)
            self._counts.samples = [self._path]
        self._counts.spans = [(self._began, time.time())]
        return self._counts


def _taken(batch: pa.RecordBatch, rows: np.ndarray) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, arrow.take(batch, rows).columns if batch.num_columns else (), strict=True))


def _count(rows: np.ndarray) -> int:
    return int(np.count_nonzero(rows))


def _fates(checked: CheckedRows) -> tuple[dict[str, Counter[str]], dict[str, Counter[str]]]:
    """Rows by split and fate, and by period and fate."""
    plan, origins = checked.plan, checked.chunk.origins
    fates = checked.flag(SAMPLED_OUT).astype(np.int64)
    for fate, column in (("filtered", FILTERED), ("pending", PENDING), ("unlabelled", UNLABELLED), ("merged", MERGED)):
        if column in checked.outputs:
            fates[checked.flag(column)] = FATES.index(fate)
    fates[list(checked.bad_rows)] = FATES.index("rejected")
    splits = checked.flag(SPLIT).astype(np.int64)
    if len(plan.splits) > 1 and not origins.files[0].split:  # A bad row's values cannot be trusted to tell its split.
        splits[list(checked.bad_rows)] = len(plan.splits)
    if plan.config.sessions:  # Only a session's last row has the session's split.
        splits[checked.flag(MERGED)] = len(plan.splits) if len(plan.splits) > 1 else 0
    first, last = origins.file.min(), origins.file.max()
    periods = [period_of(file, plan.config.input) for file in origins.files[first : last + 1]]
    by_split = _cross([*plan.splits, NO_SPLIT], splits, fates)
    if len(set(periods)) == 1:
        return by_split, {periods[0]: sum(by_split.values(), Counter())}
    return by_split, _cross(periods, origins.file - first, fates)


def _cross(names: list[str], groups: np.ndarray, fates: np.ndarray) -> dict[str, Counter[str]]:
    table: dict[str, Counter[str]] = {}
    for cell, count in enumerate(np.bincount(groups * len(FATES) + fates).tolist()):
        if count:
            table.setdefault(names[cell // len(FATES)], Counter())[FATES[cell % len(FATES)]] += count
    return table


def _delays(checked: CheckedRows, logged: Mapping[str, np.ndarray]) -> dict[str, Counter[int]]:
    """Bins the time from serving to the later of impression and engagement, which is what a window must cover."""
    plan, rectify = checked.plan, checked.plan.config.preprocess.rectify_labels
    tasks = list(rectify.label_to_engaged_timestamp_field) if rectify else []
    rows = np.flatnonzero(np.any([logged[task] for task in tasks], axis=0))
    if not rectify or not len(rows):
        return {}
    ends, bins = DELAY_STEPS * window_ms(rectify), {}
    inputs = {task: plan.rows.columns[flipped_column(task)].inputs[1].inputs[1:] for task in tasks}
    fields = {task: [Origin.of(column).field or "" for column in inputs[task]] for task in tasks}
    loaded = checked.chunk.load(list({name for names in fields.values() for name in names}), rows)
    times = {name: column.to_numpy(zero_copy_only=False) for name, column in loaded.items()}  # NaN if absent.
    for task in tasks:
        served, impressed, engaged = (times[name] for name in fields[task])
        delays = (np.fmax(impressed, engaged) - served)[logged[task][rows]]
        counts = np.bincount(np.searchsorted(ends, np.fmax(delays, 0), "right"))
        bins[task] = Counter({number: count for number, count in enumerate(counts.tolist()) if count})
    return bins
