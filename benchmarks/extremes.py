"""Jobs at the edges: a small one, the first after installing, one gzip file, and very many columns or tokens."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml
from isal import igzip

from benchmarks import contenders, job_table, measure, workloads

_SMALL_ROWS = 10_000
_COLUMNS, _COLUMN_ROWS = 10_000, 5000
_DISTINCT_TOKENS = 20_000_000


def main(scale: float, workdir: Path) -> None:
    if contenders.wanted("recprep"):
        _small_job(workdir)
        _gzip(workdir, max(100, round(workloads.NARROW_ROWS * scale)))
        _many_columns(workdir, max(10, round(_COLUMNS * scale)))
        _many_tokens(workdir, max(100, round(_DISTINCT_TOKENS * scale)))


def _small_job(workdir: Path) -> None:
    contenders.warm_up(config := workloads.with_output(workloads.narrow(workdir, _SMALL_ROWS), shuffle=True))
    job_table.heading(f"{_SMALL_ROWS:,} rows")
    job_table.row("recprep's imports", contenders.imports())
    job_table.row("recprep", warm := contenders.recprep(config, _SMALL_ROWS), goal="3 s")

    def first_job(compiled_ahead: bool) -> measure.Usage:
        with contenders.scratch(config) as folder:
            fresh = ["env", f"NUMBA_CACHE_DIR={folder}"]
            if compiled_ahead:
                measure.run([*fresh, contenders.RECPREP, "compile"])
            return measure.run([*fresh, *contenders.recprep_command(config, folder / "out")])

    for title, compiled_ahead in {"the first job after `recprep compile`": True, "without it": False}.items():
        cold = contenders.median(partial(first_job, compiled_ahead))
        job_table.row(title, cold, f"{cold.seconds - warm.seconds:+.2f} s", "2 s more" if compiled_ahead else "")


def _gzip(workdir: Path, rows: int) -> None:
    plain, eight = workloads.narrow(workdir, rows), None
    job_table.heading(f"{rows:,} rows as gzip")
    for count in 8, 1:
        with contenders.scratch(plain) as folder:
            (folder / "inputs").mkdir()
            parts = np.array_split(np.array(sorted(plain.parent.glob("inputs/*"))), count)
            for number, paths in enumerate(parts):
                with igzip.open(folder / f"inputs/{number}.tsv.gz", "wb", 3) as packed:
                    for path in paths:
                        with path.open("rb") as text:
                            shutil.copyfileobj(text, packed)
            job = yaml.safe_load(plain.read_text()) | {"inputs": "inputs/*", "output": {}}
            (folder / "job.yaml").write_text(yaml.safe_dump(job))
            result = contenders.recprep(folder / "job.yaml", rows)
        job_table.timed_against(f"in {count} file(s)", result, eight, "at most 1.3×" if eight else "")
        eight = result


def _many_columns(workdir: Path, count: int) -> None:
    job_table.heading(f"{_COLUMN_ROWS:,} rows of {count:,} floats")
    values, vector = np.random.default_rng(0).standard_exponential((count, _COLUMN_ROWS), np.float32), None
    shapes = {
        "one vector": ("x", count, {"x": pa.FixedSizeListArray.from_arrays(values.T.ravel(), count)}),
        "scalar columns": (f"x[1-{count}]", 1, {f"x{n + 1}": column for n, column in enumerate(values)}),
    }
    for title, (name, length, columns) in shapes.items():
        with tempfile.TemporaryDirectory(prefix="columns-", dir=workdir) as folder:
            pq.write_table(pa.table(columns), Path(folder, "rows.parquet"), use_dictionary=False)
            job = {
                "inputs": "rows.parquet",
                "input_fields": [{"input_name": name, "input_type": "FLOAT", "input_dim": length}],
                "preprocess": {"features": {name: ["log1p", "z_score"]}},
                "output": {"layout": "columnar"},
            }
            (config := Path(folder, "job.yaml")).write_text(json.dumps(job))
            result = contenders.recprep(config, _COLUMN_ROWS)
        job_table.timed_against(title, result, vector, "at most 3×" if vector else "")
        vector = result


def _many_tokens(workdir: Path, count: int) -> None:
    job_table.heading(f"{count:,} distinct tokens")
    with tempfile.TemporaryDirectory(prefix="tokens-", dir=workdir) as folder:
        tokens = pa.array(np.random.default_rng(0).permutation(count) + 10**11).cast(pa.string())
        pyarrow.csv.write_csv(pa.table({"token": tokens}), Path(folder, "tokens.csv"))
        for title, options in {"the top million kept": {"top_k": 10**6}, "all kept": {}}.items():
            job = {"inputs": "tokens.csv", "input_fields": [{"input_name": "token"}], "output": {"shuffle": False}}
            features = {"token": [{"vocabulary": options}]}
            (config := Path(folder, "job.yaml")).write_text(json.dumps(job | {"preprocess": {"features": features}}))
            job_table.row(f"recprep, {title}", contenders.recprep(config, count))
