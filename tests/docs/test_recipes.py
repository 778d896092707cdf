"""Each recipe runs as it is written, and so do the examples that are made of one."""

import importlib
import re

import numpy as np
import pytest
import yaml

import recprep
from tests.support import ROOT, run

RECIPES = dict(re.findall(r"^## (.*)\n(?s:.*?)```yaml\n((?s:.*?))```", (ROOT / "docs/recipes.md").read_text(), re.M))
GIVES = {
    "CTR ranker": ["user", "item", "rate"],
    "DIN": ["item", "duration", "history", "category", "history_category", "seen", "same_category", "history_mask"],
    "Next item": ["history"],
    "Two-tower": [
        "user",
        "item",
        "category",
        "log_q",
        *(f"negatives/{each}" for each in ("mask", "item", "category", "log_q")),
    ],
    "Learning to rank": ["duration", "price", "group"],
    "Batch scoring": ["mean_watched", "views"],
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("ROWS", "views.csv")
    return importlib.import_module


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe(tmp_path, example, name):
    example("views").write(tmp_path, requests=1000)
    (tmp_path / "job.yaml").write_text(RECIPES[name])
    assert run(tmp_path / "job.yaml", tmp_path / "out").splits["train"].rows > 2000
    assert next(iter(recprep.arrays(tmp_path / "out", "train")))[0].keys() == set(GIVES[name])


def test_the_scores_come_back_with_their_keys(tmp_path, example):
    assert yaml.safe_load(example("batch_scoring").CONFIG) == yaml.safe_load(RECIPES["Batch scoring"])
    scores, appeal = example("batch_scoring").main(tmp_path), example("views").write(tmp_path)
    items = [int(item.removeprefix("item-")) for item in scores["item"].to_pylist()]
    assert len(scores) == 300 and np.corrcoef(scores["score"], appeal[items])[0, 1] > 0.8


@pytest.mark.trainers
def test_lambdamart_ranks_better_than_the_log(tmp_path, example):
    assert yaml.safe_load(example("lambdamart").CONFIG) == yaml.safe_load(RECIPES["Learning to rank"])
    logged, ranked = example("lambdamart").main(tmp_path)
    assert logged < 0.7 and ranked > logged + 0.15
