"""`vocabulary: {include}`: the column of a table whose values all get an id."""

from collections.abc import Mapping

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.column import Column
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.passes import Analysis

KEYS = "keys"
"""The table's side of such a sort. No row asks of it: the fit reads its records."""


def included_keys(logs: Mapping[str | None, Declared], analyses: Mapping[str, Analysis]) -> dict[str, Grouping]:
    """Gives a sort for each entry of the fit that takes a table's keys."""
    found: dict[str, Grouping] = {}
    for entry, analysis in analyses.items():
        if (table := analysis.included_table) and table in logs:
            key = f"preprocess.features.{entry.rpartition(':')[0]}: include"
            keys = [_table_key(key, analysis, logs[None], logs[table])]
            sides = {OWN: Side(None, keys, False, {}), KEYS: Side(table, keys, False, {})}
            found[entry] = Grouping(f"included-{len(found)}", sides)
    return found


def _table_key(key: str, analysis: Analysis, rows: Declared, table: Declared) -> tuple[str, Column]:
    """The field that the table is joined by, or else the one that is called as the vocabulary's is."""
    names = []
    for origin in map(Origin.of, analysis.columns):
        if not all(each.operation.keeps_values for each in origin.path[:-1]):
            raise ConfigError(f"{key}: the tokens are computed, so they cannot be those of {table.scope}")
        names += [name for name in rows.scope if rows.scope.named(name).source == origin.path[-1]]
    joined = (each.by for each in rows.lookups.values() if each.table == table.name)
    for theirs in [
        *(by[name] for by in joined for name in names if name in by),
        *filter(table.scope.__contains__, names),
    ]:
        column = table.scope.named(theirs).key
        if (column.type.dtype, column.type.length) != (analysis.dtype, 1):
            raise ConfigError(
                f"{key}: {theirs!r} is {column.type} in {table.scope}, but the tokens are {analysis.dtype}"
            )
        return theirs, column
    raise ConfigError(f"{key}: {table.scope} is not joined by {names[0]!r}, and has no field of that name")
