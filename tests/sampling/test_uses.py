"""The example, and the benchmark's peer."""

import itertools

import numpy as np

from benchmarks import sampling
from benchmarks.peers.numpy_sampler import NumpySampler
from examples import two_tower


def test_the_two_tower_example_recalls_far_more_than_chance(tmp_path):
    assert two_tower.main(tmp_path) > 15 * two_tower.TOP / two_tower.ITEMS


def test_the_numpy_peer_has_the_same_exclusion():
    items, edges, rows = sampling.catalogue(1000)
    for batch in itertools.islice(NumpySampler(items, edges, 1).batches(rows, 10, 20_000), 3):
        excluded = {*batch["item"], *edges["item"][np.isin(edges["user"], batch["user"])]}
        drawn = set(batch["negatives/item"])
        assert not drawn & excluded and len(drawn | excluded) > 990
