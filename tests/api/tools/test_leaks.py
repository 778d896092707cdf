"""Searches every byte of a dataset for the values that its config does not ask to store."""

import gzip
import json
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest

import recprep
from recprep.pipelines.dataset.checksums import checksums_of, write_checksums
from recprep.pipelines.job.config_file import load_config
from recprep.pipelines.job.spec import JobSpec
from tests import support
from tests.pipelines.report import logs

ROWS = 400
NAMES = ["hashed", "crossed", "partner", "listed", "paired", "dropped", "filtered", "key", "rare", "beyond", "binned"]


def secrets(shift=0):
    """Numbers that share no digits by chance. A third of each column is one value, and the rest occur once."""
    rows = np.where(np.arange(ROWS) % 3, np.arange(ROWS), ROWS + shift)
    return {name: 4_917_000_000_013 + 1_000_000_007 * number + 7919 * rows for number, name in enumerate(NAMES)}


def job(folder, kind, shift=0, **changes):
    columns = {name: values.astype(kind) for name, values in secrets(shift).items()}
    columns["listed"] = [[value] * (row % 4) for row, value in enumerate(columns["listed"].tolist())]
    columns["paired"] = pa.FixedSizeListArray.from_arrays(pa.array(np.repeat(columns["paired"], 2)), 2)
    columns["binned"] = secrets()["binned"]
    columns["hashed"] = pa.array(columns["hashed"], mask=np.arange(ROWS) % 7 == 0)
    hashed = [{"hash": {"buckets": 1000}}]
    preprocess = {
        "filter": [
            {"field": "filtered", "op": "not in", "value": columns["filtered"][1:3].tolist()},
            {"field": "key", "op": "!=", "value": columns["key"][4].item()},
        ],
        "features": {
            "hashed": ["fill", *hashed],
            "listed": [{"sequence": {"length": 2}}, *hashed],
            "paired": hashed,
            "crossed": [{"cross": {"with": "partner", "buckets": 1000}}],
            "rare": [{"vocabulary": {"min_count": 2, "oov_buckets": 5}}],
            "beyond": [{"vocabulary": {"top_k": 1}}],
            "bin": {"from": "binned", "operations": [{"bucketize": {"boundaries": [0]}}]},
        },
        "drop_features": ["partner", "dropped", "filtered", "key", "binned"],
    }
    splits = {"fractions": {"train": 0.8, "valid": 0.2}, "key": "key"}
    config = support.table_config(folder / "in", columns, preprocess=preprocess, splits=splits, key_fields="key")
    support.run(config | changes, folder / "out")
    return folder / "out"


def leaked(folder, numbers):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".html"]
    files += [(folder / "report.html").read_bytes().partition(b"<script>")[0]]  # The rest is the same in every page.
    data = b"".join(gzip.decompress(each) if each[:2] == b"\x1f\x8b" else each for each in files)
    varint = lambda number: support.example(x=number)[-7:]  # noqa: E731
    forms = (b"%d".__mod__, struct.Struct("<q").pack, struct.Struct(">q").pack, struct.Struct("<d").pack, varint)
    return {number for number in numbers if any(form(number) in data for form in forms)}


@pytest.fixture(scope="module", params=[str, int])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def hiding(kind, tmp_path_factory):
    return job(tmp_path_factory.mktemp("hiding"), kind)


def test_only_the_tokens_of_vocabularies_are_in_the_folder(hiding):
    columns = secrets()
    everything = set(np.concatenate(list(columns.values())).tolist())
    assert leaked(hiding, everything) == {columns["rare"][0], columns["beyond"][0]}
    assert logs.report(hiding)["features"]["rare"]["tokens"]["top"][0][0] == str(columns["rare"][0])


def test_verify_and_diff_still_see_such_features(hiding, kind, tmp_path, capsys):
    code, out, _ = logs.command(capsys, "verify", hiding)
    assert code == 0 and "ok      serving parity" in out

    later = job(tmp_path, kind, shift=1)
    found = json.loads(logs.command(capsys, "diff", hiding, later, "--json")[1])
    drifted = {each["name"] for each in found if each["kind"] == "drift"}
    assert drifted == {"hashed", "listed", "paired", "crossed", "rare", "beyond"}

    shutil.copytree(hiding / "serving", later / "serving", dirs_exist_ok=True)
    write_checksums(str(later), checksums_of({name: f"{later}/{name}" for name in recprep.manifest(later).files}))
    code, out, _ = logs.command(capsys, "verify", later)
    assert code == 1 and "FAILED  serving parity" in out


