"""Which lookups share one sort, and which must wait for another's answers."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Scalar
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.sessions import Sessionize
from recprep.transforms.plan.joins.lookups import Lookup


@dataclass(frozen=True)
class Side:
    """The records that one log sends to one sort."""

    table: str | None
    """None for the log that asks."""
    by: Sequence[str]
    timed: bool
    columns: Sequence[str]
    state: str = ""
    """Its name in the state, if its records are kept for the next run."""
    excluded: Mapping[str, Sequence[Scalar]] = field(default_factory=dict)
    """By field, the ids that filters exclude. No record with one is seen or kept."""


@dataclass(frozen=True)
class Grouping:
    """One sort by one key, and all that is answered from it."""

    name: str
    sides: Mapping[str, Side]
    measures: Sequence[Measure] = ()
    sessionize: Sessionize | None = None
    sees_all: bool = True
    """Or else it is sent only the rows that stay, once every join is known."""

    def without(self, sides: Collection[str]) -> "Grouping":
        kept = {name: side for name, side in self.sides.items() if name not in sides}
        measures = [measure for measure in self.measures if measure.side not in sides]
        return replace(self, sides=kept, measures=measures)


def in_rounds(lookups: Sequence[Lookup], needs: Mapping[str, Collection[str]]) -> list[list[Lookup]]:
    """Each as late as can be, where most of the others are. `needs` gives the fields that each reads, by its key."""
    makers = {measure.name: lookup.key for lookup in lookups for measure in lookup.measures}
    users = {each.key: {key for key in needs if each.key in map(makers.get, needs[key])} for each in lookups}
    order, rounds = graphlib.TopologicalSorter(users), []
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise ConfigError(f"{' needs '.join(error.args[1])}, which is a circle") from None
    while ready := order.get_ready():
        rounds.append([lookup for lookup in lookups if lookup.key in ready])
        order.done(*ready)
    return rounds[::-1]


def by_key(name: str, lookups: Sequence[Lookup]) -> list[Grouping]:
    alike: dict[tuple[str, ...], list[Lookup]] = defaultdict(list)
    for lookup in lookups:
        alike[tuple(lookup.by)].append(lookup)
    groupings = []
    for number, (by, same) in enumerate(alike.items()):
        measures = [measure for lookup in same for measure in lookup.measures]
        origins: dict[str, tuple[str | None, Sequence[str], bool]] = {OWN: (None, by, any(each.timed for each in same))}
        origins |= {each.side: (each.table, tuple(each.by.values()), each.timed) for each in same}
        sides = {}
        for side, (table, keys, timed) in origins.items():
            used = [column for each in measures if each.side == side for column in (each.of, each.where) if column]
            sides[side] = Side(table, keys, timed, list(dict.fromkeys(used)))
        groupings.append(Grouping(f"{name}-{number}", sides, measures))
    return groupings
