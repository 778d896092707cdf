"""Whether a job's counts allow it to become a dataset."""

from collections import Counter
from collections.abc import Callable

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.files.dates import NamedDates
from recprep.pipelines.stages.fit.earlier import EARLIER, USUAL, earlier_manifest
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.state.index import earlier_state
from recprep.schemas.config import TRAIN
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import Manifest
from recprep.schemas.names import listed, suggest
from recprep.transforms.core.sources import Read

FEWEST_USUAL_ROWS = 1000


def usual_run(job: Job) -> Manifest | None:
    """The last run before that had all its logs, if it had rows enough to say what to expect."""

    def read() -> Manifest | None:
        path = job.path(EARLIER, USUAL)
        return Manifest.from_json(storage.read(path), path) if storage.stat(path) else earlier_manifest(job)

    usual = job.shared(USUAL, read) if job.continues else None
    return usual if usual and usual.rows.read >= FEWEST_USUAL_ROWS else None


def usual_fields(usual: Manifest) -> set[str]:
    """The input's fields that a run has read."""
    reads = (each["options"] for each in (usual.definitions or {}).get("columns", ()) if each["operation"] == Read.name)
    return {options["field"] for options in reads if "table" not in options} | {*usual.absent}


def _estimate_unread(tally: Tally, size: int) -> None:
    """A file that tells nothing of its rows has as many a byte as the rest of the log's `size`."""
    sound_bytes = size - sum(rest.bytes for rest in tally.unread)
    for at, rest in enumerate(tally.unread if sound_bytes > 0 else ()):
        rows = max(rest.estimated_rows, rest.bytes * tally.rows["read"] // sound_bytes)
        tally.unread[at] = rest.model_copy(update={"estimated_rows": rows})


def check_totals(tally: Tally, job: Job, names: Callable[[], list[str]], table: str | None = None) -> None:
    """Fails a job whose totals, or a table's, show that it must not become a dataset.

    `names` are those that rows do have.
    """
    plan, read, rejected = job.plan, tally.rows["read"] + tally.rows["resumed"], tally.rows["rejected"]
    log, of = plan.logs.get(table), f" of the table {table!r}" if table else ""
    fields = log.fields if log and table else plan.source_fields
    _estimate_unread(tally, job.tables[table].size if table else job.input_bytes)
    lost = sum(rest.estimated_rows for rest in tally.unread)
    if rejected + lost > (limit := plan.config.max_rejected_fraction) * (read + lost):
        reasons = [f"{reason}: {count:,}" for reason, count in tally.rejected_by_reason.most_common()]
        if lost:
            reasons.append(f"behind damage: about {lost:,}")
        raise DataError(
            f"{rejected + lost:,} of {read + lost:,} rows{of} are bad ({'; '.join(reasons)}), more than "
            f"max_rejected_fraction ({limit:g}) allows. The first: {tally.first_reject}"
        )
    is_missing = job.dates.get(table, NamedDates()).days == 0
    goes_on = (table or "") in earlier_state(job).logs or is_missing or (bool(usual_run(job)) and not (table or read))
    goes_on &= bool(table) or not plan.scores
    if not read and not goes_on:
        raise DataError(f"No data: {log or 'the input'} holds no rows")
    # What a run can be held against the one before for is an expectation, which an operator may overrule.
    usual = usual_run(job)
    compared = usual_fields(usual) if usual and not table else ()
    required = [name for name, each in fields.items() if not each.optional and name not in compared]
    if unseen := [name for name in required if tally.absent[name] == tally.readable_rows > tally.rows["resumed"]]:
        others = [name for name in names() if name == unseen[0] or name not in fields]
        nearest = "" if unseen[0] in others else suggest(unseen[0], others)
        raise DataError(
            f"No row{of} has {listed(list(map(repr, unseen)))}.{nearest} If it is right that none does, "
            "mark it `optional: true` (under seg_dense_schema, list it in `optional`)"
        )
    for lookup in log.lookups if log else ():
        if not (usual and lookup.key in usual.joins) and not (plan.scores and lookup.timed):
            tally.joins.require_matches(lookup, plan.config.keep_state)
    tally.conditions.require_met(job.in_series)
    if goes_on or (plan.config.keep_state and tally.rows["pending"]):
        return
    fates = {fate: count for fate, count in tally.rows.items() if fate != "read" and count}
    if sum(fates.values()) == read:
        gone = ", ".join(f"{count:,} {fate.replace('_', ' ')}" for fate, count in fates.items())
        advice = "its filter" if table else "the filter and the splits"
        advice = "that the labels' events reach `within` past the rows" if "pending" in fates else advice
        advice = "that the rows have the labels' keys" if "unlabelled" in fates else advice
        raise DataError(f"No row{of} is left{'' if table else ' to write'}: of {read:,} read, {gone}. Check {advice}")
    trains = not table and TRAIN in plan.splits and plan.config.splits and job.fits
    if trains and not tally.observed.by_split.get(TRAIN, Counter())["written"]:
        raise DataError(f"No row is left for the split {TRAIN!r}, of {read:,} read. Check the splits and the filter")
