"""The sorts that come after all joins: `sessions`, then `leave_last`, then what the rows of a group share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.sources import Given, field_of
from recprep.transforms.core.types import INTEGER
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.sessions import ENDED, Sessionize
from recprep.transforms.plan.joins.lookups import as_list, rules_of
from recprep.transforms.plan.joins.operations import SessionValues
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.scope import Named, Scope
from recprep.transforms.rows.events import ENDS_GROUP, RANK, HasKey, OnlyWhere

OfGroups = Mapping[str, Column]
"""Under each name, a sort gives every row the largest value that the column has in the row's group."""


def as_sessions(config: Config, rows: Scope) -> Scope:
    """The names as the steps see them: with `sessions`, all but the key's are lists, and `ENDED` is the last time."""
    if not (sessions := config.sessions):
        return rows
    if labels := [name for name, task in config.tasks.items() if not task.feature]:
        raise ConfigError(
            f"tasks.{labels[0]}: a session has many rows, and so no one label. Keep the field as a feature, or use "
            "`feature` to store that list as the label"
        )
    keys, time = keys_named("sessions.by", sessions.by, rows), rows[config.time or ""]
    stored_keys = {rows.named(name).field.name for name in sessions.by}
    for name in stored_keys - {*sessions.by}:
        if rows.named(name).field.name != name:
            raise ConfigError(f"sessions.by: the key is stored as {name!r}, so give no other field that name")

    def merged(field: Field, values: Column) -> Named:
        column = derive(SessionValues(field, sessions.gap, sessions.max_length), values, time, *keys, name=field.name)
        return Named(replace(field, default=None), column, column)

    named = {name: rows.named(name) for name in rows}
    for name in [name for name in named if name not in {*sessions.by, *stored_keys}]:
        named[name] = merged(as_list(replace(rules_of(named[name]), name=name)), rows[name])
    named[ENDED] = merged(Field(ENDED, "int64", clock=time.type.clock), time)
    return rows.with_names(named)


def session_lists(sources: Sequence[Column]) -> dict[str, Column]:
    """For each of the `sources` that is a list of a session, the column of its rows."""
    merged = (each for each in sources if isinstance(each.operation, SessionValues) and each.type.ragged)
    lists = {field_of(each).name: each.inputs[0] for each in merged}
    for name in (name for name, column in lists.items() if column.type.length != 1):
        raise ConfigError(
            f"sessions: {name!r} has several values a row, so it cannot become a list; put it in drop_features"
        )
    return lists


def last_rounds(
    config: Config, scope: Scope, lists: Mapping[str, Column], of_groups: OfGroups, name: str
) -> list[list[Grouping]]:
    def keyed(key: str, names: Sequence[str]) -> list[tuple[str, Column]]:
        return list(zip(names, keys_named(key, names, scope), strict=True))

    def sort(suffix: str, side: Side, *measures: Measure, cut: Sessionize | None = None) -> list[Grouping]:
        return [Grouping(f"{name}-{suffix}", {OWN: side}, measures, cut, sees_all=False)]

    rounds, group = [], keyed("groups.by", config.groups.by) if config.groups else []
    if sessions := config.sessions:
        cut = Sessionize(sessions.gap, sessions.min_length, sessions.max_length, list(lists))
        rounds.append(sort("0", Side(None, keyed("sessions.by", sessions.by), True, lists), cut=cut))
    if held := config.splits and config.splits.leave_last:
        keys = keyed("splits.leave_last.by", held.by)
        if group:  # Only the last row of each is ranked.
            rounds.append(sort("ends", Side(None, group, True, {}), Measure(ENDS_GROUP, OWN, "rank", length=1)))
            is_last = derive(HasKey(), Given.column(ENDS_GROUP, INTEGER))
            keys = [(field, derive(OnlyWhere(), key, is_last)) for field, key in keys]
        rounds.append(sort("1", Side(None, keys, True, {}), Measure(RANK, OWN, "rank", length=held.test + held.valid)))
    if of_groups:
        own = {f"{each}/own": column for each, column in of_groups.items()}
        largest = (Measure(each, OWN, "max", of=f"{each}/own") for each in of_groups)
        rounds.append(sort("groups", Side(None, group, False, own), *largest, Measure("\0group seen", OWN, "any")))
    return rounds


def keys_named(key: str, names: Sequence[str], scope: Scope) -> list[Column]:
    for name in names:
        require(key, name, scope, *hashing.TOKEN_DTYPES, single=True)
    return [scope.named(name).key for name in names]
