"""The sorts that come before the joins: `unique`, then `k_core`, then that which finds where each group starts."""

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.core.column import derive, require
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.records import GROUP_PLACE, GROUP_START, PLACE
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.group_start import ROW_PLACE
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.joins.sessions import keys_named
from recprep.transforms.rows.events import PLACE_IN_LINE, TIME, Fingerprint


def unique_key(table: str | None) -> str:
    return f"tables.{table}.unique" if table else "unique"


def first_rounds(log: Declared, number: int) -> list[list[Grouping]]:
    return [[each] for each in (_unique(log, f"{number}-unique"), _core(log, f"{number}-core")) if each]


def group_starts(log: Declared, name: str) -> Grouping:
    """It keeps no state, so in a series a group starts with the first of its rows that no earlier run has settled."""
    asked = {column for lookup in log.lookups.values() for column in lookup.asks_with}
    columns, measures = {}, [Measure(f"{GROUP_START}/seen", OWN, "any")]
    if GROUP_START in asked:
        columns[TIME] = log.scope[log.scope.time or ""]
        measures.append(Measure(GROUP_START, OWN, "min", of=TIME))
    if GROUP_PLACE in asked or log.orders_groups:
        columns[PLACE] = ROW_PLACE
        measures.append(Measure(GROUP_PLACE, OWN, "min", of=PLACE))
    return Grouping(name, {OWN: Side(None, log.group_keys, False, columns)}, measures)


def _core(log: Declared, name: str) -> Grouping | None:
    if not log.core:
        return None
    keys = {field: derive(Fingerprint(), log.scope.named(field).key) for field in log.core}
    return Grouping(name, {OWN: Side(None, list(keys.items())[:1], False, keys)}, core=log.core)


def _unique(log: Declared, name: str) -> Grouping | None:
    if not (unique := log.unique):
        return None
    key = unique_key(log.name)
    keys = list(zip(unique.by, keys_named(f"{key}.by", unique.by, log.scope), strict=True))
    order = (
        {PLACE_IN_LINE: require(f"{key}.order", unique.order, log.scope, single=True).in_full} if unique.order else {}
    )
    for field in filter(None, [*unique.by, unique.order, log.scope.time]):
        if is_joined(log.scope[field]):
            raise ConfigError(
                f"{key}: it comes before the joins, so it cannot go by {field!r}, which one of them makes"
            )
    return Grouping(name, {OWN: Side(None, keys, bool(log.scope.time), order)}, unique=unique)
