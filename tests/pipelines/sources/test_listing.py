import gzip
import os
import shutil

import pytest

import recprep
from recprep.pipelines.job.config_file import load_config
from recprep.pipelines.sources.files.identity import identified
from recprep.pipelines.sources.files.listing import list_files, list_inputs
from recprep.schemas.inputs import Table
from tests.pipelines.sources.reading import write


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """Makes the named files, then lists the config's inputs by their keys."""
    monkeypatch.chdir(tmp_path)

    def listing(names, **config):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("x")
        parsed = load_config({"input_fields": [{"input_name": "x"}]} | config).config
        files = list_inputs(parsed.input, None, parsed.splits)
        return [f"{file.split}:{file.key}" if file.split else file.key for file in files]

    return listing


FILES = "d/a/1.gz d/a/2.txt d/a/_tmp/3.gz d/b/c/4.gz d/b/.5.gz d/_k=v/6.gz d/[x]/7.gz"


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("d", "[x]/7.gz _k=v/6.gz a/1.gz a/2.txt b/c/4.gz"),
        ("d/a/1.gz", "1.gz"),
        ("d/[ab]/*.gz", "a/1.gz"),
        ("d/**/?.gz", "[x]/7.gz _k=v/6.gz a/1.gz b/c/4.gz"),
        ("d/b*", "b/c/4.gz"),
        ("d/[x]", "7.gz"),
        (["d/b/c", "d/a/*.gz", "d/a/1.gz"], "a/1.gz b/c/4.gz"),
    ],
)
def test_patterns(keys, inputs, expected):
    assert keys(FILES, inputs=inputs) == expected.split()


def test_the_first_files_in_sorted_order(keys):
    assert keys("d/c d/a d/b", inputs="d", num_files_to_keep=2) == ["a", "b"]


@pytest.mark.parametrize("end", ["2024-03-01", "2024/03/01", "20240301", "2024/3/1"])
def test_a_date_window_includes_its_end_and_hourly_folders(keys, end):
    files = "d/2024/02/27/a d/2024/02/28/a d/2024/02/29/_SUCCESS d/2024/03/01/23/a d/2024/03/02/a"
    window = {"data_root": "d", "end_date": end, "days": 3}
    assert keys(files, explicit_date_inputs=window | {"num_missing_days_tol": 1}) == ["2024/02/28/a", "2024/03/01/23/a"]
    with pytest.raises(recprep.DataError, match="1 of the 3 days.*: 2024/02/29"):
        keys(files, explicit_date_inputs=window)


def test_an_ambiguous_date_is_refused(keys):
    with pytest.raises(recprep.ConfigError, match="end_date: '01/03/2024' is not a date; write it year first"):
        keys("", explicit_date_inputs={"data_root": "d", "end_date": "01/03/2024", "days": 1})


@pytest.mark.parametrize("end", ["2024-01-01T00", "2024-01-01 00:00:00", "2024/01/01/00", "2024-01-01T02:00+02:00"])
def test_an_hour_window(keys, end):
    window = {"data_root": "d", "end_datetime": end, "hours": 2}
    files = "d/2023/12/31/22/a d/2023/12/31/23/a d/2024/01/01/00/a d/2024/01/01/01/a"
    assert keys(files, explicit_datetime_inputs=window) == ["2023/12/31/23/a", "2024/01/01/00/a"]


def test_path_format(keys):
    window = {"data_root": "d", "end_date": "2024-01-02", "days": 1, "path_format": "dt=%Y-%m-%d"}
    assert keys("d/dt=2024-01-01/a d/dt=2024-01-02/a", explicit_date_inputs=window) == ["dt=2024-01-02/a"]


def test_time_windows(keys):
    files = "d/01/train.parquet d/01/test.parquet d/02/train.parquet d/02/test.parquet d/03/train.parquet"
    window = {"root": "d", "indices": [1, 2], "pad_digits": 2}
    expected = ["test:01/test.parquet", "train:01/train.parquet", "test:02/test.parquet", "train:02/train.parquet"]
    assert keys(files, time_windows=window) == expected
    with pytest.raises(recprep.DataError, match="for 03/test, 04/train, 04/test"):
        keys(files, time_windows=window | {"indices": [2, 3, 4]})


