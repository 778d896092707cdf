"""The synthetic click log that the PyTorch, JAX and XGBoost examples train on, and the job that prepares it.

    python examples/clicks.py DIR [LAYOUT]

This step needs the whole of recprep. The trainers need only the trainer's install. Beside DIR it writes
`DIR.request.json`, the raw ranking request that the first rows of the test split were logged for.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import recprep

ITEMS, GENRES, CANDIDATES = 200, 8, 500


def prepare(output: Path, layout: str = "parquet", rows: int = 40_000) -> Path:
    """A click is likelier for a cheap item, a liked genre, and a genre that the user's history has."""
    random = np.random.default_rng(0)
    item, taste, price = (
        random.integers(ITEMS, size=rows),
        random.integers(GENRES, size=rows),
        random.lognormal(3, 1, rows),
    )
    lengths = random.integers(1, 9, rows)
    taste[:CANDIDATES], lengths[:CANDIDATES] = taste[0], lengths[0]  # These rows are one user's request.
    history = taste.repeat(lengths) + GENRES * random.integers(ITEMS // GENRES, size=lengths.sum())
    history[: CANDIDATES * lengths[0]] = np.tile(history[: lengths[0]], CANDIDATES)
    logits = 1 - np.log(price) + 0.8 * np.sin(item % GENRES) + 2.5 * (item % GENRES == taste)
    log = {
        "item": item,
        "genre": item % GENRES,
        "history": pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), history),
        "price": price,
        "clicked": (random.logistic(size=rows) < logits).astype(np.int64),
    }
    items = {name: log[name][:CANDIDATES].tolist() for name in ("item", "genre", "price")}
    request = {"user": {"history": log["history"][0].as_py()}, "items": items}
    output.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{output}.request.json").write_text(json.dumps(request))
    with tempfile.TemporaryDirectory() as logs:
        pq.write_table(pa.table(log)[: rows // 10], f"{logs}/test.parquet")
        pq.write_table(pa.table(log)[rows // 10 :], f"{logs}/train.parquet")
        config = {
            "inputs": logs,
            "input_fields": [
                *({"input_name": name, "input_type": "INT64"} for name in ("item", "genre", "clicked")),
                {"input_name": "history", "input_type": "INT64", "input_dim": -1},
                {"input_name": "price", "input_type": "FLOAT"},
            ],
            "tasks": {"clicked": {}},
            "splits": {"files": {name: f"{logs}/{name}.parquet" for name in ("train", "test")}},
            "preprocess": {
                "downsample_negatives": {"batch_multiplier": 2},
                "features": {name: ["vocabulary"] for name in ("item", "genre", "history")}
                | {"price": ["log1p", "z_score"]},
            },
            "output": {"layout": layout},
        }
        recprep.run(config, output, progress=False)
    return output


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), *sys.argv[2:3])
