"""A bucket in memory that adds 50 ms to each request, on the clock of the task that makes it."""

import bisect
import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, BinaryIO
from unittest import mock

from recprep.pipelines import storage
from recprep.pipelines.storage import names, objects
from recprep.pipelines.storage.base import File
from recprep.pipelines.storage.names import ListedFiles, PageRequest
from recprep.pipelines.storage.objects import ObjectStore, Version

ROOT = "gs://model"
LATENCY = 0.05
_CLIENT_SECONDS, _SECONDS_A_LISTED_NAME, _BYTES_A_SECOND = 0.001, 0.000015, 100e6
"""What a real client adds: CPU time for each request and for each name that it lists, and the transfer."""
_PAGE = 1000

_thread = threading.local()


@dataclass
class Account:
    cpu: float = 0
    waited: float = 0
    requests: int = 0

    @property
    def seconds(self) -> float:
        """As if a task never computed while it waited."""
        return self.cpu + self.waited


@contextlib.contextmanager
def charging(account: Account) -> Iterator[None]:
    """What this thread spends within the block goes to `account`, and not to that of a block around it."""
    outer = _switch(account)
    try:
        yield
    finally:
        _switch(outer)


def _switch(account: Account | None) -> Account | None:
    now, before = time.thread_time(), getattr(_thread, "account", None)
    if before:
        before.cpu += now - _thread.since
    _thread.account, _thread.since = account, now
    return before


class _ChargingPool(contextlib.ExitStack):
    """Stands for threads that wait side by side, but share a core."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._threads = threads

    def map(self, function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
        account, results, waits = _account(), [], [0.0]
        before = account.waited
        for item in items:
            results.append(function(item))
            waits.append(account.waited - before)
            account.waited = before
        account.waited += max(*waits, sum(waits) / self._threads)
        return results


def _account() -> Account:
    return getattr(_thread, "account", None) or Account()


class SlowStore(ObjectStore):
    name = "The model's store"

    def __init__(self) -> None:
        self._objects: dict[str, tuple[bytes, Version]] = {}
        self._paths: list[str] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """It takes the place of every path below `ROOT`."""
        system = storage._system
        with (
            mock.patch.object(storage, "_system", lambda path: self if path.startswith(ROOT) else system(path)),
            mock.patch.object(storage, "ThreadPoolExecutor", _ChargingPool),
            mock.patch.object(storage, "time", SimpleNamespace(monotonic=lambda: _account().waited)),
            mock.patch.object(objects, "ThreadPoolExecutor", _ChargingPool),
            mock.patch.object(names, "ThreadPoolExecutor", _ChargingPool),
        ):
            yield

    def hold(self, path: str, content: bytes) -> None:
        """Stores a file at no cost."""
        with self._lock:
            if path not in self._objects:
                bisect.insort(self._paths, path)
            self._objects[path] = content, Version(File(path, len(content), time.time()), object(), str(hash(content)))

    def _spend(self, size: int = 0, listed: int = 0) -> None:
        account = _account()
        account.requests += 1
        account.cpu += _CLIENT_SECONDS + _SECONDS_A_LISTED_NAME * listed + size / _BYTES_A_SECOND
        account.waited += LATENCY

    def _held(self, path: str, tag: Any = None) -> tuple[bytes, Version]:
        if not (found := self._objects.get(path)) or (tag and found[1].tag is not tag):
            self._spend()
            raise _Refused(412 if found else 404)
        return found

    def _head(self, path: str) -> Version:
        version = self._held(path)[1]
        self._spend()
        return version

    def _get(self, path: str, span: range | None, tag: Any) -> bytes:
        content = self._held(path, tag)[0]
        content = content[span.start : span.stop] if span else content
        self._spend(len(content))
        return content

    def _put(self, path: str, content: BinaryIO) -> None:
        content.seek(0)
        self._spend(len(data := content.read()))
        self.hold(path, data)

    def _list(self, folder: str, delimiter: str | None, page: PageRequest) -> ListedFiles:
        files, folders, following = list[File](), list[str](), None
        with self._lock:
            at = bisect.bisect_left(self._paths, page.token or page.start or folder)
            while at < len(self._paths) and (path := self._paths[at]).startswith(folder):
                if len(files) + len(folders) == (page.limit or _PAGE):
                    following = path
                    break
                if delimiter and (end := path.find(delimiter, len(folder))) >= 0:
                    folders.append(path[: end + 1])
                    at = bisect.bisect_left(self._paths, path[:end] + chr(ord(delimiter) + 1))
                else:
                    files.append(self._objects[path][1].file)
                    at += 1
        self._spend(listed=len(files) + len(folders))
        return ListedFiles(files, folders, following)

    def _copy(self, source: str, target: str) -> None:
        content = self._held(source)[0]
        self._spend()
        self.hold(target, content)

    def _delete(self, path: str, tag: Any) -> None:
        self._held(path, tag)
        with self._lock:
            if self._objects.pop(path, None):
                del self._paths[bisect.bisect_left(self._paths, path)]
        self._spend()

    def _status(self, error: Exception) -> tuple[int, str] | None:
        return (error.args[0], "refused") if isinstance(error, _Refused) else None


class _Refused(Exception):
    """With an HTTP status."""