def test_a_config_beside_the_data_is_read_only_if_asked_for(keys):
    assert keys("d/a.csv d/job.yaml d/old.yml d/model=b.yaml/a.csv", inputs="d") == ["a.csv", "model=b.yaml/a.csv"]
    assert keys("", inputs="d/*.yml") == ["old.yml"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("logs/click.csv", "there is no 'click.csv' in .*/logs. Did you mean 'clicks.csv'"),
        ("log/a/*.csv", "there is no 'log' in .* Did you mean 'logs'"),
        ("logs/*.gz", "no file with content"),
    ],
)
def test_a_wrong_path_says_which_part_is_wrong(keys, inputs, message):
    with pytest.raises(recprep.DataError, match=message):
        keys("logs/clicks.csv", inputs=inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "files such as dt=2024-01-02/a, so check path_format"),
        ({"data_root": "log"}, "Did you mean 'logs'"),
        ({"path_format": "dt=YYYY-MM-DD"}, "as in 'dt=%Y-%m-%d'"),
    ],
)
def test_a_window_that_finds_nothing_says_what_is_there(keys, change, message):
    window = {"data_root": "logs", "end_date": "2024-01-02", "days": 2} | change
    with pytest.raises(recprep.RecprepError, match=message):
        keys("logs/_SUCCESS logs/dt=2024-01-02/a", explicit_date_inputs=window)


def test_a_link_is_read_once_and_hard_links_and_copies_are_files_of_their_own(keys, tmp_path):
    keys("d/day/a", inputs="d")
    (tmp_path / "d/current").symlink_to("day")
    (tmp_path / "d/b").symlink_to("day/a")
    os.link(tmp_path / "d/day/a", tmp_path / "d/hard")
    assert keys("d/copy", inputs="d/*") == ["copy", "day/a", "hard"]
    assert keys("", inputs="d/current") == ["a"]
    by_files = {"files": {"train": ["d/current"], "test": ["d/copy", "d/hard"]}}
    assert keys("", inputs="d", splits=by_files) == ["test:copy", "train:day/a", "test:hard"]
    with pytest.raises(recprep.DataError, match="in both train and test"):
        keys("", inputs="d", splits={"files": {"train": ["d/current"], "test": ["d/day"]}})


@pytest.mark.parametrize(("one", "other"), [("a.tsv", "a.tsv.zst"), ("a.bz2", "a.gz")])
def test_a_file_beside_its_compressed_copy_is_refused(keys, one, other):
    with pytest.raises(recprep.DataError, match=f"d/{one} and .*d/{other} .* twice"):
        keys(f"d/{one} d/{other}", inputs="d")


@pytest.mark.parametrize("inputs", [".", "t/*", "t/data/*/*.parquet", "t/data/dt=1/a.parquet"])
def test_the_files_of_a_table_with_a_log_are_refused(keys, tmp_path, inputs):
    marks = {"Delta": "_delta_log/0.json", "Iceberg": "metadata/v1.metadata.json", "Hudi": ".hoodie/hoodie.properties"}
    for name, mark in (marks | {"Paimon": "snapshot/snapshot-1"}).items():
        with pytest.raises(recprep.DataError, match=f"/t is a table in the {name} format"):
            keys(f"t/data/dt=1/a.parquet t/{mark}", inputs=inputs)
        (tmp_path / "t" / mark).unlink()


def _listing(*inputs):
    return list_files(Table.model_construct(inputs=[str(each) for each in inputs]))


def test_skipped_files_are_named_unless_they_are_markers(keys, tmp_path):
    keys("d/a.csv d/_b.csv d/.c.txt d/_old/e.csv d/_SUCCESS d/.a.csv.crc d/_temporary/0/f.csv d/.DS_Store", inputs="d")
    folder = tmp_path / "d"
    assert _listing(folder).skipped == [f"{folder}/{name}" for name in (".c.txt", "_b.csv", "_old/e.csv")]
    assert _listing(folder / "*.csv").skipped == [f"{folder}/_b.csv"]
    assert _listing(folder / "*.csv", folder / "_b.csv").skipped == []


def test_a_file_keeps_its_identity_however_it_is_reached(tmp_path):
    def identities(*inputs):
        return [identified(file).identity for file in _listing(*inputs).files]

    for folder, text in {"mon": "1\n", "tue": "2\n", "u=1": "2\n", "u=2": "2\n"}.items():
        write(tmp_path / "logs" / folder / "a.csv", text * 3000)
    every = identities(tmp_path / "logs")
    assert len(set(every)) == 4
    assert identities(shutil.copytree(tmp_path / "logs", tmp_path / "mirror")) == every
    (tmp_path / "latest").symlink_to("logs/mon/a.csv")
    grown = write(tmp_path / "archive/a.csv.gz", gzip.compress(b"1\n" * 4000))
    for inputs in (tmp_path / "logs/mon", tmp_path / "l*/m*/*.csv", tmp_path / "latest", grown):
        assert identities(inputs) == every[:1]
