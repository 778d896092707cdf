"""What a column tells of the logs, whichever names, joins and sessions lie between."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

from recprep.transforms.core.column import Column, Places
from recprep.transforms.core.sources import Source, source_of

Fact = Hashable
"""One value of the logs, as it stands to a row: a field of the row itself, or of the events that have its key."""

_TIME = "the row's time"


@dataclass(frozen=True)
class Use:
    """One way in which a fact bears on a column."""

    fact: Fact
    name: str
    """What messages call the fact."""
    source: Column
    """The source of the column's own row through which it comes."""
    places: Places = None
    is_opaque: bool = False
    """Whether a user's function picks from the list or vector that holds it, in a way that only running it shows."""
    is_ingredient: bool = True
    """Or else it only chooses the rows that the column is made of, as a key or a condition does."""
    is_own_row: bool = True
    """Or else it is a fact of an earlier row of the same session."""

    def overlaps(self, other: "Use") -> bool:
        return self.places is None or other.places is None or not self.places.isdisjoint(other.places)


def uses(column: Column) -> list[Use]:
    found: list[Use] = []
    for source, places, is_opaque in _sources(column, None):
        start = Use(None, source.name, source, places, is_opaque and source.type.length != 1)
        found += _through(source, start, lambda fact: fact, in_session=False)
    return found


def ingredients(column: Column) -> list[Use]:
    return [use for use in uses(column) if use.is_ingredient and use.is_own_row]


def _sources(column: Column, wanted: Places) -> Iterator[tuple[Column, Places, bool]]:
    """The sources of a column in its own row, each with the positions that count and whether it is used opaquely."""
    seen, waiting = set(), [(column, wanted, False)]
    while waiting:
        if (visit := waiting.pop()) in seen:
            continue
        seen.add(visit)
        column, places, is_opaque = visit
        if source_of(column):
            yield visit
        for number, parent in enumerate(column.parents):
            theirs = column.operation.places(places) if number == 0 else None
            waiting.append((parent, theirs, is_opaque or column.operation.is_opaque))


SeenAs = Callable[[Fact], Fact]
"""Turns a fact of an event into the same fact as the asking row sees it."""


def _follow(column: Column, use: Use, seen_as: SeenAs, in_session: bool) -> Iterator[Use]:
    for source, places, _ in _sources(column, use.places):
        yield from _through(source, replace(use, places=places), seen_as, in_session)


def _through(column: Column, use: Use, seen_as: SeenAs, in_session: bool) -> Iterator[Use]:
    source = source_of(column)
    assert source, column
    taken, tested, choosing = (
        source.taken(column),
        source.tested(column),
        replace(use, places=None, is_ingredient=False),
    )
    whole = use if taken and taken.type.length == column.type.length else replace(use, places=None)
    if source.merges_rows and taken:
        yield from _follow(taken, whole, seen_as, in_session=True)
        return
    if not source.is_joined:
        yield replace(use, fact=seen_as(source.fact), name=use.name if use.is_ingredient else column.name)
        return
    for mine, _ in source.keys(column):
        yield from _follow(mine, choosing, seen_as, in_session)
    of_events = _events_seen_as(source, column, seen_as)
    if taken:
        yield from _follow(taken, whole, of_events, in_session=False)
    else:
        yield replace(use, fact=of_events(source.fact))
    if tested:
        yield from _follow(tested, choosing, of_events, in_session=False)
    if in_session and source.sees_own_log:  # The past of one row of a session is its other rows.
        for each in filter(None, (taken, tested)):
            yield from _follow(each, replace(choosing, is_own_row=False), seen_as, in_session)


def _events_seen_as(source: Source, column: Column, seen_as: SeenAs) -> SeenAs:
    """The events' key is the row's. Their other facts are those of this key, up to this time."""

    def fact_of(key: Column, seen_as: SeenAs) -> Fact:
        found = _follow(key, Use(None, key.name, key), seen_as, in_session=False)
        return next(use.fact for use in found if use.is_ingredient)

    keys = {fact_of(theirs, lambda fact: fact): fact_of(mine, seen_as) for mine, theirs in source.keys(column)}
    until = None if source.horizon is None else (seen_as(_TIME), source.horizon)
    return lambda fact: keys.get(fact, (fact, frozenset(keys.items()), until))
