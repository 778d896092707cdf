import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from recprep import transforms
from recprep.tools.fit import fit_of
from recprep.transforms.core.step import SPLIT
from tests import support

START = 1_700_000_000_000


def through(transform, batch, tmp_path):
    path = tmp_path / "out.pickle"
    with beam.Pipeline(FnApiRunner()) as pipeline:
        results = transform(pipeline | beam.Create([batch]))
        _ = results | beam.Map(lambda rows: path.write_bytes(pickle.dumps(rows)))
    return pickle.loads(path.read_bytes())


def test_all_six_in_a_users_pipeline(tmp_path):
    count = 2000
    np.save(tmp_path / "mask.npy", [1, 0, 1])
    batch = pa.record_batch(
        {
            "id": pa.array(range(count), pa.int32()),
            "fav": pa.array([1, 1, None, 0] * (count // 4), pa.int8()),
            "served": [START] * count,
            "seen": [START + 1] * count,
            "fav_at": [START + 5, START + 4 * 3_600_000, None, None] * (count // 4),
            "x": pa.array([[1.75, 9, 3.5, 9]] * count, pa.list_(pa.float64())),
            "note": [{"passes": "through"}] * count,
        }
    )

    def steps(batches):
        return (
            batches
            | transforms.RectifyLabels(
                served_timestamp_field="served",
                impressed_timestamp_field="seen",
                label_to_engaged_timestamp_field={"fav": "fav_at"},
            )
            | transforms.DownsampleNegatives(tasks=["fav"], key_fields=["id"], batch_multiplier=3)
            | transforms.MaskMantissa(features={"x": 22})
            | transforms.TruncateAndSlice(features={"x": {"truncation": 3, "mask_path": tmp_path / "mask.npy"}})
            | transforms.Downcast(features={"x": "bfloat16"})
            | transforms.ExtractFeatures(extract_feature_table=[{"name": "y", "source_tensor": "x", "index": 1}])
        )

    table = through(steps, batch, tmp_path)
    rows = table.to_pylist()
    assert [row["id"] for row in rows if row["fav"]] == list(range(0, count, 4))
    assert {(row["fav"], row["weight/fav"]) for row in rows} == {(1, 1.0), (0, 3.0)}
    assert abs(len(rows) - 1000) < 80
    assert (rows[0]["x"], rows[0]["y"], rows[0]["note"]) == ([0x3FC0, 0x4040], 0x4040, {"passes": "through"})
    assert table.schema.field("y").metadata == {b"recprep.dtype": b"bfloat16"}


def test_nulls_stay_null_through_masking(tmp_path):
    batch = pa.record_batch({"x": pa.array([1.75, None], pa.float32())})
    masked = through(lambda rows: rows | transforms.MaskMantissa(features={"x": 22}), batch, tmp_path)
    assert masked["x"].to_pylist() == [1.5, None]


def test_a_bad_row_or_option_raises(tmp_path):
    with pytest.raises(Exception, match="row 1 of a batch, feature 'x': 300 does not fit in uint8"):
        through(
            lambda rows: rows | transforms.Downcast(features={"x": "uint8"}), pa.record_batch({"x": [1, 300]}), tmp_path
        )
    with pytest.raises(ValueError, match="Did you mean 'features'"):
        transforms.Downcast(feature={"x": "uint8"})


def test_row_and_feature_steps_give_what_a_job_stores(tmp_path):
    (tmp_path / "steps.py").write_text("def never(labels):\n    return 1 - labels['label']\n")
    numbers = np.arange(200)
    columns = {
        "id": numbers,
        "label": numbers % 3 // 2,
        "at": 1_700_000_000.0 + numbers,
        "price": pa.array(numbers / 4, mask=numbers % 7 == 0),
        "seen": [[f"i{number % 5}", "none"] for number in numbers],
    }
    condition, splits = (
        {"field": "at", "op": "<", "value": 1_700_000_150.0},
        {"key": "id", "fractions": {"train": 0.7, "valid": 0.3}},
    )
    tasks = {"label": {"neg_downsampling_rate": 0.25}, "never": {"derive": f"{tmp_path}/steps.py:never"}}
    chains = {"price": ["log1p", "z_score"], "seen": ["vocabulary", {"sequence": {"length": 3, "mask": "real"}}]}
    config = support.table_config(tmp_path / "in", columns, tasks=tasks, splits=splits, seed=5)
    config["input_fields"][3]["default_val"], config["input_fields"][4]["ignore_val"] = 2, "none"
    support.run(config | {"preprocess": {"filter": condition, "features": chains}}, tmp_path / "out")

    def steps(batches):
        parts = batches | transforms.FilterRows(condition) | transforms.SplitRows(**splits, seed=5)
        return (
            parts["valid"]
            | transforms.UseDefaults(default_val={"price": 2}, ignore_val={"seen": "none"})
            | transforms.CheckLabels(tasks=["label"])
            | transforms.WeighRows(tasks={"label": tasks["label"]})
            | transforms.ComputeLabels(tasks=tasks)
            | transforms.ApplyOperations(features=chains, fit=fit_of(tmp_path / "out"))
        )

    table = through(steps, pa.record_batch(columns), tmp_path)
    features, labels, weights = support.read_all(tmp_path / "out", "valid")
    assert 30 < len(table) < 60 and SPLIT not in table.column_names
    assert table["real"].type.value_type == pa.bool_()
    for name, stored in (features | labels | {"weight/label": weights["label"]}).items():
        if name != "at":
            np.testing.assert_array_equal(np.ravel(table[name].to_pylist()), np.ravel(stored), name)


def test_timestamps_are_milliseconds(tmp_path):
    batch = pa.record_batch({"at": pa.array([START * 1000 - 1, START * 1000], pa.timestamp("us"))})
    split = transforms.SplitRows(time="at", until={"old": START, "new": None})
    assert through(lambda rows: (rows | split)["new"], batch, tmp_path) == batch[1:]


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (transforms.ApplyOperations(features={"x": "z_score"}), "'x' must be fitted"),
        (transforms.CheckLabels(tasks=["x"]), "row 1 of a batch, feature 'x': the label is absent"),
    ],
)
def test_what_cannot_be_right_raises(tmp_path, transform, words):
    with pytest.raises(Exception, match=words):
        through(lambda rows: rows | transform, pa.record_batch({"x": [1, None]}), tmp_path)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (pa.array([2**63 + 1, 1], pa.uint64()), 2**63 + 1),
        (pa.array(["a", "b"]).dictionary_encode(), "a"),
        # Both are 01:30 in New York, on the night when its clocks go back.
        (pa.array([1_730_611_800_000, 1_730_615_400_000], pa.timestamp("ms", "America/New_York")), 1_730_611_800_000),
    ],
)
def test_a_step_takes_the_types_that_a_job_does(tmp_path, column, value):
    batch, keep = pa.record_batch({"a": column}), transforms.FilterRows({"field": "a", "op": "==", "value": value})
    assert through(lambda rows: rows | keep, batch, tmp_path) == batch[:1]
