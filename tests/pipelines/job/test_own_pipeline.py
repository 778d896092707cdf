"""The job's PTransforms in a user's own pipeline."""

import json
import runpy
from datetime import UTC, date, datetime

import apache_beam as beam
import numpy as np
import pyarrow.compute as pc
import pytest
import yaml

import recprep
from recprep import cli, pipelines
from recprep.pipelines.stages.read import elements, units
from tests.pipelines.runners.jobs import clicks
from tests.pipelines.sources.servers import kafka_broker
from tests.support import ROOT, fields, read_all, run, shard_bytes


def new_pipeline():
    return beam.Pipeline("FnApiRunner")


def write(pipeline, config, out, between, fit=None):
    rows = pipeline | f"read {out}" >> pipelines.ReadRows(config) | f"mine {out}" >> between
    fit = fit or rows | f"fit {out}" >> pipelines.Fit(config)
    examples = rows | f"transform {out}" >> pipelines.Transform(config, fit)
    _ = examples | f"write {out}" >> pipelines.WriteDataset(config, out, fit)
    return fit


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    config = yaml.safe_load(clicks(folder, output={}).read_text()) | {"inputs": str(folder / "logs")}
    config["preprocess"]["features"]["q"] = {"from": "x", "operations": {"bucketize": {"quantiles": 7}}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "_MAX_FILES", 2)
        run(config, folder / "out")
        yield config, folder / "out"


@pytest.mark.parametrize(
    "between", [beam.Map(lambda batch: batch), beam.FlatMap(lambda batch: batch.to_pylist()[::-1])]
)
def test_the_stages_write_what_the_command_does(tmp_path, job, between):
    with new_pipeline() as pipeline:
        write(pipeline, job[0], tmp_path, between)
    assert shard_bytes(tmp_path) == shard_bytes(job[1]) and len(shard_bytes(tmp_path)) == 3
    assert recprep.manifest(tmp_path).rows == recprep.manifest(job[1]).rows
    assert json.loads(next(tmp_path.glob("rejects/*")).read_text().splitlines()[0])["line"] == 302
    assert cli.execute(["verify", str(tmp_path)]) == 0 and not (tmp_path / "_recprep_work").exists()


def test_dropped_rows_are_counted_and_a_fit_serves_other_rows(tmp_path, job):
    config = job[0] | {"splits": None, "preprocess": {"features": {"x": "z_score"}}, "output": {"shuffle": False}}
    with new_pipeline() as pipeline:
        fit = write(pipeline, config, tmp_path / "a", beam.Map(lambda rows: rows.filter(pc.less(rows["id"], 500))))
        write(pipeline, config, tmp_path / "b", beam.Map(lambda rows: rows), fit)
    rows = recprep.manifest(tmp_path / "a").rows
    assert (rows.read, rows.written, rows.filtered, rows.rejected) == (1204, 500, 700, 4)
    np.testing.assert_array_equal(read_all(tmp_path / "a")[0]["x"], read_all(tmp_path / "b")[0]["x"][:500])
    assert abs(read_all(tmp_path / "a")[0]["x"].mean()) < 1e-6


def test_a_transform_may_make_a_field_and_an_earlier_dataset_is_a_fit(tmp_path, job):
    (log := tmp_path / "log.csv").write_text("id,word,label,at\n7,w1,1,1700000000.5\n")
    declared = [*job[0]["input_fields"], {"input_name": "at", "input_type": "TIME", "unit": "s"}]
    config = job[0] | {"inputs": str(log), "input_fields": declared, "splits": None}
    with new_pipeline() as pipeline:
        add = beam.Map(lambda rows: rows.append_column("x", pc.cast(pc.year(rows["at"]), "float")))
        write(pipeline, config, tmp_path / "out", add, job[1])
    features = read_all(tmp_path / "out")[0]
    assert features["at"] == 1_700_000_000_500 and features["q"] == 8 and features["word"] == 3


def test_mistakes(tmp_path, job):
    config, rows = job[0], new_pipeline() | pipelines.ReadRows(job[0])
    with pytest.raises(recprep.ConfigError, match="give it what Fit gave"):
        rows | "no fit" >> pipelines.Transform(config)
    examples = rows | pipelines.Transform(config, rows | pipelines.Fit(config))
    with pytest.raises(recprep.ConfigError, match="Put your own transforms before Fit"):
        examples | beam.Map(str) | "late" >> pipelines.WriteDataset(config, tmp_path)
    with pytest.raises(recprep.ConfigError, match="the same config"):
        examples | "other" >> pipelines.WriteDataset(config | {"seed": 9}, tmp_path)
    with pytest.raises(recprep.DatasetError, match="already holds a dataset"):
        examples | "taken" >> pipelines.WriteDataset(config, job[1])
    with pytest.raises(Exception, match="need a WriteDataset"):
        rows.pipeline.run()
    plain = {"inputs": config["inputs"], "input_fields": fields(word="STRING")}
    with pytest.raises(Exception, match="key_fields.*or keep the column"), new_pipeline() as pipeline:
        write(pipeline, plain, tmp_path, beam.Map(lambda rows: rows.select(["word"])))


def test_the_example(tmp_path):
    manifest = runpy.run_path(str(ROOT / "examples" / "own_pipeline.py"))["main"](tmp_path, [])
    assert manifest.rows.filtered and "query_length" in manifest.schema.features
    assert cli.execute(["verify", str(tmp_path / "dataset")]) == 0


