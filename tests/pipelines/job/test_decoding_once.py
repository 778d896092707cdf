"""Repeated values travel as codes, and a costly input is decoded once. Neither changes a result."""

import os
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import recprep
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.sources import open_source, tables
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.text.source import TextSource
from recprep.pipelines.stages import transform
from recprep.pipelines.stages.join.broadcast import HeldTable
from recprep.schemas.inputs import Table
from recprep.transforms.core.coded import Coded
from tests.pipelines.sources.reading import listed
from tests.support import fields, read_all, run, shard_bytes

ROWS = 20_000
CHAINS = {"x": ["log1p", "z_score"], "few": ["vocabulary"], "all": ["vocabulary"], "long": [{"vocabulary": {}}]}


@pytest.fixture(scope="module")
def rows():
    dice = np.random.default_rng(0)
    few = dice.zipf(1.5, ROWS) % 300
    return pa.table(
        {
            "x": pa.array(dice.integers(50, size=ROWS), mask=dice.random(ROWS) < 0.1),
            "few": pa.array(few.astype(str), mask=dice.random(ROWS) < 0.1),
            "all": dice.permutation(ROWS).astype(str),
            "long": [f"a token of more than eight bytes, {each}" for each in few % 7],
        }
    )


def config(path):
    declared = fields(x="FLOAT", few="STRING", all="STRING", long="STRING")
    steps = {"features": CHAINS}
    return {"inputs": str(path), "input_fields": declared, "preprocess": steps, "output": {"shuffle": False}}


def assert_prepared(folder, rows):
    [(features, _, _)] = recprep.arrays(folder, batch_size=ROWS, shuffle=False)
    logs = np.log1p(rows["x"].to_numpy())
    wanted = np.nan_to_num((logs - np.nanmean(logs)) / np.nanstd(logs))
    np.testing.assert_allclose(features["x"].ravel(), wanted, atol=1e-6)
    for name in ("few", "all", "long"):
        tokens = rows[name].to_pylist()
        ranked = sorted((-count, token) for token, count in Counter(filter(None, tokens)).items())
        ids = {None: 1} | {token: number for number, (_, token) in enumerate(ranked, 3)}
        assert features[name].ravel().tolist() == [ids[token] for token in tokens]


def test_a_csv_file_is_parsed_once(tmp_path, monkeypatch, rows):
    pyarrow.csv.write_csv(rows, tmp_path / "log.csv")
    parsed, chunk = [], TextSource.chunk
    monkeypatch.setattr(TextSource, "chunk", lambda self, text: parsed.append(len(text.cells)) or chunk(self, text))
    run(config(tmp_path / "log.csv"), tmp_path / "out")
    assert ROWS <= sum(parsed) < 2 * ROWS
    assert_prepared(tmp_path / "out", rows)


