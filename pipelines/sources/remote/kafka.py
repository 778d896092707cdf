"""Kafka topics. A message is a row of CSV, a JSON object or a `tf.train.Example`; its offset is the row's ordinal."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputFile, Origins, Piece, Source
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.delimited import CsvSource
from recprep.pipelines.sources.jsonl import JsonLinesSource
from recprep.pipelines.sources.records import Records
from recprep.pipelines.sources.remote.kafka_client import Connection, connected
from recprep.pipelines.sources.remote.ranges import BYTES_A_ROW, Partition, bounded, cut_range, offsets
from recprep.pipelines.sources.remote.spans import Mark, OffsetSpan
from recprep.pipelines.sources.text.rows import Rows
from recprep.pipelines.sources.tfrecord import TFRecordSource
from recprep.schemas.errors import BadRow, ConfigError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_FORMATS: dict[str | None, type[Source]] = {"csv": CsvSource, "jsonl": JsonLinesSource, "tfrecord": TFRecordSource}
_NO_VALUE = BadRow("malformed row", None, "the message has no value")


def list_topic(url: str, config: Table, after: Mapping[str, str]) -> list[InputFile]:
    if url.count("/") != 3 or "@" in url or "?" in url:
        raise ConfigError("inputs: write a topic as kafka://HOST:PORT/TOPIC, and its credentials in KCAT_CONFIG")
    with connected(url) as connection:
        found = connection.describe()
        parts = [_partition(connection, number) for number in sorted(each.id for each in found.partitions)]
        return bounded(url, str(found.topic_id), parts, config.stream, after)


def _partition(connection: Connection, number: int) -> Partition:
    low, high = connection.ends(number)

    def marks(wanted: range) -> Iterator[Mark]:
        for fetched in connection.fetch(number, wanted):
            yield from (Mark(each.offset(), each.timestamp()[1]) for each in fetched)

    @functools.cache
    def first_from(milliseconds: int) -> int:
        first = connection.offset_at(number, milliseconds)
        later = () if first is None else marks(range(first, high))
        return next((mark.offset for mark in later if mark.time >= milliseconds), high)

    return Partition(number, low, high, first_from, marks)


def messages(piece: Piece, most: int) -> Iterator[tuple[list[int], list[bytes | None]]]:
    """Offsets and values, about `most` at a time."""
    found, values, size = list[int](), list[bytes | None](), 0
    span, number = OffsetSpan.parse(piece.file.version), int(piece.file.path.rpartition("/")[2])
    with connected(piece.file.path) as connection:
        message = connection.kafka.Message
        for fetched in connection.fetch(number, offsets(piece), most):
            if fetched and span.may_skip(fetched[0].offset(), fetched[-1].offset()):
                fetched = [each for each in fetched if span.takes(each.offset(), each.timestamp()[1])]
            found += map(message.offset, fetched)
            values += map(message.value, fetched)
            size += sum(map(len, fetched))
            if len(found) >= most or size >= CHUNK_BYTES:
                yield found, values
                found, values, size = [], [], 0
    if found:
        yield found, values


@dataclass(frozen=True)
class KafkaSource(Source):
    format: Any
    """The source that parses the messages."""

    has_schema = False

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        if config.input_type not in _FORMATS:
            raise ConfigError("input_type: say what a message of the topic holds: csv, jsonl, or tfrecord for Examples")
        if config.codec != "utf-8" or config.with_header or config.skip_rows:
            raise ConfigError("encoding, with_header and skip_rows: a topic's messages are UTF-8 or binary, a row each")
        each = config.model_copy(update={"with_header": False, "quoting": config.quoting is not False})
        return cls(config, fields, _FORMATS[config.input_type](each, fields))

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_range(file, size)

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        files = [piece.file for piece in pieces]
        for index, piece in enumerate(pieces):
            for found, values in messages(piece, self.chunk_rows) if offsets(piece) else ():
                origins = Origins(files, np.full(len(found), index), np.array(found), np.array(found), "offset")
                chunk = self._parse([value or b"" for value in values], origins, index)
                chunk.bad_rows |= {row: _NO_VALUE for row, value in enumerate(values) if not value}
                yield chunk

    def _parse(self, values: list[bytes], origins: Origins, index: int) -> Chunk:
        kind, size = self.config.input_type, len(values) * BYTES_A_ROW
        values = values if kind == "tfrecord" else [value.rstrip(b"\r\n") for value in values]
        data, bounds = b"".join(values), np.cumsum([0, *map(len, values)])
        data = data.translate(bytes.maketrans(b"\r\n", b"  ")) if kind == "jsonl" else data
        cells = Cells.of_bytes(np.frombuffer(data, np.uint8), bounds)
        if kind == "tfrecord":
            return next(
                self.format.chunks([Records(cells.buffer, bounds[:-1], np.diff(bounds), origins, size, {}, [])])
            )
        return self.format.chunk(Rows(cells, origins, {index: b""}, size, []))
