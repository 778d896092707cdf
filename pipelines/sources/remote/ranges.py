"""A bounded range of each part of a topic, fixed as offsets when the job starts."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.remote.spans import Mark, OffsetSpan
from recprep.pipelines.sources.tables import cut_evenly
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.formats import Position, Stream

PATIENCE = 40
"""Seconds without an answer after which a server counts as unreachable."""
BYTES_A_ROW = 200
"""A guess, by which work is divided."""
SETTLED = 20_000
"""A window is over once so many messages of the day after it have followed its last one."""

_DAY = 86_400_000
_OLDEST = 101
"""The messages that tell from when on a partition is whole."""


class Partition(NamedTuple):
    number: int
    low: int
    high: int
    """The offset of its first message, and the one after its last."""
    first_from: Callable[[int], int]
    """The offset of the first message at or after a time in milliseconds, or `high`."""
    marks: Callable[[range], Iterable[Mark]] | None = None
    """The messages at some offsets. It is None where the server stamps them, so that their times never go back."""


class _Deleted(Exception):
    """Retention has taken a part of the range."""


def bounded(
    topic: str, topic_id: str, parts: Sequence[Partition], stream: Stream | None, after: Mapping[str, str]
) -> list[InputFile]:
    """`topic` is a URL. `after` has the ranges of the run before, whose ends replace `stream.from`."""
    earlier, stream, files = _earlier_spans(topic, topic_id, after), stream or Stream(), []

    def first_kept(part: Partition) -> int:
        if earlier:
            return max(part.low, earlier[part.number].stop if part.number in earlier else 0)
        return max(part.low, _offset(topic, part, stream.start, "from", 0))

    for part in parts:
        path, name = f"{topic}/{part.number}", f"{topic.rpartition('/')[2]}/{part.number}"
        before = earlier.get(part.number, OffsetSpan(topic_id, 0, 0)) if earlier else None
        try:
            span = _span(topic, topic_id, part, stream, before)
        except _Deleted:
            kept = {each.number: first_kept(each) for each in parts}
            raise DataError(
                f"{path}: retention has deleted the messages before offset {part.low}, so the range is not whole. "
                f"To go on without them, {'add --rebuild and ' if earlier else ''}set `stream.from` to {kept}"
            ) from None
        size, kind = (span.stop - span.start) * BYTES_A_ROW, topic.partition("://")[0]
        files.append(InputFile(path, size, 0, name, None, name, kind, path, str(span), "{}"))
    return files


def _earlier_spans(topic: str, topic_id: str, after: Mapping[str, str]) -> dict[int, OffsetSpan]:
    """By partition."""
    scheme, _, _, *name = topic.split("/")
    spans = {}
    for path, version in after.items():
        other, _, number = path.rpartition("/")
        if other == topic:
            spans[int(number)] = OffsetSpan.parse(version)
        elif other.startswith(scheme) and other.split("/")[3:] == name:
            raise ConfigError(
                f"inputs: the run before read {other}, and the offsets at another address may differ. Name that "
                "address, or add --rebuild and say in `stream.from` where to start"
            )
    if any(span.topic_id != topic_id for span in spans.values()):
        raise DataError(
            f"{topic} was deleted and made again after the run before. To read it from its start, with the same ids, "
            "add --rebuild and remove any `stream.from`"
        )
    return spans


def _span(topic: str, topic_id: str, part: Partition, stream: Stream, before: OffsetSpan | None) -> OffsetSpan:
    until = _time(stream.until, "until")
    if before:
        if until is not None and until < (before.until or 0):
            ended = datetime.fromtimestamp((before.until or 0) / 1000, UTC)
            raise ConfigError(f"stream.until: the run before has read {topic} until {ended}. Give a later time")
        since, done = before.until, before.stop
        start = next((mark.offset for mark in before.left if until is None or mark.time < until), done)
    else:
        since = _time(stream.start, "from")
        start = done = _offset(topic, part, stream.start, "from", part.low)
        if since is not None and part.low and not _was_kept_from(part, since):
            raise _Deleted
    if start < part.low:
        raise _Deleted

    stop, left = _offset(topic, part, stream.until, "until", part.high), list[Mark]()
    if until is not None and part.marks and done <= part.high:
        left = [mark for mark in before.left if mark.offset < start] if before else []
        later = part.marks(range(max(start, stop), part.high))
        stop = _end_of_window(later, max(done, stop), since or 0, until, left)
    if not done <= stop <= part.high:
        raise DataError(
            f"{topic}/{part.number}: the range is from offset {done} until {stop}, and its messages end at "
            f"{part.high}. In `stream`, a number is an offset in every partition, {{0: 120, 1: 97}} gives each its "
            "own, and a time is written as 2024-01-31T05:00"
        )
    if not part.marks:
        return OffsetSpan(topic_id, start, stop)
    skips_before = done if before else stop
    skipped = Mark(skips_before, since) if since is not None and start < skips_before else None
    return OffsetSpan(topic_id, start, stop, skipped, until, tuple(mark for mark in left if mark.offset < stop))


def _end_of_window(messages: Iterable[Mark], stop: int, since: int, until: int, left: list[Mark]) -> int:
    """The offset after the window's last message, or `stop` if that is more. Those of later windows join `left`."""
    following = 0
    for offset, time in messages:
        if time >= until:
            day = time - time % _DAY  # One mark a day keeps the list short.
            if not left or day < left[-1].time:
                left.append(Mark(offset, day))
            following += offset >= stop and time < until + _DAY
            if following >= SETTLED:
                break
        else:
            stop = max(stop, offset + 1)
            if time >= since:  # A trickle from earlier windows must not put off the end for ever.
                following = 0
    return stop


def _was_kept_from(part: Partition, time: int) -> bool:
    """If the oldest messages are in the range, so may have been those before them. One odd stamp does not decide."""
    if not part.marks:
        return part.first_from(time) != part.first_from(0)
    oldest = list(itertools.islice(part.marks(range(part.low, part.high)), _OLDEST))
    return bool(oldest) and statistics.median_low(mark.time for mark in oldest) < time


def _time(position: Position | None, key: str) -> int | None:
    if not isinstance(position, datetime):
        return None
    if position > datetime.now(UTC):
        raise ConfigError(
            f"stream.{key}: {position} is in the future, so the range is not whole yet. A time without a zone is in UTC"
        )
    return round(position.timestamp() * 1000)


def _offset(topic: str, part: Partition, position: Position | None, key: str, default: int) -> int:
    if isinstance(position, datetime):
        return part.first_from(round(position.timestamp() * 1000))
    if isinstance(position, dict):
        if part.number not in position:
            raise ConfigError(
                f"stream.{key}: give an offset for partition {part.number} of {topic} too, "
                f"from {part.low} to {part.high}"
            )
        return position[part.number]
    return default if position is None else position


def offsets(piece: Piece) -> range:
    """A piece counts from the start of its file's range."""
    span = OffsetSpan.parse(piece.file.version)
    return range(span.start, span.stop)[piece.start : piece.stop]


def cut_range(file: InputFile, size: int) -> Sequence[Piece]:
    return cut_evenly(file, len(offsets(Piece(file))), size)
