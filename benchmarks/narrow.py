"""The Criteo-shaped job against Beam with tensorflow-transform, and its columnar form against Polars."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import contenders, job_table, measure, workloads

_COLUMNAR_ROWS = 10_000_000
_SMALL_ROWS = 10_000
_DISTINCT_TOKENS = 20_000_000


def main(scale: float, workdir: Path) -> None:
    if contenders.wanted("recprep"):
        tiny = workloads.narrow(workdir, 1000)
        contenders.warm_up(
            tiny, workloads.with_output(tiny, shuffle=True), workloads.with_output(tiny, layout="columnar")
        )
    if contenders.wanted("recprep") or contenders.wanted("tft"):
        _examples(workdir, max(100, round(workloads.NARROW_ROWS * scale)))
    if contenders.wanted("recprep") or contenders.wanted("polars"):
        _columnar(workdir, max(100, round(_COLUMNAR_ROWS * scale)))
    if contenders.wanted("recprep"):
        _small_job(workdir)
        _many_tokens(workdir, max(100, round(_DISTINCT_TOKENS * scale)))


def _examples(workdir: Path, rows: int) -> None:
    config, ours = workloads.narrow(workdir, rows), None
    job_table.heading(f"{rows:,} rows, example layout")
    if contenders.wanted("recprep"):
        ours = _recprep(config, rows)
        job_table.row("recprep", ours)
        job_table.timed_against("recprep, 1 worker", contenders.recprep(config, rows, "--workers", "1"), ours)
        job_table.shuffled(_recprep(workloads.with_output(config, shuffle=True), rows), ours)
        job_table.tenth(_recprep(workloads.narrow(workdir, rows // 10), rows // 10), ours, ", vocabularies aside")
    if contenders.wanted("tft"):
        job_table.timed_against("Beam + tensorflow-transform", _peer("narrow_tft", config, rows), ours, "at least 15×")


def _columnar(workdir: Path, rows: int) -> None:
    config, ours = workloads.narrow(workdir, rows), None
    job_table.heading(f"{rows:,} rows, columnar layout")
    if contenders.wanted("recprep"):
        ours = _recprep(workloads.with_output(config, layout="columnar"), rows)
        job_table.row("recprep", ours)
    if contenders.wanted("polars"):
        job_table.timed_against(
            "Polars in memory, to Parquet", _peer("narrow_polars", config, rows), ours, "at least 1×"
        )


def _small_job(workdir: Path) -> None:
    job_table.heading(f"{_SMALL_ROWS:,} rows")
    imports = measure.run([sys.executable, "-c", "import tensorflow, apache_beam"])
    job_table.row("importing TensorFlow and Beam", imports)
    ours = _recprep(workloads.narrow(workdir, _SMALL_ROWS), _SMALL_ROWS)
    job_table.row("recprep", ours, f"{ours.seconds - imports.seconds:+.2f} s", "under 3 s beyond the imports")


def _many_tokens(workdir: Path, count: int) -> None:
    job_table.heading(f"{count:,} distinct tokens")
    with tempfile.TemporaryDirectory(prefix="tokens-", dir=workdir) as folder:
        tokens = pa.array(np.random.default_rng(0).permutation(count) + 10**11).cast(pa.string())
        pyarrow.csv.write_csv(pa.table({"token": tokens}), Path(folder, "tokens.csv"))
        for title, options in {"the top million kept": {"top_k": 10**6}, "all kept": {}}.items():
            job = {"inputs": "tokens.csv", "input_fields": [{"input_name": "token"}], "output": {"shuffle": False}}
            features = {"token": [{"vocabulary": options}]}
            (config := Path(folder, "job.yaml")).write_text(json.dumps(job | {"preprocess": {"features": features}}))
            job_table.row(f"recprep, {title}", _recprep(config, count))


def _recprep(config: Path, rows: int) -> contenders.Result:
    result = contenders.recprep(config, rows)
    contenders.check_rows("recprep's output", result.rows, rows)
    return result


def _peer(script: str, config: Path, rows: int) -> contenders.Result:
    result = contenders.peer(script, config)
    contenders.check_rows(f"the output of {script}", result.rows, rows)
    return result
