"""What a finished run must show before it may commit: the config's `expect`, and what the run before makes usual."""

from collections.abc import Iterator
from dataclasses import replace

from recprep.pipelines.job.rebuild import short_windows
from recprep.pipelines.report.features import out_of_vocabulary
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.coverage import coverage
from recprep.pipelines.stages.join.times import time_text
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.verdict import FEWEST_USUAL_ROWS, usual_fields, usual_run
from recprep.schemas.manifest import Manifest
from recprep.transforms.plan.joins.state import is_carried

_FEWEST_OF_USUAL, _MOSTLY = 1 / 5, 0.5


def missed_expectations(job: Job, manifest: Manifest, tally: Tally, sample: Sample | None) -> list[str]:
    """Each in words. What the config states takes the place of what would be expected unasked."""
    own = sample.only(sample.is_own) if sample and sample.is_own.any() else sample
    misses = list(_stated(job, manifest, tally, own))
    if usual := usual_run(job):
        misses += _fewer_rows(job, manifest, usual)
        misses += _gone_fields(job, tally, usual)
        misses += _lost_matches(job, manifest, usual)
        misses += _silent_tables(job)
        misses += short_windows(job, manifest)
        misses += _full_vocabularies(job, manifest, own)
    return misses


def _stated(job: Job, manifest: Manifest, tally: Tally, sample: Sample | None) -> Iterator[str]:
    expect, read = job.plan.config.expect, manifest.rows.read
    if expect.rows and read < expect.rows.min:
        yield f"expect.rows: {read:,} were read, fewer than {expect.rows.min:,}"
    if expect.rows and expect.rows.max is not None and read > expect.rows.max:
        yield f"expect.rows: {read:,} were read, more than {expect.rows.max:,}"
    if not tally.readable_rows and manifest.covered[""].days and (expect.missing or expect.out_of_vocabulary):
        yield "expect: there is no row to hold against it"
    for name, most in expect.missing.items():
        stored = job.plan.stored_names[name]
        if (share := tally.absent[stored] / max(tally.readable_rows, 1)) > most:
            yield f"expect.missing.{name}: {share:.2%} of the rows lack it, more than {most:.2%}"
    for name, most in expect.out_of_vocabulary.items():
        if (share := _unknown_share(job, name, sample)) > most:
            yield f"expect.out_of_vocabulary.{name}: about {share:.1%} of its values are unknown, more than {most:.1%}"
    for task, (lowest, highest) in expect.positive_rate.items():
        outcomes = [tasks[task] for tasks in tally.observed.outcomes.values() if task in tasks]
        positives, negatives = (
            sum(getattr(each, side).total for each in outcomes) for side in ("positives", "negatives")
        )
        if positives + negatives and not lowest <= (rate := positives / (positives + negatives)) <= highest:
            yield f"expect.positive_rate.{task}: it is {rate:.3%}, and not between {lowest:.3%} and {highest:.3%}"


def _unknown_share(job: Job, name: str, sample: Sample | None) -> float:
    """Over all splits."""
    if not sample:
        return 0
    as_one_split = replace(sample, splits=sample.splits * 0)
    return max((out_of_vocabulary(job.fitted_plan(), name, as_one_split) or {}).values(), default=0)


def _fewer_rows(job: Job, manifest: Manifest, usual: Manifest) -> Iterator[str]:
    config = job.plan.config
    logs = [] if config.expect.rows else [("", manifest.rows, usual.rows)]
    tables = (name for name in manifest.tables if name in usual.tables and is_carried(config, name))
    for name, now, before in [*logs, *((name, manifest.tables[name], usual.tables[name]) for name in tables)]:
        days = manifest.covered[name].days
        # An earlier release did not record its days.
        days_before = usual.covered[name].days if name in usual.covered else _days_in_window(usual, name) or days
        if days and days_before and before.read >= FEWEST_USUAL_ROWS:
            rate, usual_rate = now.read / days, before.read / days_before
            if rate < _FEWEST_OF_USUAL * usual_rate:
                of = f"the table {name!r}" if name else "the input"
                yield f"{of} has {rate:,.0f} rows a day, under a fifth of the {usual_rate:,.0f} of the run before"


def _days_in_window(manifest: Manifest, name: str) -> int | None:
    section = manifest.config["tables"][name] if name else manifest.config
    days = section.get("explicit_date_inputs", {}).get("days")
    return days if isinstance(days, int) else None


def _gone_fields(job: Job, tally: Tally, usual: Manifest) -> Iterator[str]:
    stated = {job.plan.stored_names[name] for name in job.plan.config.expect.missing}
    for name in sorted((usual_fields(usual) & job.plan.source_fields.keys()) - stated):
        share = 1 - usual.absent.get(name, 0) / usual.rows.read
        if share > _MOSTLY and tally.absent[name] == tally.readable_rows > 0:
            yield f"no row has {name!r}, which {share:.0%} had in the run before"


def _lost_matches(job: Job, manifest: Manifest, usual: Manifest) -> Iterator[str]:
    for key, now in manifest.joins.items():
        before = usual.joins.get(key)
        is_same = before and (before.table, before.by) == (now.table, now.by)
        could_match = now.rows and manifest.covered[now.table or ""].days
        if before and is_same and before.matched and could_match and not now.matched:
            yield f"{key} matches none of the {now.rows:,} rows, and matched {before.matched:,} in the run before"


def _silent_tables(job: Job) -> Iterator[str]:
    labels = job.plan.logs[None].labels if job.plan.logs else []
    for name in dict.fromkeys(label.table for label in labels):
        if cut := coverage(job, job.plan.logs[name]).cut:
            yield f"the table {name!r} stops at {time_text(cut[0])} UTC, well before the end of its day"


def _full_vocabularies(job: Job, manifest: Manifest, sample: Sample | None) -> Iterator[str]:
    for name, use in manifest.vocabularies.items():
        is_judged = use.full and name not in job.plan.config.expect.out_of_vocabulary
        if is_judged and (share := _unknown_share(job, name, sample)) > _MOSTLY:
            yield (
                f"the vocabulary of {name!r} is full, and about {share:.0%} of its values are unknown; raise its "
                "`capacity`, or give it an `expire`"
            )
