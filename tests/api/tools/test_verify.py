import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

import recprep
from recprep.pipelines.dataset.checksums import checksums_of, write_checksums
from tests import support
from tests.pipelines.report import logs


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_sound_dataset_passes(dataset, capsys):
    code, out, _ = logs.command(capsys, "verify", dataset)
    assert (code, [line.split()[0] for line in out.splitlines()]) == (0, ["ok"] * 3)


def test_kept_rows_hold_only_what_serving_reads(dataset):
    kept = pa.ipc.open_stream((dataset / "verify/rows.arrow").read_bytes()).read_all()
    assert set(kept.column_names) == logs.columns(3).keys() - {"day", "like", "reply", "seen", "liked_at"}
    assert len(kept) == 16


def test_every_damaged_file_is_named(copy, capsys):
    manifest = recprep.manifest(copy)
    flipped = [manifest.splits["train"].shards[0].path, "transform/fit/pass-1.arrow"]
    for name in flipped:
        data = bytearray((copy / name).read_bytes())
        data[len(data) // 2] ^= 1
        (copy / name).write_bytes(data)
    (copy / (cut := manifest.splits["valid"].shards[0].path)).write_bytes(b"x")
    (copy / "serving/saved_model.pb").unlink()
    code, out, err = logs.command(capsys, "verify", copy)
    assert code == 1 and "rerun the job" in err and out.count("FAILED") == 4
    for words in (
        *(f"{name} fails its checksum" for name in flipped),
        f"{cut} has 1 bytes",
        "saved_model.pb is missing",
    ):
        assert words in out


def test_wrong_counts_are_found(copy, capsys):
    def edit(manifest):
        manifest["splits"]["valid"]["shards"][0]["rows"] += 1
        manifest["splits"]["valid"]["rows"] += 1

    edit_manifest(copy, edit)
    next((copy / "rejects").iterdir()).write_text("")
    code, out, _ = logs.command(capsys, "verify", copy)
    shard = recprep.manifest(copy).splits["valid"].shards[0].path
    lines = [line for line in out.splitlines() if line.startswith("FAILED  counts")]
    assert code == 1 and len(lines) == 3
    assert "rows written" in lines[0] and shard in lines[1] and len(lines[1]) < 400 and "rejects/" in lines[2]


def test_a_serving_graph_of_another_fit_is_found(tmp_path, capsys):
    for name, shift in (("a", 0), ("b", 5)):
        columns = {"id": np.arange(100), "x": np.arange(100.0) + shift, "tags": [["a"] * (n % 3) for n in range(100)]}
        config = support.table_config(tmp_path / f"{name}-in", columns, preprocess={"features": {"x": ["z_score"]}})
        support.run(config | {"output": {"layout": "columnar"}}, tmp_path / name)
    assert logs.command(capsys, "verify", tmp_path / "a")[0] == 0
    shutil.copytree(tmp_path / "b/serving", tmp_path / "a/serving", dirs_exist_ok=True)
    write_checksums(
        str(tmp_path / "a"),
        checksums_of({name: f"{tmp_path}/a/{name}" for name in recprep.manifest(tmp_path / "a").files}),
    )
    code, out, _ = logs.command(capsys, "verify", tmp_path / "a")
    assert code == 1 and "FAILED  serving parity" in out and "differs in 'x'" in out


def test_a_run_whose_features_depend_on_the_batch_is_not_committed(tmp_path):
    (tmp_path / "steps.py").write_text(
        "import tensorflow as tf\ndef centre(given):\n    return {'x': given['x'] - tf.reduce_mean(given['x'])}\n"
    )
    preprocess = {"preprocessing_fn": f"{tmp_path}/steps.py:centre"}
    config = support.table_config(tmp_path / "in", {"x": np.arange(50.0) ** 2}, preprocess=preprocess)
    with pytest.raises(recprep.DataError, match="Serving parity: .* another 'x' .* their own row alone"):
        support.run(config, tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()
