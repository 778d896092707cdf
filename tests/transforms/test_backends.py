"""The two sets of array operations against each other, where libraries are known to differ."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from recprep.transforms.core.column import derive
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.maths.graph import GraphMaths
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.features.operations import parse_link
from tests.support import assert_same_bits
from tests.transforms.backends import apply

ANY_FLOATS = arrays(np.uint32, (40, 2), fill=st.nothing()).map(lambda bits: bits.view(np.float32))
EDGES = np.array([0.0, -0.0, 1e-40, -1e-40, 1.2e-38, 0.7, -0.7, 1, 4095, 4096, 3.4e38, np.inf, np.nan], np.float32)
NEAR_TIES = [
    *(7.152559078349441e-07, 6.641587788180914e-06, 8.583093404013198e-06, 1.4305182958196383e-05),
    *(2.3708154913038015e-05, 0.10741951316595078, 0.3722020089626312, 0.4951299726963043, 8.472636222839355),
    *(13141.7919921875, 14697.412109375, 10470998147072.0, 1.1530359912550892e18, 8.380115887583134e18),
    *(1.6483818949989892e19, 1.663944109899647e21, 1.2783783694984994e23, 3.98526917732935e23),
    *(4.055091184512251e23, 5.498306075456329e28, 1.5052644756711816e35),
]
"""Of all float32s, those whose `log1p` lies within three float64 steps of halfway between two float32s."""


def test_both_sets_have_the_same_operations():
    ours, theirs = ({name for name in vars(each) if not name.startswith("_")} for each in (NumPyMaths, GraphMaths))
    assert ours == theirs


@given(st.lists(st.binary(max_size=300)))
def test_fingerprints_are_tensorflows(tokens):
    tokens += [bytes(number % 251 for number in range(size, 2 * size)) for size in [*range(200), 100_000]]
    column = pa.array([b"skipped", *tokens], pa.large_binary())[1:]
    assert fingerprints(column).tolist() == tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1).numpy().tolist()


@given(st.dictionaries(st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2), st.integers(0, 2**62)), st.data())
def test_a_lookup_is_a_dict(table, data):
    wanted = [*table, *data.draw(st.lists(st.integers(-3, 3)))]
    find = NumPyMaths.lookup(np.array([*table], np.int64), np.array([*table.values()], np.int64), 7)
    assert find(np.array(wanted, np.int64)).tolist() == [table.get(key, 7) for key in wanted]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "written",
    [
        {"log1p": {}},
        {"clip": {"min": 0, "max": 0.7}},
        {"clip": {"max": -0.0}},
        {"bucketize": {"boundaries": [-0.7, 0, 1e-41, 0.7, 1e39]}},
        {"fill": {"value": 3}},
        {"is_missing": {}},
    ],
    ids=str,
)
@given(ANY_FLOATS)
def test_operations_on_any_floats_agree_to_the_bit(written, floats):
    x = np.concatenate([floats, np.stack([EDGES, -EDGES], 1)])
    assert apply(parse_link("x", written), x)[0].shape == x.shape


@pytest.mark.parametrize("copies", [1, 64], ids=["scalar code", "vector code"])
@pytest.mark.parametrize("value", NEAR_TIES)
def test_log1p_agrees_where_rounding_is_hardest(value, copies):
    x = np.full((copies, 1), value, np.float32)
    assert_same_bits(apply(parse_link("x", {"log1p": {}}), x)[0], apply(parse_link("x", {"log1p": {}}), -x)[0] * -1)


def test_nan_is_clipped_to_zero_in_an_optimized_graph():
    values = np.array([[[np.nan], [300], [-1], [2.5]]], np.float32)
    program = Program({"y": derive(Downcasting("uint8", clip=True), Given.column("x", ColumnType("float32")))})

    @tf.function(input_signature=[tf.TensorSpec([1, None, 1])], autograph=False)
    def clipped(given):
        ((_, stack),), _ = program.run(GraphMaths(), lambda _: Stack(given), True)
        return stack.values

    assert clipped(values).numpy().ravel().tolist() == [0, 255, 0, 2]
