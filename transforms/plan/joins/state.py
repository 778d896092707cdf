"""`keep_state`: which sides a run hands on to the next, and whose records must not be among them."""

from dataclasses import replace

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.transforms.core import hashing
from recprep.transforms.keyed.measures import OWN, by_side, plain_name
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.joins.rounds import Grouping, Side, key_column


def is_carried(config: Config, table: str | None) -> bool:
    """Whether a run reads only the new rows of a table, or of the input."""
    section = config.table(table) if table else config
    return bool(config.keep_state and section.keep_state and section.time)


def with_state(config: Config, erasure: Erasure, name: str | None, grouping: Grouping) -> Grouping:
    """Names the sides that are kept. A name does not depend on the order of the joins, nor on those without times."""
    sides, measures = dict(grouping.sides), by_side(grouping.measures)
    if grouping.unique and is_carried(config, name):
        own = replace(sides[OWN], state=f"{hashing.hash_text(name, sides[OWN].by, 'unique') % 2**64:016x}")
        keys_alone = _with_erased(replace(own, columns={}), own, erasure)
        return replace(grouping, sides={OWN: replace(keys_alone, columns=own.columns)})
    asks_for_next = any(each.reach.until_next for each in grouping.measures)
    for key, side in sides.items():
        # With `refresh`, the next run answers from what this one held, also of a table that it reads whole.
        is_kept = is_carried(config, side.table or name) or (grouping.refresh and is_carried(config, name))
        if side.timed and is_kept and (measures[key] or (key == OWN and asks_for_next)):
            if not is_carried(config, name):
                raise ConfigError(f"tables.{name}.keep_state: it is read whole, so {side.table!r} must be too")
            fields = sorted(each.name for each in measures[key] if not each.name.startswith("\0"))
            columns = [column for column in side.columns if plain_name(column) == column]
            state = f"{hashing.hash_text(name, sides[OWN].by, key, columns, fields) % 2**64:016x}"
            sides[key] = _with_erased(replace(side, state=state), sides[OWN], erasure)
    return replace(grouping, sides=sides)


def _with_erased(side: Side, asking: Side, erasure: Erasure) -> Side:
    """What one run with today's filters would not use: events that their own log excludes, and keys that no row has."""
    is_published = bool(side.table)
    dropped = {name: erasure.excluded(column, is_published) for name, column in side.columns.items()}
    blanked = {name: erasure.ids(column, is_published) - dropped[name] for name, column in side.columns.items()}
    for (name, theirs), (_, mine) in zip(side.keys, asking.keys, strict=True):
        dropped[key_column(name)] = erasure.ids(theirs, is_published) | erasure.ids(mine, after_joins=False)
    return replace(
        side,
        dropped={name: list(ids) for name, ids in dropped.items() if ids},
        blanked={name: list(ids) for name, ids in blanked.items() if ids},
    )
