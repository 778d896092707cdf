"""The regrouping, against a plain sort."""

import contextlib
import errno
import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recprep
from recprep.pipelines import storage
from recprep.pipelines.stages.read import units
from recprep.pipelines.stages.shuffle import group as group_module
from recprep.pipelines.stages.shuffle import merge, regroup, runs
from recprep.transforms.core.step import ORDER
from recprep.transforms.core.views import without_views
from tests.support import run, shard_bytes, table_config


@contextlib.contextmanager
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_LARGEST_BLOCK_BYTES", 200)
        patch.setattr(merge, "MERGE_BYTES", 4000)
        yield


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 500]), st.sampled_from([[], [ORDER], [ORDER, runs.SUBORDER]]))
@small_blocks()
def test_parts_are_the_stable_sort_in_small_batches(tmp_path_factory, seed, distinct, keys):
    dice, folder, group = np.random.default_rng(seed), tmp_path_factory.mktemp("runs"), group_module.Group()
    columns = {
        ORDER: dice.choice(dice.integers(-(2**63), 2**63 - 1, distinct), 900),
        runs.SUBORDER: dice.integers(4, size=900),
    }
    table = pa.record_batch({"id": np.arange(900)} | {name: columns[name] for name in keys})
    for number, rows in enumerate(np.split(np.arange(900), np.sort(dice.choice(900, 4)))):
        (writer := runs.RunWriter(str(folder / str(number)))).add(table.take(rows))
        written = group_module.Group.of(writer.finish())
        if dice.random() < 0.5:
            written.shelve(str(folder / f"page-{number}"))
        group.add(written)
    parts = [list(merge.merged(group.layers, each)) for each in group.ranges(dice.integers(1, 6))]
    ids = [row for part in parts for batch in part for row in batch["id"].to_pylist()]
    assert ids == sorted(range(900), key=lambda row: [columns[name][row] for name in keys])
    assert max(len(batch) for part in parts for batch in part) < 450
    for part in parts if keys else ():
        found = [set(batch[ORDER].to_pylist()) for batch in merge.with_whole_keys(part)]
        assert sum(map(len, found)) == len(set().union(*found))


@given(st.integers(0, 2**32), st.sampled_from([1, 5, 60]), st.sampled_from(["int64", "float32", "string"]))
@small_blocks()
def test_views_keep_their_lists_through_a_run(tmp_path_factory, seed, longest, kind):
    dice = np.random.default_rng(seed)
    values = pa.array(np.arange(200), mask=dice.random(200) < dice.choice([0, 0.1])).cast(kind)
    starts, sizes = dice.integers(200 - longest, size=50), dice.integers(longest + 1, size=50)
    rows = pa.record_batch({"lists": pa.LargeListViewArray.from_arrays(starts, sizes, values)})
    blocks = runs.RunReader(runs.write_run(str(tmp_path_factory.mktemp("runs") / "run"), rows)).blocks()
    assert without_views(pa.concat_batches(blocks)["lists"]).to_pylist() == rows["lists"].to_pylist()
    assert all(len(block) == 1 or block.drop_columns(ORDER).nbytes <= 200 for block in blocks)


def test_rows_that_share_a_history_store_it_once(tmp_path):
    views = pa.LargeListViewArray.from_arrays(np.arange(1000), np.full(1000, 1000), pa.array(np.arange(100_000)))
    assert runs.write_run(str(tmp_path / "run"), pa.record_batch({"history": views})).bytes < 40_000
    texts = pa.LargeListViewArray.from_arrays([0] * 1000, [1] * 1000, pa.array(["a" * 20_000]))
    assert runs.write_run(str(tmp_path / "run"), pa.record_batch({"history": texts})).bytes < 40_000


@small_blocks()
def test_no_changed_byte_of_a_run_goes_unnoticed(tmp_path):
    run = runs.write_run(str(path := tmp_path / "run"), pa.record_batch({ORDER: np.arange(60)}))
    whole = path.read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for data in (*changed, b"", whole[:-1], bytes(len(whole))):
        path.write_bytes(data)
        with pytest.raises(recprep.DatasetError, match="run was lost, changed or cut short"):
            runs.RunReader(run).blocks()


def test_rows_that_are_large_only_in_memory_are_merged_in_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_MAX_FILES", 1)
    monkeypatch.setattr(group_module, "FAN_IN", 2)
    job = table_config(tmp_path / "in", {"text": ["a" * 4000] * 200}, files=4, output={"shuffle": True})
    stored = sum(file.size for file in storage.walk(str(tmp_path / "in")))
    monkeypatch.setattr(regroup, "_SMALL_JOB_BYTES", 8 * stored)
    fan_ins, read = [], regroup.merged
    monkeypatch.setattr(regroup, "merged", lambda layers, keys: fan_ins.append(len(layers)) or read(layers, keys))
    assert run(job, tmp_path / "out").rows.written == 200 and max(fan_ins) == 2


def test_rounds_of_merging_change_no_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_MAX_FILES", 1)
    columns = {"id": np.arange(3000), "user": np.arange(3000) % 7, "word": [f"w{n % 999}" for n in range(3000)]}
    output, steps = {"cluster_by": "user", "num_shards": 3}, {"features": {"word": "vocabulary"}}
    job = table_config(tmp_path / "in", columns, files=12, output=output, preprocess=steps)
    run(job, tmp_path / "direct")
    fan_ins, read = [], regroup.merged
    monkeypatch.setattr(regroup, "merged", lambda layers, keys: fan_ins.append(len(layers)) or read(layers, keys))
    monkeypatch.setattr(group_module, "FAN_IN", 2)
    monkeypatch.setattr(regroup, "_SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(runs, "RUN_BYTES", 10_000)
    gather = regroup._gather

    def crash_before_the_record(source, done, *arguments):
        found = gather(source, done, *arguments)
        if not (crashed := tmp_path / f"crashed-{source}-{done}").exists():
            crashed.touch()
            raise OSError(errno.EIO, "lost")
        return found

    monkeypatch.setattr(regroup, "_gather", crash_before_the_record)
    for _ in range(4):  # Two rounds for the vocabulary, and two for the shards.
        with pytest.raises(recprep.RecprepError, match="lost"):
            run(job, tmp_path / "rounds")
    run(job, tmp_path / "rounds")
    assert max(fan_ins) == 3 and shard_bytes(tmp_path / "rounds") == shard_bytes(tmp_path / "direct")


@given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=4), min_size=1, max_size=10), st.booleans())
def test_a_compact_group_gives_the_same_rows_in_the_same_order(tmp_path_factory, keys, in_order):
    folder, numbers = tmp_path_factory.mktemp("compact"), itertools.count()
    if in_order:
        ascending = iter(sorted(key for some in keys for key in some))
        keys = [[next(ascending) for _ in some] for some in keys]
    batches = [pa.record_batch({ORDER: sorted(some), "id": [next(numbers) for _ in some]}) for some in keys]
    whole = group_module.Group.of(runs.write_run(f"{folder}/{at}", rows) for at, rows in enumerate(batches))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(group_module, "_RUNS_A_PAGE", 2)
        compact = whole.compact(f"{folder}/page")
    for wanted in (merge.KeyRange(), merge.KeyRange(3, 7)):
        found, expected = (
            [rows.to_pydict() for rows in merge.merged(each.layers, wanted)] for each in (compact, whole)
        )
        assert found == expected
    ties = sum(max(one) == min(other) for one, other in itertools.pairwise(keys))
    assert not in_order or len(compact.layers) <= 1 + ties
