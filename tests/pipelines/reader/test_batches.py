"""Coverage, equal steps and resume, against batches cut from plain lists."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from recprep import ConfigError, arrays, load
from recprep.schemas.features import Schema
from tests.pipelines.reader.datasets import NUMBERED, flat, ids, numbered


def expected_sizes(rows, epochs, size, last_batch):
    """The real rows of each global batch."""
    runs = [rows * epochs] if last_batch == "carry" else [rows] * epochs
    sizes = [min(size, each - first) for each in runs for first in range(0, each, size)]
    return [each for each in sizes if each == size or last_batch != "drop"]


@settings(max_examples=150)
@given(
    sizes=st.lists(st.integers(0, 30), min_size=1, max_size=9).filter(sum),
    ranks=st.integers(1, 4),
    share=st.integers(1, 4),
    last_batch=st.sampled_from(["short", "drop", "carry", "pad"]),
    shuffle=st.booleans(),
    window=st.sampled_from([0, 3, 16, None]),
    lanes=st.sampled_from([None, None, 2, 7]),
    stopped=st.floats(0, 1),
)
def test_ranks_share_the_same_batches_from_any_start(
    tmp_path_factory, sizes, ranks, share, last_batch, shuffle, window, lanes, stopped
):
    folder, rows, size = numbered(tmp_path_factory.mktemp("data"), sizes, layout="columnar"), sum(sizes), ranks * share
    options = {"epochs": 3, "shuffle": shuffle, "examples_shuffle_buffer_size": window, "file_batch_size": lanes}
    options |= {"batch_size": size, "last_batch": last_batch}
    assume(rows >= size or last_batch != "drop")
    whole = [flat([batch]) for batch in ids(arrays(folder, **options))]
    assert list(map(len, whole)) == expected_sizes(rows, 3, size, last_batch)
    kept = rows // size * size if last_batch == "drop" else rows
    for epoch in range(3):
        found = flat(whole)[epoch * kept : (epoch + 1) * kept]
        assert len(set(found) & set(range(rows))) == kept
        assert shuffle or found == list(range(kept))

    start = round(stopped * len(whole))
    datasets = [
        arrays(folder, rank=rank, world_size=ranks, start=start, row_id="row", **options) for rank in range(ranks)
    ]
    assert {len(dataset) for dataset in datasets} == {len(whole) - start}
    datasets = list(map(list, datasets))
    for batch, *parts in zip(whole[start:], *map(ids, datasets), strict=True):
        assert flat(parts) == batch
        assert {len(part) for part in parts} == {math.ceil(len(batch) / ranks) if last_batch == "short" else share}
    for number, *parts in zip(itertools.count(start), *datasets):
        row_ids = np.concatenate([features["row"] for features, _, _ in parts])
        real = np.concatenate([weights["click"] for _, _, weights in parts]) > 0
        assert row_ids[real].tolist() == [
            at % kept for at in range(len(flat(whole[:number])), len(flat(whole[: number + 1])))
        ]
        assert row_ids[~real].tolist() == list(range(rows, rows + sum(~real)))


@pytest.mark.parametrize(
    ("sizes", "layout", "options"),
    [
        ([9, 4, 7, 6], "example", {"batch_size": 4, "world_size": 2, "rank": 1}),
        ([7], "columnar", {"batch_size": 6, "world_size": 3, "rank": 2, "last_batch": "pad", "start": 1}),
        (
            [15, 0, 18, 1, 13],
            "parquet",
            {"batch_size": 6, "world_size": 3, "rank": 1, "last_batch": "carry", "start": 9},
        ),
        ([6, 3, 6, 2], "example", {"batch_size": 6, "last_batch": "drop", "shuffle": False, "subset": "0.2-1"}),
        ([20, 20, 9], "columnar", {"batch_size": 8, "num_samples": 131, "seed": -5}),
    ],
)
def test_both_readers_give_the_same_batches(tmp_path, sizes, layout, options):
    options |= {"epochs": 3, "examples_shuffle_buffer_size": 12}
    dataset = load(numbered(tmp_path, sizes, layout=layout), **options)
    assert ids(dataset) == (expected := ids(arrays(tmp_path, **options)))
    assert len(dataset) == len(expected)


def test_leftovers_open_the_next_epoch_forever(tmp_path):
    dataset = load(numbered(tmp_path, [5]), batch_size=2, epochs=None, shuffle=False, last_batch="carry")
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert dataset.element_spec[0]["id"].shape == [2]
    assert ids(dataset.take(6)) == [[0, 1], [2, 3], [4, 0], [1, 2], [3, 4], [0, 1]]


def test_a_distant_start_takes_no_time_and_agrees_with_its_neighbour(tmp_path):
    options = {"batch_size": 4, "epochs": None, "last_batch": "carry"}
    earlier = ids(itertools.islice(arrays(numbered(tmp_path, [9, 4]), start=10**15, **options), 8))
    assert ids(load(tmp_path, start=10**15 + 3, **options).take(5)) == earlier[3:]


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_opens_only_the_shards_that_it_needs(tmp_path, shuffle):
    options = {"batch_size": 10, "shuffle": shuffle, "file_batch_size": 2, "examples_shuffle_buffer_size": 10}
    whole = ids(arrays(numbered(tmp_path, [10] * 10), **options))
    resumed = arrays(tmp_path, start=7, **options)
    for shard in set(range(10)) - {id // 10 for id in flat(whole[7:])}:
        (tmp_path / f"train/{shard:05}.tfrecord").unlink()
    assert len(list(tmp_path.glob("train/*"))) == 3 + shuffle
    assert ids(resumed) == whole[7:]


@pytest.mark.parametrize(("rows", "weights"), [(8, [2] * 8), (5, [2] * 5 + [0] * 3)])
def test_padding_has_no_weight_and_its_own_ids(tmp_path, rows, weights):
    dataset = arrays(numbered(tmp_path, [rows]), batch_size=4, last_batch="pad", row_id="row", shuffle=False)
    batches = list(dataset)
    assert np.concatenate([features["row"] for features, _, _ in batches]).tolist() == list(range(8))
    assert np.concatenate([weight["click"] for _, _, weight in batches]).tolist() == weights


def test_filler_without_tasks_needs_row_ids(tmp_path):
    numbered(tmp_path, [3], schema=Schema(features=NUMBERED.features, labels={}))
    with pytest.raises(ConfigError, match="no weights to mark them.*row_id"):
        load(tmp_path, batch_size=4, rank=0, world_size=2)
    [(features, labels, weights)] = load(tmp_path, batch_size=4, world_size=2, rank=1, row_id="row")
    assert (features["row"].numpy().tolist(), labels, weights) == ([2, 3], {}, {})


def test_an_input_context_gets_a_batch_for_each_of_its_replicas(tmp_path, read):
    context = tf.distribute.InputContext(num_input_pipelines=2, input_pipeline_id=1, num_replicas_in_sync=4)
    dataset = read(numbered(tmp_path, [11]), batch_size=8, shuffle=False, input_context=context)
    assert ids(dataset) == [[4, 5], [6, 7], [10], [None]]
    assert len(dataset) == 4


def test_an_empty_split_has_no_batches_but_cannot_repeat(tmp_path):
    dataset = load(numbered(tmp_path, []))
    assert (len(dataset), ids(dataset)) == (0, [])
    assert (len(arrays(tmp_path)), ids(arrays(tmp_path))) == (0, [])
    assert dataset.element_spec[0]["id"].dtype == tf.int64
    with pytest.raises(ConfigError, match="would hang"):
        load(tmp_path, epochs=None)
