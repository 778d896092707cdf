"""Which messages a window of a topic takes, on partitions that are lists of times."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recprep.pipelines.sources.files.listing import versions
from recprep.pipelines.sources.remote import ranges
from recprep.pipelines.sources.remote.spans import Mark, OffsetSpan
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.formats import Stream

HOUR = 3_600_000


def run(hours, since, until, after=(), low=0, topic="kafka://host/topic"):
    """The offsets that a run takes of messages stamped at these hours, and its versions."""
    marks = [Mark(offset, hour * HOUR) for offset, hour in enumerate(hours)]

    def first_from(time):
        return next((mark.offset for mark in marks[low:] if mark.time >= time), len(marks))

    part = ranges.Partition(0, low, len(marks), first_from, lambda wanted: marks[wanted.start : wanted.stop])
    times = {"from": since, "until": until}
    stream = {key: datetime.fromtimestamp(hour * 3600, UTC) for key, hour in times.items() if hour is not None}
    files = ranges.bounded(topic, "id", [part], Stream.parse(stream), dict(after))
    span = OffsetSpan.parse(files[0].version)
    within = marks[span.start : span.stop]
    return [at for at, time in within if not span.may_skip(at, at) or span.takes(at, time)], versions(files)


@settings(max_examples=200)
@given(st.lists(st.lists(st.integers(0, 200), max_size=8), min_size=4, max_size=4), st.integers(0, 30))
def test_a_series_takes_each_message_once_and_none_before_its_time(arrivals, since):
    hours, taken, after = [], [], {}
    for new, before, until in zip(arrivals, [since, 40, 45, 100], [40, 45, 100, None], strict=True):
        hours += new
        now, after = run(hours, since, until, after)
        due = {at for at, hour in enumerate(hours) if until is None or hour < until}
        assert set(now) <= due - set(taken)
        taken += now
        assert {at for at in due if hours[at] >= before} <= set(taken)
        if until == 40:
            assert now == [at for at, hour in enumerate(hours) if since <= hour < until]
    assert {at for at, hour in enumerate(hours) if hour >= since} <= set(taken)


def test_a_stamp_far_ahead_neither_ends_a_window_nor_makes_later_runs_read_it_again(monkeypatch):
    monkeypatch.setattr(ranges, "SETTLED", 3)
    hours, after = [0, *[500] * 5, *range(1, 100)], {}
    for day in range(3):
        taken, after = run(hours, 0, 24 * (day + 1), after)
        assert [hours[at] for at in taken] == list(range(24 * day, 24 * (day + 1)))
    assert after["kafka://host/topic/0"].endswith(" 53:77")
    assert run(hours, 0, 501, after)[0] == [1, 2, 3, 4, 5, *range(77, 105)]


def test_one_odd_stamp_at_the_oldest_message_is_no_sign_of_retention():
    assert run([0, 500, 1, 2, 3, 4], 4, 5, low=1)[0] == [5]
    with pytest.raises(DataError, match="set `stream.from` to {0: 1}"):
        run([0, 500, 1, 2, 3, 4], 0, 5, low=1)
    with pytest.raises(DataError, match="set `stream.from`"):
        run([100, 3, 101, 102, 103, 104], 100, 105, low=1)


def test_a_series_goes_neither_back_nor_to_another_address():
    after = run([1, 2, 3], 0, 3)[1]
    with pytest.raises(ConfigError, match="until 1970-01-01 03:00.* Give a later time"):
        run([1, 2, 3], 0, 2, after)
    with pytest.raises(ConfigError, match="the run before read kafka://host/topic,"):
        run([1, 2, 3], 0, 4, after, topic="kafka://other/topic")
