import json

import numpy as np
import pyarrow as pa
import pytest

from tests import support
from tests.pipelines.report import logs

ROWS = 8000


def day(folder, seed, drifted=False, **changes):
    random = np.random.default_rng(seed)
    vector = random.standard_normal((ROWS, 100)).astype(np.float32) * (random.random((ROWS, 100)) < 0.3)
    vector[:, 41] += drifted
    columns = {
        "label": (random.random(ROWS) < 0.1 + 0.05 * drifted).astype(int),
        "scaled": random.standard_normal(ROWS) + drifted,
        "gaps": pa.array(random.random(ROWS), mask=random.random(ROWS) < 0.1 + 0.3 * drifted),
        "word": (random.zipf(1.5, ROWS) + drifted).astype(str),
        "vector": pa.FixedSizeListArray.from_arrays(vector.reshape(-1), 100),
        "rare": pa.array(random.random(ROWS), mask=random.random(ROWS) < 0.995),
        "steady": random.poisson(2, ROWS),
    } | changes
    preprocess = {"features": {"scaled": ["z_score"], "word": [{"hash": {"buckets": 100}}]}}
    columns = {name: values for name, values in columns.items() if values is not None}
    support.run(support.table_config(folder / "in", columns, preprocess=preprocess), folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    return day(tmp_path_factory.mktemp("monday"), 0)


def changes(capsys, *arguments):
    code, out, _ = logs.command(capsys, "diff", "--json", *arguments)
    return code, {(each["kind"], each["name"]): each["detail"] for each in json.loads(out)[::-1]}


def test_sampling_noise_is_not_drift(monday, tmp_path, capsys):
    tuesday = day(tmp_path, 1)
    code, found = changes(capsys, monday, tuesday, "--threshold", 0)
    assert (code, list(found)) == (0, [("note", "fit")])
    assert "No schema change and no drift" in logs.command(capsys, "diff", monday, tuesday)[1]


def test_each_kind_of_drift(monday, tmp_path, capsys):
    tuesday = day(tmp_path, 1, drifted=True)
    code, found = changes(capsys, monday, tuesday)
    expected = {
        "label": "positive rate",
        "scaled": "moved by 0.3",
        "gaps": "missing",
        "word": "tokens",
        "vector": "(s) 41",
    }
    assert code == 3 and {name for kind, name in found if kind == "drift"} == expected.keys()
    for name, words in expected.items():
        assert words in found["drift", name]
    assert changes(capsys, monday, tuesday, *(f"--ignore={name}" for name in expected))[0] == 0
    assert changes(capsys, monday, tuesday, "--threshold", 0.9)[0] == 0


def test_schema_changes(monday, tmp_path, capsys):
    code, found = changes(capsys, monday, day(tmp_path, 0, gaps=None, steady=np.ones(ROWS), new=np.arange(ROWS)))
    assert code == 4
    assert {name: detail for (kind, name), detail in found.items() if kind == "schema"} == {
        "gaps": "feature removed",
        "steady": "int64[batch, 1] -> float32[batch, 1]",
        "new": "feature added, int64[batch, 1]",
    }


def test_a_missing_report_is_an_error_and_not_drift(dataset, copy, capsys):
    (copy / "report.json").unlink()
    code, _, err = logs.command(capsys, "diff", dataset, copy)
    assert code == 1 and "report.json is missing" in err


def test_a_misspelt_ignore_is_noted(monday, capsys):
    code, found = changes(capsys, monday, monday, "--ignore=wrod", "--ignore=label")
    assert code == 0 and list(found) == [("note", "wrod")] and "Did you mean 'word'" in found["note", "wrod"]


def test_ids_that_mean_something_else_are_a_schema_change(tmp_path, capsys):
    def dataset(name, words, chains, **columns):
        columns = dict.fromkeys(("grown", "moved", "lost", "hashed"), words) | columns
        chains = dict.fromkeys(("grown", "moved", "lost"), ("vocabulary",)) | chains
        chains |= {"retyped": [{"hash": {"buckets": 9}}], "fitted": [{"bucketize": {"quantiles": 2}}]}
        support.run(
            support.table_config(tmp_path / name, columns, preprocess={"features": chains}), tmp_path / f"{name}.out"
        )
        return tmp_path / f"{name}.out"

    words, numbers = list("aaabbc"), np.arange(6)
    chains = {"hashed": [{"hash": {"buckets": 9}}], "fixed": [{"bucketize": {"boundaries": [2]}}], "scaled": "z_score"}
    first = dataset(
        "a", words, chains, retyped=numbers, fitted=numbers, fixed=numbers, scaled=numbers, logged=numbers / 2
    )
    chains |= {"hashed": [{"hash": {"buckets": 10}}], "fixed": [{"bucketize": {"boundaries": [3]}}], "logged": "log1p"}
    chains |= {"grown": [{"vocabulary": {"top_k": 99}}]}
    tokens = {"grown": list("aabbcd"), "moved": list("bbbaac"), "lost": list("aaabbb"), "retyped": numbers.astype(str)}
    second = dataset(
        "b", words, chains, **tokens, fitted=numbers + 1, fixed=numbers, scaled=numbers + 1, logged=numbers / 2
    )
    code, found = changes(capsys, first, second)
    assert code == 4 and {name: detail for (kind, name), detail in found.items() if kind == "schema"} == {
        "moved": "3 tokens -> other ids for 2 of them",
        "lost": "3 tokens -> other ids for 1 of them",
        "hashed": "hash (buckets 9) -> hash (buckets 10)",
        "fixed": "bucketize (boundaries [2.0]) -> bucketize (boundaries [3.0])",
        "logged": "read (field logged, dtype float32) -> log1p",
        "fitted": "its own fit -> one with other boundaries",
        "retyped": "read (field retyped, dtype int64) -> read (field retyped, dtype bytes)",
    }
