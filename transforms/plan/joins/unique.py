"""`unique`: the sort that comes before all joins."""

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.core.column import require
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.joins.sessions import keys_named
from recprep.transforms.rows.events import PLACE_IN_LINE


def unique_key(table: str | None) -> str:
    return f"tables.{table}.unique" if table else "unique"


def first_rounds(log: Declared, name: str) -> list[list[Grouping]]:
    if not (unique := log.unique):
        return []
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
    return [[Grouping(name, {OWN: Side(None, keys, bool(log.scope.time), order)}, unique=unique)]]
