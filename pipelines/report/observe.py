"""The report's share of the main pass. Fates and labels are counted on every row, and all else is sampled."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.report.counts import DELAY_STEPS, NO_SPLIT, Counts, Outcomes, Weights
from recprep.pipelines.report.periods import period_of
from recprep.pipelines.report.sample import Sample, write_batches
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.schemas.features import weight_column
from recprep.transforms.core import arrow, hashing
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.coded import CODED, AnyColumn
from recprep.transforms.core.step import SAMPLED_OUT, SPLIT
from recprep.transforms.plan import Plan
from recprep.transforms.rows.rectify import flipped_column, window_ms
from recprep.transforms.rows.series import due_column

SAMPLED_UNITS = 64
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_BYTES = 256, 8192, 12 << 20
_SMALL_UNIT_BYTES = 8 << 20
_DRAWS = 64
"""Taking rows has a cost for each column, so a job does it about this many times, and once for each sampled unit."""


class FinishedRows(NamedTuple):
    """Some rows of a chunk after the feature steps."""

    rows: np.ndarray
    read: Mapping[str, AnyColumn]
    stored: pa.RecordBatch
    is_good: np.ndarray
    """False where one of those steps found a fault."""


class Observer:
    """Watches one unit. What it finds depends on the unit alone, so a retry finds the same."""

    def __init__(self, plan: Plan, folder: str, unit: str, size: int, total: int, row_bytes: float) -> None:
        """`folder` takes the unit's sample. `size` is its share of the job's `total` bytes.

        A resumed row stands for `row_bytes` of those.
        """
        self._row_bytes = row_bytes
        self._plan, self._path, self._began = plan, storage.join(folder, f"{unit}.arrow"), time.time()
        self._counts = Counts()
        self._random = np.random.default_rng(hashing.hash_text("report", plan.config.seed, unit) % 2**63)
        chance = min(1, SAMPLED_UNITS * max(size, _SMALL_UNIT_BYTES) / max(total, 1)) if int(unit) else 1
        self._sampled = self._random.random() < chance
        self._share_a_byte = 1 / max(chance * total, 1)
        self._owed = 0.0
        """The share of the job's sample that the input since the last draw has earned."""
        self._batches: list[pa.RecordBatch] = []

    def wants_sample(self, checked: CheckedRows) -> bool:
        """To be asked once for each chunk."""
        size = len(checked.chunk) * self._row_bytes if checked.resumed else checked.chunk.input_bytes
        self._owed += size * self._share_a_byte
        return self._sampled and (not self._batches or self._owed >= 1 / _DRAWS)

    def draw(self, rows: np.ndarray, among: int) -> np.ndarray:
        """As many of the `rows` as a sample could need, if it is drawn from `among` rows in all."""
        count = min(math.ceil(self._owed * _MOST_ROWS * len(rows) / max(among, 1)), len(rows))
        return np.sort(self._random.choice(rows, count, replace=False))

    def sample(self, checked: CheckedRows, parts: Sequence[tuple[FinishedRows, float]]) -> None:
        """Each part comes with its share of the chunk's rows that can be sampled."""
        before = len(self._batches)
        for part, share in parts:
            if len(usable := np.flatnonzero(part.is_good)):
                self._batches.append(self._sample_of(checked, part, usable, self._owed * share))
        if len(self._batches) > before:
            self._owed = 0

    def _sample_of(self, checked: CheckedRows, part: FinishedRows, usable: np.ndarray, owed: float) -> pa.RecordBatch:
        read, finished = part.read, part.stored
        stored = finished.select([*self._plan.feature_names, *self._plan.config.tasks])
        coded = {name: column for name, column in read.items() if isinstance(column, CODED)}
        plain = pa.record_batch({name: column for name, column in read.items() if name not in coded})
        row_bytes = (stored.nbytes + plain.nbytes) / len(stored)
        row_bytes += sum(column.row_bytes for column in coded.values())
        budget = min(max(_SAMPLE_BYTES // (row_bytes + 1), _FEWEST_ROWS), _MOST_ROWS)
        rows = np.sort(self._random.choice(usable, min(math.ceil(owed * budget) or 1, len(usable)), replace=False))
        taken = _taken(plain, rows) | {name: column.take(rows).decoded() for name, column in coded.items()}
        places = part.rows[rows]
        return Sample(
            {name: taken[name] for name in read},
            _taken(stored, rows),
            checked.flag(SPLIT)[places].astype(np.int32),
            is_written=checked.has(Fate.WRITTEN)[places],
            is_own=np.full(len(rows), not checked.resumed),
        ).to_batch()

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
            in_split = good & (checked.flag(SPLIT) == number)
            tasks = found.outcomes.setdefault(split, {})
            for task, is_positive in positive.items():
                rows = in_split & checked.flag(due_column(task)) if self._plan.waits_for else in_split
                written = rows & ~dropped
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
    fates = checked.fates
    splits = checked.flag(SPLIT).astype(np.int64)
    if len(plan.splits) > 1 and not origins.files[0].split:  # A bad row's values cannot be trusted to tell its split.
        splits[list(checked.bad_rows)] = len(plan.splits)
    if plan.config.sessions:  # Only a session's last row has the session's split.
        splits[checked.has(Fate.MERGED)] = len(plan.splits) if len(plan.splits) > 1 else 0
    splits[(splits >= len(plan.splits)) | (checked.has(Fate.DUPLICATES) & bool(plan.config.sessions))] = len(
        plan.splits
    )
    first, last = origins.file.min(), origins.file.max()
    periods = [period_of(file, plan.config.input) for file in origins.files[first : last + 1]]
    by_split = _cross([*plan.splits, NO_SPLIT], splits, fates)
    if len(set(periods)) == 1:
        return by_split, {periods[0]: sum(by_split.values(), Counter())}
    return by_split, _cross(periods, origins.file - first, fates)


def _cross(names: list[str], groups: np.ndarray, fates: np.ndarray) -> dict[str, Counter[str]]:
    table: dict[str, Counter[str]] = {}
    for cell, count in enumerate(np.bincount(groups * len(Fate) + fates).tolist()):
        if count:
            table.setdefault(names[cell // len(Fate)], Counter())[Fate(cell % len(Fate)).term] += count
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
