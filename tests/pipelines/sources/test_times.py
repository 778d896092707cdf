"""`input_type: TIME` in every format, against Python's own `datetime`."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.schemas.errors import ConfigError
from recprep.schemas.inputs import InputField
from recprep.schemas.model import Section
from recprep.schemas.times import NEVER, Duration
from tests.pipelines.sources.reading import read, write
from tests.support import example, write_records

NOON = 1_706_702_400_000  # 2024-01-31T12:00Z
BAD, FATAL = "bad", "fatal"


def declared(**options):
    return {"input_name": "t", "input_type": "TIME", **options}


def convert(values, kind=None, **options):
    column, bad = conform(Entries(pa.array(values, kind)), InputField.parse(declared(**options)).fields()[0])
    return [(FATAL if bad[row].fatal else BAD) if row in bad else each for row, each in enumerate(column.to_pylist())]


def milliseconds(time):
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({}, {str(NOON): NOON, f"{NOON}.9": NOON, "2024-01-31T12:00:00Z": NOON, "NaT": None, "": None, "x": BAD}),
        ({}, {"2024-01-31 13:00:00.0019 +0100": NOON + 1, "20240131T120000Z": NOON, "31/01/2024": BAD, None: None}),
        ({}, {"1706702400": FATAL, f"{NOON}000": FATAL, "0": 0, "-1": -1, str(NEVER): NEVER, str(NOON): NOON}),
        ({}, {"20240131": FATAL, "202402011200": FATAL, "20240201120000": FATAL}),
        ({}, {"45322": FATAL, "45323.5": FATAL}),  # A spreadsheet's dates.
        ({"unit": "ms"}, {"45322": 45322}),
        ({}, {"1706702400": FATAL, "20240131": FATAL, "-31536000000": -31_536_000_000}),
        ({"unit": "ms"}, {"1724400000": 1_724_400_000, "1706702400": FATAL}),  # Born on 21 January 1970 in Paris.
        ({"unit": "s"}, {"1706702400": NOON, "1706702400.123": NOON + 123, "1.7067024e9": NOON, str(NOON): FATAL}),
        ({"unit": "s"}, {"253402300799": 253_402_300_799_000, str(NEVER): NEVER, "1e30": FATAL, "\\N": None}),
        ({"unit": "ns"}, {f"{NOON}999999": NOON, str(NOON): FATAL, str(NEVER): NEVER}),
        ({"timezone": "+02:00"}, {"2024-01-31 14:00": NOON, "2024-01-31T12:00Z": NOON, str(NOON): NOON}),
        ({"format": "%d/%m/%Y %H:%M"}, {"31/01/2024 12:00": NOON, "30/02/2024 12:00": BAD, "now": BAD, "NA": None}),
        (
            {"format": "%d %b %Y %I:%M:%S.%f %p %z", "timezone": "Asia/Tokyo"},
            {"31 Jan 2024 01:00:00.25 PM +0100": NOON + 250},
        ),
        ({"format": "%Y/%m/%d"}, {"9999/12/31": 253_402_214_400_000, b"\xff": BAD, None: None}),
        ({"format": "%Y"}, {"": None}),
    ],
)
def test_text(options, cases):
    assert convert(list(cases), **options) == list(cases.values())


@pytest.mark.parametrize(
    ("kind", "options", "cases"),
    [
        (pa.int32(), {"unit": "s"}, {NOON // 1000: NOON, None: None}),
        (pa.int64(), {"unit": "us"}, {NOON * 1000 + 999: NOON, NOON: FATAL}),
        (pa.float64(), {"unit": "s"}, {(NOON + n) / 1000: NOON + n for n in range(1000)} | {np.nan: None}),
        (pa.decimal128(13, 3), {"unit": "s"}, {Decimal(NOON + 7) / 1000: NOON + 7}),
        (pa.int64(), {"format": "%y%m%d%H"}, {24013112: NOON, 24133112: BAD}),
        (pa.float64(), {"format": "%d%m%Y"}, {1022024.0: NOON + 43_200_000, np.nan: None}),
        (pa.timestamp("ns", "Asia/Tokyo"), {"unit": "s", "timezone": "Europe/Paris"}, {NOON * 10**6: NOON}),
        (pa.timestamp("ms"), {}, {1_706_702_400: 1_706_702_400, None: None}),
        (pa.date32(), {"timezone": "Europe/Paris"}, {date(2024, 1, 31): NOON - 13 * 3_600_000}),
    ],
)
def test_typed_values(kind, options, cases):
    assert convert(list(cases), kind, **options) == list(cases.values())


@pytest.mark.parametrize(
    ("zone", "year"), {"Europe/Paris": 2040, "America/Sao_Paulo": 2017, "Australia/Lord_Howe": 2023}.items()
)
def test_daylight_saving_is_as_in_python(zone, year):
    times = [datetime(year, 1, 1) + timedelta(minutes=45 * step) for step in range(11_700)]
    expected = [milliseconds(time.replace(tzinfo=ZoneInfo(zone))) for time in times]
    assert convert(times, timezone=zone) == expected
    assert convert([*map(str, times)], timezone=zone) == expected
    assert convert([*map(str, times), "x"], timezone=zone) == [*expected, BAD]
    assert convert([f"{time:%d.%m.%y %H:%M}" for time in times], timezone=zone, format="%d.%m.%y %H:%M") == expected


@pytest.mark.parametrize("length", [2, -1])
def test_lists_of_times_in_every_format(tmp_path, length):
    seconds, iso = [NOON // 1000, NOON // 1000 + 1], ["2024-01-31T12:00:00", "2024-01-31T12:00:01"]
    pq.write_table(pa.table({"t": [seconds, None, seconds]}), tmp_path / "a.parquet")
    for path in (
        tmp_path / "a.parquet",
        write(tmp_path / "a.csv", "t,u\n{}|{},1\n,1\n{}|{},1\n".format(*seconds, *iso)),
        write(tmp_path / "a.jsonl", "\n".join(json.dumps({"t": each}) for each in (seconds, None, iso))),
        write_records(tmp_path / "a.tfrecord", [example(t=each, u=1) for each in (seconds, None, iso)]),
    ):
        result = read(path, [declared(unit="s", input_dim=length)])
        assert (result.columns["t"], result.bad) == ([[NOON, NOON + 1000], None, [NOON, NOON + 1000]], {})


def test_a_tfrecord_time_may_be_of_any_kind(tmp_path):
    path = write_records(
        tmp_path / "a.tfrecord", [example(t=t) for t in (NOON // 1000, 1.5, "2024-01-31T12", "x", NOON)]
    )
    result = read(path, [declared(unit="s")])
    assert (result.columns["t"], result.reasons) == ([NOON, 1500, NOON], {3: "wrong kind", 4: "time unit"})


@pytest.mark.parametrize("store_schema", [True, False])
def test_far_future_int96(tmp_path, store_schema):
    times = [datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC), datetime(1, 1, 1, tzinfo=UTC)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"t": times}), path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert read(path, "t:TIME").columns == read(path, "t:INT64").columns == {"t": list(map(milliseconds, times))}


@pytest.mark.parametrize(
    "options",
    [
        {"default_val": "2024-01-31T13:00", "timezone": "Europe/Paris"},
        {"default_val": NOON // 1000, "unit": "s"},
        {"default_val": 2024013112, "format": "%Y%m%d%H"},
    ],
)
def test_a_default_is_written_like_the_field(options):
    assert InputField.parse(declared(**options)).fields()[0].default == NOON


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "%Y-%M-%d"}, "not a strptime format"),
        ({"format": "%Y-%m-%d %I:%M"}, "not a strptime format"),
        ({"format": "yyyy-MM-dd"}, "not a strptime format"),
        ({"timezone": "Paris"}, "not a time zone"),
        ({"default_val": NOON // 1000}, "not a time in the field's unit, ms"),
        ({"unit": "s", "input_type": "INT64"}, "go with `input_type: TIME`"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ConfigError, match=message):
        InputField.parse(declared(**options))


def test_durations():
    class Window(Section):
        size: Duration

    for text, expected in {"90s": 90_000, "30m": 1_800_000, "1h": 3_600_000, "7d": 604_800_000}.items():
        window = Window.parse({"size": text})
        assert (window.size, window.model_dump()) == (expected, {"size": text})
    for text in (60, "1M", "-1h", "0.0001s", "99999999999d"):
        with pytest.raises(ConfigError, match="duration"):
            Window.parse({"size": text})


def test_only_a_zone_that_orc_does_not_state_is_the_fields(tmp_path):
    noon = datetime(2024, 1, 31, 12)
    data = pa.table({"wall": [[noon], None], "instant": [noon.replace(tzinfo=UTC), None]})
    orc.write_table(data, tmp_path / "a.orc")
    fields = [
        declared(input_name="wall", input_dim=-1, timezone="+01:00"),
        declared(input_name="instant", timezone="+01:00"),
    ]
    assert read(tmp_path / "a.orc", fields).rows == [[[NOON - 3_600_000], NOON], [None, None]]
