"""MaxCompute's SDK, and its download sessions, of which a table allows only 200 in five minutes."""

import collections
import contextlib
import json
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.remote.alibaba import failure, settings
from recprep.pipelines.sources.remote.ranges import PATIENCE
from recprep.schemas import notices
from recprep.schemas.errors import ConfigError, DataError, RecprepError

QUOTA_SESSIONS, QUOTA_SECONDS = 200, 300.0
_NOTICED_SECONDS = 2.0

_URL = re.compile(r"odps://(\w+)/tables/(\w+)((?:[/,]\w+=[^/,]+)*)")
_opening = threading.Lock()
_opened = collections.defaultdict[str, collections.deque[float]](collections.deque)
"""For each table, when this process opened its latest sessions."""


@contextlib.contextmanager
def asking(url: str) -> Iterator[Any]:
    """The SDK with our options, which hold for this thread and block alone."""
    sdk = client("odps", "odps")
    # By default it would turn times into the machine's local ones, and wait for ten minutes.
    options = {"local_timezone": "UTC", "connect_timeout": 8, "read_timeout": max(PATIENCE // 2, 1), "retry_times": 1}
    try:
        with sdk.config.option_context(options | {"use_legacy_logview": True}):
            yield sdk
    except RecprepError:
        raise
    except Exception as error:  # Its errors, and those of its HTTP client, share no base.
        raise failure(url, error) from None


def open_table(sdk: Any, url: str) -> tuple[Any, Any]:
    """The table and its tunnel."""
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError("inputs: write a MaxCompute table as odps://PROJECT/tables/TABLE, or with /dt=1 after it")
    key, secret, token, endpoint = settings("ODPS_ENDPOINT")
    account = sdk.accounts.StsAccount(key, secret, token) if token else sdk.accounts.AliyunAccount(key, secret)
    entry = sdk.ODPS(account=account, project=parts[1], endpoint=endpoint, logview_host="-", overwrite_global=False)
    return entry.get_table(parts[2]), client("odps.tunnel", "odps").TableTunnel(entry)


def spec_of(values: Mapping[str, str]) -> str | None:
    return ",".join(f"{name}={value}" for name, value in values.items()) or None


def stored_parts(table: Any, spec: str | None = None) -> Iterator[tuple[dict[str, str], int, str]]:
    """Each partition's values, its stored size, and a version that changes with its rows. A plain table has one."""
    partitioned = table.table_schema.partitions
    for each in table.iterate_partitions(spec) if partitioned else [table]:
        version = f"modified at {each.last_data_modified_time.timestamp():.0f}, {each.size} bytes"
        yield dict(each.partition_spec.items()) if partitioned else {}, each.size, version


class Download(NamedTuple):
    id: str
    rows: int


class DownloadSessions:
    """One session for each partition, opened when it is first read: `init` and `check` read only a few.

    A job pickles its source for the workers. That opens the rest, so all workers and passes share them.
    """

    def __init__(self, files: Sequence[InputFile]) -> None:
        self._files, self._open = files, dict[str, Download]()

    def __getstate__(self) -> dict[str, Any]:
        for file in self._files:
            self.of(file)
        return {"_files": (), "_open": self._open}

    def of(self, file: InputFile) -> Download:
        with _opening:
            if file.path not in self._open:
                self._open[file.path] = _open(file)
            return self._open[file.path]


def _wait_for_quota(table: str) -> None:
    if len(_opened[table]) < QUOTA_SESSIONS:
        return
    seconds = _opened[table].popleft() + QUOTA_SECONDS - time.monotonic()
    if seconds >= _NOTICED_SECONDS:
        notices.say(
            f"{table}: waiting {seconds:.0f} s. Each partition needs a download session, and MaxCompute allows "
            f"{QUOTA_SESSIONS} new ones in {QUOTA_SECONDS:.0f} s."
        )
    time.sleep(max(seconds, 0))


def _open(file: InputFile) -> Download:
    url, values = "/".join(file.path.split("/")[:5]), json.loads(file.values)
    _wait_for_quota(url)
    with asking(file.path) as sdk:
        table, tunnel = open_table(sdk, file.table)
        # If other programs have used up the quota, the SDK waits and asks again.
        session = tunnel.create_download_session(table, partition_spec=spec_of(values), timeout=PATIENCE)
        _opened[url].append(time.monotonic())
        now = stored_parts(open_table(sdk, file.table)[0], spec_of(values))
        if not any((found, version) == (values, file.version) for found, _, version in now):
            raise DataError(f"{file.path} was written to while the job started. Run the job again")
    return Download(session.id, session.count)
