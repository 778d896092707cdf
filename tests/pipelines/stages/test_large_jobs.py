"""What only a large job does, with all its sizes made tiny."""

import errno
import gzip
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recprep
from benchmarks import scaled_job
from benchmarks.slow_store import SlowStore
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.job import output_folder
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.text import cutting
from recprep.pipelines.sources.text.rows import Dialect, read_rows
from recprep.pipelines.stages import phase
from recprep.pipelines.stages.fit import builtin, finish
from recprep.pipelines.stages.read import cuts, units
from recprep.pipelines.stages.shuffle import group, regroup
from tests.pipelines.runners.jobs import files, results
from tests.support import run, table_config

SHRUNK = 40_000


def on_a_bucket(count, workers=2, earlier=None):
    store = SlowStore()
    with store.in_use(), scaled_job.as_a_large_job(SHRUNK):
        config = scaled_job.write_logs(store, count, SHRUNK, users=300)
        for name, content in (earlier or {}).items():
            store.hold(f"{scaled_job.OUTPUT}/{name}", content)
        return scaled_job.run(config, workers, overwrite=True), files(scaled_job.OUTPUT)


@pytest.mark.long
def test_crews_pages_and_shared_moves_change_no_byte_and_leave_no_file(monkeypatch):
    _, old = on_a_bucket(3)
    plain, expected = on_a_bucket(30)
    monkeypatch.setattr(phase, "CREW", 4)
    monkeypatch.setattr(group, "FAN_IN", 3)
    monkeypatch.setattr(group, "_RUNS_A_PAGE", 2)
    monkeypatch.setattr(output_folder, "_SHARE", 2)
    spent, found = on_a_bucket(30, earlier=old)
    assert results(found) == results(expected) and spent.manifest.rows.written == 30 * 73
    assert {"deleting", "moving shards", "transform-round-2", "pass-1-thinned"} <= spent.tasks.keys()
    assert spent.serial["transform"].requests < plain.serial["transform"].requests


def test_a_damaged_record_in_a_whole_crew_is_done_again(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_MAX_FILES", 1)
    monkeypatch.setattr(phase, "CREW", 3)
    config = table_config(tmp_path / "in", {"id": np.arange(60)}, files=6, output={"shuffle": True})
    with monkeypatch.context() as patch, pytest.raises(recprep.RecprepError, match="power cut"):
        add_up = phase._add_up_crew

        def fail(job, each, crew):
            if each.name == "transform":
                raise OSError(errno.EIO, "power cut")
            add_up(job, each, crew)

        patch.setattr(phase, "_add_up_crew", fail)
        run(config, tmp_path / "out", workers=1)
    next(tmp_path.glob("out/_recprep_work/*/finished/transform/from-1/2")).write_bytes(b"")
    assert run(config, tmp_path / "out", workers=1).rows.written == 60


def rows_of(pieces, dialect):
    return [
        (rows.cells.text(row), rows.origins.ordinal[row], rows.origins.place[row])
        for piece in pieces
        for rows in read_rows([piece], dialect, 100)
        for row in range(len(rows.cells))
    ]


@given(
    st.lists(st.sampled_from(["a,b", "", '"x\ny,z\n",c', '"\n","\n"', 'q"q,1', '"""",', "é" * 40]), max_size=30),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(3, 90),
    st.sampled_from([0, 7, 1000]),
)
def test_stretches_that_are_scanned_apart_cut_between_the_same_rows(tmp_path_factory, lines, end, size, lead):
    (path := tmp_path_factory.mktemp("cut") / "rows.csv").write_bytes(end.join(["k,v", *lines]).encode())
    file, dialect = InputFile(str(path), path.stat().st_size, 0, ""), Dialect(header=True, quoted_by=",")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_LEAD_BYTES", lead)
        scanned = [cutting.scan_stretch(file, dialect, size, number) for number in range(-(-file.size // size))]
    pieces = cutting.cut_rows(file, dialect, size, scanned)
    assert pieces == cutting.cut_rows(file, dialect, size)
    assert rows_of(pieces, dialect) == rows_of([Piece(file)], dialect)


def test_large_files_are_shared_out_also_beside_many_others(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_MIN_BYTES", 1)
    random, logs, total = np.random.default_rng(0), tmp_path / "logs", 0
    logs.mkdir()
    for name, rows in {"plain.csv": 2000, "packed.csv.gz": 4000, **{f"{n}.csv": 200 for n in range(40)}}.items():
        text = "id,note\n" + "".join(f'{total + n},"{random.integers(10**9)}\n"\n' for n in range(rows))
        (logs / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
        total += rows
    monkeypatch.setattr(cuts, "cut_copy", copy := mock.Mock(wraps=cuts.cut_copy))
    monkeypatch.setattr(cuts, "scan_stretch", scan := mock.Mock(wraps=cuts.scan_stretch))
    config = {"inputs": str(logs), "input_fields": [{"input_name": "id", "input_type": "INT64"}]}
    run(config | {"output": {"shuffle": False}}, tmp_path / "out")
    ids = np.concatenate([features["id"] for features, _, _ in recprep.arrays(tmp_path / "out")])
    assert sorted(ids.ravel()) == list(range(total))
    assert "packed.csv.gz" in [call.args[1].key for call in copy.call_args_list]
    assert sum(call.args[0].key == "plain.csv" for call in scan.call_args_list) > 4


def vocabularies(folder):
    random = np.random.default_rng(0)
    columns = {name: [f"w{n}" for n in random.zipf(1.3, 2000)] for name in ("a", "b", "c")}
    chains = {"a": [{"vocabulary": {"top_k": 20}}], "b": ["vocabulary"], "c": [{"vocabulary": {"min_count": 2}}]}
    return columns, table_config(folder, columns, files=3, preprocess={"features": chains})


def test_vocabularies_are_thinned_and_finished_apart(tmp_path, monkeypatch):
    columns, config = vocabularies(tmp_path / "in")
    monkeypatch.setattr(builtin, "_PART_BYTES", 2000)
    monkeypatch.setattr(finish, "_TOKENS_A_FILE", 10)
    monkeypatch.setattr(regroup, "_SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(group, "FAN_IN", 3)
    manifest = run(config, tmp_path / "out")
    assert sum(name.endswith(".arrow") and "/fit/" in name for name in manifest.files) == 3
    for name, least, most in (("a", 1, 20), ("b", 1, None), ("c", 2, None)):
        ranked = sorted((-count, token) for token, count in Counter(columns[name]).items() if count >= least)
        assert recprep.vocabulary(tmp_path / "out", name)["token"].to_pylist() == [token for _, token in ranked[:most]]


def test_too_many_tokens_are_refused_before_a_vocabulary_is_collected(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_files, "MAX_TOKENS", 100)
    monkeypatch.setattr(finish, "_write", lambda *_: pytest.fail("it began to finish them"))
    with pytest.raises(recprep.DataError, match="may have 100. The largest is 'b"):
        run(vocabularies(tmp_path / "in")[1], tmp_path / "out")
