"""Which rows are read, and how well they are mixed."""

import itertools
import json
import pathlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from recprep import arrays, load, manifest
from recprep.pipelines.reader.arrays import rows
from recprep.schemas.features import Feature, Schema
from recprep.schemas.manifest import Split
from tests.pipelines.reader.datasets import flat, ids, numbered, write


def test_each_pass_takes_the_next_epochs_order_but_a_look_does_not(tmp_path, read):
    epochs = ids(arrays(numbered(tmp_path, [20, 20]), batch_size=10, epochs=2))
    assert epochs[:4] != epochs[4:]
    assert ids(arrays(tmp_path, batch_size=10, seed=-1)) != epochs[:4]
    dataset = read(tmp_path, batch_size=10)
    assert ids([next(iter(dataset))]) == epochs[:1]
    assert ids(dataset) + ids(dataset) == epochs


def test_a_long_pass_counts_even_if_it_is_broken_off(tmp_path, read):
    dataset = read(numbered(tmp_path, [40]), batch_size=1, epochs=None)
    epochs = ids(arrays(tmp_path, batch_size=1, epochs=2))
    assert [ids(itertools.islice(dataset, 20)) for _ in range(2)] == [epochs[:20], epochs[40:60]]


def test_one_of_several_ranks_never_moves_on_by_itself(tmp_path, read):
    dataset = read(numbered(tmp_path, [20, 20]), batch_size=10, rank=0, world_size=2)
    assert ids(dataset) == ids(dataset)


def test_passes_after_a_resumed_one_leave_no_row_out(tmp_path):
    epochs = ids(arrays(numbered(tmp_path, [20, 20]), batch_size=10, epochs=2))
    graph, plain = load(tmp_path, batch_size=10, start=1), arrays(tmp_path, batch_size=10, start=1)
    assert [ids(graph), ids(graph)] == [epochs[1:4], epochs[4:7]]
    assert [ids(plain), ids(plain)] == [epochs[1:4], epochs[4:]]


def test_only_train_is_the_default_among_several_and_is_shuffled(tmp_path):
    assert ids(arrays(numbered(tmp_path / "one", [3, 4], split="valid"))) == [list(range(7))]
    [found] = ids(arrays(numbered(tmp_path / "two", [30], other_splits={"valid": Split(rows=0, shards=[])})))
    assert found != sorted(found) == list(range(30))


@pytest.mark.parametrize("sizes", [[10_000], [250] * 40])
def test_rows_sorted_by_label_come_out_mixed(tmp_path, sizes):
    batches = arrays(numbered(tmp_path, sizes, layout="columnar"), batch_size=500)
    positive = [np.mean(features["id"] >= 5000) for features, _, _ in batches]
    assert len(positive) == 20
    assert 0.42 < min(positive) < max(positive) < 0.58


