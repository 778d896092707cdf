"""The checksums of the files that wait for the commit. Each is read again, since it may have waited for days."""

from collections.abc import Mapping

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import checksums_of
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import Phase, result_of
from recprep.pipelines.stages.sampler.stage import REDUCED
from recprep.pipelines.stages.shuffle.regroup import is_large_job
from recprep.pipelines.stages.sums import Sum
from recprep.pipelines.stages.transform import TRANSFORM


class Checked(Sum):
    by_task: dict[str, dict[str, tuple[int, int]]] = {}


def checking_staged(job: Job) -> list[Phase]:
    """Only a state and the held-out pairs grow with the data, so any other job leaves the reading to its commit."""
    return [Phase(_name(job), _tasks, _check, Checked)] if _has_phase(job) else []


def staged_checksums(job: Job, files: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """`files` gives the path of each staged file by its name in the dataset."""
    by_task = dict(result_of(job, _name(job)).by_task) if _has_phase(job) else {}
    unchecked = [task for task in job.staged_records() if task not in by_task]
    found: dict[str, tuple[int, int]] = {}
    for checksums in (*by_task.values(), *storage.each_brief(job.checked_staged, unchecked)):
        found |= checksums
    found |= checksums_of({name: path for name, path in files.items() if name not in found})
    return dict(sorted(found.items()))


def _has_phase(job: Job) -> bool:
    config = job.plan.config
    grows = config.keep_state or bool(config.negative_sampler and config.negative_sampler.has_edge_table)
    return grows and is_large_job(job)


def _name(job: Job) -> str:
    """Each attempt checks again."""
    return f"staged-{job.attempt.name}"


def _tasks(job: Job) -> list[str]:
    """Those of the stages before. Others may still be staging, and tasks must be the same each time."""
    return sorted(task for task in job.staged_records() if task.startswith(("join-", TRANSFORM, REDUCED)))


def _check(job: Job, task: str) -> Checked:
    return Checked(by_task={task: job.checked_staged(task)})
