"""What Cloud Storage and S3 share. Every failure is an `OSError` with an `errno`, so none is taken for damaged data."""

import abc
import contextlib
import errno
import io
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from recprep.pipelines.storage.base import CONNECTIONS, File
from recprep.pipelines.storage.names import FolderListing, ListedFiles, PageRequest
from recprep.pipelines.storage.ranges import RangeReader

T = TypeVar("T")

RETRY_SECONDS, LONGEST_PAUSE_SECONDS = 180.0, 8.0
UPLOAD_CHUNK = 16 << 20

_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 412: errno.ESTALE}


class Version(NamedTuple):
    file: File
    tag: Any
    """What a conditional request names it by."""
    checksum: str


class ObjectStore(abc.ABC):
    """A subclass makes single requests. Each may be repeated: a path is only ever given one content at a time."""

    name: str

    @abc.abstractmethod
    def _head(self, path: str) -> Version: ...

    @abc.abstractmethod
    def _get(self, path: str, span: range | None, tag: Any) -> bytes: ...

    @abc.abstractmethod
    def _put(self, path: str, content: BinaryIO) -> None: ...

    @abc.abstractmethod
    def _list(self, folder: str, delimiter: str | None, page: PageRequest) -> ListedFiles: ...

    @abc.abstractmethod
    def _copy(self, source: str, target: str) -> None: ...

    @abc.abstractmethod
    def _delete(self, path: str, tag: Any) -> None: ...

    @abc.abstractmethod
    def _status(self, error: Exception) -> tuple[int, str] | None:
        """The HTTP status that one of the client's errors amounts to, and its cause."""

    def open_read(self, path: str) -> io.BufferedIOBase:
        first = latest = self._request(self._head, path)

        def fetch(start: int, stop: int) -> bytes:
            nonlocal latest
            while True:
                with _unless_replaced():
                    return self._request(self._get_all, path, range(start, stop), latest.tag)
                # A repeated task writes the same bytes again, and reading goes on with those.
                before, latest = latest, self._request(self._head, path)
                if latest.tag == before.tag or (latest.file.size, latest.checksum) != (first.file.size, first.checksum):
                    raise OSError(errno.ESTALE, "It was replaced while it was read", path)

        return io.BufferedReader(RangeReader(path, first.file.size, fetch))

    def read(self, path: str) -> bytes:
        return self._request(self._get, path, None, None)

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        return self._request(self._get_all, path, range(start, stop), None) if start < stop else b""

    @contextlib.contextmanager
    def create(self, path: str, durable: bool) -> Iterator[BinaryIO]:
        # Uploaded only when whole, from a file without a name, so a killed writer leaves nothing anywhere.
        with tempfile.SpooledTemporaryFile(UPLOAD_CHUNK) as spool:
            yield cast(BinaryIO, spool)
            self._request(self._put, path, spool)

    def stat(self, path: str) -> File | None:
        if path.endswith("/") or not split(path)[1]:
            return None
        with contextlib.suppress(FileNotFoundError):
            return self._request(self._head, path).file
        return None

    def walk(self, folder: str, descend: Callable[[str], bool] | None) -> Iterator[File]:
        """The folders of each level are listed side by side."""
        folders: list[str] = []
        yield from self._files(folder, folders if descend else None)
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            while level := sorted(filter(descend, set(folders))):
                folders = []
                yield from chain(*threads.map(list, [self._files(each, folders) for each in level]))

    def _files(self, folder: str, folders: list[str] | None) -> Iterator[File]:
        """With `folders`, it adds the sub-folders to those instead of listing their files."""
        read = partial(self._request, self._list, f"{folder}/", None if folders is None else "/")
        with contextlib.suppress(FileNotFoundError):
            for page in FolderListing(f"{folder}/", read).pages():
                yield from [file for file in page.files if not file.path.endswith("/")]
                if folders is not None:
                    folders += [below[:-1] for below in page.folders]

    def move(self, source: str, target: str) -> None:
        self._request(self._copy, source, target)
        self.delete(source)

    def delete(self, path: str, allowed: Callable[[File], bool] | None = None) -> None:
        with _unless_replaced():
            if not allowed:
                self._request(self._delete, path, None)
            elif allowed((found := self._request(self._head, path)).file):
                self._request(self._delete, path, found.tag)

    def _get_all(self, path: str, span: range, tag: Any) -> bytes:
        if len(data := self._get(path, span, tag)) != len(span):
            raise ConnectionError(f"asked for {len(span):,} bytes at {span.start:,}, and got {len(data):,}")
        return data

    def _request(self, call: Callable[..., T], path: str, *arguments: Any) -> T:
        deadline, pause = None, LONGEST_PAUSE_SECONDS / 32
        while True:
            try:
                return call(path, *arguments)
            except Exception as error:
                found = self._status(error) or ((503, str(error)) if isinstance(error, ConnectionError) else None)
                if not found:
                    raise
                (status, cause), deadline = found, deadline or time.monotonic() + RETRY_SECONDS
                if not (status in (408, 429) or status >= 500) or time.monotonic() > deadline:
                    code = _ERRNOS.get(status, errno.EIO)
                    what = f"{self.name} {'refused access' if code == errno.EACCES else 'failed'} ({cause})"
                    raise OSError(code, "No such object or bucket" if status == 404 else what, path) from error
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


@contextlib.contextmanager
def _unless_replaced() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


def split(path: str) -> tuple[str, str]:
    """The bucket and the object's name."""
    scheme, _, rest = path.partition("://")
    bucket, _, name = rest.partition("/")
    if not (bucket[:1].isalnum() and bucket[-1].isalnum()):
        raise OSError(errno.EINVAL, f"Not of the form {scheme}://BUCKET/PATH", path)
    return bucket, name
