"""A week of daily runs. Each day's model starts from the day before's, and its embedding never changes shape.

    python examples/daily.py [--rows N] [--folder DIR]

New items appear every day. Their ids are added to those that exist, and the counters go on across midnight. Each day is
scored before the model has trained on it. The last answers a request of only a user and item ids.
"""

import argparse
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import recprep

CONFIG = """
explicit_date_inputs: {data_root: views, end_date: "${DAY}", days: 1}
input_fields: &log
  - {input_name: request, input_type: INT64}
  - {input_name: time, input_type: TIME}
  - {input_name: user, input_type: INT64}
  - {input_name: item, input_type: INT64}
time: time
unique: {by: request}
keep_state: true

tables:
  clicks:
    explicit_date_inputs: {data_root: clicks, end_date: "${DAY}", days: 1}
    input_fields: *log
    time: time
tasks:
  clicked: {events: {table: clicks, by: request, within: 1h}}
joins:
  - by: item
    refresh: 1d
    aggregates:
      views: {op: count, window: 3d}
  - table: clicks
    by: user
    refresh: 1d
    aggregates:
      clicks: {op: count, window: 7d}

preprocess:
  features:
    item: [{vocabulary: {capacity: 2000, expire: 30}}]
    views: [log1p]
    clicks: [log1p]
  drop_features: [request, time, user]
serving: {state: true, context: [user]}
expect: {positive_rate: {clicked: [0.05, 0.5]}}
output: {layout: columnar}
"""
FIRST_DAY, DAY, NEW_ITEMS = np.datetime64("2024-01-01"), 86_400_000, 100


def write_logs(folder: Path, rows: int, days: int) -> None:
    random = np.random.default_rng(0)
    day, appeal = np.repeat(np.arange(days), rows), random.normal(-1.5, 1.5, (days + 5) * NEW_ITEMS)
    time = FIRST_DAY.astype("datetime64[ms]").astype(np.int64) + day * DAY + random.integers(DAY, size=len(day))
    item = day * NEW_ITEMS + random.integers(5 * NEW_ITEMS, size=len(day))
    user = random.integers(rows // 10, size=len(day))
    views = pa.table({"request": np.arange(len(day)), "time": time, "user": user, "item": item})
    clicks = views.set_column(1, "time", [time + random.integers(600_000, size=len(day))])
    for name, log in (("views", views), ("clicks", clicks.filter(random.logistic(size=len(day)) < appeal[item]))):
        dates = log["time"].to_numpy().astype("datetime64[ms]").astype("datetime64[D]")
        for date in np.unique(dates):
            (path := folder / name / str(date).replace("-", "/")).mkdir(parents=True, exist_ok=True)
            pq.write_table(log.filter(dates == date), path / "part.parquet")


def new_model(dataset: Path) -> keras.Model:
    keras.utils.set_random_seed(0)
    specs = recprep.manifest(dataset).schema.features
    inputs = {name: keras.Input([spec.length], dtype=spec.dtype, name=name) for name, spec in specs.items()}
    appeal = keras.layers.Embedding(specs["item"].cardinality, 1, "zeros")(inputs["item"])[:, 0]
    counters = keras.layers.Concatenate()([inputs["views"], inputs["clicks"]])
    chance = keras.layers.Activation("sigmoid")(appeal + keras.layers.Dense(1, kernel_initializer="zeros")(counters))
    model = keras.Model(inputs, {"clicked": chance})
    model.compile(keras.optimizers.Adam(0.05), {"clicked": "binary_crossentropy"}, jit_compile=False)
    return model


def forget(model: keras.Model, items: pa.Table) -> None:
    """A new item may have the id of one that has expired, and must not inherit what was learnt of that."""
    (embedding,) = (layer for layer in model.layers if isinstance(layer, keras.layers.Embedding))
    (appeals,) = embedding.get_weights()
    appeals[items.filter(items["is_new"])["id"].to_numpy()] = 0
    embedding.set_weights([appeals])


def main(folder: Path, rows: int, days: int = 7) -> list[float]:
    """Prints and returns each day's AUC."""
    folder.mkdir(parents=True, exist_ok=True)
    write_logs(folder, rows, days)
    (folder / "job.yaml").write_text(CONFIG)
    model, yesterday, results = None, None, []
    for day in map(str, FIRST_DAY + np.arange(days)):
        os.environ["DAY"], today = day, folder / "data" / day
        manifest = recprep.run(folder / "job.yaml", today, continue_from=yesterday, overwrite=True, progress=False)
        model, yesterday = model or new_model(today), today
        forget(model, recprep.vocabulary(today, "item"))
        ((features, labels, _),) = recprep.load(today, batch_size=2 * rows)
        results.append(float(keras.metrics.AUC()(labels["clicked"], model(features)["clicked"])))
        model.fit(recprep.load(today, batch_size=256), shuffle=False, verbose=0)
        counts, ids = manifest.rows, manifest.vocabularies["item"]
        print(f"{day}: {counts.resumed:5,} rows resumed, {ids.tokens:5,} items with an id, AUC {results[-1]:.3f}")
    request = recprep.transformer(today).rank({"user": 7}, {"item": [days * NEW_ITEMS + n for n in range(3)]})
    print("Tomorrow's scores of three items for one user:", model(request)["clicked"].numpy().ravel().round(3))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Runs a week day by day, and warm-starts one model.")
    parser.add_argument("--rows", type=int, default=50_000, help="views a day")
    parser.add_argument("--folder", type=Path, help="where to keep the logs and the datasets")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(args.folder or Path(scratch), args.rows)
