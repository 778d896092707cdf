"""A bounded range of each part of a topic, fixed as offsets when the job starts."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.tables import cut_evenly
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.formats import Position, Stream

PATIENCE = 40
"""Seconds without an answer after which a server counts as unreachable."""
BYTES_A_ROW = 200
"""A guess, by which work is divided."""


class Partition(NamedTuple):
    topic: str
    """Its URL."""
    number: int
    low: int
    high: int
    """The offset of its first message, and the one after its last."""
    first_from: Callable[[int], int]
    """The offset of the first message at or after a time in milliseconds, or `high`."""
    topic_id: str
    """Differs for a topic that was deleted and made again."""


def bounded(part: Partition, stream: Stream | None, after: Mapping[str, str]) -> InputFile:
    """`after` has the ranges of the run before, whose ends replace `stream.from`."""
    path, stream = f"{part.topic}/{part.number}", stream or Stream()
    if any(name.startswith(f"{part.topic}/") for name in after):
        topic_id, _, before = after.get(path, f"{part.topic_id} 0:0").partition(" ")
        if topic_id != part.topic_id:
            raise DataError(f"{part.topic} was deleted and made again after the run before. Start a new series")
        start = int(before.partition(":")[2])
    elif any(
        name.startswith(part.topic.partition("://")[0]) and name.split("/")[3:-1] == path.split("/")[3:-1]
        for name in after
    ):
        raise ConfigError(f"inputs: the run before read {part.topic} at another address, whose offsets may differ")
    else:
        start = _offset(part, stream.start, "from", part.low)
        # If the oldest message is in the range, so may have been those before it.
        if isinstance(stream.start, datetime) and part.low and start == part.first_from(0):
            start = part.low - 1
    stop = _offset(part, stream.until, "until", part.high)
    if start < part.low:
        raise DataError(
            f"{path}: retention has deleted the messages before offset {part.low}, so the range is not whole. "
            "Read them from an archive, or start a new series with a later time or offsets in `stream.from`."
        )
    if not start <= stop <= part.high:
        raise DataError(
            f"{path}: the range is from offset {start} until {stop}, and its messages end at {part.high}. "
            "In `stream`, a number is an offset, and a time is written as 2024-01-31T05:00."
        )
    kind, name = part.topic.partition("://")[0], f"{part.topic.rpartition('/')[2]}/{part.number}"
    size = (stop - start) * BYTES_A_ROW
    return InputFile(path, size, 0, name, None, name, kind, path, f"{part.topic_id} {start}:{stop}", "{}")


def _offset(part: Partition, position: Position | None, key: str, default: int) -> int:
    if isinstance(position, datetime):
        if position > datetime.now(UTC):
            raise ConfigError(f"stream.{key}: {position} is in the future, so the range is not whole yet")
        return part.first_from(round(position.timestamp() * 1000))
    if isinstance(position, dict):
        if part.number not in position:
            raise ConfigError(f"stream.{key}: it gives no offset for partition {part.number} of {part.topic}")
        return position[part.number]
    return default if position is None else position


def offsets(piece: Piece) -> range:
    """A piece counts from the start of its file's range."""
    start, stop = map(int, piece.file.version.partition(" ")[2].split(":"))
    return range(start, stop)[piece.start : piece.stop]


def cut_range(file: InputFile, size: int) -> Sequence[Piece]:
    return cut_evenly(file, len(offsets(Piece(file))), size)
