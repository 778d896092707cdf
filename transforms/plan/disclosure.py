"""Which raw values a dataset gives away in its shards and vocabularies. Its other files may hold no more than those."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from recprep.transforms.core.ancestry import all_ancestors
from recprep.transforms.core.column import Column, Literals, Places
from recprep.transforms.core.sources import source_of
from recprep.transforms.keyed.measures import plain_name
from recprep.transforms.plan import Plan


class Disclosure:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._readable: dict[Column, Places] = {}
        for column in (*plan.features.columns.values(), *plan.labels.values(), *plan.passthrough.values()):
            self._add_readable(column)
        self._listings: dict[Column, list[Column]] = defaultdict(list)
        for column in (column for users in plan.entries.values() for column in users):
            if column.operation.first_listed_id() is not None:
                self._listings[_holder(column.inputs[0])].append(column)

    def _add_readable(self, column: Column) -> None:
        places: Places = None
        while True:
            earlier = self._readable.get(column, frozenset())
            self._readable[column] = None if places is None or earlier is None else places | earlier
            theirs = column.operation.places(places)
            if not column.operation.reversible or (theirs is None and places is not None):
                return
            column, places = column.inputs[0], theirs

    def readable(self, column: Column) -> Places:
        """The positions of a column that can be read back from the shards. None stands for all."""
        return self._readable.get(column, frozenset())

    def shows(self, column: Column, places: Places = None) -> bool:
        """Whether the shards give away a column, or these positions of it."""
        readable = self.readable(column)
        return readable is None or (places is not None and places <= readable)

    def listings(self, source: Column) -> list[Column]:
        """The columns of ids whose vocabularies list some of a field's values."""
        return self._listings.get(source, [])

    def public_literals(self) -> set[Literals]:
        """The values of those conditions that test a field which the dataset shows anyway.

        What a condition excludes is never public: it may be an id that must leave no trace.
        """
        shown, public, secret = self._shown_fields(), set[Literals](), set[Literals]()
        for column in all_ancestors(self._every_column()):
            if values := column.operation.tested_values:
                is_shown = _field_behind(column.inputs[0]) in shown and not column.operation.excludes
                (public if is_shown else secret).add(values)
        return public - secret

    def hides_a_field(self) -> bool:
        declared = self._plan.config.input.declared_fields()
        read = (column for column in all_ancestors(self._every_column()) if _is_read(column))
        fields = {*((None, field.name) for field in declared), *map(_field_behind, read)}
        return not fields <= self._shown_fields()

    def _shown_fields(self) -> set[Hashable]:
        stored = (column for column, places in self._readable.items() if places is None)
        listed = (source for source, users in self._listings.items() if any(map(_lists_all, users)))
        return {_field_behind(column) for column in (*stored, *listed)}

    def _every_column(self) -> Iterable[Column]:
        plan = self._plan
        of_logs = (column for log in plan.logs.values() for column in log.computed)
        return [*plan.rows.columns.values(), *plan.computed.columns.values(), *of_logs]


def _lists_all(ids: Column) -> bool:
    """A borrowed vocabulary does not count the column's tokens, and one with limits leaves some out."""
    return bool(ids.operation.statistic) and not ids.operation.fitting()


def _is_read(column: Column) -> bool:
    source = source_of(column)
    return bool(source and source.is_read)


def _holder(column: Column) -> Column:
    """The earliest column of the same row whose values it holds."""
    while column.operation.keeps_values:
        column = column.inputs[0]
    return column


def _field_behind(column: Column) -> Hashable:
    """Equal for the columns that hold the values of one field, through any joins and sessions."""
    column = _holder(column)
    if not (source := source_of(column)):
        return column
    if source.copies and (taken := source.taken(column)):
        return _field_behind(taken)
    return source.log, plain_name(source.field.name)
