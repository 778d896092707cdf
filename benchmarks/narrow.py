"""The Criteo-shaped job against Beam with tensorflow-transform, and its columnar form against Polars and DuckDB."""

from pathlib import Path

from benchmarks import contenders, job_table, workloads

_COLUMNAR_ROWS = 10_000_000
_ENGINES = {"polars": "Polars", "duckdb": "DuckDB"}


def main(scale: float, workdir: Path) -> None:
    if contenders.wanted("recprep"):
        tiny = workloads.narrow(workdir, 1000)
        contenders.warm_up(
            tiny, workloads.with_output(tiny, shuffle=True), workloads.with_output(tiny, layout="columnar")
        )
    if contenders.wanted("recprep") or contenders.wanted("tft"):
        _examples(workdir, max(100, round(workloads.NARROW_ROWS * scale)))
    if any(map(contenders.wanted, ["recprep", *_ENGINES])):
        _columnar(workdir, max(100, round(_COLUMNAR_ROWS * scale)))


def _examples(workdir: Path, rows: int) -> None:
    config, ours = workloads.narrow(workdir, rows), None
    job_table.heading(f"{rows:,} rows, example layout")
    if contenders.wanted("recprep"):
        ours = _recprep(config, rows)
        job_table.row("recprep", ours)
        job_table.one_worker(contenders.recprep(config, rows, "--workers", "1"), ours, contenders.imports())
        shuffled = _recprep(workloads.with_output(config, shuffle=True), rows)
        job_table.timed_against("recprep, shuffled (the default)", shuffled, ours)
        small = workloads.with_output(workloads.narrow(workdir, rows // 10), shuffle=True)
        job_table.tenth(_recprep(small, rows // 10), shuffled)
    if contenders.wanted("tft"):
        job_table.timed_against("Beam + tensorflow-transform", _peer("narrow_tft", config, rows), ours, "at least 30×")


def _columnar(workdir: Path, rows: int) -> None:
    config, ours = workloads.narrow(workdir, rows), None
    job_table.heading(f"{rows:,} rows, columnar layout")
    if contenders.wanted("recprep"):
        ours = _recprep(workloads.with_output(config, layout="columnar"), rows)
        job_table.row("recprep", ours)
    for engine in filter(contenders.wanted, _ENGINES):
        theirs = _peer(f"narrow_{engine}", config, rows)
        job_table.timed_against(f"{_ENGINES[engine]}, to Parquet", theirs, ours, "at least 2×")


def _recprep(config: Path, rows: int) -> contenders.Result:
    result = contenders.recprep(config, rows)
    contenders.check_rows("recprep's output", result.rows, rows)
    return result


def _peer(script: str, config: Path, rows: int) -> contenders.Result:
    result = contenders.peer(script, config)
    contenders.check_rows(f"the output of {script}", result.rows, rows)
    return result
