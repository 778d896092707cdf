"""Small jobs that between them use the kernels of most others. Numba keeps what it compiles for them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from recprep.tools import demo_data

_ROWS = 20_000
"""Enough for repeated values to travel as codes."""
_TYPES = {"time": "TIME", "user": "STRING", "query": "STRING", "item": "INT64", "price": "FLOAT", "size": "FLOAT"}
_JOB: dict[str, Any] = {
    "input_fields": [{"input_name": name, "input_type": kind} for name, kind in (_TYPES | {"y": "INT64"}).items()],
    "tasks": {"y": {}},
    "preprocess": {
        "features": {
            **{name: ["vocabulary"] for name in ("user", "query", "item")},
            **{name: ["log1p", "z_score"] for name in ("price", "size")},
        }
    },
}
_AGGREGATES = {"history": {"op": "last", "of": "item", "length": 5}, "spent": {"op": "sum", "of": "price"}}


def common_jobs(folder: str) -> Iterator[Any]:
    """Writes their inputs into `folder`, and gives their configs."""
    log = _log()
    pyarrow.csv.write_csv(log, f"{folder}/quoted.csv")
    pyarrow.csv.write_csv(log, f"{folder}/plain.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    pq.write_table(log, f"{folder}/log.parquet")
    yield _JOB | {"inputs": f"{folder}/*.csv"}
    joins = [
        {"by": key, "aggregates": {f"{key}_{n}": each for n, each in _AGGREGATES.items()}} for key in ("user", "item")
    ]
    yield _JOB | {"inputs": f"{folder}/log.parquet", "time": "time", "joins": joins, "output": {"layout": "columnar"}}
    yield demo_data.write(folder)[0]


def _log() -> pa.Table:
    random, absent = np.random.default_rng(0), np.arange(_ROWS) % 10 == 0
    columns = {
        "time": 1_700_000_000_000 + 1000 * np.arange(_ROWS),
        "user": np.char.add("user", random.integers(0, 100, _ROWS).astype(str)),
        "query": pa.array(np.char.add("query", np.arange(_ROWS).astype(str)), mask=absent),
        "item": random.integers(0, _ROWS, _ROWS),
        "price": random.random(_ROWS),
        "size": pa.array(random.integers(0, 10, _ROWS), mask=absent),
        "y": random.integers(0, 2, _ROWS),
    }
    return pa.table(columns)
