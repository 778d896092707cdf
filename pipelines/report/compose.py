"""Puts the report together when all rows are written."""

import time
from collections import Counter
from collections.abc import Mapping

from recprep.pipelines import storage
from recprep.pipelines.report import page, tasks
from recprep.pipelines.report.counts import NO_SPLIT, Counts
from recprep.pipelines.report.document import REPORT_HTML, REPORT_JSON, Report
from recprep.pipelines.report.features import describe_features
from recprep.pipelines.report.observe import SAMPLED_UNITS
from recprep.pipelines.report.precision import measure_precision
from recprep.pipelines.report.sample import Sample, read_sample, spaced
from recprep.pipelines.sources.checked import Fate
from recprep.schemas.manifest import Manifest, Rows
from recprep.transforms.plan import Plan


class Stages:
    """The wall time of a job's stages, which follow one another."""

    def __init__(self, began: float, counts: Counts, fitted: bool) -> None:
        """Starts with the stages of a pipeline that has just ended."""
        self.seconds: dict[str, float] = {}
        self._last = began
        for first, last in counts.spans:
            self.end("start and fit" if fitted else "start", first)
            self.end("transform", last)
        self.end("assemble shards")

    def end(self, name: str, at: float | None = None) -> None:
        """A time before the last stage's end comes from a resumed run's records, or from a worker's slow clock."""
        at = max(self._last, time.time() if at is None else min(at, time.time()))
        self.seconds[name], self._last = round(at - self._last, 3), at


def gather_sample(counts: Counts) -> Sample | None:
    """None if the sampled units have no row that is written or waits for its label."""
    paths = [counts.samples[number] for number in spaced(len(counts.samples), 2 * SAMPLED_UNITS)]
    return read_sample(paths) if paths else None


def write_report(
    folder: str, plan: Plan, manifest: Manifest, counts: Counts, sample: Sample | None, parity_rows: int, stages: Stages
) -> None:
    splits = [split for split in (*plan.splits, NO_SPLIT) if split in counts.by_split]
    report = Report(
        written_by=manifest.written_by,
        rows=manifest.rows,
        bytes=manifest.shard_bytes,
        rejected_by_reason=manifest.rejected_by_reason,
        rows_by_split=_rows({split: counts.by_split[split] for split in splits}),
        rows_by_period=_rows(dict(sorted(counts.by_period.items()))),
        tasks={
            split: {task: tasks.rates(outcomes) for task, outcomes in counts.outcomes[split].items()}
            for split in splits
            if counts.outcomes.get(split)
        },
        calibration=manifest.calibration,
        joins=manifest.joins,
        tables=manifest.tables,
        delays=tasks.delays(plan, counts.delays),
        includes_values=plan.config.report.include_values,
        sampled_rows=len(sample or ()),
        parity_rows=parity_rows,
        features=describe_features(plan, manifest, sample),
        precision=measure_precision(plan, sample.read) if sample else [],
        seconds={},
    )
    stages.end("report")
    report.seconds = stages.seconds
    storage.write(storage.join(folder, REPORT_JSON), (text := report.model_dump_json()).encode())
    storage.write(storage.join(folder, REPORT_HTML), page.render(text))


def _rows(table: Mapping[str, Counter[str]]) -> dict[str, Rows]:
    return {
        name: Rows(read=fates.total(), **{fate.term: fates[fate.term] for fate in Fate})
        for name, fates in table.items()
    }
