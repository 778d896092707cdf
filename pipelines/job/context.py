"""What every worker knows about the job."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from recprep.pipelines import fit_files, storage
from recprep.pipelines.sources.base import Source
from recprep.schemas import errors
from recprep.transforms.plan import Plan

T = TypeVar("T")

_shared: dict[tuple[str, ...], Any] = {}
_shared_lock = threading.RLock()


@dataclass(frozen=True)
class Job:
    attempt: str
    """Differs each time that a job is started."""
    plan: Plan
    source: Source
    work: str
    """The folder for unfinished files. It is the same for the same config and inputs, so a rerun finds them."""
    input_bytes: int
    local: bool
    """Whether the runner is the DirectRunner, which keeps what passes between stages in memory."""

    def path(self, *names: str) -> str:
        return storage.join(self.work, *names)

    def staged(self, *names: str) -> str:
        """Where a file of the dataset waits for the commit."""
        return self.path("dataset", *names)

    @property
    def fit_folder(self) -> str:
        return self.staged(fit_files.FIT_FOLDER)

    @property
    def moves_rows(self) -> bool:
        """Whether rows are regrouped by the runner itself, rather than read in slices from local files."""
        return not self.local

    def fitted_plan(self) -> Plan:
        """The plan with its statistics, once all are fitted."""
        return self.shared("plan", lambda: self.plan.fitted(fit_files.read_fit(self.fit_folder)))

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """One object for all the threads of a worker process."""
        with _shared_lock:
            if (self.attempt, name) not in _shared:
                _shared[self.attempt, name] = make()
            return _shared[self.attempt, name]

    def release(self) -> None:
        with _shared_lock:
            for key in [key for key in _shared if key[0] == self.attempt]:
                del _shared[key]

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds a worker's task. Runners mangle exceptions, so a user's mistake reaches the driver as a file."""
        if failure := self.failure():
            raise failure
        try:
            yield
        except errors.RecprepError as error:
            self.stop(error)
            raise

    def stop(self, error: errors.RecprepError) -> None:
        """Makes every task that starts from now on fail at once."""
        storage.write(self.path("failures", self.attempt), json.dumps([type(error).__name__, str(error)]).encode())

    def failure(self) -> errors.RecprepError | None:
        path = self.path("failures", self.attempt)
        if not storage.stat(path):
            return None
        kind, message = json.loads(storage.read(path))
        return getattr(errors, kind)(message)
