"""Several datasets that are read as one."""

import shutil

import numpy as np
import pytest

from recprep import ConfigError, DatasetError, arrays, load, manifest
from recprep.schemas.features import Feature, Schema
from tests import support
from tests.pipelines.reader.datasets import LAYOUTS, NUMBERED, flat, ids, numbered


@pytest.fixture
def days(tmp_path):
    """Of three layouts. The first has a task that the others lack, and the last the most ids."""
    schemas = [NUMBERED.model_copy(update={"labels": {"like": Feature("int64")} | NUMBERED.labels}), NUMBERED]
    schemas.append(Schema(features={"id": Feature("int64", 1, True, 300)}, labels=NUMBERED.labels))
    layouts = zip(reversed(LAYOUTS), schemas, strict=True)
    return [
        numbered(tmp_path / f"day-{n}", [50, 50], 100 * n, schema, layout=layout)
        for n, (layout, schema) in enumerate(layouts)
    ]


def test_days_are_shuffled_together_for_any_rank_and_start(days):
    batches = ids(arrays(days, batch_size=30))
    assert sorted(flat(batches)) == list(range(300))
    assert all(set(np.array(batch) // 100) == {0, 1, 2} for batch in batches)
    assert ids(load(days, batch_size=30, rank=1, world_size=2, start=3)) == [batch[15:] for batch in batches[3:]]
    assert flat(ids(arrays(days, shuffle=False, subset="0.3-0.7"))) == list(range(90, 210))


def test_a_glob_takes_each_day_once_in_order(days, tmp_path):
    (tmp_path / "day-latest").symlink_to(days[-1])
    shutil.copytree(days[0], tmp_path / "day-copy")
    (tmp_path / "day-notes.txt").write_text("no dataset")
    assert flat(ids(arrays(tmp_path / "day-*", shuffle=False))) == list(range(300))
    assert len(flat(ids(arrays({tmp_path / "day-[01]": 2, days[1]: 1})))) == 300
    assert ids(arrays(numbered(tmp_path / "odd[name]", [1]))) == [[0]]


def test_a_day_that_is_unfinished_or_absent_is_not_passed_over(days, tmp_path):
    (days[1] / "manifest.json").unlink()
    with pytest.raises(DatasetError, match="day-1 is not a dataset"):
        arrays(tmp_path / "day-*")
    with pytest.raises(DatasetError, match="matches no folder"):
        arrays(tmp_path / "week-*")
    with pytest.raises(ConfigError, match="the list is empty"):
        arrays([])


def test_an_earlier_day_must_have_the_last_ones_columns(days):
    with pytest.raises(ConfigError, match="'like' is int64.* in .*day-0 but absent in .*day-1"):
        arrays([days[1], days[0]])


def test_days_whose_ids_disagree_are_refused_by_feature(tmp_path):
    def day(name, tokens, **more):
        config = support.table_config(
            tmp_path / f"{name}-log", {"word": tokens}, preprocess={"features": {"word": ["vocabulary"]}}
        )
        support.run(config, tmp_path / name, **more)
        return tmp_path / name

    first = day("first", ["a", "a", "b"])
    continued, refitted = day("continued", ["c", "b"], continue_from=first), day("refitted", ["b", "b", "a"])
    [(features, _, _)] = arrays([first, continued])
    assert sorted(np.unique(features["word"], return_counts=True)[1]) == [1, 2, 2]
    with pytest.raises(DatasetError, match="disagree on 'word'"):
        arrays([first, refitted])


def test_a_feature_that_was_raw_and_is_now_hashed_is_refused(tmp_path):
    configs = {"raw": {}, "hashed": {"preprocess": {"features": {"id": [{"hash": {"buckets": 9}}]}}}}
    days = [numbered(tmp_path / name, [4], first=4 * n) for n, name in enumerate(configs)]
    for day, config in zip(days, configs.values(), strict=True):
        config["input_fields"] = [{"input_name": "id", "input_type": "INT64"}]
        (day / "manifest.json").write_text(manifest(day).model_copy(update={"config": config}).model_dump_json())
    with pytest.raises(DatasetError, match=r"'id': .*hashed has hash \(buckets 9\), but .*raw has read"):
        arrays(days)
