"""`DIR/state/state.json`: what the state holds, and up to which times."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime

from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CHECKSUMS, size_and_crc32c
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.shuffle.regroup import Group
from recprep.schemas.errors import DatasetError

STATE = "state"
INDEX = f"{STATE}/state.json"
EARLIER_INDEX = "earlier-state.json"
"""In the job's folder: the index of the state that it continues, with whole paths."""
PENDING_ROWS = "pending"


class LogState(BaseModel):
    end: int
    """How far the log has been read."""
    earliest: int
    """A row before this comes too late."""
    until: datetime | None = None
    """Where its window of days or hours ended."""


class State(BaseModel):
    folder: str = ""
    """The dataset's, once the paths are whole."""
    logs: dict[str, LogState] = {}
    """The input's is under ""."""
    groups: dict[str, Group] = {}
    """Each side's records, and `PENDING_ROWS`."""
    kept_as: dict[str, dict[str, str]] = {}
    """For the run that continues it: by side, the name that each of today's columns has in the records."""
    unused: list[str] = []
    """The declared fields that the pending rows lack, since their run did not read them."""

    @classmethod
    def of_dataset(cls, folder: str) -> "State":
        require_intact(folder, INDEX)
        state = cls.model_validate_json(storage.read(storage.join(folder, INDEX)))
        return state.with_paths(lambda path: storage.join(folder, path)).model_copy(update={"folder": folder})

    def with_paths(self, change: Callable[[str], str]) -> "State":
        copy = self.model_copy(deep=True)
        for run in (run for group in copy.groups.values() for layer in group.layers for run in layer):
            run.path = change(run.path)
        return copy


def earlier_state(job: Job) -> State:
    """Empty for a job that continues none."""

    def read() -> State:
        found = job.plan.config.keep_state and storage.stat(job.path(EARLIER_INDEX))
        return State.model_validate_json(storage.read(job.path(EARLIER_INDEX))) if found else State()

    return job.shared(EARLIER_INDEX, read)


def earlier_files(job: Job) -> Iterator[str]:
    state = earlier_state(job)
    runs = (run for group in state.groups.values() for layer in group.layers for run in layer)
    return (run.path.removeprefix(storage.join(state.folder, "")) for run in runs)


def check_file(job: Job, name: str) -> None:
    require_intact(earlier_state(job).folder, name)


def require_intact(folder: str, name: str) -> None:
    path = storage.join(folder, name)
    try:
        intact = json.loads(storage.read(storage.join(folder, CHECKSUMS))).get(name) == [*size_and_crc32c(path)]
    except (FileNotFoundError, ValueError):
        intact = False
    if not intact:
        raise DatasetError(
            f"{path} is missing, or is not as its run wrote it. Restore it, or run that day again from the one before"
        )
