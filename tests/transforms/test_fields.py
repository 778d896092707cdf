"""What fields promise a whole job: times, optional fields, conditions on logged values, and their serving."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.cli import execute
from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.schemas.config import Config
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.step import FILTERED, SPLIT
from recprep.transforms.plan import compile_plan
from tests.support import assert_serves, example, fields, read_all, run, write_records

NOON = 1_706_702_400  # 2024-01-31T12:00Z


def field(name, kind="STRING", **options):
    return {"input_name": name, "input_type": kind, **options}


def row_steps(declared, columns, **config):
    """The outputs of the row steps, and the bad rows, for columns as a file would hold them."""
    config = {"inputs": "x", "input_fields": [*declared, field("other")], "output": {"shuffle": False}, **config}
    plan = compile_plan(Config.parse(config), None)
    read = {name: conform(Entries(pa.array(values)), plan.fields[name])[0] for name, values in columns.items()}
    zeros = pa.array(np.zeros(len(next(iter(read.values()))), np.int64))
    computed = Computed(plan.rows, {name: read.get(name, zeros) for name in plan.rows.inputs})
    return {name: values.ravel().tolist() for name, values in computed.arrays().items()}, computed.bad_rows


def kept(declared, values, op, value=()):
    outputs, bad_rows = row_steps(
        [declared], {"x": values}, preprocess={"filter": {"field": "x", "op": op, "value": value}}
    )
    assert not bad_rows
    return [row for row, filtered in enumerate(outputs[FILTERED]) if not filtered]


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT"])
@pytest.mark.parametrize("stored", [float, int, repr])
def test_a_double_is_compared_in_full(kind, stored):
    values = [stored(1_700_000_000 + step) for step in range(250)]
    assert kept(field("x", kind), values, "<", 1_700_000_100.0) == list(range(100))


@pytest.mark.parametrize(("op", "rows"), {"==": [1], "<": [0], ">=": [1, 2], "!=": [0, 2, 3, 4]}.items())
def test_a_float32_equals_its_decimal(op, rows):
    assert kept(field("x", "DOUBLE"), pa.array([0.1, 0.7, 0.9, None, np.nan], pa.float32()), op, 0.7) == rows


def test_a_float32_equals_its_decimal_in_a_filter_when_a_join_compares_it_too():
    high = {"op": "count", "where": {"field": "x", "op": ">", "value": 0.8}}
    outputs, _ = row_steps(
        [field("x", "FLOAT"), field("at", "TIME")],
        {"x": pa.array([0.1, 0.7, 0.9], pa.float32())},
        time="at",
        joins=[{"by": "other", "aggregates": {"high": high}}],
        preprocess={"filter": {"field": "x", "op": ">=", "value": 0.7}},
    )
    assert outputs[FILTERED] == [True, False, False]


@pytest.mark.parametrize(
    ("options", "op", "value", "rows"),
    [
        ({}, "not in", ["u7", "u8"], [1, 2]),
        ({}, "!=", "u7", [1, 2]),
        ({}, "in", ["u7", "u7"], [0]),
        ({"ignore_val": "u7"}, "absent", [], [0, 1]),
        ({"default_val": "u7"}, "absent", [], [1]),
        ({"default_val": "u7"}, "present", [], [0, 2]),
        ({"default_val": "u7"}, "==", "u7", [0, 1]),
    ],
)
def test_conditions_on_absent_values(options, op, value, rows):
    assert kept(field("x", **options), ["u7", None, "u1"], op, value) == rows


@pytest.mark.parametrize(("kind", "stored"), [("STRING", str), ("INT64", int), ("DOUBLE", float)])
def test_long_lists(kind, stored):
    """Rows times values would be 6 GB of comparisons."""
    random = np.random.default_rng(0)
    values, listed = ([*map(stored, random.integers(-(10**5), 10**5, size))] for size in (200_000, 30_000))
    wanted = set(listed)
    assert kept(field("x", kind), values, "in", listed) == [row for row, each in enumerate(values) if each in wanted]


def test_the_plan_does_not_show_what_a_filter_excludes():
    condition = {"field": "user", "op": "not in", "value": ["erase-me"]}
    config = Config.parse({"inputs": "x", "input_fields": [field("user")], "preprocess": {"filter": condition}})
    assert "erase-me" not in " ".join(compile_plan(config, None).rows.describe())


def test_a_time_is_compared_in_its_own_unit_and_zone():
    declared, times = field("x", "TIME", unit="s", timezone="Europe/Paris"), [NOON - 0.5, NOON, NOON + 0.5]
    assert kept(declared, times, "<", "2024-01-31T13:00") == kept(declared, times, "<", NOON) == [0]
    assert kept(field("x", "TIME"), ["1970-02-01", "1990-02-01"], "<", "1980-01-01") == [0]
    outputs, _ = row_steps(
        [declared], {"x": times}, splits={"time": "x", "until": {"a": "2024-01-31 13:00", "b": None}}
    )
    assert outputs[SPLIT] == [0, 1, 1]
    for value in (NOON * 1000, 20240131):
        with pytest.raises(recprep.ConfigError, match="not a time in the field's unit, s"):
            kept(declared, times, "<", value)


@pytest.mark.parametrize("value", [NOON, 20240131, 19753, 20240131120000, NOON * 10**6])
def test_an_integer_that_is_not_milliseconds_cannot_meet_a_date(value):
    splits = {"time": "x", "until": {"train": "2024-01-01"}}
    _, bad_rows = row_steps([field("x", "INT64")], {"x": [value]}, splits=splits)
    assert bad_rows[0].fatal
    assert "input_type: TIME" in bad_rows[0].detail


def test_logs_in_seconds_are_rectified():
    times = {"served": [NOON] * 3, "seen": [NOON + 1] * 3, "liked": [NOON + 3599.5, NOON + 3600, None]}
    rectify = {
        "label_rectification_window_in_hours": 1,
        "served_timestamp_field": "served",
        "impressed_timestamp_field": "seen",
        "label_to_engaged_timestamp_field": {"like": "liked"},
    }
    declared = [field("like", "INT64"), *(field(name, "TIME", unit="s") for name in times)]
    outputs, bad_rows = row_steps(
        declared, times | {"like": ["Y"] * 3}, tasks={"like": {}}, preprocess={"rectify_labels": rectify}
    )
    assert (outputs["like"], bad_rows) == ([1, 0, 1], {})


def test_a_default_hides_no_typo(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [example(clicked=1, x=1), example(x=2)])
    config = {"inputs": str(path), "tasks": {"cliked": {}}}
    declared = [field("cliked", "INT64", default_val=0), field("x", "INT64"), field("new", optional=True)]
    with pytest.raises(recprep.DataError, match="'cliked'"):
        run(config | {"input_fields": declared}, tmp_path / "out")

    schema = [{"feature_name": name, "dtype": "int64_list", "length": 1} for name in ("cliked", "x", "y")]
    seg_dense = {"schema_path": "s", "features": ["x"], "renamed_features": {"z": "y"}, "default_values": {"z": 3}}
    for optional, required in (([], ["cliked", "x", "y"]), (["cliked", "z"], ["x"])):
        parsed = Config.parse(config | {"seg_dense_schema": seg_dense | {"optional": optional}})
        fields = compile_plan(parsed, lambda _: json.dumps({"schema": schema}).encode()).source_fields
        assert sorted(name for name, each in fields.items() if not each.optional) == required


def test_serving_reads_a_request_as_the_job_reads_a_row(tmp_path):
    columns = {
        "x": [[3.0], [np.nan], [np.inf]],
        "vector": [[1.0, 2.0], [-np.inf, 2.0], [3.0, 4.0]],
        "rank": [[1], [2], [-999]],
        "Rank": [[4], [5], [6]],
        "at": [[NOON], [NOON + 1], [NOON + 2]],
        "seen": [[NOON * 10**6 + 999], [], [5000, NOON * 10**6]],
    }
    records = [example(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    declared = [
        field("x", "DOUBLE", default_val=7),
        field("at", "TIME", unit="s"),
        field("seen", "TIME", unit="us", input_dim=-1),
        field("new", "TIME", default_val=str(datetime.fromtimestamp(NOON, UTC)), optional=True),
        *fields(vector=("FLOAT", 2), rank="INT64", Rank="INT64"),
    ]
    config = {
        "inputs": str(write_records(tmp_path / "a.tfrecord", records)),
        "input_fields": declared,
        "null_values": [-999],
        "preprocess": {"filter": {"field": "x", "op": ">", "value": 0.1}},
        "output": {"shuffle": False},
    }
    run(config, tmp_path / "out")
    manifest, (features, _, _) = recprep.manifest(tmp_path / "out"), read_all(tmp_path / "out")
    assert manifest.absent == {"x": 2, "vector[]": 1, "seen": 1, "new": 3, "rank": 1}
    assert features["seen"].to_list() == [[NOON * 1000], [], [5, NOON * 1000]]
    assert {name: values.tolist() for name, values in features.items() if name != "seen"} == {
        "x": [[3], [7], [7]],
        "vector": [[1, 2], [0, 2], [3, 4]],
        "rank": [[1], [2], [0]],
        "Rank": columns["Rank"],
        "at": [[(NOON + step) * 1000] for step in range(3)],
        "new": [[NOON * 1000]] * 3,
    }

    signatures = tf.saved_model.load(tmp_path / "out" / "serving").signatures
    assert_serves(signatures["serving_default"](examples=tf.constant(records)), features)
    seen = tf.ragged.constant(columns.pop("seen"), tf.int64)
    given = {
        manifest.serving_inputs[name]: tf.constant(values, tf.float32 if name in ("x", "vector") else tf.int64)
        for name, values in (columns | {"new": [[recprep.MISSING["int64"]]] * 3}).items()
    }
    assert_serves(signatures["tensors"](seen=seen.values, seen_lengths=seen.row_lengths(), **given), features)
    with pytest.raises(tf.errors.InvalidArgumentError, match="its unit is s"):
        signatures["serving_default"](examples=tf.constant([example(at=NOON * 1000)]))
    assert execute(["verify", str(tmp_path / "out")]) == 0


def test_a_job_with_fractions_of_a_second_passes_its_checks(tmp_path):
    (tmp_path / "a.csv").write_text("at\n" + "".join(f"{NOON + step / 8}\n" for step in range(20)))
    config = {"inputs": str(tmp_path / "a.csv"), "input_fields": [field("at", "TIME", unit="s")]}
    run(config | {"output": {"shuffle": False}}, tmp_path / "out")
    assert read_all(tmp_path / "out")[0]["at"].ravel().tolist() == [NOON * 1000 + 125 * step for step in range(20)]
    assert execute(["verify", str(tmp_path / "out")]) == 0


def test_a_label_of_no_stated_type_is_not_rounded():
    outputs, bad_rows = row_steps([field("item")], {"item": ["no", "123456789"]}, tasks={"item": {}})
    assert (outputs["item"][0], list(bad_rows)) == (0, [1])
    assert "declare it INT64" in bad_rows[1].detail
