"""Folders with a log of what was committed. `test_spark.py` holds a real stream against Spark."""

import json
import shutil

import pytest

from recprep.pipelines.sources.files.listing import list_files
from recprep.pipelines.sources.files.patterns import FilePattern
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from tests.pipelines.sources.reading import declare, read, write


def names(inputs=None, **config):
    listing = list_files(Table.parse({"inputs": inputs, "input_fields": declare("n"), **config}))
    return [file.path.rpartition("/")[2] for file in listing.files]


def batch(folder, name, *paths):
    entries = [{"path": f"hdfs://elsewhere/{path}", "size": 1, "action": "add"} for path in paths]
    write(folder / "_spark_metadata" / name, "\n".join(["v1", *map(json.dumps, entries)]))


@pytest.fixture
def stream(tmp_path):
    folder = tmp_path / "logs" / "stream"
    for path in ("dt=2024-01-01/a", "dt=2024-01-01/killed", "dt=2024-01-02/b", "dt=2024-01-02/c", "dt=2024-01-02/open"):
        write(folder / path, "1")
    batch(folder, "1.compact", "dt=2024-01-01/a", "dt=2024-01-02/b")
    batch(folder, "2", "dt=2024-01-02/c")
    batch(folder, ".3.1234.tmp", "dt=2024-01-02/open")
    return folder


def test_a_streams_log_holds_however_its_files_are_reached(stream, tmp_path):
    for inputs in (stream, stream.parent, stream / "*/*", tmp_path / "**/dt=*"):
        assert names(inputs) == ["a", "b", "c"]
    (tmp_path / "latest").symlink_to(stream / "dt=2024-01-02")
    window = {"data_root": stream, "end_date": "2024-01-02", "days": 1, "path_format": "dt=%Y-%m-%d"}
    assert (
        names(stream / "dt=2024-01-02")
        == names(tmp_path / "latest")
        == names(explicit_date_inputs=window)
        == ["b", "c"]
    )
    assert names(stream / "dt=2024-01-02/b") == ["b"]
    with pytest.raises(DataError, match="commit log of Spark Structured Streaming .* leaves out all"):
        names(stream / "dt=2024-01-02/open")
    skipped = list_files(Table.model_construct(inputs=[str(stream)])).skipped
    assert skipped == [f"{stream}/dt=2024-01-01/killed", f"{stream}/dt=2024-01-02/open"]
    write(stream.parent / "plain/d", "1")
    assert names(stream.parent) == ["d", "a", "b", "c"]


def test_a_streams_partition_that_is_wholly_gone_is_missed(stream):
    shutil.rmtree(stream / "dt=2024-01-01")
    with pytest.raises(DataError, match="dt=2024-01-01/a: .* it is missing"):
        names(stream)
    assert names(stream / "dt=2024-01-02") == ["b", "c"]


def test_a_batch_that_is_committed_after_the_listing_is_read_whole(stream, monkeypatch):
    listed = FilePattern.files
    monkeypatch.setattr(FilePattern, "files", lambda self: [file for file in listed(self) if file.path[-1] != "c"])
    assert names(stream) == ["a", "b", "c"]


def test_a_stream_that_has_committed_nothing(tmp_path):
    write(tmp_path / "a", "1")
    (tmp_path / "_spark_metadata").mkdir()
    with pytest.raises(DataError, match="leaves out all"):
        names(tmp_path)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("_spark_metadata/4", "v1", "lacks batch 3"),
        ("_spark_metadata/2", 'v1\n{"path": "', "metadata/2: .* cannot be read"),
        ("_spark_metadata/2", "", "metadata/2: .* cannot be read"),
        ("_spark_metadata/3", 'v1\n{"path": "hdfs://elsewhere/dt=2024-01-02/d", "size": 1}', "/d: .* is missing"),
        ("dt=2024-01-02/b", "12", "with 1 bytes, and it has 2"),
    ],
)
def test_a_stream_that_does_not_fit_its_log(stream, path, content, message):
    write(stream / path, content)
    with pytest.raises(DataError, match=message):
        names(stream)


def test_databricks_markers(tmp_path):
    folder = tmp_path / "dt=1"
    vacuumed, replaced, kept, retried, failed = files = [f"part-{n}-tid-{tid}-x" for n, tid in enumerate("12334")]
    for name in (*files, "plain", "_started_2", "_started_3", "_started_4"):
        write(folder / name, "" if name.startswith("_") else "1")
    write(folder / "_committed_2", json.dumps({"added": [replaced], "removed": []}))
    write(folder / "_committed_3", json.dumps({"added": [kept], "removed": [replaced]}))
    assert names(tmp_path) == [vacuumed, kept, "plain"]
    assert names(folder / "part-*") == [vacuumed, kept]
    for name in (retried, failed):
        with pytest.raises(DataError, match="Databricks leaves out all"):
            names(folder / name)
    write(folder / "_committed_4", '{"added": [')
    with pytest.raises(DataError, match="_committed_4: this part of Databricks' commit log"):
        names(tmp_path)


def test_the_folders_of_hives_transactions_are_refused(tmp_path):
    write(tmp_path / "delta_0000001_0000001_0000/000000_0", "1")
    with pytest.raises(DataError, match="transactional Hive table"):
        names(tmp_path)


def test_a_number_in_a_folders_name_has_a_point_whatever_the_files_have(tmp_path):
    for rate in ("1.125", "2,5", "3.0E-1"):
        write(tmp_path / f"rate={rate}/a.csv", "price;n\n1.000,5;1\n")
    result = read(None, "price:FLOAT rate:FLOAT", inputs=str(tmp_path), decimal=",", separator=";")
    assert result.rows == [[1000.5, 1.125], [1000.5, 2.5], [1000.5, pytest.approx(0.3)]]
