"""The ids that a column can never have, since a filter excludes them. Nothing that a run writes may keep those."""

from collections import defaultdict
from collections.abc import Iterable

from recprep.schemas.features import Scalar
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.core.column import Column
from recprep.transforms.core.sources import source_of
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.rows.filter import EXCLUSIONS, literal


class Erasure:
    """A query takes `after_joins`: whether it is about the rows that pass a log's whole filter.

    Otherwise it is about those that the log's own aggregates see, which need not meet a condition on a joined value.
    """

    def __init__(self, logs: Iterable[Declared]) -> None:
        self._excluded: dict[Column, set[Scalar]] = defaultdict(set)
        self._found: dict[tuple[Column, bool, bool], frozenset[Scalar]] = {}
        for log in logs:
            for condition in (each for each in log.conditions if each.op in EXCLUSIONS):
                named = log.scope.named(condition.field)
                kind = {"int64": int, "bytes": bytes}.get(named.source.type.dtype)
                values = (literal(log.filter_key, text, named.field) for text in condition.value)
                ids = {value for value in values if kind and isinstance(value, kind)}
                self._excluded[named.value] |= ids
                self._excluded[named.logged] |= ids

    def excluded(self, column: Column, after_joins: bool) -> set[Scalar]:
        """The ids for which the filter of the column's own log drops a row."""
        return self._walk(column, after_joins, through_joins=False)

    def ids(self, column: Column, after_joins: bool = True) -> set[Scalar]:
        """Those, and the ids that are excluded where the column's values are copied from."""
        return self._walk(column, after_joins, through_joins=True)

    def _walk(self, column: Column, after_joins: bool, through_joins: bool) -> set[Scalar]:
        if (query := (column, after_joins, through_joins)) not in self._found:
            self._found[query] = frozenset(self._collect(*query))
        return set(self._found[query])

    def _collect(self, column: Column, after_joins: bool, through_joins: bool) -> set[Scalar]:
        own = self._excluded.get(column, set())
        ids = set(own) if own and (after_joins or not is_joined(column)) else set()
        if source := source_of(column):
            if through_joins and source.copies and (taken := source.taken(column)):
                ids |= self._walk(taken, not source.sees_own_log, through_joins)
        else:
            for kept in column.operation.kept_inputs(column):
                ids |= self._walk(kept, after_joins, through_joins) - set(column.operation.constants(column))
        return ids
