"""One field in several roles, each of which works alone."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recprep
from recprep.schemas.errors import ConfigError, DataError
from tests.pipelines.stages.join.logs import START, job, rows_of, written
from tests.support import fields, read_all, run

LOG = fields(time="TIME", user="INT64", item="INT64")
BASE = {"input_fields": LOG, "time": "time", "output": {"shuffle": False}}
CLICKS = {"clicks": {"input_fields": LOG, "time": "time"}}
EVENTS = {"table": "clicks", "by": "item", "within": "10s"}
DAILY = BASE | {"keep_state": True, "wait_for_late": "0s", "tables": CLICKS, "tasks": {"clicked": {"events": EVENTS}}}
SALES = {"sales": {"input_fields": fields(item="INT64", sold="INT64")}}
SOLD = {"table": "sales", "by": "item", "fields": ["sold"]}
IF_SOLD = {"filter": {"field": "sold", "op": "present"}}


def log(*seconds, **columns):
    """A row at each second, whose item is that second."""
    return [
        {"time": START + 1000 * second, "user": 1, "item": second} | {name: each[row] for name, each in columns.items()}
        for row, second in enumerate(seconds)
    ]


def column(folder, name, split=None):
    return [row[name] for row in rows_of(folder, split)]


def test_a_label_does_not_replace_the_field_that_is_the_weight(tmp_path):
    config = BASE | {"tasks": {"item": {"at_least": 30}}, "sample_weight": "item"}
    job(tmp_path, config, {"rows": log(10, 40)})
    assert column(tmp_path, "item") == [0, 1]
    assert read_all(tmp_path / "out")[2]["item"].tolist() == [10, 40]


def test_a_label_does_not_replace_the_key_of_leave_last(tmp_path):
    config = BASE | {"tasks": {"user": {"in": [1]}}, "splits": {"leave_last": {"by": "user"}}}
    job(tmp_path, config, {"rows": log(*range(6), user=[0, 1, 2] * 2)})
    assert column(tmp_path, "item", "test") == [3, 4, 5]


def test_a_label_does_not_replace_the_key_that_downsampling_draws_by(tmp_path):
    config = BASE | {"key_fields": ["user", "item"], "preprocess": {"downsample_negatives": {"keep_rate": 0.5}}}
    assert 70 < job(tmp_path, config | {"tasks": {"item": {"in": [0]}}}, {"rows": log(*range(200))}).rows.written < 130


@pytest.mark.parametrize("kind", ["INT64", "TIME"])
def test_a_label_does_not_replace_the_time_that_rectifies_it(tmp_path, kind):
    times = {"served_timestamp_field": "time", "impressed_timestamp_field": "seen"}
    config = BASE | {
        "input_fields": fields(time="TIME", item="INT64", seen="INT64", liked=kind),
        "tasks": {"liked": {"at_least": START + 1}},
        "preprocess": {"rectify_labels": times | {"label_to_engaged_timestamp_field": {"liked": "liked"}}},
    }
    job(tmp_path, config, {"rows": log(0, 1, 2, seen=[START] * 3, liked=[START, START + 5000, START + 10**9])})
    assert column(tmp_path, "liked") == [0, 1, 0]


def test_a_join_does_not_round_the_ids_that_are_labels(tmp_path):
    def taken(folder, tasks, aggregate):
        joins = [{"by": "user", "delay": "0s", "aggregates": {"taken": aggregate}}]
        config = BASE | {"tasks": tasks, "joins": joins, "ignore_data_errors": True}
        job(folder, config, {"rows": log(0, 1, item=[2**24 + 1, 5])})
        return column(folder, "taken")[1]

    aggregate, where = {"op": "last", "of": "item"}, {"field": "y", "value": 2**24 + 1}
    assert taken(tmp_path / "where", {"y": {"from": "item"}}, {"op": "count", "where": where}) == 1
    with pytest.raises(DataError, match="would round 16777217"):
        taken(tmp_path / "label", {"item": {}}, aggregate)
    assert taken(tmp_path / "field", {"y": {"from": "item"}}, aggregate) == 2**24 + 1
    assert taken(tmp_path / "mean", {"item": {}}, {"op": "mean", "of": "item"}) == 2**24


@pytest.mark.parametrize("op", ["last", "sum"])
def test_a_join_cannot_take_a_label_of_several_values(tmp_path, op):
    joins = [{"by": "user", "delay": "0s", "aggregates": {"taken": {"op": op, "of": "stars"}}}]
    config = BASE | {"input_fields": LOG + fields(stars=("FLOAT", 2)), "tasks": {"stars": {}}, "joins": joins}
    with pytest.raises(ConfigError, match=r"joins.0.aggregates.taken: 'stars' is .* must have one value a row"):
        job(tmp_path, config, {"rows": log(0, stars=[[1, 2]])})


@pytest.mark.parametrize("keep", ["first", "last"])
def test_a_list_cannot_be_both_a_label_and_a_feature(tmp_path, keep):
    target = {"from": "scores", "operations": [{"sequence": {"length": 1}}]}
    preprocess = {"features": {"target": target, "scores": [{"sequence": {"length": 3, "keep": keep}}]}}
    config = BASE | {"input_fields": LOG + fields(scores=("FLOAT", -1)), "tasks": {"y": {"feature": "target"}}}
    data = {"rows": log(0, scores=[[1, 2]])}
    with pytest.raises(ConfigError, match=r"tasks.y: 'scores' would give the label away"):
        job(tmp_path / "kept", config | {"preprocess": preprocess}, data)
    job(tmp_path, config | {"preprocess": preprocess | {"drop_features": ["scores"]}}, data)
    assert read_all(tmp_path / "out")[1]["y"].tolist() == [[2]]


def test_a_vector_cannot_keep_the_column_that_is_a_label(tmp_path):
    table = [{"name": name, "source_tensor": "scores", "index": at} for at, name in enumerate(["first", "second"])]
    preprocess = {"extract_features": {"extract_feature_table": table}}
    config = BASE | {"input_fields": LOG + fields(scores=("FLOAT", 2)), "tasks": {"y": {"feature": "second"}}}
    data = {"rows": log(0, scores=[[1, 2]])}
    with pytest.raises(ConfigError, match=r"tasks.y: 'scores' would give the label away"):
        job(tmp_path / "kept", config | {"preprocess": preprocess}, data)
    job(tmp_path, config | {"preprocess": preprocess | {"drop_features": ["scores"]}}, data)
    features, labels, _ = read_all(tmp_path / "out")
    assert (features["first"].tolist(), labels["y"].tolist()) == ([1], [2])


def test_a_mask_may_be_as_long_as_a_vector_of_bools(tmp_path):
    config = BASE | {
        "input_fields": LOG + fields(flags=("BOOL", 2), seen=("INT64", -1)),
        "preprocess": {"features": {"seen": [{"sequence": {"length": 2, "pad": "left", "mask": "real"}}]}},
    }
    job(tmp_path, config, {"rows": log(0, flags=[[True, False]], seen=[[7]])})
    features = read_all(tmp_path / "out")[0]
    assert (features["flags"].tolist(), features["real"].tolist()) == ([[True, False]], [[False, True]])


def test_a_downcast_list_may_share_its_mask_with_a_fitted_one(tmp_path):
    cut = {"sequence": {"length": 2, "pad": "left", "mask": "real"}}
    config = BASE | {
        "input_fields": LOG + fields(seen=("INT64", -1), stars=("INT64", -1)),
        "preprocess": {
            "features": {"seen": ["vocabulary", cut], "stars": [cut]},
            "downcast": {"features": {"stars": "uint8", "real": "uint8"}},
        },
        "ignore_data_errors": True,
        "max_rejected_fraction": 0.9,
    }
    job(tmp_path, config, {"rows": log(0, 1, seen=[[7, 7], [8]], stars=[[1, 300], [5]])})
    assert read_all(tmp_path / "out")[0]["seen"].tolist() == [[0, 3]]  # The bad row's token was not counted.


def test_text_is_one_label_as_a_number_and_another_by_its_values(tmp_path):
    tasks = {"stars": {}, "middling": {"from": "stars", "in": [2]}}
    job(
        tmp_path, BASE | {"input_fields": LOG + fields(stars="STRING"), "tasks": tasks}, {"rows": log(0, 1, stars="12")}
    )
    assert (column(tmp_path, "stars"), column(tmp_path, "middling")) == ([1, 2], [0, 1])


def test_a_task_cannot_read_joined_text_as_numbers(tmp_path):
    changes = {"joins": [SOLD], "tables": {"sales": {"input_fields": fields(item="INT64", sold="STRING")}}}
    with pytest.raises(ConfigError, match=r"joins.0: 'sold' is bytes.* but a task reads it as float32"):
        job(tmp_path, BASE | {"tasks": {"y": {"from": "sold"}}} | changes, {"rows": log(0), "sales": log(0)})


def test_a_label_made_from_a_label_from_events_is_known_as_late(tmp_path):
    config = BASE | {
        "tables": CLICKS,
        "tasks": {"dwell": {"events": EVENTS | {"of": "user"}}, "long": {"from": "dwell", "at_least": 1}},
        "joins": [{"by": "user", "delay": "0s", "aggregates": {"longs": {"op": "sum", "of": "long"}}}],
    }
    job(tmp_path, config, {"rows": log(0, 1, 20), "clicks": log(5, 99, item=[0, 9])})
    assert column(tmp_path, "longs") == [0, 0, 1]


def test_an_aggregate_skips_the_absent_label_of_a_filtered_row(tmp_path):
    rate = {"by": "user", "delay": "0s", "aggregates": {"rate": {"op": "mean", "of": "sold"}}}
    config = BASE | {"tables": SALES, "tasks": {"sold": {}}, "joins": [SOLD, rate], "preprocess": IF_SOLD}
    job(tmp_path, config, {"rows": log(0, 1, 2), "sales": log(0, 2, sold=[1, 1])})
    assert column(tmp_path, "rate") == [0, 1]


def test_a_where_notices_seconds_that_it_compares_with_a_date(tmp_path):
    new = {"op": "count", "where": {"field": "item", "op": ">", "value": "2023-01-01"}}
    config = BASE | {"joins": [{"by": "user", "aggregates": {"new": new}}]}
    with pytest.raises(DataError, match="1600000000 is not a time in milliseconds"):
        job(tmp_path, config, {"rows": log(0, 1, item=[1_600_000_000, 1_700_000_000])})


def test_the_key_of_sessions_may_be_renamed(tmp_path):
    schema = [{"feature_name": name, "dtype": "int64_list", "length": 1} for name in ("time", "user", "item")]
    (path := tmp_path / "schema.json").write_text(json.dumps({"schema": schema}))

    def sessions(folder, **renames):
        config = {"seg_dense_schema": {"schema_path": str(path), "renamed_features": renames}, "time": "time"}
        job(folder, config | {"sessions": {"by": "who", "gap": "1h"}}, {"rows": log(0, 1, 2, user=[7, 8, 7])})
        return {row["who"]: row["items"] for row in rows_of(folder)}

    assert sessions(tmp_path, who="user", items="item") == {7: [0, 2], 8: [1]}
    with pytest.raises(ConfigError, match="the key is stored as 'user'"):
        sessions(tmp_path / "taken", who="user", user="item")


def test_a_pending_row_that_the_filter_would_drop_needs_no_label(tmp_path):
    tasks = {"clicked": {"events": EVENTS}, "sold": {}}
    config = BASE | {"tables": CLICKS | SALES, "tasks": tasks, "joins": [SOLD], "preprocess": IF_SOLD}
    rows = job(tmp_path, config, {"rows": log(0, 15), "clicks": log(0, 20), "sales": log(0, sold=[1])}).rows
    assert (rows.written, rows.pending) == (1, 1)


def test_the_next_run_counts_a_pending_row_that_is_bad_as_one_run_would(tmp_path):
    config = DAILY | {
        "input_fields": LOG + fields(weight="FLOAT"),
        "joins": [{"by": "user", "aggregates": {"views": {"op": "count"}}}],
        "sample_weight": "weight",
        "ignore_data_errors": True,
        "max_rejected_fraction": 0.9,
    }
    job(tmp_path / "0", config, {"rows": log(0, 15, weight=[1, None]), "clicks": log(0, 20)})
    data = {"rows": log(30, weight=[1]), "clicks": log(30, 60)}
    assert job(tmp_path, config, data, continue_from=tmp_path / "0/out").rows.rejected == 1
    assert column(tmp_path, "views") == [2]


@pytest.mark.parametrize("before", [[], [{"field": "score", "op": ">=", "value": 0.5}]])
def test_a_resumed_float32_equals_the_decimal_of_a_new_filter(tmp_path, before):
    def day(folder, conditions, seconds, end, **options):
        config = DAILY | {"input_fields": LOG + fields(score="FLOAT"), "preprocess": {"filter": conditions}}
        config = written(folder, config, {"rows": log(0), "clicks": log(seconds[0], end)})
        scores = pa.array([0.7] * len(seconds), pa.float32())
        pq.write_table(pa.Table.from_pylist(log(*seconds)).append_column("score", scores), folder / f"{end}.parquet")
        run(config | {"inputs": str(folder / f"{end}.parquet")}, folder / "out", **options)

    day(tmp_path / "0", before, [0, 15], 20)
    day(tmp_path, [{"field": "score", "op": "!=", "value": 0.7}], [30], 60, continue_from=tmp_path / "0/out")
    assert recprep.manifest(tmp_path / "out").rows.filtered == 2
