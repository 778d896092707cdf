import collections

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recprep
from recprep.pipelines.report import observe
from recprep.pipelines.report.periods import period_of
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.stages.read import units
from recprep.schemas.inputs import Table
from tests import support
from tests.pipelines.report import logs


@pytest.fixture(scope="module")
def rows(dataset):
    """The logs, with each row's fate worked out from the ids in the shards."""
    table = pa.table(logs.columns()).to_pandas()
    table["split"] = np.where(table.index < logs.ROWS * 3 // 4, "train", "valid")
    written = np.concatenate([support.read_all(dataset, split)[0]["id"][:, 0] for split in ("train", "valid")])
    table["delay"] = np.fmax(table.liked_at - table.served, 1000)
    table["rectified"] = table.like * (table.delay < 3 * logs.HOUR)
    table["fate"] = np.select([~table.keep, table.id.isin(written)], ["filtered", "written"], "sampled_out")
    lines = pd.concat(pd.read_json(path, lines=True) for path in (dataset / "rejects").iterdir())
    for path, row in zip(lines.file, lines.row, strict=True):
        day = next(number for number, name in enumerate(logs.DAYS) if name in path)
        table.loc[table.index[table.day == day][row - 1], "fate"] = "rejected"
    assert (table.small[table.fate == "rejected"] == 300).all()
    return table


def fates(rows):
    counts = collections.Counter(rows.fate)
    names = (
        "written",
        "sampled_out",
        "filtered",
        "rejected",
        "pending",
        "unlabelled",
        "merged",
        "duplicates",
        "resumed",
    )
    return {"read": len(rows)} | {fate: counts[fate] for fate in names}


def test_rows_by_day_and_split(dataset, rows):
    report = logs.report(dataset)
    assert rows.fate.nunique() == 4
    assert report["rows"] == fates(rows)
    assert report["rows_by_period"] == {logs.DAYS[n].replace("/", "-"): fates(part) for n, part in rows.groupby("day")}
    splits = rows.split.where(rows.fate != "rejected", "")
    assert report["rows_by_split"] == {split: fates(part) for split, part in rows.groupby(splits)}
    assert report["rejected_by_reason"] == {"does not fit in uint8": fates(rows)["rejected"]}


@pytest.mark.parametrize("split", ["train", "valid"])
def test_positive_rates(dataset, rows, split):
    good = rows[(rows.split == split) & rows.fate.isin(["written", "sampled_out"])]
    _, labels, weights = support.read_all(dataset, split)
    found = logs.report(dataset)["tasks"][split]["like"]
    assert found["logged"] == pytest.approx(good.like.mean())
    assert found["rectified"] == pytest.approx(good.rectified.mean())
    assert found["downsampled"] == pytest.approx(labels["like"].mean())
    assert found["weighted"] == pytest.approx(np.average(labels["like"][:, 0], weights=weights["like"]))


def test_delays_tell_what_any_window_would_keep(dataset, rows):
    found = logs.report(dataset)["delays"]
    delays = rows.delay[(rows.like == 1) & rows.fate.isin(["written", "sampled_out"])]
    assert found["window_hours"] in found["hours"]
    assert found["within"] == {"like": [*((delays < hours * logs.HOUR).sum() for hours in found["hours"]), len(delays)]}


def test_features(dataset, rows):
    """These logs are small enough for the sample to hold every written row."""
    report, written = logs.report(dataset), rows[rows.fate == "written"]
    features = report["features"]
    assert report["sampled_rows"] == len(written)
    assert list(features) == list(recprep.manifest(dataset).schema.features)
    assert features["age"]["missing"] == pytest.approx(rows.age[rows.fate != "rejected"].isna().mean())
    assert features["ratio"]["missing"] == pytest.approx(np.isinf(rows.ratio[rows.fate != "rejected"]).mean())
    assert features["ratio"]["stored"]["max"] < 1
    age = features["age"]["read"]
    assert [age["min"], age["max"], age["mean"]] == pytest.approx(written.age.agg(["min", "max", "mean"]), rel=1e-5)
    assert features["age"]["stored"]["mean"] == pytest.approx(0, abs=0.1)
    assert features["small"]["stored"]["histogram"]["counts"] == np.bincount(written.small).tolist()
    assert features["history"]["stored"]["mean"] == pytest.approx(np.concatenate([*written.history]).mean(), rel=1e-5)
    assert features["vector"]["columns"]["constant"] == 1
    assert (features["third"]["field"], features["third"]["stored"]["min"]) == ("vector", 7)

    counts = written.word.value_counts(normalize=True)
    assert features["word"]["tokens"]["distinct"] == len(counts)
    assert dict(features["word"]["tokens"]["top"][:3]) == pytest.approx(counts[:3].to_dict(), abs=1e-4)
    fitted = rows.word[(rows.split == "train") & rows.keep].value_counts()
    unknown = ~written.word.dropna().isin(fitted.index[fitted >= 3])
    assert features["word"]["out_of_vocabulary"] == pytest.approx(
        unknown.groupby(rows.split).mean().to_dict(), abs=1e-4
    )


def test_precision(dataset, rows):
    written = rows[rows.fate == "written"]
    vector, embedding = np.stack(written.vector)[:, :5], np.stack(written.embedding)
    pairs = {
        "vector": (vector, vector.astype(ml_dtypes.bfloat16).astype(np.float32)),
        "embedding": (embedding, (embedding.view(np.uint32) >> 14 << 14).view(np.float32)),
    }
    found = {each["feature"]: each for each in logs.report(dataset)["precision"]}
    assert found.keys() == {"small", *pairs}
    assert found["small"]["largest_error"] == 0
    for name, (before, after) in pairs.items():
        errors = np.abs(after - before)
        assert found[name]["largest_error"] == pytest.approx(errors.max(), rel=1e-3)
        assert found[name]["largest_relative_error"] == pytest.approx((errors / np.abs(before)).max(), rel=1e-3)
        assert found[name]["typical_error"] == pytest.approx(np.median(errors), rel=0.05)


@pytest.mark.parametrize("output", [{}, {"layout": "columnar", "compression": "none"}, {"layout": "parquet"}])
def test_bytes_are_those_of_real_shards(tmp_path, output):
    values = np.random.default_rng(0).standard_normal((2, 1000 * 64)).astype(np.float32)
    columns = {name: pa.FixedSizeListArray.from_arrays(each, 64) for name, each in zip("ab", values, strict=True)}
    config = support.table_config(tmp_path / "in", columns, output=output)
    lossy = {"downcast": {"features": {"a": "float16"}}, "mask_mantissa": {"features": {"b": 16}}}
    before = support.run(config, tmp_path / "exact").shard_bytes / 1000
    after = support.run(config | {"preprocess": lossy}, tmp_path / "lossy").shard_bytes / 1000
    saved = sum(each["bytes_saved_a_row"] for each in logs.report(tmp_path / "lossy")["precision"])
    assert saved == pytest.approx(before - after, rel=0.1)
    assert logs.report(tmp_path / "exact")["features"]["a"]["bytes_a_row"] == pytest.approx(before / 2, rel=0.05)


def test_the_sample_is_bounded_spread_and_independent_of_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(observe, "SAMPLED_UNITS", 20)
    monkeypatch.setattr(observe, "_MOST_ROWS", 1000)
    config = support.table_config(tmp_path / "in", {"x": np.arange(40_000, dtype=np.float32)}, files=40)
    monkeypatch.setattr(units, "_MAX_BYTES", (tmp_path / "in/000.parquet").stat().st_size)
    reports = []
    for workers in (1, 3):
        support.run(config, tmp_path / str(workers), workers=workers)
        reports.append(logs.report(tmp_path / str(workers)) | {"seconds": None})
    assert reports[0] == reports[1]
    assert 600 < reports[0]["sampled_rows"] < 1400
    assert (
        np.abs(np.array(reports[0]["features"]["x"]["stored"]["quantiles"]) - np.arange(500, 40_000, 1000)).max()
        < 10_000
    )


def test_values_can_be_left_out(tmp_path, capsys):
    columns = {"email": ["ada@example.org"] * 50, "user": np.full(50, 987_654_321), "x": np.ones(50)}
    support.run(support.table_config(tmp_path / "in", columns, report={"include_values": False}), tmp_path / "out")
    for path in (tmp_path / "out").rglob("*"):
        if path.is_file() and path.parent.name != "train":
            assert b"ada@" not in path.read_bytes() and b"987654" not in path.read_bytes(), path
    assert logs.report(tmp_path / "out")["parity_rows"] > 0
    code, out, _ = logs.command(capsys, "verify", tmp_path / "out")
    assert code == 0 and "skipped serving parity: the config leaves values out" in out


@pytest.mark.parametrize(
    ("key", "period"),
    [
        ("year=2024/month=03/day=09/hour=07/a.parquet", "2024-03-09 07h"),
        ("2024/03/09/17/0.gz", "2024-03-09 17h"),
        ("dt=20240309/0.gz", "2024-03-09"),
        ("clicks-2024-03-09.csv", "2024-03-09"),
        ("2024/03/09/17.csv", "2024-03-09"),
        ("eu/part-0-ab20240309cd.parquet", "eu"),
    ],
)
def test_periods_in_paths(key, period):
    assert (
        period_of(InputFile(f"/logs/{key}", 1, 0, key), Table(inputs="/logs", input_fields=support.fields(x="FLOAT")))
        == period
    )