def test_two_readers_of_the_same_files_give_each_row_twice_and_name_skipped_files(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in ("a.csv", "_b.csv"):
        (tmp_path / "logs" / name).write_text("id\n1\n2\n")
    config = {"inputs": tmp_path / "logs", "input_fields": fields(id="INT64")}
    with new_pipeline() as pipeline:
        rows = [pipeline | name >> pipelines.ReadRows(config) for name in "ab"] | beam.Flatten()
        _ = rows | pipelines.Transform(config) | pipelines.WriteDataset(config, tmp_path / "out")
    manifest = recprep.manifest(tmp_path / "out")
    assert manifest.rows.written == 4 and manifest.skipped_files[0].endswith("_b.csv")
    with pytest.raises(recprep.DataError, match="a.csv was read by an earlier run"):
        run(config, tmp_path / "next", continue_from=tmp_path / "out")


def test_rows_with_one_key_or_a_stray_type_give_the_same_shards_in_any_order(tmp_path):
    rows = [{"id": n % 3, "x": n / 2, "tags": ["t"] * n} for n in range(20)] + [{"id": 1, "x": "no"}]
    config = {"input_fields": fields(id="INT64", x="FLOAT", tags=("STRING", -1)), "key_fields": ["id"]}
    config |= {"ignore_data_errors": True, "max_rejected_fraction": 0.1}
    for name, order in (("a", rows), ("b", rows[::-1])):
        assert run(config, tmp_path / name, rows=beam.Create(order, reshuffle=False)).rows.rejected == 1
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")


def test_rows_that_would_lose_their_split_or_their_weights_are_refused(tmp_path):
    config = {"input_fields": fields(id="INT64", y="INT64"), "key_fields": ["id"], "tasks": {"y": {}}}
    with pytest.raises(recprep.ConfigError, match="files decide them"):
        run(
            config | {"splits": {"files": {"train": "a", "test": "b"}}}, tmp_path, rows=beam.Create([{"id": 1, "y": 1}])
        )
    with pytest.raises(recprep.ConfigError, match="'weight/y'.*would lose these"):
        run(config, tmp_path, rows=beam.Create([{"id": 1, "y": 0, "weight/y": 4.0}]))


def test_a_time_in_a_dict_is_not_read_like_that_of_another_row(tmp_path):
    at = datetime(2024, 1, 2, 3)
    times = {"a": [at, 1_700_000_000], "b": [date(2024, 1, 2), at], "c": [at.replace(tzinfo=UTC), at]}
    clock = {"input_type": "TIME", "unit": "s", "timezone": "Asia/Tokyo"}
    config = {"input_fields": [*fields(id="INT64"), *({"input_name": name} | clock for name in times)]}
    rows = [{"id": n} | {name: each[n] for name, each in times.items()} for n in (0, 1)]
    run(config | {"key_fields": ["id"]}, tmp_path, rows=beam.Create(rows, reshuffle=False))
    features = read_all(tmp_path)[0]
    second = [features[name][features["id"] == 1].item() for name in times]
    assert second == [1_700_000_000_000, 1_704_132_000_000, 1_704_132_000_000]
    with pytest.raises(recprep.DataError, match="one type: datetime, int"):
        elements.tables_of([{"a": times["a"]}], ["a"])


def test_a_dotted_name_reaches_into_lists_and_named_tuples():
    rows = [{"items": [{"id": 1}, beam.Row(id=2)], "user": beam.Row(age=30)}]
    (table,) = elements.tables_of(rows, ["items.id", "user.age"])
    assert table.to_pylist() == [{"items.id": [1, 2], "user.age": 30}]


def test_a_column_that_only_the_first_file_lacks_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,xx\n1,2\n")
    (tmp_path / "b.csv").write_text("id,x\n2,3\n")
    config = {"inputs": str(tmp_path / "*.csv"), "input_fields": fields(id="INT64", x="FLOAT")}
    with pytest.raises(Exception, match="a.csv: there is no column 'x'"), new_pipeline() as pipeline:
        _ = pipeline | pipelines.ReadRows(config)


def test_a_transform_may_make_a_field_that_has_a_default(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    declared = [*fields(id="INT64"), {"input_name": "x", "input_type": "INT64", "default_val": 5}]
    with new_pipeline() as pipeline:
        add = beam.Map(lambda rows: rows.append_column("x", rows["id"]))
        write(pipeline, {"inputs": str(tmp_path / "a.csv"), "input_fields": declared}, tmp_path / "out", add)
    assert read_all(tmp_path / "out")[0]["x"] == 1


@pytest.mark.servers
def test_a_topic_is_read_on_from_the_run_before(tmp_path):
    from tests.pipelines.sources.test_kafka import Topic

    def day(output, reader_after):
        with new_pipeline() as pipeline:
            rows = pipeline | pipelines.ReadRows(config, continue_from=reader_after)
            fit = rows | pipelines.Fit(config, continue_from=tmp_path / "first")
            _ = rows | pipelines.Transform(config, fit) | pipelines.WriteDataset(config, output)
        return recprep.manifest(output)

    (tmp_path / "kafka").mkdir()
    with kafka_broker(tmp_path / "kafka") as broker:
        (topic := Topic(broker, "numbers")).send(["1", "2"])
        config = {"inputs": topic.url, "input_type": "csv", "input_fields": fields(n="INT64")}
        run(config, tmp_path / "first", workers=1)
        topic.send(["3"])
        with pytest.raises(recprep.ConfigError, match="the same `continue_from`"):
            day(tmp_path / "again", None)
        assert day(tmp_path / "second", tmp_path / "first").rows.written == 1
