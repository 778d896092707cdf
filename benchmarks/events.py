"""Joins, counters, histories and labels from event logs, against DuckDB and Polars."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import contenders, event_logs, job_table, measure, workloads
from benchmarks.event_logs import Shape

PEERS = {"duckdb": "DuckDB", "polars": "Polars"}
_GOALS = {10_000_000: "at least 3×", 30_000_000: "at least 4×, in 2 GB"}


def main(scale: float, workdir: Path) -> None:
    compare(event_logs.events(workdir, 20_000, Shape()))  # This also warms every contender up.
    for rows, goal in _GOALS.items():
        race(workdir, "the workload", round(rows * scale), Shape(), goal)


def race(workdir: Path, title: str, rows: int, shape: Shape, goal: str = "") -> None:
    config, ours = event_logs.events(workdir, rows := max(2000, rows), shape), None
    job_table.heading(f"{rows:,} rows, {title}")
    if contenders.wanted("recprep"):
        job_table.row("recprep", ours := contenders.recprep(config, rows))
    for peer in () if shape.more_aggregates else filter(contenders.wanted, PEERS):
        theirs = contenders.peer(f"events_{peer}", config)
        contenders.check_rows(f"the output of {peer}", theirs.rows, (ours or theirs).rows)
        job_table.timed_against(PEERS[peer], theirs, ours, goal)


def compare(config: Path) -> None:
    """Fails unless each peer writes the values that recprep does."""
    with contenders.scratch(config) as output:
        measure.run(contenders.recprep_command(workloads.with_output(config, layout="parquet"), output))
        ours = pq.read_table(output / "train")
    for peer in filter(contenders.wanted, PEERS):
        with contenders.scratch(config) as output:
            measure.run(contenders.peer_command(f"events_{peer}", config, output))
            if names := differing(ours, pq.read_table(output / "part-00000.parquet")):
                raise measure.BenchmarkError(f"{PEERS[peer]} and recprep differ in {', '.join(names)}")


def differing(ours: pa.Table, theirs: pa.Table) -> list[str]:
    ours, theirs = ours.drop_columns("weight/clicked").sort_by("request"), theirs.sort_by("request")
    return [name for name in ours.column_names if not ours[name].equals(theirs[name].cast(ours[name].type))]
