"""A week of synthetic requests, each of which shows a user some items. The recipes of the manual run on these files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

USERS, ITEMS, SHOWN = 200, 100, 8
START = np.datetime64("2024-01-01", "s")


def write(folder: Path, requests: int = 3000) -> np.ndarray:
    """Writes `views.csv`, `clicks.csv` and `items.csv`. Returns each item's appeal, which falls with its price."""
    random = np.random.default_rng(0)
    prices = random.uniform(1, 100, ITEMS).round(2)
    appeal, lengths = np.clip(0.9 - prices / 110, 0, 1), random.integers(40, 90, ITEMS)
    names = np.char.add("item-", np.arange(ITEMS).astype(str))
    categories = np.char.add("category-", (np.arange(ITEMS) % 10).astype(str))
    csv.write_csv(pa.table({"item": names, "category": categories, "price": prices}), folder / "items.csv")

    items = random.random((requests, ITEMS)).argsort(axis=1)[:, :SHOWN].ravel()
    times = START + np.sort(random.integers(7 * 86_400, size=requests)).repeat(SHOWN)
    is_clicked = random.random(len(items)) < appeal[items]
    watched = is_clicked * lengths[items] * np.minimum(random.random(len(items)) + appeal[items], 1)
    log = {
        "request": np.char.add("request-", np.arange(requests).repeat(SHOWN).astype(str)),
        "time": times,
        "user": np.char.add("user-", random.integers(USERS, size=requests).repeat(SHOWN).astype(str)),
        "item": names[items],
    }
    csv.write_csv(pa.table(log | {"watched": watched.round(1), "duration": lengths[items]}), folder / "views.csv")
    clicks = pa.table(log | {"time": times + random.integers(1, 60, len(items))})
    csv.write_csv(clicks.filter(is_clicked), folder / "clicks.csv")
    return appeal
