"""Jobs that would end with a wrong or empty dataset fail instead, and leave the old one."""

import os
import subprocess
import sys

import numpy as np
import pytest

import recprep
from recprep.pipelines.stages import transform
from recprep.pipelines.stages.read import guards
from tests.support import fields, read_all, run, shard_bytes, table_config


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    run(job := table_config(folder / "in", {"x": [1, 2, 3]}), folder / "out")
    return job, folder / "out", shard_bytes(folder / "out")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"preprocess": {"filter": {"field": "x", "op": ">", "value": 5}}}, "No row is left to write.*3 filtered"),
        ({"splits": {"time": "x", "until": {"train": 0, "valid": None}}}, "No row is left for the split 'train'"),
    ],
)
def test_an_empty_dataset_replaces_no_good_one(good, more, message):
    job, out, shards = good
    with pytest.raises(recprep.DataError, match=message):
        run(job | more, out, overwrite=True)
    assert shard_bytes(out) == shards and not (out / "_recprep_work").exists()


def test_a_read_only_folder_leaves_the_old_dataset_whole(good):
    job, out, shards = good
    script = f"import recprep; recprep.run({job!r}, {str(out)!r}, overwrite=True)"
    mount = f'mount --bind -o ro "{out}/train" "{out}/train" && exec "$0" -c "$1"'  # Root ignores permissions.
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, sys.executable, script]
    assert "train cannot be written to" in subprocess.run(command, capture_output=True, text=True).stderr
    assert shard_bytes(out) == shards


def test_a_file_that_is_replaced_between_the_passes_is_named(tmp_path, monkeypatch):
    (log := tmp_path / "log.csv").write_text("word\naa\nbb\n")
    work = transform._transform

    def replace_first(job, unit):
        (new := tmp_path / "new").write_text("word\ncc\ndd\n")
        os.utime(new, ns=(log.stat().st_atime_ns, log.stat().st_mtime_ns))
        new.replace(log)
        return work(job, unit)

    monkeypatch.setattr(transform, "_transform", replace_first)
    job = {
        "inputs": str(log),
        "input_fields": fields(word="STRING"),
        "preprocess": {"features": {"word": "vocabulary"}},
    }
    with pytest.raises(recprep.DataError, match="log.csv was changed while the job ran"):
        run(job, tmp_path / "out")


def test_a_job_fails_as_soon_as_its_budget_of_bad_rows_is_plainly_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "_FEWEST_BAD_ROWS", 100)
    (log := tmp_path / "log.csv").write_text("x\n" + "no\n" * 900_000)
    with pytest.raises(recprep.DataError, match=r"65,536 of the first 65,536 rows are bad.*log.csv, line 2"):
        run({"inputs": str(log), "input_fields": fields(x="INT64"), "ignore_data_errors": True}, tmp_path / "out")


def test_rows_that_a_feature_step_rejects_shape_no_statistic_unless_the_fit_decides(tmp_path):
    cut = {"sequence": {"length": 2, "mask": "real"}}
    columns = {"x": [1.0, 3, 100, 200], "n": [1, 2, 300, 4], "a": [["p"]] * 4, "b": [[1], [1], [1], [1, 2]]}
    chains = {"x": "z_score", "a": ["vocabulary", cut], "b": cut}
    steps = {"features": chains, "downcast": {"features": {"n": "uint8", "x": "float16"}}}
    job = table_config(tmp_path / "in", columns, preprocess=steps, ignore_data_errors=True, max_rejected_fraction=0.5)
    assert run(job, tmp_path / "out").rows.rejected == 2
    np.testing.assert_array_equal(read_all(tmp_path / "out")[0]["x"], [[-1], [1]])


def test_a_function_with_nothing_to_analyze_waits_for_the_rows(tmp_path):
    (tmp_path / "f.py").write_text("def plus(features): return {'y': features['x'] + 1}")
    run(
        table_config(tmp_path / "in", {"x": [1]}, preprocess={"preprocessing_fn": f"{tmp_path}/f.py:plus"}),
        tmp_path / "o",
    )
    assert read_all(tmp_path / "o")[0]["y"] == 2


def test_rows_without_the_split_key_are_spread_and_a_filter_spares_a_shared_vocabulary(tmp_path):
    columns = {"user": [None] * 999 + ["u"], "start": ["a"] * 1000, "end": ["sfo"] * 1000}
    chains = {name: {"vocabulary": {"shared": "places"}} for name in ("start", "end")}
    steps = {"features": chains, "filter": {"field": "start", "op": "!=", "value": "sfo"}}
    splits = {"key": "user", "fractions": {"train": 0.8, "valid": 0.2}}
    manifest = run(table_config(tmp_path / "in", columns, preprocess=steps, splits=splits), tmp_path / "out")
    assert 150 < manifest.splits["valid"].rows < 250
    assert recprep.vocabulary(tmp_path / "out", "end")["token"].to_pylist() == ["a", "sfo"]
