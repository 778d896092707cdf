import pytest

from recprep.pipelines.reader.dataset import load
from tests.reader.datasets import EVERY_KIND, LAYOUTS, as_lists, random_rows, write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_and_shape_round_trips_bit_for_bit(tmp_path, layout):
    rows, expected = random_rows(EVERY_KIND, 300)
    write(tmp_path, EVERY_KIND, rows, [1, 0, 200, 1, 98], layout)
    assert as_lists(load(tmp_path, batch_size=64, shuffle=False), EVERY_KIND) == expected