def test_columns_of_a_dropped_vector_and_partition_values_stay_out(tmp_path):
    numbers = secrets()["paired"]
    vector = pa.FixedSizeListArray.from_arrays(np.column_stack([numbers, np.arange(ROWS)]).ravel(), 2)
    config = support.table_config(tmp_path / "in" / f"user={numbers[1]}", {"vector": vector})
    config["input_fields"] += support.fields(user="INT64")
    table = [{"name": "second", "source_tensor": "vector", "index": 1}]
    preprocess = {"extract_features": {"extract_feature_table": table}, "drop_features": ["vector", "user"]}
    support.run(config | {"inputs": tmp_path / "in", "preprocess": preprocess}, tmp_path / "out")
    assert not leaked(tmp_path / "out", numbers.tolist())


def test_a_sampler_keeps_no_integer_id(tmp_path):
    columns = {name: secrets()[source][1:3] for name, source in (("user", "key"), ("item", "hashed"))}
    config = support.table_config(tmp_path / "in", columns)
    tables = dict.fromkeys(("input_path", "pos_edge_input_path"), config["inputs"])
    sampler = {"item_id_field": "item", "user_id_field": "user", "attr_fields": "item", "distribution": "uniform"}
    preprocess = {"features": {"item": {"hash": {"buckets": 9}}}, "drop_features": "user"}
    support.run(
        config | {"negative_sampler": tables | sampler | {"num_sample": 1}, "preprocess": preprocess}, tmp_path / "out"
    )
    assert not leaked(tmp_path / "out", np.concatenate(list(columns.values())).tolist())


def recorded_config(config):
    return JobSpec.of(config).record.config


def test_excluded_values_are_recorded_by_number_and_digest(monkeypatch):
    def recorded(value, op="not in"):
        condition = {"field": "user", "op": op, "value": value}
        config = {"inputs": "x", "input_fields": support.fields(user="STRING"), "preprocess": {"filter": condition}}
        return recorded_config(config)

    monkeypatch.setenv("ERASED", "u2")
    (first,), (other,) = (recorded(value)["preprocess"]["filter"] for value in (["u1", "u2"], ["u1", "u3"]))
    assert first["value"]["count"] == 2 and first["value"]["digest"] != other["value"]["digest"]
    assert recorded(["${ERASED}", "u1"])["preprocess"]["filter"] == first
    assert recorded("${ERASED}")["preprocess"]["filter"]["value"] == "${ERASED}"
    assert recorded(["u1"], "in")["preprocess"]["filter"][0]["value"] == ["u1"]
    with pytest.raises(recprep.ConfigError, match="'user' is from a manifest.* Put the values back"):
        load_config(recorded(["u1"]))


@pytest.mark.parametrize("steps", [{"drop_features": "user"}, {"features": {"user": {"hash": {"buckets": 9}}}}])
def test_no_value_of_a_hidden_field_is_recorded(steps):
    conditions = [{"field": "user", "op": "in", "value": ["secret"]}, {"field": "user", "value": "secret"}]
    field = {"input_name": "user", "ignore_val": "secret@a.example", "null_values": ["unknown"]}
    config = {"inputs": "x", "input_fields": [field, {"input_name": "other"}], "null_values": "secret@b.example"}
    recorded = recorded_config(config | {"preprocess": {"filter": conditions, **steps}})
    assert "secret" not in str(recorded) and "unknown" in str(recorded)
    with pytest.raises(recprep.ConfigError, match="is from a manifest"):
        load_config(recorded)


def test_a_recorded_config_means_what_the_original_did(tmp_path):
    (tmp_path / "steps.py").write_text("def any(labels): return labels['like']")
    config = {
        "inputs": "x",
        "input_fields": support.fields(**{"a[1-3]": "FLOAT", "like": "INT64"}),
        "tasks": {"like": {"neg_downsampling_rate": 0.5}, "any": {"derive": f"{tmp_path}/steps.py:any"}},
        "preprocess": {"features": {"b[1-3]": {"from": "a[1-3]", "operations": "log1p"}}},
    }
    again = load_config(json.loads(json.dumps(recorded_config(config)))).config
    assert [chain.source for chain in again.preprocess.features.values()] == [["a1"], ["a2"], ["a3"]]
    assert again.tasks["any"].model_fields_set == {"derive"}
