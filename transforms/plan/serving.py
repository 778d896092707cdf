"""What a request holds: its fields, which of them it has once, and which joins the graph does for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.features import Feature, Field, Scalar
from recprep.schemas.names import suggest
from recprep.schemas.times import Clock
from recprep.transforms.core.ancestry import sources
from recprep.transforms.core.column import Column, require
from recprep.transforms.core.sources import field_of
from recprep.transforms.core.step import Specs
from recprep.transforms.keyed.refresh import Refresh
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.graph import Graph
from recprep.transforms.plan.joins.lookups import Lookup

MAX_TABLE_BYTES = 8 << 30


@dataclass(frozen=True)
class StoredJoin:
    lookup: Lookup
    erased: Sequence[Sequence[Scalar]]
    """For each part of the key, the ids that the filter excludes. The graph does not hold their rows."""


class StoredRows(NamedTuple):
    """Some of the rows that a stored join can find."""

    keys: Sequence[pa.Array]
    """The parts of the key."""
    values: Mapping[str, pa.Array]
    """The joined fields."""
    unmatched: Mapping[str, pa.Array]
    """Their one row for any other key."""

    def only(self, wanted: pa.Array) -> "StoredRows":
        """`wanted` is true for the rows to keep."""
        values = {name: each.filter(wanted) for name, each in self.values.items()}
        return StoredRows([key.filter(wanted) for key in self.keys], values, self.unmatched)

    @classmethod
    def together(cls, parts: Sequence["StoredRows"]) -> "StoredRows":
        keys = [pa.concat_arrays(some) for some in zip(*(part.keys for part in parts), strict=True)]
        values = {name: pa.concat_arrays([part.values[name] for part in parts]) for name in parts[0].values}
        return cls(keys, values, parts[0].unmatched)

    def at(self, places: np.ndarray) -> dict[str, pa.Array]:
        """The fields of some rows. The place -1 is that of an unknown key."""
        picks = np.where(places < 0, len(self.keys[0]), places)
        return {name: pa.concat_arrays([each, self.unmatched[name]]).take(picks) for name, each in self.values.items()}


@dataclass(frozen=True)
class ServingPlan:
    sources: Mapping[str, Column] = field(default_factory=dict)
    """By stored name: those that features need, but for the fields of a stored table, its key."""
    context: Sequence[str] = ()
    joins: Sequence[StoredJoin] = ()
    """Each after those that make its key."""
    checks: Mapping[str, Column] = field(default_factory=dict)
    """The columns that find bad rows. A NUL starts their names."""

    @property
    def fields(self) -> dict[str, Field]:
        return {name: field_of(source) for name, source in self.sources.items()}

    @property
    def specs(self) -> Specs:
        return {name: Feature(source.type.dtype, source.type.length) for name, source in self.sources.items()}


def require_room(lookup: Lookup, size: int) -> None:
    """`size` is what a stored table is so far known to take."""
    if size > MAX_TABLE_BYTES:
        what = f"serving.state: {lookup.key}" if lookup.timed else f"serving.tables: {lookup.table!r}"
        raise DataError(
            f"{what} takes at least {size:,} bytes, and the limit is {MAX_TABLE_BYTES:,}. Join fewer fields, "
            "`downcast` its vectors, or leave it out of `serving` and let requests bring its fields"
        )


def compile_serving(graph: Graph, order: Sequence[str], erasure: Erasure) -> ServingPlan:
    """`order` has the stored names of all the fields, as the config declares them."""
    config, lookups = graph.config, list(graph.logs[None].lookups.values())
    for name in config.serving.tables:
        _require_storable(name, config, lookups)
    if config.sessions and (config.serving.tables or config.serving.state):
        key = "tables" if config.serving.tables else "state"
        raise ConfigError(f"serving.{key}: with `sessions`, joined fields are lists, which requests must bring")
    needed, joins = set(sources([*graph.computed.features.values(), *graph.computed.checks])), list[StoredJoin]()
    for lookup in sorted(lookups, key=lambda each: each.columns[0].depth, reverse=True):
        is_stored = lookup.table in config.serving.tables or (lookup.refresh and config.serving.state)
        if is_stored and not needed.isdisjoint(lookup.columns):
            _require_run_at_each_refresh(lookup, config)
            keys = [mine for mine, _ in lookup.keys]
            joins.insert(0, StoredJoin(lookup, [list(erasure.ids(key)) for key in keys]))
            needed = needed.difference(lookup.columns).union(sources(keys))
    by_name = {field_of(source).name: source for source in needed}
    request = {name: by_name[name] for name in order if name in by_name}

    for name in config.serving.context:
        require("serving.context", name, graph.scope)
    listed = {graph.scope.named(name).field.name for name in config.serving.context}
    context = [name for name in request if name in listed]
    if listed and not context:
        raise ConfigError("serving.context: a request has none of these fields; name those that describe the user")
    if listed and len(context) == len(request):
        raise ConfigError("serving.context: it has every field; leave out those that describe a candidate")
    checks = {f"\0check/{number}": check for number, check in enumerate(graph.computed.checks)}
    return ServingPlan(request, context, joins, checks)


def _require_run_at_each_refresh(lookup: Lookup, config: Config) -> None:
    """Otherwise requests would get older values than the rows that are trained on."""
    if not (lookup.refresh and (period := config.input.period)):
        return
    step, unit = period.step // timedelta(milliseconds=1), "day" if period.step.days else "hour"
    if lookup.refresh.every % step:
        raise ConfigError(
            f"{lookup.key}.refresh: with `serving.state` a run must end at each refresh, and this one's window is of "
            f"whole {unit}s. Make it a number of {unit}s"
        )
    end = Clock(timezone=period.timezone or lookup.refresh.timezone).instant(period.end)
    if Refresh(step, 0, lookup.refresh.timezone).cutoff(end) != end:
        raise ConfigError(
            f"{lookup.key}.refresh: it goes by the clock of {lookup.refresh.timezone}, but the window's {unit}s end by "
            f"that of {period.timezone}, so `serving.state` would be stale. Give the `time` field the window's zone"
        )


def _require_storable(name: str, config: Config, lookups: Sequence[Lookup]) -> None:
    joined = {lookup.table: lookup for lookup in lookups if lookup.table}
    if name not in joined:
        raise ConfigError(f"serving.tables: the input's `joins` have no table {name!r}.{suggest(name, joined)}")
    if joined[name].timed:
        raise ConfigError(
            f"serving.tables: {name!r} has a `time`, so its values change. Let requests bring them, or give its join "
            "a `refresh` and set `serving.state`"
        )
