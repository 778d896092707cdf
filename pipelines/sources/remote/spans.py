"""Which messages of a topic's partition one run reads."""

import json
from typing import NamedTuple, Self


class Mark(NamedTuple):
    offset: int
    time: int
    """In milliseconds since 1970."""


class OffsetSpan(NamedTuple):
    """A range of offsets. Producers stamp their own messages, so some in it may belong to another window.

    >>> span = OffsetSpan("id", 2, 9, since=Mark(5, 100), until=200, left=(Mark(7, 0),))
    >>> [span.takes(*message) for message in [(3, 99), (3, 100), (6, 99), (7, 200)]]
    [False, True, True, False]
    >>> str(span), OffsetSpan.parse(str(span)) == span
    ('id {"since":[5,100],"until":200,"left":[[7,0]]} 2:9', True)
    """

    topic_id: str
    """Differs for a topic that was deleted and made again."""
    start: int
    stop: int
    since: Mark | None = None
    """A message before this offset and this time is not wanted, or was read by an earlier run."""
    until: int | None = None
    """A message at or after this time is left for a later run."""
    left: tuple[Mark, ...] = ()
    """Where such messages lie before `stop`. Each is at or after both the offset and the time of one of these marks."""

    @classmethod
    def parse(cls, version: str) -> Self:
        topic_id, *more, offsets = version.split(" ")
        (start, stop), times = map(int, offsets.split(":")), json.loads(more[0]) if more else {}
        since = Mark(*times["since"]) if "since" in times else None
        return cls(topic_id, start, stop, since, times.get("until"), tuple(Mark(*at) for at in times.get("left", ())))

    def __str__(self) -> str:
        times = {name: value for name in ("since", "until", "left") if (value := getattr(self, name)) not in (None, ())}
        more = [json.dumps(times, separators=(",", ":"))] if times else []
        return " ".join([self.topic_id, *more, f"{self.start}:{self.stop}"])

    def may_skip(self, first: int, last: int) -> bool:
        """Whether the times of the messages between two offsets matter."""
        return bool((self.since and first < self.since.offset) or (self.left and last >= self.left[0].offset))

    def takes(self, offset: int, time: int) -> bool:
        if self.since and offset < self.since.offset and time < self.since.time:
            return False
        return self.until is None or time < self.until
