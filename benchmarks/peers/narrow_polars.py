"""The narrow job in Polars, wholly in memory, to Parquet."""

import sys
from pathlib import Path

import polars as pl

from benchmarks.peers.narrow_fields import FIRST_ID, MIN_COUNT, MISSING_ID, NUMBERS, TOKENS, UNKNOWN_ID


def scan(config: Path) -> pl.LazyFrame:
    schema = {"label": pl.Int8} | dict.fromkeys(NUMBERS, pl.Float32) | dict.fromkeys(TOKENS, pl.String)
    files = sorted(config.parent.glob("inputs/*"))
    if files[0].suffix == ".parquet":
        return pl.scan_parquet(files)
    if files[0].suffix == ".jsonl":
        return pl.scan_ndjson(files, schema=schema)
    if files[0].suffix == ".csv":
        return pl.scan_csv(files, schema=schema, null_values="")
    return pl.scan_csv(files, separator="\t", has_header=False, quote_char=None, schema=schema)


def run(config: Path, output: Path) -> None:
    log = scan(config).collect()
    vocabularies = pl.collect_all([_vocabulary(log.lazy(), name) for name in TOKENS])
    features = [*map(_z_score, NUMBERS), *(_ids(vocabulary.to_series()) for vocabulary in vocabularies)]
    log.lazy().with_columns(features).sink_parquet(output / "part-00000.parquet", compression_level=1)


def _z_score(name: str) -> pl.Expr:
    values = pl.col(name).sign() * pl.col(name).abs().log1p()
    return ((values - values.mean()) / values.std(ddof=0)).fill_null(0).fill_nan(0)


def _vocabulary(log: pl.LazyFrame, name: str) -> pl.LazyFrame:
    counts = log.group_by(name).len().drop_nulls().filter(pl.col("len") >= MIN_COUNT)
    return counts.sort("len", name, descending=[True, False]).select(name)


def _ids(vocabulary: pl.Series) -> pl.Expr:
    tokens = pl.col(vocabulary.name)
    ranks = tokens.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32)
    ids = pl.when(tokens.is_null()).then(MISSING_ID).otherwise((ranks + FIRST_ID).fill_null(UNKNOWN_ID))
    return ids.alias(vocabulary.name)


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