def test_batch_mates_change_from_epoch_to_epoch(tmp_path):
    numbered(tmp_path, [300_000] * 4, layout="columnar", order="shuffled")
    batch_of = np.empty((2, 1_200_000), int)
    for step, (features, _, _) in enumerate(arrays(tmp_path, batch_size=4000, epochs=2)):
        batch_of[step // 300, features["id"]] = step
    neighbours = np.argsort(batch_of[0], kind="stable")
    assert np.mean(np.diff(batch_of[1, neighbours]) == 0) < 0.02
    assert np.mean(np.diff(batch_of[1]) == 0) < 0.02


def bytes_read():
    return int(pathlib.Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize(
    ("shards", "spread", "ranks", "options"),
    [
        (16, 0, 4, {}),
        (16, 100, 4, {"last_batch": "pad"}),
        (23, 100, 4, {"last_batch": "carry"}),
        (30, 1500, 6, {"last_batch": "drop"}),
        (400, 100, 24, {}),
    ],
)
def test_a_rank_reaches_into_little_more_than_its_share_of_the_shards(
    tmp_path, monkeypatch, shards, spread, ranks, options
):
    sizes = (2000 + np.random.default_rng(0).integers(-spread, spread + 1, shards)).tolist()
    numbered(tmp_path, sizes, layout="columnar", compression="none", order="shuffled")
    reached, real = [], rows.read_rows
    monkeypatch.setattr(rows, "read_rows", lambda *span: reached.append(span[-1]) or real(*span))
    for rank in range(ranks):
        reached.clear()
        list(arrays(tmp_path, batch_size=768, rank=rank, world_size=ranks, **options))
        assert 0.9 < sum(reached) / (sum(sizes) / ranks) <= 1.3


@pytest.mark.parametrize("ranks", [128, 192, 256])
def test_one_of_hundreds_of_ranks_does_so_too(tmp_path, monkeypatch, ranks):
    path = numbered(tmp_path, [1000], layout="columnar", order="shuffled") / "manifest.json"
    stored = json.loads(path.read_text())
    stored["splits"]["train"] |= {"rows": 2_100_000, "shards": stored["splits"]["train"]["shards"] * 2100}
    path.write_text(json.dumps(stored))
    reached, real = [], rows.read_rows
    monkeypatch.setattr(rows, "read_rows", lambda *span: reached.append(span[-1]) or real(*span))
    list(arrays(tmp_path, batch_size=24_576, rank=77, world_size=ranks))
    assert 0.9 < sum(reached) / (2_100_000 / ranks) <= 1.3


def test_a_rank_reads_little_more_than_its_share_of_the_bytes(tmp_path, read):
    schema = Schema(features={"x": Feature("uint8", 10_000)}, labels={})
    sizes = [900 + number % 3 * 20 for number in range(8)]
    values = pa.FixedSizeListArray.from_arrays(np.zeros(sum(sizes) * 10_000, np.uint8), 10_000)
    write(tmp_path, schema, pa.record_batch({"x": values}), sizes, compression="none", order="shuffled")
    dataset = read(tmp_path, batch_size=64, last_batch="drop", rank=1, world_size=4)
    next(iter(arrays(tmp_path, batch_size=1, subset="0-0.001")))  # Imports read files too.
    before = bytes_read()
    assert sum(1 for _ in dataset) == len(dataset)
    assert 0.9 < (bytes_read() - before) / (manifest(tmp_path).shard_bytes / 4) <= 1.3


def test_the_buffer_size_and_open_shards_bound_the_mixing(tmp_path):
    reader = {"examples_shuffle_buffer_size": 30, "file_batch_size": 3, "global_batch_size": 30}
    threads = {"map_num_parallel_calls": 0, "interleave_num_parallel_calls": 2, "from_a_later_release": 1}
    for number, batch in enumerate(ids(arrays(numbered(tmp_path, [40] * 6, reader=reader | threads)))):
        assert list(Counter(id // 40 for id in batch).values()) == [10, 10, 10]
        assert {id % 40 // 10 for id in batch} == {number % 4}


def test_subsets_are_ranges_of_the_stored_rows(tmp_path, layout):
    numbered(tmp_path, [20, 35, 45], layout=layout)
    expected = [*range(29), *range(50, 60), 99]
    assert flat(ids(arrays(tmp_path, subset="0.0-0.29,0.5-0.6, 0.99-1", shuffle=False))) == expected


def test_fewer_samples_are_a_fresh_choice_that_reaches_every_row(tmp_path):
    options = {"num_samples": 10, "epochs": 30, "examples_shuffle_buffer_size": 4, "batch_size": 5}
    batches = ids(arrays(numbered(tmp_path, [25]), **options))
    assert [len(set(flat(batches[at : at + 2]))) for at in range(0, 60, 2)] == [10] * 30
    assert set(flat(batches)) == set(range(25))
    assert ids(arrays(tmp_path, start=13, **options)) == batches[13:]


def test_more_samples_repeat_rows_evenly(tmp_path):
    numbered(tmp_path, [4, 6])
    assert sorted(Counter(flat(ids(arrays(tmp_path, num_samples=23)))).values()) == [2] * 7 + [3] * 3
    assert ids(arrays(tmp_path, num_samples=23, shuffle=False, epochs=2)) == [[*range(10), *range(10), 0, 1, 2]] * 2


def test_a_cache_keeps_the_order_and_needs_no_files(tmp_path, read):
    options = {"batch_size": 48, "epochs": 2, "examples_shuffle_buffer_size": 64, "subset": "0.1-0.9"}
    expected = ids(
        arrays(numbered(tmp_path, [160, 96, 64], layout="columnar", reader={"cache": True}), cache=False, **options)
    )
    cached = read(tmp_path, **options)
    for shard in tmp_path.glob("train/*"):
        shard.unlink()
    assert ids(cached) == expected


def test_lanes_longer_and_shorter_than_a_block_keep_their_rows(tmp_path):
    schema = Schema(features={"x": Feature("uint8", 1 << 20)}, labels={})
    values = pa.FixedSizeListArray.from_arrays(np.arange(18, dtype=np.uint8).repeat(1 << 20), 1 << 20)
    write(tmp_path, schema, pa.record_batch({"x": values}), [9, 9], "columnar", "none")
    options = {"batch_size": 2, "examples_shuffle_buffer_size": 10}
    graph, plain = ([each["x"][:, -1] for each, _, _ in read(tmp_path, **options)] for read in (load, arrays))
    assert np.array_equal(graph, plain) and sorted(np.ravel(plain)) == list(range(18))


def test_a_hundred_thousand_shards(tmp_path):
    path = numbered(tmp_path, [3]) / "manifest.json"
    stored = json.loads(path.read_text())
    stored["splits"]["train"] = {"rows": 300_000, "shards": stored["splits"]["train"]["shards"] * 100_000}
    path.write_text(json.dumps(stored))
    [batch] = ids(arrays(tmp_path, batch_size=30, start=9_999, examples_shuffle_buffer_size=48))
    assert len(batch) == 30
