"""The sorts that come after all joins: `sessions`, then `leave_last`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.sources import field_of
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.sessions import ENDED, Sessionize
from recprep.transforms.plan.joins.lookups import as_list, rules_of
from recprep.transforms.plan.joins.operations import SessionValues
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.scope import Named, Scope
from recprep.transforms.rows.events import RANK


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


def last_rounds(config: Config, scope: Scope, lists: Mapping[str, Column], name: str) -> list[list[Grouping]]:
    rounds = []
    if sessions := config.sessions:
        cut = Sessionize(sessions.gap, sessions.min_length, sessions.max_length, list(lists))
        keys = list(zip(sessions.by, keys_named("sessions.by", sessions.by, scope), strict=True))
        rounds.append([Grouping(f"{name}-0", {OWN: Side(None, keys, True, lists)}, (), cut, sees_all=False)])
    if held := config.splits and config.splits.leave_last:
        rank = Measure(RANK, OWN, "rank", length=held.test + held.valid)
        keys = list(zip(held.by, keys_named("splits.leave_last.by", held.by, scope), strict=True))
        rounds.append([Grouping(f"{name}-1", {OWN: Side(None, keys, True, {})}, [rank], sees_all=False)])
    return rounds


def keys_named(key: str, names: Sequence[str], scope: Scope) -> list[Column]:
    for name in names:
        require(key, name, scope, *hashing.TOKEN_DTYPES, single=True)
    return [scope.named(name).key for name in names]
