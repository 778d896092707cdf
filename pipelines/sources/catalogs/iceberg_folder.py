"""Finds an Iceberg table's current metadata without its catalog, from the files in its folder."""

import gzip
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from recprep.pipelines import storage
from recprep.schemas.errors import DataError

_METADATA = re.compile(r"/v?(\d+)(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?$")
_REMEDY = (
    "If its catalog is a Hive metastore, give the table as hive://HOST:PORT/DATABASE/TABLE. Or else give the file that "
    "its catalog names. In Spark, that is the last row of "
    "`SELECT file FROM CATALOG.DATABASE.TABLE.metadata_log_entries`."
)


class _Commit(NamedTuple):
    path: str
    table: str
    """The id that a table has from its creation on."""
    time: int


def current_metadata(folder: str) -> str:
    """The file with the highest number. Where a table was dropped and made again, that is among the new table's."""
    files = storage.walk(storage.join(folder, "metadata"), lambda _: False)
    numbers = {file.path: int(match[1]) for file in files if (match := _METADATA.search(file.path))}
    counts = Counter(numbers.values())
    # One table's files have consecutive numbers, so another's show at the end of such a run, or where two meet.
    ends = [path for path, n in numbers.items() if counts[n] > 1 or n - 1 not in counts or n + 1 not in counts]
    if len({commit.table for commit in _commits(ends)}) > 1:
        numbers = {commit.path: numbers[commit.path] for commit in _of_last_table(_commits(numbers))}
    highest = max(numbers.values(), default=None)
    latest = [path for path, number in numbers.items() if number == highest]
    if len(latest) != 1:  # A commit that lost a race leaves a rival with the same number.
        raise DataError(f"{folder}: its files do not tell which metadata is the Iceberg table's current one. {_REMEDY}")
    return latest[0]


def _of_last_table(commits: Iterable[_Commit]) -> list[_Commit]:
    """None if another table was written to after that one began, since both may then be alive."""
    tables = defaultdict(list)
    for commit in sorted(commits, key=lambda commit: commit.time):
        tables[commit.table].append(commit)
    *earlier, last = tables.values()
    return last if all(other[-1].time < last[0].time for other in earlier) else []


def _commits(paths: Iterable[str]) -> list[_Commit]:
    return [commit for commit in storage.each_brief(_commit, paths) if commit]


def _commit(path: str) -> _Commit | None:
    try:
        content = storage.read(path)
        about = json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)
        return _Commit(path, about.get("table-uuid", ""), about["last-updated-ms"])
    except FileNotFoundError:  # A commit may delete the oldest file.
        return None
    except (ValueError, KeyError, AttributeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path}: this metadata of an Iceberg table cannot be read ({error}). {_REMEDY}") from None
