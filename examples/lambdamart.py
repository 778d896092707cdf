"""Trains LambdaMART on whole requests, and scores it by NDCG.

pip install xgboost
python examples/lambdamart.py
"""

import tempfile
from pathlib import Path

import numpy as np
import views
import xgboost

import recprep

CONFIG = """
inputs: views.csv
input_fields:
  - {input_name: request}
  - {input_name: item}
  - {input_name: watched, input_type: FLOAT}
  - {input_name: duration, input_type: FLOAT}
tables: {items: {inputs: items.csv, input_fields: [{input_name: item}, {input_name: price, input_type: FLOAT}]}}
joins: [{table: items, by: item, fields: [price]}]
tasks: {grade: {expression: "(watched > 0) + (watched / duration >= 0.9)", known: [duration]}}
groups: {by: request}
splits: {fractions: {train: 0.8, test: 0.2}}
preprocess: {passthrough: [request, item]}
"""


def matrix(dataset: Path, split: str) -> xgboost.DMatrix:
    rows = recprep.manifest(dataset).splits[split].rows
    ((features, labels, _),) = recprep.arrays(dataset, split, batch_size=rows)
    qid = features.pop("group")
    return xgboost.DMatrix(np.hstack(list(features.values())), labels["grade"], qid=qid)


def main(folder: Path) -> tuple[float, float]:
    """Returns the test split's NDCG@5 in the logged order, and in the model's."""
    views.write(folder)
    (folder / "job.yaml").write_text(CONFIG)
    recprep.run(folder / "job.yaml", folder / "data")
    train, test = (matrix(folder / "data", split) for split in ("train", "test"))
    options = {"objective": "rank:ndcg", "eval_metric": "ndcg@5", "max_depth": 3}
    before, after = (xgboost.train(options, train, rounds).eval(test).rpartition(":")[2] for rounds in (0, 30))
    return float(before), float(after)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        print("NDCG@5 is {:.3f} as logged, and {:.3f} as ranked".format(*main(Path(work))))
