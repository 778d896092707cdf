"""The recap-shaped job against a tuned tf.data script and against Beam with tensorflow-transform."""

import math
from pathlib import Path

from benchmarks import contenders, job_table, measure, workloads

_PEERS = (("tfdata", "tuned tf.data script", "at least 4×"), ("tft", "Beam + tensorflow-transform", ""))


def main(scale: float, workdir: Path) -> None:
    rows = max(10, round(workloads.WIDE_ROWS * scale))
    config = workloads.wide(workdir, rows)
    job_table.heading(f"{rows:,} rows")
    ours = _recprep(config, rows, workdir) if contenders.wanted("recprep") else None
    for name, title, goal in _PEERS:
        if contenders.wanted(name):
            theirs = _checked(title, contenders.peer(f"wide_{name}", config), rows)
            job_table.timed_against(title, theirs, ours, goal)
    if contenders.wanted("probe"):
        probe = contenders.peer("wide_probe", config)
        job_table.timed_against("a probe of the least work", probe, ours, "at least 0.83×, start-up aside")
    if ours:
        _start_up(config)


def _recprep(config: Path, rows: int, workdir: Path) -> contenders.Result:
    tiny = workloads.wide(workdir, 100)
    contenders.warm_up(tiny, workloads.with_output(tiny, shuffle=True))
    ours = _checked("recprep", contenders.recprep(config, rows), rows)
    job_table.row("recprep, all cores", ours)
    alone = contenders.recprep(config, rows, "--workers", "1")
    contenders.check_rows("one worker's output", alone.rows, ours.rows)
    job_table.one_worker(alone, ours, contenders.imports())
    shuffled = contenders.recprep(workloads.with_output(config, shuffle=True), rows)
    contenders.check_rows("the shuffled output", shuffled.rows, ours.rows)
    job_table.timed_against("recprep, shuffled (the default)", shuffled, ours)
    small = workloads.with_output(workloads.wide(workdir, rows // 10), shuffle=True)
    job_table.tenth(contenders.recprep(small, rows // 10), shuffled)
    return ours


def _checked(name: str, result: contenders.Result, rows: int) -> contenders.Result:
    """Each contender draws its own sample: about 9% of the rows are positive, and a quarter of the rest are kept."""
    contenders.check_rows(f"the output of {name}", result.rows, 0.32 * rows, 0.003 * rows + 4 * math.sqrt(rows))
    return result


def _start_up(config: Path) -> None:
    job_table.heading("start-up")
    job_table.row("recprep --help", measure.run([contenders.RECPREP, "--help"]), goal="under 1 s")
    with contenders.scratch(config) as output:
        misspelt = contenders.recprep_command(workloads.with_output(config, shufle=True), output)
        job_table.row("a config error", measure.run(misspelt, fails_with="unknown key 'shufle'"), goal="under 1 s")
