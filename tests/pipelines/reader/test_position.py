"""`set_epoch`, `state_dict` and `load_state_dict`."""

import itertools
import json
import pickle
import subprocess
import sys

import pytest

from recprep import ConfigError, arrays
from tests.pipelines.reader.datasets import ids, numbered


@pytest.fixture
def epochs(tmp_path):
    batches = ids(arrays(numbered(tmp_path, [20, 20], layout="columnar"), batch_size=10, epochs=4))
    return [batches[at : at + 4] for at in range(0, 16, 4)]


def test_a_saved_position_resumes_on_other_ranks(tmp_path, epochs):
    (first := arrays(tmp_path, batch_size=10)).set_epoch(2)
    assert ids(itertools.islice(first, 3)) == epochs[2][:3]
    (second := arrays(tmp_path, batch_size=10, rank=1, world_size=2)).load_state_dict(
        json.loads(json.dumps(first.state_dict()))
    )
    for epoch, expected in (2, epochs[2][3:]), (3, epochs[3]):
        second.set_epoch(epoch)
        assert len(second) == len(expected)
        assert ids(pickle.loads(pickle.dumps(second))) == ids(second) == [batch[5:] for batch in expected]


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("names_first", [False, True])
@pytest.mark.parametrize(("named", "following"), [(None, 1), (1, 1), (3, 3), (0, None)])
def test_a_position_at_the_end_of_a_pass_neither_repeats_nor_skips_one(
    tmp_path, epochs, named, following, names_first, world_size
):
    list(first := arrays(tmp_path, batch_size=10))
    second = arrays(tmp_path, batch_size=10, rank=0, world_size=world_size)
    if named is not None and names_first:
        second.set_epoch(named)
    second.load_state_dict(first.state_dict())
    if named is not None and not names_first:
        second.set_epoch(named)
    assert ids(second) == [batch[: 10 // world_size] for batch in (epochs[following] if following else [])]


FORKING = """
import os, sys, recprep
dataset = recprep.arrays(sys.argv[1], batch_size=10, epochs=4)
next(loop := iter(dataset))
if child := os.fork():
    os.waitpid(child, 0)
    print(len(list(loop)))
else:
    try:
        next(loop)
    except recprep.ConfigError as error:
        dataset.load_state_dict(dataset.state_dict())
        print("forked" in str(error), len(list(dataset)), flush=True)
    os._exit(0)
"""


def test_a_loop_does_not_go_on_in_a_forked_process_but_its_position_does(tmp_path, epochs):
    done = subprocess.run([sys.executable, "-c", FORKING, tmp_path], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["True", "15", "15"], done.stderr


FORKING_TENSORFLOW = """
import os, signal, sys, recprep
dataset = recprep.load(sys.argv[1], batch_size=10, epochs=4)
next(loop := iter(dataset))
if child := os.fork():
    print(os.waitpid(child, 0)[1], len(list(loop)))
else:
    signal.alarm(20)
    for attempt in loop.get_next, loop.__next__, dataset.as_numpy_iterator, lambda: recprep.load(sys.argv[1]):
        try:
            attempt()
        except recprep.ConfigError as error:
            print("forked" in str(error), flush=True)
"""


def test_load_raises_in_a_forked_process_where_tensorflow_would_hang(tmp_path, epochs):
    command = [sys.executable, "-c", FORKING_TENSORFLOW, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True"] * 4 + ["0", "15"], done.stderr


def test_start_applies_to_the_first_pass_whatever_its_number(tmp_path, epochs):
    (dataset := arrays(tmp_path, batch_size=10, start=1)).set_epoch(2)
    assert ids(dataset) + ids(dataset) == epochs[2][1:] + epochs[3]
    one_of_two = arrays(tmp_path, batch_size=10, start=1, rank=0, world_size=2)
    assert [len(ids(one_of_two)) for _ in range(2)] == [3, 4]


@pytest.mark.parametrize(
    ("other", "key"),
    [
        ({"seed": 1}, "seed"),
        ({"batch_size": 5}, "batch_size"),
        ({"subset": "0-0.5"}, "rows"),
        ({"epochs": 2}, "epochs"),
        ({"file_batch_size": 1}, "order"),
    ],
)
def test_a_position_in_another_order_is_refused(tmp_path, epochs, other, key):
    with pytest.raises(ConfigError, match=f"^{key}: .* in the saved state"):
        arrays(tmp_path, **{"batch_size": 10} | other).load_state_dict(arrays(tmp_path, batch_size=10).state_dict())


def test_other_rows_of_the_same_shards_are_another_order(tmp_path):
    days = [numbered(tmp_path / f"day-{number}", [20], 20 * number, layout="columnar") for number in range(2)]
    for saved, other in (
        (arrays(days), arrays(days[::-1])),
        [arrays(days[0], subset=each) for each in ("0-0.5", "0.5-1")],
    ):
        with pytest.raises(ConfigError, match="^order: "):
            other.load_state_dict(saved.state_dict())


def test_a_global_step_is_not_taken_for_the_batches_since_resuming(tmp_path, epochs):
    next(iter(dataset := arrays(tmp_path, batch_size=10, start=2)))
    assert dataset.state_dict(batches=1)["start"] == 3
    with pytest.raises(ConfigError, match="batches: 3 cannot have been used"):
        dataset.state_dict(batches=3)


def test_what_is_no_state_is_refused(tmp_path):
    dataset = arrays(numbered(tmp_path, [20]), batch_size=10)
    for wrong in (None, {}, {"data": dataset.state_dict()}):
        with pytest.raises(ConfigError, match="Pass that dict alone"):
            dataset.load_state_dict(wrong)


def test_a_pass_with_nothing_left_is_followed_by_a_whole_one(tmp_path, epochs):
    list(first := arrays(tmp_path, batch_size=10))
    (loaded := arrays(tmp_path, batch_size=10)).load_state_dict(first.state_dict())
    loaded.set_epoch(0)
    for dataset in loaded, arrays(tmp_path, batch_size=10, start=4):
        assert [ids(dataset), ids(dataset)] == [[], epochs[1]]


def test_a_look_in_the_middle_of_a_loop_leaves_it_its_position(tmp_path):
    dataset = arrays(numbered(tmp_path, [40], layout="columnar"), batch_size=1, start=5)
    list(itertools.islice(loop := iter(dataset), 20))
    next(iter(dataset))
    next(loop)
    assert (dataset.state_dict()["epoch"], dataset.state_dict()["start"]) == (0, 26)


def test_a_loop_that_still_fetches_ahead_does_not_undo_set_epoch(tmp_path, epochs):
    next(loop := iter(dataset := arrays(tmp_path, batch_size=10)))
    dataset.set_epoch(1)
    list(loop)
    assert ids(dataset) == epochs[1]
