"""DataHub topics of tuples. A shard is a partition, and a record's sequence its offset."""

import contextlib
import errno
import functools
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.catalogs.source import table_fields
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.remote.alibaba import failure, settings
from recprep.pipelines.sources.remote.ranges import BYTES_A_ROW, PATIENCE, Partition, bounded, cut_range, offsets
from recprep.pipelines.sources.tables import Matcher, Part, TableSource
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_PAGE = 1000
_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint"), pa.int64()),
    **dict.fromkeys(("float", "double"), pa.float64()),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us", "UTC"),
    "string": pa.string(),
    "decimal": pa.string(),
}


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """The SDK logs refusals, which quote the key's id. Each request has its own filter, since threads overlap."""
    logger = logging.getLogger("datahub.rest")
    logger.addFilter(drop := lambda _: False)
    try:
        yield
    finally:
        logger.removeFilter(drop)


class _Topic:
    def __init__(self, url: str) -> None:
        if not (parts := re.fullmatch(r"datahub://(\w+)/(\w+)", url)):
            raise ConfigError("inputs: write a DataHub topic as datahub://PROJECT/TOPIC")
        self.url, self._names, self._sdk = url, parts.groups(), client("datahub", "datahub")
        key, secret, token, endpoint = settings("DATAHUB_ENDPOINT")
        # For its own user agent, the SDK would open a socket to a public address.
        options = {"security_token": token, "retry_times": 0, "read_timeout": 15, "user_agent": "recprep"}
        self._hub = self._sdk.DataHub(key, secret, endpoint, **options)
        # The SDK accepts any certificate, and has no setting for that.
        session, trusted = self._hub._datahub_impl._rest_client._session, os.environ.get("REQUESTS_CA_BUNDLE", True)
        send = session.send
        session.send = lambda request, **options: send(request, **options | {"verify": trusted})

    def ask(self, method: str, *arguments: Any) -> Any:
        """The SDK does not try again when a shard is throttled."""
        errors, deadline = self._sdk.exceptions, time.monotonic() + PATIENCE
        while True:
            try:
                with _unlogged():
                    return getattr(self._hub, method)(*self._names, *arguments)
            except (errors.DatahubException, OSError, ValueError) as error:
                passing = isinstance(error, errors.LimitExceededException | errors.InternalServerException | OSError)
                if not passing or time.monotonic() > deadline:
                    raise failure(self.url, error) from None
            time.sleep(PATIENCE / 100)

    def cursor(self, shard: str, kind: str, at: int = -1) -> Any:
        return self.ask("get_cursor", shard, self._sdk.models.CursorType[kind], at)

    def record_schema(self) -> Any:
        if (schema := self.ask("get_topic").record_schema) is None:
            raise DataError(f"{self.url}: recprep reads topics of the type TUPLE, not BLOB")
        return schema


def list_topic(url: str, config: Table, after: Mapping[str, str]) -> list[InputFile]:
    topic, parts = _Topic(url), []
    created = str(topic.ask("get_topic").create_time)

    def first_from(shard: str, oldest: Any, latest: Any, milliseconds: int) -> int:
        if latest.sequence < 0 or milliseconds > latest.record_time:  # The service refuses a time outside its records.
            return latest.sequence + 1
        return topic.cursor(shard, "SYSTEM_TIME", max(milliseconds, oldest.record_time)).sequence

    for shard in sorted((each.shard_id for each in topic.ask("list_shard").shards), key=int):
        oldest, latest = topic.cursor(shard, "OLDEST"), topic.cursor(shard, "LATEST")
        by_time = functools.partial(first_from, shard, oldest, latest)
        parts.append(Partition(int(shard), max(oldest.sequence, 0), latest.sequence + 1, by_time))
    return bounded(url, created, parts, config.stream, after)


@dataclass(frozen=True)
class DataHubSource(TableSource):
    table_schema: pa.Schema

    holds_gil = True

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        columns = _Topic(files[0].path.rpartition("/")[0]).record_schema().field_list
        schema = pa.schema((column.name, _TYPES[column.type.value]) for column in columns)
        return cls(config, table_fields(files[0], schema, fields), schema)

    def schema(self, file: InputFile) -> pa.Schema:
        return self.table_schema

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_range(file, size)

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part]:
        (url, _, shard), rows = piece.file.path.rpartition("/"), offsets(piece)
        topic, row, heard = _Topic(url), rows.start, time.monotonic()
        wanted = list(matcher.match(piece.file, self.table_schema)) or self.table_schema.names[:1]
        schema, cursor = topic.record_schema(), topic.cursor(shard, "SEQUENCE", row).cursor
        while row < rows.stop:
            page = topic.ask("get_tuple_records", shard, schema, cursor, min(_PAGE, rows.stop - row))
            records, cursor = page.records, page.next_cursor
            if [record.sequence for record in records] != list(range(row, row + len(records))):
                raise DataError(f"{piece.file.path}: records from {row} on were deleted while the job ran")
            if records:
                values = dict(
                    zip(self.table_schema.names, zip(*(each.values for each in records), strict=True), strict=False)
                )
                columns = {name: _column(values[name], self.table_schema.field(name).type) for name in wanted}
                yield Part(pa.record_batch(columns), row, len(records) * BYTES_A_ROW)
                row, heard = row + len(records), time.monotonic()
            elif time.monotonic() > heard + PATIENCE:
                raise OSError(errno.ETIMEDOUT, f"no record from {row} on came for {PATIENCE} s", piece.file.path)
            else:
                time.sleep(PATIENCE / 100)


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():  # Arrow would pad each decimal to the longest fraction in the page.
        values = [f"{value:f}" if isinstance(value, Decimal) else value for value in values]
    return pa.array(values, kind)
