"""The distribution of the shared negatives, on each of the ways that a sample gets filled."""

import collections
import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from recprep import ConfigError
from recprep.pipelines.reader.negatives.draws import Distribution
from recprep.pipelines.stages.sampler.items import alias_table
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.graph import GraphMaths

WEIGHTS = st.lists(st.sampled_from([0, 1e-12, 0.1, 1, 1, 3, 1e9]), min_size=1, max_size=30).filter(any)


def distribution(xp, weights, replacement):
    chances = np.divide(weights, sum(weights))
    with np.errstate(divide="ignore"):
        return Distribution(xp, np.log(chances).astype("f4"), *alias_table(chances), replacement)


def samples(weights, replacement, count, excluded, times):
    source, excluded = distribution(GraphMaths(), weights, replacement), tf.constant(excluded, tf.int32)
    draws = tf.data.Dataset.range(times).map(lambda number: source.draw(count, excluded, 7, number))
    return draws.batch(times).get_single_element().numpy()


@given(WEIGHTS)
def test_the_alias_table_gives_each_item_its_chance(weights):
    chances = np.divide(weights, sum(weights))
    keep, alias = alias_table(chances)
    given_back = (keep + np.bincount(alias, 1 - keep.astype(float), len(keep))) / len(keep)
    np.testing.assert_allclose(given_back, chances, atol=1e-7)
    assert not given_back[chances == 0].any()


# The weight of the excluded item decides whether the first round, the second or the full list fills the sample.
@pytest.mark.parametrize("weights", [[1] * 9, *([excluded, 1, 2, 0, 3, 4] for excluded in (1, 40, 350, 1e9))], ids=str)
def test_draws_with_replacement_follow_the_remaining_weights(weights):
    counts = np.bincount(samples(weights, True, 50, [0, 0, len(weights)], 400).ravel(), minlength=len(weights))
    chances = np.array([0, *weights[1:]]) / sum(weights[1:])
    assert not counts[chances == 0].any()
    assert scipy.stats.chisquare(counts[chances > 0], 20_000 * chances[chances > 0]).pvalue > 0.001


@pytest.mark.parametrize("weights", [[1] * 5, *([excluded, 1, 2, 3, 9] for excluded in (1, 400, 1e9))], ids=str)
def test_draws_without_replacement_are_as_if_one_by_one(weights):
    counts = collections.Counter(map(tuple, samples(weights, False, 2, [0], 4000).tolist()))
    total = sum(weights[1:])
    chances = {
        (a, b): weights[a] / total * weights[b] / (total - weights[a])
        for a, b in itertools.permutations(range(1, 5), 2)
    }
    assert counts.keys() == chances.keys()
    assert scipy.stats.chisquare([counts[p] for p in chances], [4000 * c for c in chances.values()]).pvalue > 0.001


@pytest.mark.parametrize("xp", [NumPyMaths, GraphMaths()], ids=["numpy", "graph"])
@given(WEIGHTS, st.booleans(), st.integers(1, 8), st.data())
def test_an_excluded_item_is_never_drawn_and_too_few_is_an_error(xp, weights, replacement, count, data):
    excluded = data.draw(st.lists(st.integers(0, len(weights)), max_size=40))
    allowed = {item for item, weight in enumerate(weights) if weight} - set(excluded)
    arguments = count, xp.asarray(np.int32(excluded)), len(excluded), count
    if len(allowed) < (1 if replacement else count):
        with pytest.raises(
            (tf.errors.InvalidArgumentError, ConfigError), match=f"excluded, {len(allowed)} of {len(weights)} can"
        ):
            distribution(xp, weights, replacement).draw(*arguments)
    else:
        drawn = np.asarray(distribution(xp, weights, replacement).draw(*arguments)).tolist()
        assert len(drawn) == count and set(drawn) <= allowed
        assert replacement or len(set(drawn)) == count
