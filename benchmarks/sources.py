"""Each input format beside the bare library call, one large file on two workers, and many tiny files."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import loky
import pyarrow as pa
import yaml

from benchmarks import measure
from benchmarks.source_formats import DISTINCT_RECORDS, FORMATS, criteo_table
from benchmarks.source_servers import SERVERS
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import InputFile, Piece, Source
from recprep.pipelines.sources.files.listing import list_inputs
from recprep.schemas.inputs import Table
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.maths.graph import GraphMaths
from recprep.transforms.core.maths.texts import Texts

_ROWS = 1_000_000
_TINY_FILES, _TINY_ROWS = 10_000, 100
_FIELDS = [
    {"input_name": "label", "input_type": "INT64"},
    {"input_name": "f[1-13]", "input_type": "FLOAT"},
    {"input_name": "c[1-26]", "input_type": "STRING"},
]
_TABLES = ("delta", "iceberg")
_OPTIONS: dict[str, dict[str, Any]] = {
    "rtp": {"input_type": "rtp", "selected_cols": "0,1"},
    "rtp_v2": {"input_type": "rtp_v2"},
    "batch_tfrecord": {"input_type": "batch_tfrecord"},
    "kafka": {"input_type": "jsonl"},
    "criteo": {"input_type": "criteo", "input_fields": None},
    "hdf5": {"input_type": "hdf5", "input_fields": None},
}


def main(scale: float, workdir: Path) -> None:
    rows = max(1, round(_ROWS * scale / DISTINCT_RECORDS)) * DISTINCT_RECORDS
    table = criteo_table(rows)
    print(f"\n{rows:,} Criteo-shaped rows in one file; CPU µs a row, goal at most 1.5×")
    print(f"{'format':<16}{'recprep':>9}{'library':>9}{'ratio':>8}{'2 workers':>11}  library call")
    for name, (save, call, bare) in FORMATS.items():
        folder = _made(workdir / f"sources-{name}-{rows}", lambda folder, save=save: save(table, folder / "data"))
        inputs = folder / "data" if name in _TABLES else folder
        _compare(name, inputs, rows, call, partial(bare, folder / "data", table.schema))
    for name, (serve, call, share, needs_java) in SERVERS.items():
        if needs_java and not shutil.which("mvn"):
            print(f"{name:<16}left out, since its server needs Java and Maven")
            continue
        some = table[: max(rows // share // DISTINCT_RECORDS, 1) * DISTINCT_RECORDS]
        with tempfile.TemporaryDirectory(dir=workdir) as scratch, serve(some, Path(scratch)) as (url, read):
            _compare(name, url, len(some), call, read)
    _fingerprints(table["c1"].combine_chunks().cast(pa.large_binary()).drop_null())
    files = max(4, round(_TINY_FILES * scale))
    print(f"\n{files * _TINY_ROWS:,} rows in {files:,} files and in 4; seconds, goal at most 2× for the job")
    print(f"{'format':<16}{'read: many':>11}{'few':>8}{'job: many':>11}{'few':>8}{'ratio':>8}")
    for name in ("csv", "parquet", "tfrecord"):
        _tiny_files(name, files, workdir)


def _compare(name: str, inputs: Path | str, rows: int, call: str, bare: Callable[[], object]) -> None:
    """The two workers are threads or processes, as in a job, and have started already."""
    cpu, wall = _best(partial(_read, name, inputs, rows))
    with (loky.ProcessPoolExecutor if _open(name, inputs)[0].holds_gil else ThreadPoolExecutor)(2) as workers:
        _, two = _best(partial(_read, name, inputs, rows, workers))
    library, _ = _best(bare)
    costs = f"{cpu / rows * 1e6:>9.2f}{library / rows * 1e6:>9.2f}{cpu / library:>7.2f}×"
    print(f"{name:<16}{costs}{wall / two:>10.2f}×  {call}", flush=True)


def _fingerprints(tokens: pa.Array) -> None:
    def in_tensorflow() -> None:
        GraphMaths.fingerprint(Texts(tokens).to_tensor())

    (ours, _), (theirs, _) = _best(partial(fingerprints, tokens)), _best(in_tensorflow)
    print(
        f"\nHashing a token: {ours / len(tokens) * 1e9:.1f} ns, through TensorFlow {theirs / len(tokens) * 1e9:.1f} ns"
    )


def _tiny_files(name: str, files: int, workdir: Path) -> None:
    rows, reads, jobs = files // 4 * 4 * _TINY_ROWS, [], []
    for count in (files // 4 * 4, 4):

        def make(folder: Path, count: int = count) -> None:
            FORMATS[name][0](criteo_table(rows // count), folder / "0")
            for number in range(1, count):
                (folder / str(number)).write_bytes((folder / "0").read_bytes())

        folder = _made(workdir / f"sources-{name}-{rows}-in-{count}", make)
        config = folder.with_suffix(".yaml")
        job = {"inputs": str(folder), "input_fields": _FIELDS, "tasks": {"label": {}}, "output": {"shuffle": False}}
        config.write_text(yaml.safe_dump(job))
        reads.append(_best(lambda folder=folder: _read(name, folder, rows))[1])
        jobs.append(measure.run(["recprep", "run", config, "--output", workdir / "sources-out", "--overwrite"]).seconds)
    print(f"{name:<16}{reads[0]:>11.2f}{reads[1]:>8.2f}{jobs[0]:>11.2f}{jobs[1]:>8.2f}{jobs[0] / jobs[1]:>7.2f}×")


def _made(folder: Path, make: Callable[[Path], object]) -> Path:
    if not folder.exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def _best(work: Callable[[], object]) -> tuple[float, float]:
    """The least CPU and wall seconds of three runs."""
    runs = []
    for _ in range(3):
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        runs.append((time.process_time() - cpu, time.perf_counter() - wall))
    return min(cpu for cpu, _ in runs), min(wall for _, wall in runs)


def _open(name: str, inputs: Path | str) -> tuple[Source, Sequence[InputFile]]:
    config = Table.parse({"inputs": str(inputs), "input_fields": _FIELDS} | _OPTIONS.get(name, {}))
    files = list_inputs(config)
    # The library calls give texts spelt out, so the source is asked for the same.
    fields = {field.name: replace(field, is_only_stored=field.dtype == "bytes") for field in config.declared_fields()}
    return open_source(config, fields, files), files


def _read(name: str, inputs: Path | str, rows: int, workers: Executor | None = None) -> None:
    source, files = _open(name, inputs)
    if workers:
        tasks = [[piece] for file in files for piece in source.cut(file, file.size // 4)]
        found = sum(workers.map(partial(_count, source), tasks))
    else:
        found = _count(source, [Piece(file) for file in files])
    if found != rows:
        raise measure.BenchmarkError(f"the {name} source read {found:,} good rows of {rows:,}")


def _count(source: Source, pieces: list[Piece]) -> int:
    return sum(len(chunk) - len(chunk.bad_rows) for chunk in source.read(pieces) if chunk.load(list(source.fields)))