def test_parquets_dictionaries_are_read_as_codes(tmp_path, rows):
    pq.write_table(rows, path := tmp_path / "log.parquet", row_group_size=9000, use_dictionary=["few", "long"])
    declared = Table.parse({"inputs": str(path), "input_fields": fields(few="STRING", all="STRING", long="STRING")})
    files = listed(path)
    source = open_source(declared, {each.name: each for each in declared.declared_fields()}, files)
    held = next(source.read([Piece(files[0])])).held(["few", "all", "long"])
    assert [name for name, column in held.items() if isinstance(column, Coded)] == ["few", "long"]
    run(config(path), tmp_path / "out")
    assert_prepared(tmp_path / "out", rows)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_texts_that_are_only_stored_do_not_travel_as_codes(tmp_path, rows, suffix):
    (pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(rows, path := tmp_path / f"log.{suffix}")
    plan = JobSpec.of(config(path) | {"preprocess": {"features": {"few": ["vocabulary"]}}}, None).plan
    files = listed(path)
    held = next(open_source(plan.config.input, plan.source_fields, files).read([Piece(files[0])])).held(["few", "long"])
    assert [name for name, column in held.items() if isinstance(column, Coded)] == ["few"]


@pytest.mark.parametrize("odd", [[], ["NA"], [None]])
def test_lists_that_travel_as_codes_give_the_same_shards(tmp_path, odd):
    dice = np.random.default_rng(0)
    lists = [None if n % 9 == 0 else [f"i{each}" for each in dice.integers(50, size=n % 4)] for n in range(9000)]
    log = pa.table({"n": range(9001), "history": [*lists, ["i1", *odd]]})
    pq.write_table(pa.table({"item": [f"i{n}" for n in range(40)], "shop": range(40)}), tmp_path / "items.parquet")
    job = {
        "input_fields": [*fields(n="INT64"), {"input_name": "history", "input_dim": -1}],
        "null_values": ["NA"],
        "tables": {
            "items": {"inputs": str(tmp_path / "items.parquet"), "input_fields": fields(item="STRING", shop="INT64")}
        },
        "joins": [{"table": "items", "by": {"history": "item"}, "fields": ["shop"]}],
        "preprocess": {
            "filter": [{"field": "n", "op": "!=", "value": 77}],
            "features": {"history": ["vocabulary"], "seen": {"expression": "'i1' in history"}},
        },
        "output": {"shuffle": False},
    }
    manifests = []
    for is_coded in (True, False):
        pq.write_table(log, path := tmp_path / f"{is_coded}.parquet", use_dictionary=is_coded)
        manifests.append(run(job | {"inputs": str(path)}, tmp_path / str(is_coded)))
    assert shard_bytes(tmp_path / "True") == shard_bytes(tmp_path / "False")
    assert manifests[0].absent == manifests[1].absent and manifests[0].absent["history"] == 1000


@pytest.mark.parametrize("rule", [{}, {"ignore_val": "i3"}, {"ignore_val": "in no list"}, {"default_val": "i4"}])
def test_what_is_computed_for_each_value_of_coded_lists_is_what_each_entry_would_get(tmp_path, rule):
    dice = np.random.default_rng(0)
    lists = [None if n % 9 == 0 else [f"i{each}" for each in dice.integers(50, size=n % 6)] for n in range(9000)]
    log = pa.table({"n": range(9000), "item": [f"i{n % 30}" for n in range(9000)], "history": lists, "tags": lists})
    features = {
        "item": ["vocabulary"],
        "history": [{"vocabulary": {"of": "item"}}],
        "recent": {"from": "history", "operations": [{"hash": {"buckets": 7}}, {"sequence": {"length": 3}}]},
        "pairs": {"from": "history", "operations": [{"cross": {"with": "item", "buckets": 99}}]},
        "gaps": {"from": "history", "operations": ["is_missing"]},
        "times": {"expression": "count(history == item) + len(tags)"},
        "tags": [{"fill": "none"}, {"vocabulary": {"top_k": 9, "oov_buckets": 3}}],
    }
    declared = [
        *fields(n="INT64", item="STRING", tags=("STRING", -1)),
        {"input_name": "history", "input_dim": -1} | rule,
    ]
    job = {"input_fields": declared, "key_fields": ["n"], "preprocess": {"features": features}}
    for is_coded in (True, False):
        pq.write_table(log, path := tmp_path / f"{is_coded}.parquet", use_dictionary=is_coded)
        run(job | {"inputs": str(path)}, tmp_path / str(is_coded))
    assert shard_bytes(tmp_path / "True") == shard_bytes(tmp_path / "False")


@pytest.mark.parametrize(("tolerant", "passes"), [(False, 1), (True, 2)])
def test_a_fit_decodes_and_joins_only_what_it_needs(tmp_path, monkeypatch, tolerant, passes):
    (tmp_path / "logs").mkdir()
    pq.write_table(pa.table({"item": [1, 2], "price": [1.0, 3.0], "prices": [5.0, 6.0]}), tmp_path / "logs/a.parquet")
    pq.write_table(pa.table({"item": [3], "prices": [7.0]}), tmp_path / "logs/b.parquet")
    pq.write_table(pa.table({"item": [1, 3], "shop": [8, 9]}), tmp_path / "items.parquet")
    job = {
        "inputs": str(tmp_path / "logs"),
        "input_fields": [
            *fields(item="INT64", prices="FLOAT"),
            {"input_name": "price", "input_type": "FLOAT", "default_val": "5"},
        ],
        "tables": {
            "items": {"inputs": str(tmp_path / "items.parquet"), "input_fields": fields(item="INT64", shop="INT64")}
        },
        "joins": [{"table": "items", "by": "item", "fields": ["shop"]}],
        "preprocess": {"features": {"price": ["min_max"]}},
        "ignore_data_errors": tolerant,
        "output": {"shuffle": False},
    }
    decoded, conform_all, joined, find = Counter(), tables.conform_all, [], HeldTable.find
    monkeypatch.setattr(
        tables, "conform_all", lambda given, *rest: decoded.update(list(given)) or conform_all(given, *rest)
    )
    monkeypatch.setattr(HeldTable, "find", lambda self, chunk: joined.append(len(chunk)) or find(self, chunk))
    run(job, tmp_path / "out")
    features, _, _ = read_all(tmp_path / "out")
    assert (features["price"].ravel().tolist(), features["shop"].ravel().tolist()) == ([0, 0.5, 1], [8, 0, 9])
    assert (decoded["price"], decoded["prices"], sum(joined)) == (2 * 2, 2 * passes, 3)


def test_each_row_with_a_bad_repeated_value_is_set_aside(tmp_path):
    (log := tmp_path / "log.csv").write_text("x\n" + "1\n2\n3\nfour\n" * (ROWS // 4))
    job = {"inputs": str(log), "input_fields": fields(x="FLOAT"), "preprocess": {"features": {"x": ["min_max"]}}}
    with pytest.raises(recprep.DataError, match="log.csv, line 5, feature 'x'"):
        run(job, tmp_path / "out")
    counts = run(job | {"ignore_data_errors": True, "max_rejected_fraction": 0.5}, tmp_path / "out").rows
    assert (counts.written, counts.rejected) == (15_000, 5000)


def test_damage_to_the_decoded_rows_fails_the_job(tmp_path, monkeypatch, rows):
    def after_a_flip(job, unit, original=transform._transform):
        with open(job.path("decoded", unit.name), "r+b") as kept:
            kept.seek(50_000)
            byte = kept.read(1)[0]
            kept.seek(50_000)
            kept.write(bytes([byte ^ 1]))
        return original(job, unit)

    pyarrow.csv.write_csv(rows, tmp_path / "log.csv")
    with monkeypatch.context() as patch, pytest.raises(recprep.DatasetError, match="decoded.* was lost, changed"):
        patch.setattr(transform, "_transform", after_a_flip)
        run(config(tmp_path / "log.csv"), tmp_path / "out")
    run(config(tmp_path / "log.csv"), tmp_path / "out")
    assert_prepared(tmp_path / "out", rows)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_task_is_not_recorded_before_its_shards_are_on_the_disk(tmp_path, monkeypatch, shuffle):
    def failing_for_shards(descriptor, fsync=os.fsync):
        shards = (tmp_path / "out").glob("_recprep_work/*/shards/*/*")
        if os.fstat(descriptor).st_ino in [path.stat().st_ino for path in shards]:
            raise OSError(5, "Input/output error")
        fsync(descriptor)

    (log := tmp_path / "log.csv").write_text("x\n1\n2\n")
    monkeypatch.setattr(os, "fsync", failing_for_shards)
    with pytest.raises(recprep.RecprepError, match="Input/output error"):
        run({"inputs": str(log), "input_fields": fields(x="FLOAT"), "output": {"shuffle": shuffle}}, tmp_path / "out")
    records = [path.read_bytes() for path in (tmp_path / "out").glob("_recprep_work/*/finished/*/*")]
    assert records and not any(b"crc32c" in record for record in records)
