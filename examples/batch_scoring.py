"""Trains on a week, scores every pair of some users and all items for the next day, and writes the scores by key.

python examples/batch_scoring.py
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import views
from pyarrow import csv

import recprep

CONFIG = """
inputs: ${ROWS}
input_fields:
  - {input_name: time, input_type: TIME}
  - {input_name: user}
  - {input_name: item}
  - {input_name: watched, input_type: FLOAT}
time: time
keep_state: true
tasks: {liked: {from: watched, at_least: 30}}
joins:
  - {by: item, delay: 1h, aggregates: {mean_watched: {op: mean, of: watched}}}
  - {by: user, aggregates: {views: {op: count, window: 7d}}}
preprocess:
  features: {mean_watched: [z_score], views: [log1p]}
  drop_features: [time]
  passthrough: [user, item]
"""


def inputs_of(features: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([features["mean_watched"], features["views"], np.ones_like(features["views"])])


def main(folder: Path) -> pa.Table:
    views.write(folder)
    (config := folder / "job.yaml").write_text(CONFIG)
    os.environ["ROWS"] = "views.csv"
    rows = recprep.run(config, folder / "trained").rows.written
    ((features, labels, _),) = recprep.arrays(folder / "trained", batch_size=rows)
    model = np.linalg.lstsq(inputs_of(features), labels["liked"].ravel())[0]

    pairs = [
        {"time": "2024-01-08", "user": f"user-{u}", "item": f"item-{i}"} for u in range(3) for i in range(views.ITEMS)
    ]
    csv.write_csv(pa.Table.from_pylist(pairs), folder / "candidates.csv")
    os.environ["ROWS"] = "candidates.csv"
    recprep.run(config, folder / "to-score", score_from=folder / "trained")
    parts = []
    for features, _, _ in recprep.arrays(folder / "to-score", shuffle=False, passthrough=True):
        keys = {name: pa.array(features[f"passthrough/{name}"].ravel(), pa.string()) for name in ("user", "item")}
        parts.append(pa.table(keys | {"score": inputs_of(features) @ model}))
    csv.write_csv(scores := pa.concat_tables(parts), folder / "scores.csv")
    return scores


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        print(main(Path(work)).sort_by([("score", "descending")])[:5].to_pylist())
