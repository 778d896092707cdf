"""One more day of the events job with `keep_state`, against one run over 28 days and against an earlier day."""

from itertools import pairwise
from pathlib import Path

import yaml

from benchmarks import contenders, event_logs, job_table, measure
from benchmarks.event_logs import DAYS, Shape

_ROWS, _EARLY_DAY, _LAST_DAY = 10_000_000, 30, 90


def main(scale: float, workdir: Path) -> None:
    if not contenders.wanted("recprep"):
        return
    rows = max(2000, round(_ROWS * scale))
    config = event_logs.events(workdir, rows, Shape(days=_LAST_DAY))
    contenders.warm_up(_of_days(event_logs.events(workdir, 2000, Shape()), range(DAYS), keep_state=True))
    job_table.heading(f"{rows:,} rows in {DAYS} days")
    job_table.row(
        "start-up: a job of 2,000 rows", idle := contenders.recprep(event_logs.events(workdir, 2000, Shape()), 2000)
    )
    job_table.row(f"one run over {DAYS} days", whole := contenders.recprep(_of_days(config, range(DAYS), False), rows))
    with contenders.scratch(config) as folder:
        earlier: list[str | Path] = []
        seconds = {}
        # However the days before are cut into runs, they leave the same state.
        for first, last in pairwise([0, _EARLY_DAY - 1, _EARLY_DAY, _LAST_DAY - 1, _LAST_DAY]):
            output, days = folder / str(last), _of_days(config, range(first, last), keep_state=True)
            usage = measure.run(contenders.recprep_command(days, output) + earlier)
            earlier, seconds[last] = ["--continue-from", output], usage.seconds
            size = sum(path.stat().st_size for path in (output / "state").rglob("*") if path.is_file())
            name = f"day {last}, {size / 1e6:,.0f} MB of state"
            if last == _EARLY_DAY:
                share = (usage.seconds - idle.seconds) / (whole.seconds - idle.seconds)
                job_table.row(name, usage, f"{share:.2f}× time", "at most 0.33×, start-up aside")
            elif last == _LAST_DAY:
                job_table.row(
                    name, usage, f"{usage.seconds / seconds[_EARLY_DAY]:.2f}× day {_EARLY_DAY}", "at most 1.2×"
                )


def _of_days(config: Path, days: range, keep_state: bool) -> Path:
    job = yaml.safe_load(config.read_text())
    for section in (job, job["tables"]["clicks"]):
        section["inputs"] = [f"{section['inputs']}/{day:03}.parquet" for day in days]
    copy = config.with_stem(f"days-{days.start}-{days.stop}-{keep_state}")
    copy.write_text(yaml.safe_dump(job | {"keep_state": keep_state}, sort_keys=False))
    return copy
