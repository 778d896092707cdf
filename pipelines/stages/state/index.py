"""`DIR/state/state.json`: what the state holds, and up to which times."""

from collections.abc import Callable, Iterator
from datetime import datetime

from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import PAGES, Phase
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.pages import listed_runs

STATE = "state"
INDEX = f"{STATE}/state.json"
EARLIER_INDEX = "earlier-state.json"
"""In the job's folder: the index of the state that it continues, with whole paths, and its runs in pages."""
PENDING_ROWS = "pending"


class LogState(BaseModel):
    end: int
    """How far the log has been read."""
    earliest: int
    """A row before this comes too late."""
    until: datetime | None = None
    """Where its window of days or hours ended."""
    gaps: list[tuple[int, int]] = []
    named_end: int | None = None
    is_stated: bool = False
    habit: int = 0
    doubt: tuple[int, int] | None = None
    """These five are as in its `Coverage`."""


class State(BaseModel):
    folder: str = ""
    """The dataset's, once the paths are whole."""
    logs: dict[str, LogState] = {}
    """The input's is under ""."""
    groups: dict[str, Group] = {}
    """Each side's records, and `PENDING_ROWS`."""
    kept_as: dict[str, dict[str, str]] = {}
    """For the run that continues it: by side, the name that each of today's columns has in the records.

    Under `PENDING_ROWS`, the name that each of today's tasks had.
    """
    unused: list[str] = []
    """The declared fields that the pending rows lack, since their run did not read them."""
    settled: dict[str, int] = {}
    """The time of the latest rows that were no longer pending: for each label by its key, and under "" for all."""
    fitted_pending: bool = False
    """Whether the fit has counted the pending rows."""

    @classmethod
    def of_dataset(cls, folder: str) -> "State":
        state = cls.model_validate_json(CheckedFiles(folder).read(INDEX))
        return state.with_paths(lambda path: storage.join(folder, path)).model_copy(update={"folder": folder})

    def with_paths(self, change: Callable[[str], str]) -> "State":
        copy = self.model_copy(deep=True)
        for run in (run for group in copy.groups.values() for layer in group.layers for run in layer):
            run.path = change(run.path)
        return copy


def write_earlier_state(job: Job, state: State) -> None:
    """Every worker reads this, so the lists of runs, which grow with the state, go to pages."""
    groups = {name: group.compact(job.path(PAGES, "earlier-state", name)) for name, group in state.groups.items()}
    storage.write(job.path(EARLIER_INDEX), state.model_copy(update={"groups": groups}).model_dump_json().encode())


def earlier_state(job: Job) -> State:
    """Empty for a job that continues none."""

    def read() -> State:
        found = job.plan.config.keep_state and storage.stat(job.path(EARLIER_INDEX))
        return State.model_validate_json(storage.read(job.path(EARLIER_INDEX))) if found else State()

    return job.shared(EARLIER_INDEX, read)


def checking_state(job: Job) -> Phase:
    return Phase("state", _earlier_files, _check_file, is_light=not (job.continues or job.plan.scores))


def _earlier_files(job: Job) -> Iterator[tuple[CheckedFiles, str]]:
    """A task brings its file's checksum, so that no worker loads those of all."""
    state = earlier_state(job)
    layers = [layer for group in state.groups.values() for layer in group.layers]
    names = [run.path.removeprefix(storage.join(state.folder, "")) for layer in listed_runs(layers) for run in layer]
    if names:
        files = CheckedFiles(state.folder)
        yield from ((files.only(name), name) for name in names)


def _check_file(job: Job, task: tuple[CheckedFiles, str]) -> None:
    files, name = task
    files.require(name)
