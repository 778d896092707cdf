from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recprep import ConfigError, arrays, manifest, mix
from recprep.pipelines.reader.mixture import epoch_counts
from recprep.schemas.features import Feature, Schema
from tests.pipelines.reader.datasets import (
    EVERY_KIND,
    LAYOUTS,
    NUMBERED,
    as_lists,
    flat,
    ids,
    numbered,
    random_rows,
    write,
)


@pytest.fixture
def two(tmp_path):
    return numbered(tmp_path / "a", [2000, 2500]), numbered(tmp_path / "b", [100, 150, 50], first=10_000)


def test_shares_are_exact_and_a_mixture_resumes_on_other_ranks(two):
    options = {"batch_size": 500, "epochs": 2}
    batches = ids(arrays(sources := {two[0]: 3, two[1]: 1}, **options))
    assert len(batches) == 24
    assert batches[:12] != batches[12:]
    for epoch in batches[:12], batches[12:]:
        assert Counter(flat(epoch)) == dict.fromkeys(range(4500), 1) | dict.fromkeys(range(10_000, 10_300), 5)
    assert all(0.19 < np.mean(np.array(batch) >= 10_000) < 0.31 for batch in batches)
    assert ids(mix(sources, start=7, world_size=2, rank=1, **options)) == [batch[250:] for batch in batches[7:]]
    assert ids(arrays(sources, seed=1, **options))[0] != batches[0]


def test_unshuffled_sources_keep_their_order_within_their_subsets(two, tmp_path):
    sources = [
        {"folder": tmp_path / "ignored", "weight": 0},
        {"folder": two[0], "weight": 0.9995, "subset": "0.5-1"},
        {"folder": two[1], "weight": 0.0005, "split": "train"},
    ]
    rows = flat(ids(arrays(sources, shuffle=False, num_samples=4001, batch_size=4001, last_batch="drop")))
    assert [id for id in rows if id < 10_000] == [*range(2250, 4500), *range(2250, 3998)]
    assert [id for id in rows if id >= 10_000] == [10_000, 10_001, 10_002]


def test_a_source_may_give_nothing_to_a_window(two):
    options = {"batch_size": 1000, "examples_shuffle_buffer_size": 1000}
    batches = ids(arrays(sources := {two[0]: 4500, two[1]: 1}, **options))
    assert sorted(flat(batches))[:-1] == list(range(4500))
    assert ids(mix(sources, **options)) == batches


def test_layouts_mix(tmp_path, read):
    features = {
        name: each
        for name, each in EVERY_KIND.features.items()
        if name.startswith(("bytes/list", "bytes/3", "bfloat16/", "bool/list"))
    }
    schema = Schema(features=features, labels={})
    rows, expected = random_rows(schema, 60)
    folders = [write(tmp_path / each, schema, rows.slice(20 * at, 20), [20], each) for at, each in enumerate(LAYOUTS)]
    found = as_lists(read(dict.fromkeys(folders, 1), batch_size=3), schema)
    assert sorted(zip(*found.values(), strict=True)) == sorted(zip(*expected.values(), strict=True))


@pytest.mark.parametrize(
    ("sizes", "weights", "counts"),
    [
        ([10, 10**6], [0.99, 0.01], [10, 0]),
        ([3] * 25, [1] * 25, [3] * 25),
        ([7, 100, 3], [0.1, 0.7, 0.2], [14, 100, 28]),
    ],
)
def test_an_epoch_holds_every_row_of_the_major_sources(sizes, weights, counts):
    assert epoch_counts(sizes, weights, None) == counts


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"fit_digest": "other"}, "different vocabularies"),
        ({"schema": Schema(features=NUMBERED.features, labels={})}, "the label 'click' is int64.* but absent in"),
        ({"schema": NUMBERED.model_copy(update={"features": {"id": Feature("int64", 1, True, 9)}})}, "'id'.* 9 ids"),
        ({"sizes": []}, "has no rows"),
    ],
)
def test_unlike_datasets_are_refused(tmp_path, other, message):
    with pytest.raises(ConfigError, match=message):
        mix({numbered(tmp_path / "a", [2]): 1, numbered(tmp_path / "b", **{"sizes": [2]} | other): 1})


@pytest.mark.parametrize(("chain", "words"), [(None, "read"), ([{"hash": {"buckets": 9}}], "hash")])
def test_sources_whose_unfitted_operations_differ_are_refused(tmp_path, chain, words):
    sources = {}
    for name, each in {"a": ["log1p"], "b": chain}.items():
        config = {"input_fields": [{"input_name": "id", "input_type": "INT64"}]}
        config |= {"preprocess": {"features": {"id": each}}} if each else {}
        sources[folder := numbered(tmp_path / name, [2], layout="columnar")] = 1
        (folder / "manifest.json").write_text(manifest(folder).model_copy(update={"config": config}).model_dump_json())
    with pytest.raises(ConfigError, match=f"'id': .*b has {words} .*, but .*a has log1p"):
        arrays(sources)


@pytest.mark.parametrize(
    ("sources", "message"),
    [({"a": 0}, "weight above 0"), ({"a": -1}, "sources.0.weight"), ([{"folder": "a", "wieght": 1}], "mean 'weight'")],
)
def test_bad_weights_are_refused(sources, message):
    with pytest.raises(ConfigError, match=message):
        mix(sources)


@given(
    sources=st.lists(
        st.tuples(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(1, 5)), min_size=1, max_size=3
    ),
    samples=st.integers(1, 300),
    ranks=st.integers(1, 3),
    shuffle=st.booleans(),
    last_batch=st.sampled_from(["short", "carry"]),
)
def test_every_source_gives_its_share_and_repeats_its_rows_evenly(
    tmp_path_factory, sources, samples, ranks, shuffle, last_batch
):
    root = tmp_path_factory.mktemp("sources")
    weights = {numbered(root / str(n), sizes, 100 * n, layout="columnar"): w for n, (sizes, w) in enumerate(sources)}
    options = {"num_samples": samples, "batch_size": 6, "shuffle": shuffle, "last_batch": last_batch}
    options |= {"examples_shuffle_buffer_size": 18, "file_batch_size": 4}
    batches = ids(arrays(weights, **options))
    seen = Counter(flat(batches))
    for number, (sizes, weight) in enumerate(sources):
        times = [seen[100 * number + row] for row in range(sum(sizes))]
        assert abs(sum(times) - samples * weight / sum(weights.values())) < 1
        assert max(times) - min(times) <= 1
    parts = [ids(arrays(weights, rank=rank, world_size=ranks, start=1, **options)) for rank in range(ranks)]
    assert [flat(each) for each in zip(*parts, strict=True)] == [flat([batch]) for batch in batches[1:]]
