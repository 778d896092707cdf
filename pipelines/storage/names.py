"""Lists a large folder of a bucket from several places at once, since a request gives only 1,000 names.

Each cursor reads on until it reaches names that another has listed, and the first one starts at the top. So the places
affect only the speed: a store that ignores them, refuses them or sorts its names in its own way still gives every name.
"""

import bisect
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from recprep.pipelines.storage.base import CONNECTIONS, File

_PAGES_ALONE = 4
"""Looking for other places to start would not repay a folder of so few requests."""
_CURSORS = 16
"""No more are started while so many are reading."""
_PASSED_PATHS = 4
"""The ends of two pages. What they have in common is shared by enough names to repay a cursor."""


class PageRequest(NamedTuple):
    start: str | None = None
    """The path from which to list. A store may give that path itself, or begin just after it."""
    token: str | None = None
    """That of the page before."""
    limit: int | None = None


class ListedFiles(NamedTuple):
    files: list[File]
    folders: list[str]
    token: str | None

    def first_paths(self) -> list[str]:
        """That of the first file and that of the first folder. A store does not say which of them came first."""
        return [file.path for file in self.files[:1]] + self.folders[:1]

    def last_paths(self) -> list[str]:
        return [file.path for file in self.files[-1:]] + self.folders[-1:]


@dataclass(eq=False)
class _Cursor:
    request: PageRequest
    passed: list[str] = field(default_factory=list)
    """The first and last paths of its latest pages."""
    is_done: bool = False


class FolderListing:
    """One pass over the names that begin with `folder`. `read` makes one request."""

    def __init__(self, folder: str, read: Callable[[PageRequest], ListedFiles]) -> None:
        self._folder, self._read = folder, read
        self._first_listed_by: dict[str, _Cursor] = {}
        self._starts: list[str] = []
        self._guessed: set[str] = set()
        self._takes_starts = True

    def pages(self) -> Iterator[ListedFiles]:
        """Each name once. The first pages are read on demand, and the last one holds all the rest, sorted."""
        cursor = _Cursor(PageRequest())
        for _ in range(_PAGES_ALONE):
            yield self._new_names(cursor, self._read(cursor.request))
            if cursor.is_done:
                return
        rest = list(self._side_by_side([cursor]))
        files, folders = chain(*(page.files for page in rest)), chain(*(page.folders for page in rest))
        yield ListedFiles(sorted(files), sorted(folders), None)

    def _side_by_side(self, cursors: list[_Cursor]) -> Iterator[ListedFiles]:
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            while cursors:
                if len(cursors) < _CURSORS and self._takes_starts:
                    found = threads.map(self._first_from, self._new_guesses(cursors))
                    cursors += self._new_cursors(set(chain(*found)))
                pages = threads.map(self._read, [cursor.request for cursor in cursors])
                yield from map(self._new_names, cursors, pages)
                cursors = [cursor for cursor in cursors if not cursor.is_done]

    def _new_names(self, cursor: _Cursor, page: ListedFiles) -> ListedFiles:
        """Those of a page that no other cursor has listed. It moves the cursor past the page."""
        listed_by, ends = self._first_listed_by, page.last_paths()
        files = [file for file in page.files if listed_by.setdefault(file.path, cursor) is cursor]
        folders = [path for path in page.folders if listed_by.setdefault(path, cursor) is cursor]
        has_met_another = bool(ends) and all(listed_by[path] is not cursor for path in ends)
        cursor.is_done = has_met_another or not page.token
        cursor.request = cursor.request._replace(token=page.token)
        cursor.passed = [*cursor.passed, *page.first_paths(), *ends][-_PASSED_PATHS:]
        return ListedFiles(files, folders, page.token)

    def _new_guesses(self, cursors: Sequence[_Cursor]) -> list[str]:
        """Paths that lie some pages ahead of a cursor, and before the start of the next."""
        guesses: set[str] = set()
        for cursor in (each for each in cursors if len(each.passed) == _PASSED_PATHS):
            shared = os.path.commonprefix(cursor.passed)  # noqa: RUF071
            following = bisect.bisect_right(self._starts, max(cursor.passed))
            for guess in _later_prefixes(shared, len(self._folder)):
                if following == len(self._starts) or guess < self._starts[following][: len(guess)]:
                    guesses.add(guess)
        guesses -= self._guessed
        self._guessed |= guesses
        return sorted(guesses)

    def _first_from(self, guess: str) -> list[str]:
        """Many guesses lead to the same name, so each asks for just one."""
        try:
            return self._read(PageRequest(guess, limit=1)).first_paths()
        except OSError:  # S3's directory buckets refuse a start. Any other failure also meets the cursors.
            self._takes_starts = False
            return []

    def _new_cursors(self, found: set[str]) -> list[_Cursor]:
        starts = sorted(path for path in found.difference(self._starts) if path not in self._first_listed_by)
        self._starts = sorted([*self._starts, *starts])
        return [_Cursor(PageRequest(start)) for start in starts]


def _later_prefixes(text: str, kept: int) -> list[str]:
    """For each character after the first `kept`, the text up to there, with the next character in its place.

    >>> _later_prefixes("logs/p-03", 5)
    ['logs/q', 'logs/p.', 'logs/p-1', 'logs/p-04']
    """
    return [text[:at] + chr(ord(text[at]) + 1) for at in range(kept, len(text)) if " " <= text[at] < "~"]
