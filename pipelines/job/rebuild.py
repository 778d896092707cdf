"""Whether a rebuild reads far enough back to take the place of the state that it sets aside."""

from collections.abc import Iterator

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.earlier import EARLIER, earlier_manifest
from recprep.pipelines.stages.join.coverage import rows_by_hour
from recprep.pipelines.stages.join.results import HOUR
from recprep.pipelines.stages.join.times import time_text
from recprep.pipelines.stages.state.index import INDEX, State
from recprep.schemas.manifest import Manifest
from recprep.transforms.keyed.records import EARLIEST


def short_windows(job: Job, manifest: Manifest) -> Iterator[str]:
    """Each shortfall in words."""
    if manifest.rebuilt and job.plan.config.keep_state and storage.stat(path := job.path(EARLIER, INDEX)):
        state = State.model_validate_json(storage.read(path))
        yield from _lost_pending_rows(job, state)
        yield from _lost_events(job, manifest, state)


def _lost_pending_rows(job: Job, state: State) -> Iterator[str]:
    earlier, log = earlier_manifest(job), job.plan.logs.get(None)
    if earlier and log and "" in state.settled and "" in state.logs:
        since, waiting = state.settled[""], earlier.rows.pending + earlier.partly_pending
        hours = range(since // HOUR, state.logs[""].end // HOUR + (not state.logs[""].is_stated))
        if (found := sum(count for hour, count in rows_by_hour(job, log).items() if hour in hours)) < waiting:
            yield (
                f"the rebuild lacks {waiting - found:,} of the rows that the run before left pending; "
                f"read the input from {time_text(since)} UTC on"
            )


def _lost_events(job: Job, manifest: Manifest, state: State) -> Iterator[str]:
    """An aggregate without a window starts afresh, wherever the rebuild does."""
    joins = ((log, lookup) for log in job.plan.logs.values() for lookup in log.lookups if not lookup.within)
    for log, lookup in joins:
        name = lookup.table or log.name or ""
        if name not in state.logs or not (span := manifest.covered[name].span):
            continue
        series_start = next((stop for start, stop in state.logs[name].gaps if start <= EARLIEST), span[0])
        needed = max(span[1] + min(each.reach.start or 0 for each in lookup.measures), series_start)
        if span[0] > needed + HOUR:  # Daylight saving makes some days shorter.
            of = f"the table {name!r}" if name else "the input"
            yield f"{lookup.key} looks further back than the rebuild reads; read {of} from {time_text(needed)} UTC on"
