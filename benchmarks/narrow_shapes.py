"""The narrow job on inputs that it was not tuned to, beside Polars."""

import gzip
from collections.abc import Callable
from pathlib import Path

import polars as pl
import yaml

from benchmarks import contenders, job_table, workloads
from benchmarks.peers.narrow_fields import TOKENS
from benchmarks.peers.narrow_polars import scan

_FILES, _SMALL_FILES = 16, 5000
_TSV = {"input_type": "csv", "separator": "\t", "with_header": False}


def _tsv(rows: pl.DataFrame, stem: Path) -> None:
    rows.write_csv(f"{stem}.tsv", separator="\t", include_header=False, float_precision=0)


def _long_tokens(rows: pl.DataFrame, stem: Path) -> None:
    _tsv(rows.with_columns(("https://example.com/catalogue/" + pl.col(name)).alias(name) for name in TOKENS), stem)


def _distinct_tokens(rows: pl.DataFrame, stem: Path) -> None:
    unique = stem.name + pl.int_range(pl.len()).cast(pl.String)
    _tsv(rows.with_columns(unique.alias(name) for name in TOKENS[-4:]), stem)


def _quoted(rows: pl.DataFrame, stem: Path) -> None:
    rows.write_csv(f"{stem}.csv", quote_style="non_numeric", float_precision=0)


def _gzip(rows: pl.DataFrame, stem: Path) -> None:
    text = rows.write_csv(separator="\t", include_header=False, float_precision=0)
    Path(f"{stem}.tsv.gz").write_bytes(gzip.compress(text.encode(), 1))


_SHAPES: dict[str, tuple[Callable[[pl.DataFrame, Path], None], workloads.Config, int]] = {
    "tokens of 38 bytes": (_long_tokens, _TSV, _FILES),
    "four all-distinct tokens": (_distinct_tokens, _TSV, _FILES),
    "quoted CSV": (_quoted, {"input_type": "csv", "separator": ",", "with_header": True}, _FILES),
    "JSON Lines": (lambda rows, stem: rows.write_ndjson(f"{stem}.jsonl"), {"input_type": "jsonl"}, _FILES),
    "gzip": (_gzip, _TSV, _FILES),
    "Parquet": (
        lambda rows, stem: rows.write_parquet(f"{stem}.parquet", use_pyarrow=True),
        {"input_type": "parquet"},
        _FILES,
    ),
    "5,000 small files": (_tsv, _TSV, _SMALL_FILES),
}


def main(scale: float, workdir: Path) -> None:
    rows = max(_SMALL_FILES, round(workloads.NARROW_ROWS * scale))
    for title in _SHAPES:
        config, ours = reshaped(workdir, title, rows), None
        job_table.heading(f"{rows:,} rows, {title}")
        if contenders.wanted("recprep"):
            contenders.warm_up(reshaped(workdir, title, _SMALL_FILES))
            job_table.row("recprep", ours := contenders.recprep(config, rows))
        if contenders.wanted("polars"):
            theirs = contenders.peer("narrow_polars", config)
            contenders.check_rows("the output of Polars", theirs.rows, rows)
            job_table.timed_against("Polars", theirs, ours)


def reshaped(workdir: Path, title: str, rows: int) -> Path:
    write, keys, files = _SHAPES[title]
    plain = workloads.with_output(workloads.narrow(workdir, rows), layout="columnar")

    def make(folder: Path, rows: int) -> workloads.Config:
        for number, part in enumerate(scan(plain).collect().iter_slices(-(-rows // files))):
            write(part, folder / "inputs" / f"{number:04}")
        job = {key: value for key, value in yaml.safe_load(plain.read_text()).items() if key not in _TSV}
        return job | keys | {"inputs": "inputs/*"}

    return workloads.once(workdir / f"narrow-{rows}-{title.replace(' ', '-')}", rows, make)
