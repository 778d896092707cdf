"""A ranker's job with each of the steps for ranking, beside Polars; and groups as rows against the same rows flat."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

import recprep
from benchmarks import contenders, job_table, measure, workloads

_ROWS, _LIST_ROWS, _CANDIDATES, _FILES = 10_000_000, 1_000_000, 20, 8
_FEATURES = {
    "user": ["vocabulary"],
    "item": ["vocabulary"],
    "history": [{"vocabulary": {"of": "item"}}],
    "price": ["log1p", "z_score"],
}
_STEPS: dict[str, dict[str, Any]] = {
    "no step": {},
    "expressions": {
        "features": {"seen": {"expression": "item in history"}, "ratio": {"expression": "log(price) / len(history)"}}
    },
    "join by a list": {"joins": [{"table": "items", "by": {"history": "item"}, "fields": {"categories": "category"}}]},
    "groups": {"groups": {"by": "request"}},
    "k_core": {"k_core": {"user": 20, "item": 20}},
    "include": {"features": {"item": [{"vocabulary": {"include": "items"}}]}},
    "sampler": {
        "negative_sampler": {"item_id_field": "item", "user_id_field": "user", "attr_fields": ["item"], "num_sample": 9}
    },
}


def main(scale: float, workdir: Path) -> None:
    rows = max(round(_ROWS * scale), 4000)
    base, tiny = _requests(workdir, rows, history=10), _requests(workdir, 4000, history=10)
    for name, keys in _STEPS.items():
        job_table.heading(f"{rows:,} rows, {name}")
        ours, config = None, _with(base, name, keys)
        if contenders.wanted("recprep"):
            contenders.warm_up(_with(tiny, name, keys))
            job_table.row("recprep", ours := contenders.recprep(config, rows))
        if contenders.wanted("polars"):
            theirs = contenders.peer("ranking_polars", config)
            contenders.check_rows("Polars's output", theirs.rows, ours.rows if ours else theirs.rows)
            job_table.timed_against("Polars", theirs, ours, "at least 1×")
    if contenders.wanted("recprep"):
        _lists(_requests(workdir, max(round(_LIST_ROWS * scale), 4000), history=100))


def _lists(base: Path) -> None:
    print(f"\n{_CANDIDATES} candidates and a history of 100, uncompressed")
    output = {"layout": "columnar", "compression": "none"}
    as_lists = {
        "groups": {"by": "request", "size": _CANDIDATES},
        "serving": {"context": ["request", "user", "history"]},
    }
    for name, keys, batch_size in (("flat", {}, 4000), ("lists", as_lists, 4000 // _CANDIDATES)):
        with contenders.scratch(config := _with(base, name, keys | {"output": output})) as folder:
            measure.run(contenders.recprep_command(config, folder))
            batches, started = recprep.arrays(folder, batch_size=batch_size, epochs=3), time.perf_counter()
            for _ in batches:
                pass
            seconds, size = (time.perf_counter() - started) / 3, recprep.manifest(folder).shard_bytes
        print(f"  {name:<8}{size / 1e6:>9,.0f} MB{seconds:>9.3f} s an epoch of `arrays`")


def _with(base: Path, name: str, keys: dict[str, Any]) -> Path:
    job = yaml.safe_load(base.read_text()) | keys
    job["preprocess"] = {"features": _FEATURES | job.pop("features", {}), "k_core": job.pop("k_core", {})}
    (config := base.with_stem(name)).write_text(yaml.safe_dump(job))
    return config


def _tokens(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _requests(workdir: Path, rows: int, history: int) -> Path:
    """Each has `_CANDIDATES` rows, of one user and one history. Items follow Zipf's law."""

    def make(folder: Path, rows: int) -> workloads.Config:
        random, users, items = np.random.default_rng(0), max(rows // 40, 2), max(rows // 50, 2)
        pq.write_table(
            pa.table({"item": _tokens("item-", np.arange(items)), "category": random.integers(0, 300, items)}),
            folder / "items.parquet",
        )
        for number, own in enumerate(np.array_split(np.arange(rows), _FILES)):
            requests = own // _CANDIDATES
            within, count = requests - requests[0], requests[-1] - requests[0] + 1
            histories = (items ** random.random((count, history))).astype(np.int64)[within] - 1
            log = {
                "request": requests,
                "user": _tokens("user-", requests * 7919 % users),
                "item": _tokens("item-", (items ** random.random(len(own))).astype(np.int64) - 1),
                "price": random.lognormal(3, 1, len(own)).astype(np.float32),
                "label": (random.random(len(own)) < 0.1).astype(np.int64),
                "history": pa.ListArray.from_arrays(
                    np.arange(len(own) + 1) * history, _tokens("item-", histories.ravel())
                ),
            }
            pq.write_table(pa.table(log), folder / "inputs" / f"{number}.parquet", row_group_size=1 << 17)
        item = {"input_name": "item"}
        return {
            "inputs": "inputs",
            "input_fields": [
                {"input_name": "request", "input_type": "INT64"},
                {"input_name": "user"},
                item,
                {"input_name": "price", "input_type": "FLOAT"},
                {"input_name": "label", "input_type": "INT64"},
                {"input_name": "history", "input_dim": -1},
            ],
            "tables": {
                "items": {
                    "inputs": "items.parquet",
                    "input_fields": [item, {"input_name": "category", "input_type": "INT64"}],
                }
            },
            "tasks": {"label": {}},
            "output": {"layout": "columnar", "shuffle": False},
        }

    return workloads.once(workdir / f"requests-{rows}-{history}", rows, make)
