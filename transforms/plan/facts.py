"""What a column tells of the logs, whichever names, joins and sessions lie between."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

from recprep.transforms.core.column import Column, Places
from recprep.transforms.core.sources import source_of

Fact = Hashable
"""One value of the logs, as it stands to a row: a field of the row itself, or an `OfEvents`."""

_TIME = "the row's time"


@dataclass(frozen=True)
class View:
    """How a row sees the events of a join: those that have its key, up to some time."""

    keys: frozenset[tuple[Fact, Fact]]
    """Each key of the events, with the row's fact that it equals."""
    until: tuple[Fact, int] | None


@dataclass(frozen=True)
class OfEvents:
    fact: Fact
    view: View


def seen_through(view: View | None, fact: Fact) -> Fact:
    """A fact of an event, as the asking row sees it. Without a `view`, it is the row's own."""
    return dict(view.keys).get(fact, OfEvents(fact, view)) if view else fact


def is_same(one: Fact, other: Fact) -> bool:
    """A table without times has each key once, so a join by a longer key finds the same row."""
    if isinstance(one, OfEvents) and isinstance(other, OfEvents) and not one.view.until and not other.view.until:
        return one.fact == other.fact and (one.view.keys <= other.view.keys or other.view.keys <= one.view.keys)
    return one == other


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


class Facts:
    """Follows columns down to the logs. `same_tables` maps a table to an earlier one that has the same rows."""

    def __init__(self, same_tables: Mapping[str | None, str]) -> None:
        self._same_tables = same_tables
        # Joins that build on each other reach a column by ever more paths.
        self._follow = functools.cache(self._followed)
        self._view = functools.cache(self._new_view)

    def uses(self, column: Column) -> list[Use]:
        found: list[Use] = []
        for source, places, is_opaque in _sources(column, None):
            start = Use(None, source.name, source, places, is_opaque and source.type.length != 1)
            found += self._through(source, start, None, False)
        return found

    def ingredients(self, column: Column) -> list[Use]:
        return [use for use in self.uses(column) if use.is_ingredient and use.is_own_row]

    def _followed(self, column: Column, use: Use, view: View | None, in_session: bool) -> list[Use]:
        found: list[Use] = []
        for source, places, _ in _sources(column, use.places):
            found += self._through(source, replace(use, places=places), view, in_session)
        return list(dict.fromkeys(found))

    def _through(self, column: Column, use: Use, view: View | None, in_session: bool) -> Iterator[Use]:
        source = source_of(column)
        assert source, column
        taken, tested = source.taken(column), source.tested(column)
        choosing = replace(use, places=None, is_ingredient=False)
        whole = use if taken and taken.type.length == column.type.length else replace(use, places=None)
        if source.merges_rows and taken:
            yield from self._follow(taken, whole, view, True)
            return
        if not source.is_joined:
            fact = seen_through(view, (self._same_tables.get(source.log, source.log), source.fact))
            yield replace(use, fact=fact, name=use.name if use.is_ingredient else column.name)
            return
        for mine, _ in source.keys(column):
            yield from self._follow(mine, choosing, view, in_session)
        of_events = self._view(column, view)
        if taken:
            yield from self._follow(taken, whole, of_events, False)
        else:
            yield replace(use, fact=seen_through(of_events, source.fact))
        if times := source.subtracted(column):
            yield from self._follow(times[0], whole, view, in_session)
            yield from self._follow(times[1], whole, of_events, False)
        if tested:
            yield from self._follow(tested, choosing, of_events, False)
        if in_session and source.sees_own_log:  # The past of one row of a session is its other rows.
            for each in filter(None, (taken, tested)):
                yield from self._follow(each, replace(choosing, is_own_row=False), view, in_session)

    def _new_view(self, column: Column, outer: View | None) -> View:
        source = source_of(column)
        assert source, column
        keys = ((self._fact_of(theirs, None), self._fact_of(mine, outer)) for mine, theirs in source.keys(column))
        return View(frozenset(keys), None if source.horizon is None else (seen_through(outer, _TIME), source.horizon))

    def _fact_of(self, key: Column, view: View | None) -> Fact:
        found = self._follow(key, Use(None, key.name, key), view, False)
        return next(use.fact for use in found if use.is_ingredient)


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
