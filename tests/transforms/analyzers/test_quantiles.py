import numpy as np
import pyarrow as pa
import pytest

from recprep.transforms.analyzers import Quantiles
from recprep.transforms.features.operations.bucketize import Bucketize

DICE = np.random.default_rng(0)


def fit(values, buckets, units=1, batch=7000):
    def new():
        return Quantiles("x:0", Bucketize.Options(quantiles=buckets), values.dtype.name, None)

    summaries = []
    for number, part in enumerate(np.array_split(values, units)):
        analyzer = new()
        for start in range(0, len(part), batch):
            analyzer.add(pa.array(part[start : start + batch]))
        summaries.append(analyzer.summarize(number // 3))
    (last := new()).collect(new().merge(pa.concat_batches(summaries)))
    return last.finish().statistics["boundaries"][0]


def buckets_of(values, boundaries):
    return np.searchsorted(np.array(boundaries, np.float32 if values.dtype.kind == "f" else float), values, "right")


@pytest.mark.parametrize("order", [np.sort, np.array])
def test_buckets_are_equally_full_to_a_twentieth(order):
    values = order(DICE.lognormal(size=600_000).astype(np.float32))
    boundaries = fit(values, 10, units=7)
    assert np.abs(np.bincount(buckets_of(values, boundaries)).cumsum() / 60_000 - np.arange(1, 11)).max() < 0.05
    assert boundaries == fit(values, 10, units=7, batch=50_001)


@pytest.mark.parametrize(
    ("rest", "heavy", "buckets", "shares"),
    [
        (DICE.random(20_000) + 1, [0], 4, [0.9, 0.1 / 3, 0.1 / 3, 0.1 / 3]),
        (DICE.normal(size=20_000), [0], 5, [0.025, 0.025, 0.9, 0.025, 0.025]),
        (DICE.random(20_000), [7], 3, [0.05, 0.05, 0.9]),
        (DICE.integers(2, 9999, 20_000), [0, 1], 4, [0.45, 0.45, 0.05, 0.05]),
    ],
)
def test_a_heavy_value_has_its_own_bucket_and_the_rest_share_the_others(rest, heavy, buckets, shares):
    values = DICE.permutation(np.append(rest, np.resize(heavy, 180_000)))
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    found = buckets_of(values, fit(values, buckets, units=4))
    np.testing.assert_allclose(np.bincount(found) / len(values), shares, atol=0.002)
    assert all(set(values[found == found[values == each][0]]) == {each} for each in heavy)


def test_few_values_and_none():
    assert fit(np.array([5, 1, 1, 3]), 8) == [3, 5]
    assert fit(np.full(3, np.nan, np.float32), 4) == []
