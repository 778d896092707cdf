"""`recprep.transformer` against the stored features."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import recprep
from recprep.pipelines.reader.arrays.tables import Ragged
from recprep.pipelines.serving.transformer import saved
from recprep.transforms.features.requests import NullValues
from tests import support
from tests.pipelines.serving import conftest, test_stored_tables

NOON = 1_700_049_600
LONG = "é" * 5000
ROWS = {
    "user": ["ann", None, "?", LONG, ""],
    "item": [7, -2, None, 7, 9],
    "price": [9.5, float("nan"), None, -999.0, 1e-40],
    "paid": [True, False, None, True, None],
    "time": [NOON, None, NOON + 7200, NOON, NOON],
    "seen": [["a", None], [], None, ["b"], ["a", "?", "c"]],
    "size": [[1.0, 2.0], None, [None, 3.0], [4.0, 5.0], [6.0, 7.0]],
}


def stored(folder):
    [(features, _, _)] = recprep.arrays(folder, batch_size=1000, shuffle=False)
    return features


def assert_same(found, wanted):
    assert list(found) == list(wanted)
    for name, values in wanted.items():
        assert type(found[name]) is type(values)
        for ours, theirs in (
            zip(found[name], values, strict=True) if type(values) is Ragged else [(found[name], values)]
        ):
            support.assert_same_bits(ours, theirs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    rows = (dict(zip(ROWS, row, strict=True)) for row in zip(*ROWS.values(), strict=True))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    declared = [
        {"input_name": "user", "null_values": "?"},
        {"input_name": "item", "input_type": "INT64", "default_val": 9},
        {"input_name": "price", "input_type": "FLOAT", "null_values": -999},
        {"input_name": "paid", "input_type": "BOOL", "null_values": -1},
        {"input_name": "time", "input_type": "TIME", "unit": "s", "timezone": "Asia/Tokyo", "null_values": "never"},
        {"input_name": "seen", "input_dim": -1, "null_values": "?"},
        {"input_name": "size", "input_type": "FLOAT", "input_dim": 2},
    ]
    chains = {
        "user_id": {"from": "user", "operations": ["vocabulary"]},
        "hour": {"from": "time", "operations": [{"calendar": {"part": "hour", "timezone": "UTC"}}]},
        "cost": {"from": "price", "operations": ["log1p", {"bucketize": {"quantiles": 2}}]},
        "recent": {"from": "seen", "operations": [{"sequence": {"length": 2, "pad": "left", "mask": "real"}}]},
        "pair": {"from": "seen", "operations": [{"cross": {"with": "item", "buckets": 99}}]},
    }
    first = {"name": "first", "source_tensor": "size", "index": 0}
    config = {
        "inputs": str(folder / "rows.jsonl"),
        "input_fields": declared,
        "preprocess": {"features": chains, "extract_features": {"extract_feature_table": [first]}},
        "output": {"shuffle": False},
    }
    support.run(config, folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def transform(folder):
    return recprep.transformer(folder)


def as_numpy():
    return {
        "user": np.array(ROWS["user"], object),
        "item": np.ma.masked_equal(np.array([7, -2, 0, 7, 9], np.int32), 0),
        "price": np.array(ROWS["price"], float)[:, None],
        "paid": np.array([1, 0, -1, 1, recprep.MISSING["int64"]]),
        "time": np.array([time and time + 9 * 3600 for time in ROWS["time"]], "datetime64[s]"),
        "seen": Ragged(np.array(["a", "?", "b", "a", "?", "c"]), np.array([2, 0, 0, 1, 3])),
        "size": np.array([[1, 2], [np.nan] * 2, [np.nan, 3], [4, 5], [6, 7]]),
    }


FORMS = {
    "lists": lambda: ROWS | {"label": "ignored"},
    "tuples": lambda: {name: tuple(values) for name, values in ROWS.items()},
    "datetimes": lambda: ROWS | {"time": [time and datetime.fromtimestamp(time, UTC) for time in ROWS["time"]]},
    "unsigned": lambda: ROWS | {"item": [7, 2**64 - 2, None, 7, 9]},
    "numpy": as_numpy,
    "texts": lambda: ROWS | {"time": [str(time or "never") for time in ROWS["time"]]},
    "mixed": lambda: (
        ROWS
        | {
            "item": [np.float32(7), "-2", recprep.MISSING["int64"], Decimal(7), 9],
            "price": ["9.5", float("nan"), None, -999, 1e-40],
            "paid": [True, 0, -1, "true", None],
            "time": [datetime(2023, 11, 15, 21), "never", NOON + 7200, datetime.fromtimestamp(NOON, UTC), NOON],
            "seen": [np.array(["a", "?"]), np.array([]), None, (b"b",), ["a", "?", "c"]],
            "size": [["1", 2], None, [None, 3.0], np.array([4, 5]), np.array([6, 7], ml_dtypes.bfloat16)],
        }
    ),
    "minutes": lambda: ROWS | {"time": [time and np.datetime64(time // 60 + 540, "m") for time in ROWS["time"]]},
    "batch": lambda: pa.record_batch(ROWS),
    "chunks": lambda: pa.concat_tables([pa.table(ROWS)[:2], pa.table(ROWS)[2:]]),
    "dictionary": lambda: ROWS | {"user": pa.array(ROWS["user"]).dictionary_encode()},
    "pandas": lambda: pa.table(ROWS).to_pandas(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_request_gives_the_stored_features(folder, transform, form):
    assert_same(transform(FORMS[form]()), stored(folder))


def test_a_date_leaves_the_times_after_it_alone(transform):
    times = [date(2023, 11, 15), datetime(2023, 11, 15, 21), NOON, recprep.MISSING["int64"], None]
    found = transform(ROWS | {"time": times})["time"].ravel() // 1000
    assert found.tolist() == [NOON - 21 * 3600, NOON, NOON, 0, 0]


@pytest.mark.parametrize(
    ("name", "given", "same"),
    [
        ("price", [2**63 + 5, 1.5], [2.0**63, 1.5]),
        ("price", [2**60 + 1, 1.5], [2.0**60, 1.5]),
        ("user", [2**63 + 5, 1], [str(2**63 + 5), "1"]),
        ("user", [Decimal("1.5"), Decimal("1.25")], ["1.5", "1.25"]),
        ("size", [np.ma.array([1.0, 2], mask=[0, 1])] * 2, [[1.0, None]] * 2),
        ("size", Ragged([1, "2", 3.5, 4], [2, 2]), [[1.0, 2.0], [3.5, 4.0]]),
    ],
)
def test_values_that_arrow_would_change(transform, name, given, same):
    rows = {name: values[:2] for name, values in ROWS.items()}
    assert_same(transform(rows | {name: given}), transform(rows | {name: same}))


def test_no_rows_give_no_rows(folder, transform):
    found = transform({name: [] for name in ROWS})
    assert found["size"].shape == (0, 2) and found["recent"].shape == (0, 2) and not len(found["seen"].lengths)


def test_the_result_is_the_callers_to_change(transform):
    request = as_numpy() | {"size": np.ones((5, 2), np.float32)}
    transform(request)["size"][:] = 0
    assert request["size"].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item": [1.5] * 5}, "row 0.*'item'.*not a whole number"),
        ({"item": [1, None, "a", 3, 4]}, "row 2.*'item'.*'a' is not a plain number"),
        ({"size": [[1, 2], None, [1, 2], [3, "x"], [1, 2]]}, "row 3.*'size'.*'x' is not a plain number"),
        ({"item": [np.float32(2**25), 1, 2, 3, 4]}, "row 0.*'item'.*has been a float"),
        ({"user": [UUID(int=1)] * 5}, "'user'.*give str"),
        ({"price": [1, 2, 3, 4]}, "'price' has 4 row.*'user' has 5"),
        ({"price": ["1", "2", "cheap", "4", "5"]}, "row 2.*'price'"),
        ({"price": [1e300] * 5}, "'price'.*does not fit float32"),
        ({"user": "hello"}, "'user' must be a list with a value for each row"),
        ({"user": [{"id": 1}] * 5}, "'user' holds struct"),
        ({"paid": [0, 1, 2, 1, 0]}, "row 2.*'paid'"),
        ({"size": [[1.0]] * 5}, "'size'.*found 1 values, not 2"),
        ({"time": [NOON * 1000] * 5}, "'time'.*not a time in the field's unit, s"),
    ],
)
def test_an_error_names_the_field(transform, changes, message):
    with pytest.raises(recprep.DataError, match=message):
        transform(ROWS | changes)


def test_a_field_that_is_left_out_is_no_missing_value(transform):
    with pytest.raises(recprep.DataError, match="lacks 'price'.*Did you mean 'prise'"):
        transform({name.replace("price", "prise"): values for name, values in ROWS.items()})


def test_rank_and_the_sides(shop):
    transform, rows = recprep.transformer(shop), pa.table(conftest.columns())
    assert_same(transform(rows), features := stored(shop))
    user, items = rows.select(["user.id", "city", "history"]), rows.select(["item", "brand", "tags", "price"])
    repeated = {name: [values[3]] * len(rows) for name, values in user.to_pydict().items()}
    assert_same(transform.rank(user.to_pylist()[3], items), transform(items.to_pydict() | repeated))
    assert_same(
        transform.context(user),
        {name: features[name] for name in features if name in (*user.column_names, "recent", "real")},
    )
    assert_same(transform.candidates(items), {name: features[name] for name in features if name in items.column_names})
    with pytest.raises(recprep.DataError, match="Both the context and the candidates have 'city'"):
        transform.rank({"city": "Oslo"}, rows)


def test_a_request_gives_only_a_stored_tables_key(tmp_path):
    support.run(test_stored_tables.config(tmp_path, context="user", tables=["items", "shops"]), tmp_path / "out")
    transform = recprep.transformer(tmp_path / "out")
    assert_same(
        transform({"user": test_stored_tables.USERS, "item": test_stored_tables.ITEMS}), stored(tmp_path / "out")
    )


def test_threads_get_their_own_rows(transform):
    requests = [{name: values[row : row + 1] * 300 for name, values in ROWS.items()} for row in range(5)] * 20
    with ThreadPoolExecutor(8) as threads:
        for request, found in zip(requests, list(threads.map(transform, requests)), strict=True):
            assert_same(found, transform(request))


@pytest.mark.parametrize("name", ["transform/steps.json", "transform/fit/pass-1.arrow", "transform/fit/pass-1.json"])
def test_a_flipped_bit_is_refused(folder, tmp_path, name):
    path = shutil.copytree(folder, tmp_path / "copy") / name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(recprep.DatasetError, match=f"{name} fails its checksum"):
        recprep.transformer(tmp_path / "copy")


def test_a_users_function_is_refused_by_name(tmp_path):
    (tmp_path / "own.py").write_text("def double(features): return {'x': features['x'] * 2}")
    config = support.table_config(tmp_path / "in", {"x": [1, 2]})
    support.run(config | {"preprocess": {"preprocessing_fn": f"{tmp_path}/own.py:double"}}, tmp_path / "out")
    with pytest.raises(recprep.ConfigError, match=r"preprocessing_fn .*own.py:double"):
        recprep.transformer(tmp_path / "out")


def test_it_loads_neither_tensorflow_nor_beam(folder):
    script = (
        "import sys, recprep; recprep.transformer(sys.argv[1]); print({'tensorflow', 'apache_beam'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "set()\n"


def test_a_run_fails_if_a_null_rule_is_lost_at_serving(tmp_path, monkeypatch):
    monkeypatch.setattr(NullValues, "compute", lambda self, operands: operands.first.stack)
    config = support.table_config(tmp_path / "in", {"x": [-999, -999, 1, 2]})
    config["input_fields"][0]["null_values"] = -999
    with pytest.raises(recprep.DataError, match="Serving parity: the transformer gives another 'x'"):
        support.run(config, tmp_path / "out")


def test_the_saved_steps_keep_their_form(folder):
    """Datasets hold this file. If it changes, give `saved` a new version, and keep reading this one."""
    assert json.loads((folder / saved.STEPS).read_text()) == json.loads(
        (support.ROOT / "tests/cases/steps.json").read_text()
    )


def test_the_saved_steps_hide_the_values_of_a_hashed_field(tmp_path):
    chains = {"user": [{"hash": {"buckets": 99}}]}
    config = support.table_config(tmp_path / "in", users := {"user": ["ann", "secret@1", "secret@2"]})
    config["input_fields"][0] |= {"ignore_val": "secret@1", "null_values": "secret@2"}
    support.run(config | {"preprocess": {"features": chains}}, tmp_path / "out")
    assert recprep.transformer(tmp_path / "out")(users)["user"].ravel().tolist()[1:] == [1, 1]
    assert not any(b"secret@" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_it_can_be_sent_to_another_process(folder, transform):
    assert_same(pickle.loads(pickle.dumps(transform))(ROWS), stored(folder))


def test_arrays_that_arrow_would_cut(transform):
    row = {name: values[:1] for name, values in ROWS.items()}
    assert_same(transform(row | {"seen": np.array([[]])}), transform(row | {"seen": [[]]}))
    assert transform(row | {"user": np.array(["a\0b"])})["user"].tolist() == [[b"a\0b"]]
