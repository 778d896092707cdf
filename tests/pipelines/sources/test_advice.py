"""Doing what an error says gives the right rows."""

import datetime
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from recprep.schemas.errors import RecprepError
from tests.pipelines.sources.reading import read, write


def parquet(**columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def arrow(**columns):
    with pa.ipc.new_file(stream := io.BytesIO(), pa.table(columns).schema) as writer:
        writer.write_table(pa.table(columns))
    return stream.getvalue()


def field(text, **more):
    return {"input_fields": [{"input_name": "a", **yaml.safe_load(f"{{{text}}}")}], **more}


def ints(name):
    return field(f"input_name: {name}, input_type: INT64, input_dim: -1")


def sparse(size, rows):
    return parquet(a=[{"type": 0, "size": size, "indices": [1], "values": [0.5]}] * rows)


TEXT, INT, FLOAT, TIME = (field(f"input_type: {kind}") for kind in ("STRING", "INT64", "FLOAT", "TIME"))
DAY = 1_706_659_200_000
# The file, the config, what the error says, the keys that it asks for, and then the first row's value.
CASES = [
    ("a\n1.5\n", INT, "declare it FLOAT", FLOAT, 1.5),
    (parquet(a=[1.5]), TEXT, "declare it FLOAT", FLOAT, 1.5),
    ('a;b\n1,5;x\n', FLOAT, 'set `decimal: ","`', {"decimal": ","}, 1.5),
    (parquet(a=["1,5"]), FLOAT, 'set `decimal: ","`', {"decimal": ","}, 1.5),
    ("a\nunknown\n", INT, "under the field's null_values", field("input_type: INT64, null_values: [unknown]"), None),
    ("a\n unknown\n", INT, "' unknown' .* null_values", field("input_type: INT64, null_values: [' unknown']"), None),
    ('{"a": "?!"}\n', INT, "under the field's null_values", field("input_type: INT64, null_values: ['?!']"), None),
    ("a\nmaybe\n", field("input_type: BOOL"), "null_values", field("input_type: BOOL, null_values: [maybe]"), None),
    ("a\n31.01.2024\n", INT, "TIME`, with its `format`", field("input_type: TIME, format: '%d.%m.%Y'"), DAY),
    ("a,b\n31 Jan 2024,x\n", TIME, "give the field its `format`", field("input_type: TIME, format: '%d %b %Y'"), DAY),
    ("a\n1706659200\n", TIME, "set its `unit`", field("input_type: TIME, unit: s"), DAY),
    (parquet(a=[20240131]), TIME, "or `format`", field("input_type: TIME, format: '%Y%m%d'"), DAY),
    (parquet(a=[datetime.datetime(2024, 1, 31)]), TEXT, "Declare `input_type: TIME`", TIME, DAY),
    (parquet(a=[datetime.timedelta(seconds=2)]), TEXT, "Declare `input_type: INT64`", INT, 2000),
    (parquet(a=[True]), TIME, "Declare `input_type: INT64`", INT, 1),
    (parquet(a=[{"b": 1}]), INT, "such as 'a.b'", field("input_name: a.b, input_type: INT64"), 1),
    (parquet(a=[[{"b": 1}] * 2]), INT, "'a.b', with `input_dim: -1`", ints("a.b"), [1, 1]),
    ('{"a": {"b": 1}}\n', INT, "as a.KEY", field("input_name: a.b, input_type: INT64"), 1),
    (sparse(1 << 26, 3), field("input_type: FLOAT, input_dim: -1"), "`.indices`", ints("a.indices"), [1]),
    ("a\né\n".encode("cp1252"), TEXT, "such as cp1252", {"encoding": "cp1252"}, "é".encode()),
    (b"a\n\xff\n", TEXT, "`encoding: binary`", {"encoding": "binary"}, b"\xff"),
    (b'{"a": "\xff"}\n', TEXT, "`encoding: binary`", {"encoding": "binary"}, b"\xff"),
    ("a\nx\n".encode("utf-16"), TEXT, "to utf-16", {"encoding": "utf-16"}, b"x"),
    ("a\nx\n".encode("utf-16-le"), TEXT | {"input_type": "csv"}, "to utf-16-le", {"encoding": "utf-16-le"}, b"x"),
    ("a\nx\n".encode("utf-16-be"), TEXT | {"input_type": "csv"}, "to utf-16-be", {"encoding": "utf-16-be"}, b"x"),
    ("a\nx\n".encode("utf-32"), TEXT, "to utf-32", {"encoding": "utf-32"}, b"x"),
    ('a,b\n"x\\"y",1\n', TEXT, r"set `escape: '\\'`", yaml.safe_load(r"escape: '\'"), b'x"y'),
    ('a,b\n"x" y,1\n', TEXT, "set `quoting: false`", {"quoting": False}, b'"x" y'),
    ("a\nx\n", TEXT | {"with_header": False}, "set `with_header: true`", {"with_header": True}, b"x"),
    ("a\nx\n", TEXT | {"input_type": "hive"}, "set `with_header: true`", {"with_header": True}, b"x"),
    ("a#b\nx#y\n", TEXT, "check `separator`", {"separator": "#"}, b"x"),
    (parquet(a=["x"]), TEXT | {"input_type": "csv"}, "correct input_type", {"input_type": "parquet"}, b"x"),
    ("a\nx\n", TEXT | {"input_type": "parquet"}, "correct input_type", {"input_type": "csv"}, b"x"),
]  # fmt: skip


def outcome(path, config):
    options = dict(config)
    try:
        result = read(path, options.pop("input_fields"), **options)
    except RecprepError as error:
        return str(error)
    return result.bad[0].detail if result.bad else result.unread[0].reason if result.unread else result.rows


@pytest.mark.parametrize(("content", "config", "advice", "mended", "value"), CASES, ids=range(len(CASES)))
def test_advice_about_the_config_works(tmp_path, content, config, advice, mended, value):
    path = write(tmp_path / "a", content)
    assert re.search(advice, outcome(path, config))
    assert outcome(path, config | mended)[0] == [value], outcome(path, config | mended)


def test_json_is_not_told_to_set_a_key_that_it_refuses(tmp_path):
    assert outcome(write(tmp_path / "a", '{"a": "1,5"}\n'), FLOAT).endswith("write it with a point")


def test_a_type_that_no_field_can_hold_is_not_given_advice_about_the_config(tmp_path):
    path = write(tmp_path / "a", arrow(a=pa.array([(1, 2, 3)], pa.month_day_nano_interval())))
    assert outcome(path, INT).endswith("Save it as numbers or text.")


@pytest.mark.parametrize("rows", [2, 1 << 20])
def test_a_json_array_of_any_size_is_told_how_to_become_lines(tmp_path, rows):
    path = write(tmp_path / "a.json", json.dumps([{"a": 2**62 + 1}] * rows))
    assert "jq 1.7 or later" in outcome(path, INT)
