"""Runs recprep or a peer on a workload, and counts what it wrote."""

import contextlib
import json
import os
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from isal import igzip

from benchmarks import measure

NAMES = ("recprep", "tfdata", "tft", "polars", "duckdb", "probe")
ONLY_VARIABLE, RUNS_VARIABLE = "RECPREP_BENCH_ONLY", "RECPREP_BENCH_RUNS"
RECPREP = Path(sys.executable).with_name("recprep")
_OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_IMPORTS = """
from recprep.pipelines.runners import own_process
own_process.tune()
own_process.import_lean("apache_beam", is_self_contained=True)
import os, recprep.pipelines.job.driver
os._exit(0)
"""

U = TypeVar("U", bound=measure.Usage)


@dataclass(frozen=True)
class Result(measure.Usage):
    rows: int
    bytes: int


def wanted(name: str) -> bool:
    """Whether `--only` lets this contender run."""
    only = os.environ.get(ONLY_VARIABLE)
    return not only or name in only.split(",")


def median(run: Callable[[], U]) -> U:
    """Of `--runs` runs, the one with the median time."""
    runs = sorted((run() for _ in range(int(os.environ.get(RUNS_VARIABLE, 1)))), key=lambda usage: usage.seconds)
    return runs[len(runs) // 2]


def recprep_command(config: Path, output: Path, *options: str) -> list[str | Path]:
    return [RECPREP, "run", config, "--output", output, *options]


def peer_command(script: str, *paths: Path) -> list[str | Path]:
    # Beam's worker processes listen on every interface, so its peers get a network of their own.
    isolated = _OWN_NETWORK if script.endswith(("_tft", "_export")) else []
    return [*isolated, sys.executable, "-m", f"benchmarks.peers.{script}", *paths]


@contextlib.contextmanager
def scratch(config: Path) -> Iterator[Path]:
    """An empty folder on the inputs' disk, deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="output-", dir=config.parent.parent) as folder:
        yield Path(folder)


def warm_up(*configs: Path) -> None:
    """Runs tiny jobs, so that the timed ones find their Numba kernels compiled."""
    for config in configs:
        with scratch(config) as output:
            measure.run(recprep_command(config, output))


def recprep(config: Path, rows: int, *options: str) -> Result:
    """Times a job, which must read `rows` rows."""
    return median(lambda: _recprep(config, rows, *options))


def _recprep(config: Path, rows: int, *options: str) -> Result:
    with scratch(config) as output:
        usage = _time(recprep_command(config, output, *options), config)
        manifest = json.loads((output / "manifest.json").read_text())
    check_rows("recprep's input", manifest["rows"]["read"], rows)
    shards = [shard for split in manifest["splits"].values() for shard in split["shards"]]
    return Result(**vars(usage), rows=sum(s["rows"] for s in shards), bytes=sum(s["bytes"] for s in shards))


def peer(script: str, config: Path) -> Result:
    """Times a script of `benchmarks.peers`, whose shards are the files called `part-*`."""
    return median(lambda: _peer(script, config))


def _peer(script: str, config: Path) -> Result:
    with scratch(config) as output:
        usage = _time(peer_command(script, config, output), config)
        shards = list(output.glob("part-*"))
        return Result(**vars(usage), rows=sum(map(_count, shards)), bytes=sum(s.stat().st_size for s in shards))


def imports() -> measure.Usage:
    """What `recprep run` takes to import the libraries that it needs before it reads."""
    return median(lambda: measure.run([sys.executable, "-c", _IMPORTS]))


def check_rows(name: str, actual: int, expected: float, tolerance: float = 0) -> None:
    if abs(actual - expected) > tolerance:
        raise measure.BenchmarkError(f"{name} has {actual:,} rows, not {expected:,.0f} ± {tolerance:,.0f}")


def _time(command: list[str | Path], config: Path) -> measure.Usage:
    # Reading the input first puts it in the page cache for the first contender as for the last.
    for path in config.parent.glob("inputs/*"):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return measure.run(command)


def _count(shard: Path) -> int:
    if shard.suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_metadata(shard).num_rows
    rows = 0
    with igzip.open(shard) as file:
        while header := file.read(12):
            file.read(struct.unpack_from("<Q", header)[0] + 4)
            rows += 1
    return rows
