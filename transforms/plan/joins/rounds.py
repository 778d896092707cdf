"""Which lookups share one sort, and which must wait for another's answers."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recprep.schemas.joins import Unique
from recprep.transforms.core.ancestry import sources
from recprep.transforms.core.column import Column
from recprep.transforms.keyed.kept import Ids
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.refresh import Refresh
from recprep.transforms.keyed.sessions import Sessionize
from recprep.transforms.plan.joins.lookups import Lookup


@dataclass(frozen=True)
class Side:
    """The records that one log sends to one sort."""

    table: str | None
    """None for the log that asks."""
    keys: Sequence[tuple[str, Column]]
    """Each part of the key, with its name in the config. One field may be two parts."""
    timed: bool
    columns: Mapping[str, Column]
    """By their names in the records."""
    state: str = ""
    """Its name in the state, if its records are kept for the next run."""
    dropped: Ids = field(default_factory=dict)
    """The ids that filters exclude. No record with one is seen or kept."""
    blanked: Ids = field(default_factory=dict)
    """The ids that filters exclude from where a column was joined. A record loses only that value."""

    @property
    def by(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.keys)

    @property
    def key_columns(self) -> dict[str, Column]:
        """Under names that no column of the records has."""
        return {key_column(name): column for name, column in self.keys}


def key_column(name: str) -> str:
    return f"\0key/{name}"


@dataclass(frozen=True)
class Grouping:
    """One sort by one key, and all that is answered from it."""

    name: str
    sides: Mapping[str, Side]
    measures: Sequence[Measure] = ()
    sessionize: Sessionize | None = None
    sees_all: bool = True
    """Or else it is sent only the rows that stay, once every join is known."""
    unique: Unique | None = None
    """Such a sort comes first, and is sent every row that can be read."""
    core: Mapping[str, int] = field(default_factory=dict)
    """For `k_core`, the fewest rows that each column's values may have. One task is sent all its records."""
    refresh: Refresh | None = None
    """That of all its joins. The rows are sorted by their cutoffs."""

    @property
    def is_by_list(self) -> bool:
        """Its tables are then held whole, whatever their size."""
        return self.sides[OWN].keys[0][1].type.ragged

    def without(self, sides: Collection[str]) -> "Grouping":
        kept = {name: side for name, side in self.sides.items() if name not in sides}
        measures = [measure for measure in self.measures if measure.side not in sides]
        return replace(self, sides=kept, measures=measures)


def in_rounds(lookups: Sequence[Lookup]) -> list[list[Lookup]]:
    """Each as late as can be, where most of the others are."""
    makers = {column: lookup.key for lookup in lookups for column in lookup.columns}
    users: dict[str, set[str]] = {lookup.key: set() for lookup in lookups}
    for lookup in lookups:
        for source in filter(makers.__contains__, sources(_own_columns(lookup))):
            users[makers[source]].add(lookup.key)
    order, rounds = graphlib.TopologicalSorter(users), []
    order.prepare()
    while ready := order.get_ready():
        rounds.append([lookup for lookup in lookups if lookup.key in ready])
        order.done(*ready)
    return rounds[::-1]


def _own_columns(lookup: Lookup) -> list[Column]:
    """What a lookup needs of the log that asks."""
    group_keys = [key for _, key in lookup.group.keys] if lookup.group else []
    if lookup.table:
        return [*(mine for mine, _ in lookup.keys), *group_keys]
    return [*(column for pair in lookup.keys for column in pair), *lookup.sent.values(), *group_keys]


def by_key(name: str, lookups: Sequence[Lookup]) -> list[Grouping]:
    alike: dict[Hashable, list[Lookup]] = defaultdict(list)
    for lookup in lookups:
        alike[tuple(lookup.by), lookup.refresh, bool(lookup.group)].append(lookup)
    groupings = []
    for number, same in enumerate(alike.values()):
        mine = list(zip(same[0].by, (key for key, _ in same[0].keys), strict=True))
        asked_with = {name: column for each in same for name, column in each.asks_with.items()}
        sides = {OWN: Side(None, mine, any(each.timed for each in same), asked_with)}
        for each in same:
            theirs = list(zip(each.by.values(), (key for _, key in each.keys), strict=True))
            earlier = sides[each.side].columns if each.side in sides else {}
            sides[each.side] = Side(each.table, theirs, each.timed, {**earlier, **each.sent})
        measures = [measure for each in same for measure in each.measures]
        groupings.append(Grouping(f"{name}-{number}", sides, measures, refresh=same[0].refresh))
    return groupings
