"""ORC's timestamps, which count from the start of 2015 in the zone of the machine that wrote them.

Arrow turns them into that zone's wall clock, and does not say which zone it was. The hour that daylight saving repeats
is lost on the way. So Arrow is told that they count from 2015 in UTC, and they are then moved by the difference.
"""

import functools
import re
from collections.abc import Collection
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from pyarrow import orc

from recprep.pipelines.sources.instants.nesting import flat_fields, rewritten, with_flat_fields, with_timestamps
from recprep.pipelines.sources.orc_footers import LZO, Footers
from recprep.schemas.errors import DataError
from recprep.schemas.times import zone

_TIMESTAMP, _TIMESTAMP_INSTANT = 9, 18
_ORIGIN = datetime(2015, 1, 1)
_NO_ZONE = re.compile(r"|(Etc/)?(UTC|UCT|Universal|Zulu|Greenwich|GMT([+-]?0|[+-]00:00)?)")
"""What Hive and Arrow state for times that have no zone: none, or any name of UTC."""
_SPARK, _NTZ = b"org.apache.spark.version", b"timestamp_ntz"


def orc_schema(reader: orc.ORCFile) -> pa.Schema:
    """Spark stores a `timestamp_ntz` as a number of microseconds, and notes its type beside that."""
    schema = reader.schema
    if _NTZ not in schema.serialize().to_pybytes():
        return schema

    def typed(column: pa.Field) -> pa.Field:
        return column.with_type(pa.timestamp("us")) if _is_ntz(column) else column

    return pa.schema([with_flat_fields(column, typed) for column in schema], schema.metadata)


class OrcTimes:
    """`reader` is the one to read `columns` with, and `corrected` gives what it read the true times."""

    def __init__(
        self, path: str, footers: Footers, reader: orc.ORCFile, schema: pa.Schema, columns: Collection[str]
    ) -> None:
        self._path, self._is_sparks, self.reader = path, _SPARK in (schema.metadata or {}), reader
        self._footers, self._zones = footers, dict[int, str]()
        self._columns = [column for column in with_timestamps(schema) if column.name in columns]
        self._has_local = any(_is_local(flat) for column in self._columns for flat in flat_fields(column))
        if self._has_local:
            if self._footers.codec == LZO:
                raise DataError(
                    f"{path}: recprep cannot tell the zone of timestamps in ORC that is compressed with LZO. "
                    "Save the table with another compression, such as zlib."
                )
            self.reader = orc.ORCFile(self._footers.retyped(_TIMESTAMP, _TIMESTAMP_INSTANT))

    def corrected(self, batch: pa.RecordBatch, stripe: int) -> pa.RecordBatch:
        if self._has_local and stripe not in self._zones:
            self._zones[stripe] = self._footers.of_stripe(stripe).writer_zone.decode()
        writer_zone = self._zones.get(stripe, "")
        return rewritten(batch, self._columns, functools.partial(self._corrected, writer_zone))

    def _corrected(self, writer_zone: str, array: pa.Array, column: pa.Field) -> pa.Array:
        if _is_ntz(column):
            return array.view(column.type)
        if not _is_local(column):
            return array
        if _NO_ZONE.fullmatch(writer_zone):
            return array if self._is_sparks else array.view(column.type)
        return _moved(array, -self._offset(writer_zone))

    def _offset(self, name: str) -> int:
        """In milliseconds, at the start of 2015. Java writes a fixed offset as `GMT+08:00`."""
        try:
            rules = zone(name.removeprefix("GMT") if ":" in name else name)
        except ValueError:
            raise DataError(
                f"{self._path}: its timestamps are in the zone {name!r}, which the time zone database does not have. "
                "Write it again from a JVM with a zone's full name, as in -Duser.timezone=America/Los_Angeles."
            ) from None
        return (rules.utcoffset(_ORIGIN) or timedelta()) // timedelta(milliseconds=1)


def _is_local(column: pa.Field) -> bool:
    return pa.types.is_timestamp(column.type) and not column.type.tz and not _is_ntz(column)


def _is_ntz(column: pa.Field) -> bool:
    return (column.metadata or {}).get(b"spark.sql.catalyst.type") == _NTZ


def _moved(times: pa.Array, milliseconds: int) -> pa.Array:
    stored = np.frombuffer(times.buffers()[1] or b"", np.int64, times.offset + len(times)) // 1_000_000
    moved = stored + milliseconds
    if stored.min(initial=0) < abs(milliseconds):
        # Before 1970 a writer rounds the seconds up, and the reader takes that back by the sign that it sees.
        has_fraction = stored % 1000 != 0
        moved += 1000 * (has_fraction & (stored < 0))
        moved -= 1000 * (has_fraction & (moved < 0))
    buffers = [times.buffers()[0], pa.py_buffer(moved)]
    return pa.Array.from_buffers(pa.timestamp("ms", "UTC"), len(times), buffers, offset=times.offset)
