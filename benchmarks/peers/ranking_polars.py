"""The jobs of the suite `ranking` in Polars, to Parquet. A config's name says which."""

import sys
from pathlib import Path

import polars as pl

from benchmarks.peers.narrow_fields import FIRST_ID, UNKNOWN_ID

LEAST = 20


def run(config: Path, output: Path) -> None:
    rows, items = pl.scan_parquet(config.parent / "inputs/*"), pl.read_parquet(config.parent / "items.parquet")
    item, history = pl.col("item"), pl.col("history")
    fitted = rows.select("user", "item", "price")
    if config.stem == "k_core":
        core, before = fitted.collect(), None
        while len(core) != before:
            before, core = len(core), core.filter(pl.len().over("user") >= LEAST, pl.len().over("item") >= LEAST)
        fitted = core.lazy()
        rows = rows.filter(*(pl.col(key).is_in(core[key].unique().implode()) for key in ("user", "item")))
    prices = pl.col("price").log1p()
    user_counts, item_counts, moments = pl.collect_all(
        [
            fitted.group_by("user").len(),
            fitted.group_by("item").len(),
            fitted.select(mean=prices.mean(), std=prices.std()),
        ]
    )
    if config.stem == "include":
        item_counts = items.select("item").join(item_counts, on="item", how="full", coalesce=True).fill_null(0)
    user_type, item_type = _vocabulary(user_counts, "user"), _vocabulary(item_counts, "item")
    features = [
        _ids(pl.col("user").cast(user_type, strict=False).to_physical()),
        _ids(item.cast(item_type, strict=False).to_physical()),
        history.list.eval(_ids(pl.element().cast(item_type, strict=False).to_physical())),
        (prices - moments["mean"][0]) / moments["std"][0],
    ]
    if config.stem == "expressions":
        ratio = (pl.col("price").log() / history.list.len()).cast(pl.Float32)
        features += [item.is_in(history).alias("seen"), ratio.alias("ratio")]
    if config.stem == "join by a list":
        category = pl.element().replace_strict(items["item"], items["category"], default=None)
        features.append(history.list.eval(category).alias("categories"))
    rows = rows.with_columns(features)
    if config.stem == "groups":
        rows = rows.sort(pl.col("request").hash(), maintain_order=True).with_columns(group=pl.col("request").rle_id())
    rows.sink_parquet(part := output / "part-00000.parquet", compression_level=1)
    if config.stem == "sampler":
        item_counts.write_parquet(output / "items.parquet")
        positives = pl.scan_parquet(part).filter(pl.col("label") > 0).group_by("user").agg(item.unique().sort())
        positives.sink_parquet(output / "users.parquet")


def _vocabulary(counts: pl.DataFrame, name: str) -> pl.Enum:
    return pl.Enum(counts.sort("len", name, descending=[True, False])[name])


def _ids(ranks: pl.Expr) -> pl.Expr:
    return (ranks.cast(pl.Int32) + FIRST_ID).fill_null(UNKNOWN_ID)


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
