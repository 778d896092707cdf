"""Each step, on both backends, against plain NumPy."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from recprep.schemas.features import MISSING
from recprep.schemas.steps import DownsampleNegatives
from recprep.transforms.core.absent import FillAbsent, IgnoreValue, UseDefault
from recprep.transforms.core.column import derive
from recprep.transforms.core.hashing import hash_text
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.types import INTEGER, ColumnType
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.features.extract import Extraction
from recprep.transforms.features.mantissa import MantissaMask
from recprep.transforms.features.slicing import ColumnSlice
from recprep.transforms.rows.downsample import downsample_negatives
from recprep.transforms.rows.identity import Identity
from recprep.transforms.rows.rectify import Flipped, Rectification
from recprep.transforms.rows.weights import WEIGHT, SourceWeight
from tests.support import assert_same_bits
from tests.transforms.backends import apply, run

SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 20))
EDGES = st.sampled_from([65504, 65519.99, 65520, -65520, 255.5, 255.49, -0.5, -0.51, 2.5, 1, 3.3961775e38, 3.396e38])
FLOATS = st.one_of(
    arrays(np.uint32, SHAPES, fill=st.nothing()).map(lambda bits: bits.view(np.float32)),
    arrays(np.float32, SHAPES, elements=EDGES.map(np.float32) | st.floats(-300, 300, width=32)),
)
ABSENT = MISSING["int64"]


def misfits(operation, x):
    return np.any([np.zeros(x.shape, bool), *apply(operation, x)[1]], axis=0)


@given(arrays(np.int64, SHAPES, elements=st.sampled_from([ABSENT, -1, 0, 5])))
def test_absent_values(x):
    assert_same_bits(apply(UseDefault(9), x)[0], np.where(x == ABSENT, 9, x))
    assert_same_bits(apply(IgnoreValue(-1), x)[0], np.where(x == -1, ABSENT, x))
    bools = derive(FillAbsent(), Given.column("x", ColumnType("bool", x.shape[1])))
    assert_same_bits(run(Program({"x": bools}), x=x)[0]["x"], (x != ABSENT) & (x != 0))


@given(arrays(np.int64, SHAPES, elements=st.integers(-1, 2)), st.floats(0.001, 1), st.floats(0.001, 1))
def test_source_weights(label, pos, neg):
    given_weight = np.arange(len(label), dtype=np.float32)[:, None]
    step = SourceWeight(pos, neg)
    expected = np.where((label > 0).any(axis=1), 1 / pos, 1 / neg) * given_weight[:, 0]
    np.testing.assert_allclose(apply(step, label, given_weight)[0], expected, rtol=2e-7)


DELAYS = st.none() | st.integers(-2, 12)


@given(
    st.lists(st.tuples(st.integers(-1, 2), st.sampled_from([0, ABSENT, 1_700_000_000_000]), DELAYS, DELAYS), min_size=1)
)
def test_rectification(rows):
    start = 1_700_000_000_000
    table = [[y, served, *(ABSENT if d is None else start + d for d in delays)] for y, served, *delays in rows]
    y, served, seen, engaged = np.array(table).T[:, :, None]
    out, faults = apply(Rectification(10), y, served, seen, engaged)
    flipped, _ = apply(Flipped(), y, out)
    bad = np.any([np.zeros(y.shape, bool), *faults], axis=(0, 2))
    for number, (label, served_at, *delays) in enumerate(rows):
        assert bad[number] == (label > 0 and served_at != start)
        if not bad[number]:
            expected = label if label > 0 and all(d is None or d < 10 for d in delays) else 0
            assert (out[number, 0], flipped[number, 0]) == (expected, label > 0 and not expected)


def splitmix(value):
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


@given(
    arrays(np.int64, (30, 3), elements=st.integers(-(2**62), 2**62) | st.just(0)), st.floats(1, 9), st.integers(0, 9)
)
def test_downsampling(table, multiplier, seed):
    key, listed, other = table.T[:, :, None]
    weights = dict.fromkeys(["weight/a", "weight/b"], np.full(30, 2, np.float32))
    config = DownsampleNegatives(batch_multiplier=multiplier, engagements_list=["a"])
    labels = {name: Given.column(name, INTEGER) for name in "ab"}
    given_weights = {name: Given.column(name, WEIGHT) for name in weights}
    dropped, new = downsample_negatives(config, labels, given_weights, Identity(seed, (Given.column("k", INTEGER),)))
    out, _ = run(Program(new | {"dropped": dropped}), k=key, a=listed, b=other, **weights)
    start = hash_text(seed, "downsample") % 2**64
    draws = np.array([splitmix(start ^ splitmix(int(k) % 2**64)) % 2**53 / 2**53 for k in key[:, 0]])
    assert_same_bits(out["dropped"][:, 0], (listed[:, 0] <= 0) & (draws >= 1 / multiplier))
    for name in weights:
        np.testing.assert_allclose(out[name], np.where(listed[:, 0] > 0, 2, 2 * multiplier), rtol=2e-7)


@given(FLOATS, st.integers(0, 23))
def test_mantissa_mask(x, bits):
    cleared = (x.view(np.uint32) >> bits << bits).view(np.float32)
    assert_same_bits(apply(MantissaMask(bits), x)[0], np.where(np.isnan(x), x, cleared))


@given(FLOATS, st.data())
def test_slice_and_extraction(x, data):
    columns = sorted(data.draw(st.sets(st.integers(0, x.shape[1] - 1), min_size=1)))
    assert_same_bits(apply(ColumnSlice(tuple(columns)), x)[0], x[:, columns])
    assert_same_bits(apply(Extraction(columns[-1]), x)[0], x[:, columns[-1]])


@given(st.sets(st.integers(0, 99), max_size=4))
def test_a_slice_of_long_runs(dropped):
    x, columns = np.arange(300).reshape(3, 100), sorted(set(range(100)) - dropped)
    assert_same_bits(apply(ColumnSlice(tuple(columns)), x)[0], x[:, columns])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@given(x=FLOATS)
def test_downcast_to_floats(dtype, x):
    step, expected = Downcasting(np.dtype(dtype).name), x.astype(dtype)
    misfit, numbers = np.isfinite(x) & np.isinf(expected), ~np.isnan(x)
    out, _ = apply(step, x)
    assert_same_bits(misfits(step, x), misfit)
    assert_same_bits(out[numbers & ~misfit], expected[numbers & ~misfit])
    assert np.isnan(out[~numbers]).all()
    clipped = np.where(misfit, np.sign(x) * float(ml_dtypes.finfo(dtype).max), x).astype(dtype)
    assert_same_bits(apply(step, x, serving=True)[0][numbers], clipped[numbers])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(FLOATS | arrays(np.int64, SHAPES, elements=st.integers(-3, 300)))
def test_downcast_to_uint8_and_bool(x):
    rounded = np.rint(x)
    assert_same_bits(misfits(Downcasting("uint8"), x), ~((rounded >= 0) & (rounded <= 255)))
    expected = np.nan_to_num(rounded).clip(0, 255).astype(np.uint8)
    assert_same_bits(apply(Downcasting("uint8", clip=True), x)[0], expected)
    is_zero = np.abs(x) < np.finfo(np.float32).tiny  # Subnormals count as zero.
    assert_same_bits(apply(Downcasting("bool"), x)[0], ~is_zero)
    assert_same_bits(misfits(Downcasting("bool"), x), ~is_zero & (x != 1))


@given(st.integers(128, 255), st.integers(10, 44), st.integers(-2, 2))
def test_an_integer_is_rounded_once(leading, shift, offset):
    value = (2 * leading + 1 << shift - 1) + offset
    out, _ = apply(Downcasting("bfloat16"), np.array([[value]]))
    assert int(out.astype(np.float64)[0, 0]) == round(Fraction(value, 2**shift)) * 2**shift
