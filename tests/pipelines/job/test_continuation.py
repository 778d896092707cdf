"""`continue_from`: ids that stay and grow."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import yaml

import recprep
from recprep.pipelines.dataset.meanings import Dataset, changes_between
from recprep.pipelines.dataset.vocabularies import vocabulary
from recprep.tools.diff import diff
from tests.support import ROOT, fields, read_all, run, shard_bytes

DAYS = [
    "a,7,1\nb,7,3\na,8,2\n",
    "c,9,50\nc,9,60\nb,8,70\nd,7,80\n",
    "e,5,0\nd,6,0\nd,7,0\ne,7,0\nf,7,0\nf,7,0\nf,7,0\n",
]
CHAINS = {"word": [{"vocabulary": {"min_count": 2, "capacity": 7}}], "user": ["vocabulary"], "x": ["min_max"]}


def config(folder, day, days=1, **preprocess):
    window = {"data_root": str(folder / "logs"), "end_date": f"2024-01-0{day + 1}", "days": days}
    declared = fields(word="STRING", user="INT64", x="FLOAT")
    job = {"explicit_date_inputs": window, "input_fields": declared, "output": {"shuffle": False}}
    return job | {"preprocess": {"features": CHAINS} | preprocess}


def ids(folder, feature):
    return {row["token"]: (row["id"], row["count"]) for row in vocabulary(folder, feature).to_pylist()}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    for day, rows in enumerate(DAYS):
        (logs := folder / "logs/2024/01" / f"0{day + 1}").mkdir(parents=True)
        (logs / "rows.csv").write_text("word,user,x\n" + rows)
        (logs / "no-rows.csv").write_text("word,user,x\n")
        run(config(folder, day), folder / str(day), continue_from=folder / str(day - 1) if day else None)
    return folder


def test_ids_stay_and_grow_up_to_the_capacity_and_statistics_stay(series):
    assert ids(series / "1", "word") == {"a": (3, 2), "c": (4, 2)}
    assert ids(series / "2", "word") == {"a": (3, 2), "c": (4, 2), "f": (5, 3), "d": (6, 2)}
    assert ids(series / "2", "user") == {7: (3, 8), 8: (4, 2), 9: (5, 2), 5: (6, 1), 6: (7, 1)}
    assert read_all(series / "2")[0]["word"].ravel().tolist() == [2, 6, 6, 2, 5, 5, 5]
    np.testing.assert_allclose(read_all(series / "1")[0]["x"].ravel(), [24.5, 29.5, 34.5, 39.5])
    manifests = [recprep.manifest(series / day) for day in "012"]
    assert [each.schema.features["word"].cardinality for each in manifests] == [7, 7, 7]
    assert [each.schema.features["user"].cardinality for each in manifests] == [5, 6, 8]
    assert "it continues the old one" in str(diff(str(series / "1"), str(series / "2"), 1))
    assert manifests[2].vocabularies["word"].model_dump() == {
        "tokens": 4,
        "new": 2,
        "reused": 0,
        "full": True,
        "out_of_vocabulary": 0.2857,
    }


def test_an_old_day_run_again_has_the_same_bytes(series, tmp_path):
    assert (
        run(config(series, 1), tmp_path, continue_from=series / "0").fit_digest
        == recprep.manifest(series / "1").fit_digest
    )
    assert shard_bytes(tmp_path) == shard_bytes(series / "1")


def test_a_new_feature_is_fitted_and_an_excluded_user_leaves_an_unused_id(series, tmp_path):
    chains = CHAINS | {"z": {"from": "x", "operations": ["z_score"]}}
    erase = {"field": "user", "op": "not in", "value": [8]}
    manifest = run(config(series, 1, features=chains, filter=erase), tmp_path, continue_from=series / "0")
    assert ids(tmp_path, "user") == {7: (3, 3), 9: (5, 2)} and manifest.schema.features["user"].cardinality == 6
    assert abs(read_all(tmp_path)[0]["z"].mean()) < 1e-6
    unrelated = manifest.model_copy(update={"continues": []})
    assert not list(changes_between(Dataset.open(str(series / "0")), Dataset(str(tmp_path), unrelated)))


@pytest.mark.parametrize(
    ("feature", "chain", "message"),
    [
        ("user", [{"vocabulary": {"oov_buckets": 2}}], "the config has vocabulary (oov_buckets 2), but"),
        ("user", [{"vocabulary": {"shared": "ids"}}], "the config has vocabulary fitted as 'ids:shared'"),
        ("user", [{"hash": {"buckets": 9}}], "the config has hash (buckets 9)"),
        ("user", [{"vocabulary": {"capacity": 4}}], "capacity: "),
        ("word", [{"vocabulary": {"min_count": 2, "capacity": 6}}], "the config has a capacity of 6, but"),
        ("word", {"from": "user", "operations": CHAINS["word"]}, "the config has read (field user, dtype int64)"),
        ("x", ["log1p", "min_max"], "the config has log1p, but"),
    ],
)
def test_a_change_that_would_alter_old_values_is_refused_by_key(series, tmp_path, feature, chain, message):
    with pytest.raises(recprep.ConfigError, match=re.escape(f"preprocess.features.{feature}: {message}")):
        run(config(series, 1, features=CHAINS | {feature: chain}), tmp_path, continue_from=series / "0")


def test_a_skipped_day_and_a_repeated_file_are_refused(series, tmp_path):
    with pytest.raises(recprep.ConfigError, match="leaves out 1 of the days"):
        run(config(series, 2), tmp_path, continue_from=series / "0")
    with pytest.raises(recprep.ConfigError, match="reads again"):
        run(config(series, 2, days=2), tmp_path, continue_from=series / "1")
    shutil.copy(series / "logs/2024/01/01/rows.csv", copy := tmp_path / "again.csv")
    with pytest.raises(recprep.DataError, match="again.csv was read by an earlier run"):
        job = config(series, 2) | {"explicit_date_inputs": None, "inputs": str(copy)}
        run(job, tmp_path / "out", continue_from=series / "2")
    with pytest.raises(recprep.ConfigError, match="another --output"):
        run(config(series, 1), series / "0", continue_from=series / "0", overwrite=True)


def test_days_that_were_fitted_apart_are_refused_by_feature(series, tmp_path):
    run(config(series, 1), tmp_path)
    with pytest.raises(recprep.DatasetError, match="disagree on 'user': .* has other ids for 2 of them"):
        recprep.arrays([series / "0", tmp_path], features=["user"])


def test_a_dataset_of_the_first_release_is_continued(tmp_path):
    case = ROOT / "tests" / "cases" / "version1"
    with tarfile.open(case / "datasets.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    job = yaml.safe_load((case / "columnar.yaml").read_text()) | {"negative_sampler": None, "splits": None}
    row = json.loads((case / "clicks.jsonl").read_text().splitlines()[0])
    (path := tmp_path / "new.jsonl").write_text("\n".join(json.dumps(row | each) for each in ({"user": -5}, {"id": 1})))
    run(job | {"inputs": str(path), "keep_state": True}, tmp_path / "next", continue_from=tmp_path / "columnar")
    old, new = (
        {token: id_ for token, (id_, _) in ids(tmp_path / name, "user").items()} for name in ("columnar", "next")
    )
    assert new == old | {-5: max(old.values()) + 1}
    assert sorted(read_all(tmp_path / "next")[0]["user"].ravel()) == [old[row["user"]], new[-5]]
