"""Which rows are pending or come too late, by what the logs cover."""

from collections.abc import Iterator

import numpy as np

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.coverage import coverage, earlier_log, first_event_after
from recprep.pipelines.stages.state.index import earlier_state
from recprep.schemas.times import Clock
from recprep.transforms.core.ancestry import sources
from recprep.transforms.keyed.records import EARLIEST
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.lookups import Lookup


def too_late_before(job: Job, log: Log) -> int:
    earlier = earlier_log(job, log)
    return max(earlier.earliest, earlier.end - job.plan.config.max_lateness) if earlier else EARLIEST


def earliest_time(job: Job, log: Log) -> int:
    """The earliest time that a row of the next run may have."""
    return max(coverage(job, log).end - job.plan.config.max_lateness, too_late_before(job, log))


def settled_time(job: Job, log: Log, complete: int) -> int:
    """For a log that is `complete` until then: before which time no more of its events are waited for."""
    config = job.plan.config
    wait = min(config.wait_for_late, config.max_lateness) if config.keep_state else 0
    return max(complete - wait, min(too_late_before(job, log), complete))


def complete_until(job: Job, label: Lookup) -> int:
    """A row whose window ends later is pending."""
    config, rows, table = job.plan.config, job.plan.logs[None], job.plan.logs[label.table]
    covered = coverage(job, table)
    options = next(task.events for name, task in config.tasks.items() if label.key == f"tasks.{name}.events")
    if options and options.until:
        limits = [table.picked.end, covered.named_end if table.table.period else None]
        until = min([Clock(timezone=table.timezone).parse(options.until), *filter(None, limits)])
    else:
        until = settled_time(job, table, covered.complete)
    if not config.keep_state:
        return until
    # A row of the next run may still claim an event from after the input's end.
    own = coverage(job, rows)
    settled = own.end if options and options.until else settled_time(job, rows, own.end)
    return min(until, first_event_after(job, table, settled - own.is_stated))


def settled_times(job: Job) -> dict[str, int]:
    """The time of the latest rows that wait no longer: for each label by its key, and under "" for all.

    It is empty if no row waits for anything but the end of its session.
    """

    def work_out() -> dict[str, int]:
        log = job.plan.logs.get(None)
        if not log or job.plan.config.sessions or job.plan.scores:
            return {}
        joins = list(_settled_joins(job, log))
        labels = {each.key: min([complete_until(job, each) - (each.within or 0), *joins]) for each in log.labels}
        found = labels | {"": min([*labels.values(), *joins])} if labels or joins else {}
        earlier = earlier_state(job).settled  # What a run has written stays so, whatever the next one waits for.
        return {key: max(time, earlier.get(key, time), earlier.get("", time)) for key, time in found.items()}

    return job.shared("settled times", work_out)


def task_settled_time(job: Job, task: str) -> int:
    """With `pending: task`, that of the latest rows whose label for the task is known."""
    times, log = settled_times(job), job.plan.logs[None]
    without_label = max(min(_settled_joins(job, log), default=2**62), times[""])
    return min((times[key] for key in job.plan.waits_for[task]), default=without_label)


def _settled_joins(job: Job, log: Log) -> Iterator[int]:
    """For each aggregate that later events could change, the time of the latest rows for which they cannot."""
    for lookup in (each for each in log.lookups if each.timed and not each.within and not each.refresh):
        delay, taken = lookup.measures[0].delay, set(sources(lookup.sent.values()))
        for label in (each for each in log.labels if not taken.isdisjoint(each.columns)):
            yield complete_until(job, label) + delay
        if job.plan.config.keep_state:
            events = job.plan.logs[lookup.table]
            covered = coverage(job, events)
            # A table may have had no event for days, so without a window it is taken to be as recent as the input.
            end = covered.end if covered.is_stated else max(covered.end, coverage(job, log).end)
            yield settled_time(job, events, end) + delay


def label_ends(job: Job) -> dict[str, str]:
    """By each label's key in the config."""
    return {label.key: time_text(complete_until(job, label)) for label in job.plan.logs[None].labels}


def time_text(milliseconds: int) -> str:
    return str(np.datetime64(milliseconds, "ms").astype("datetime64[m]")).replace("T", " ")
