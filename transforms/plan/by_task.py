"""`pending: task`: labels and weights for a row that is written while some of its tasks are not known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.transforms.core.ancestry import sources, substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.rows.events import OnlyWhere
from recprep.transforms.rows.filter import AllOf, fails_any
from recprep.transforms.rows.series import ZeroUnless, given_flag, known_column, open_column


@dataclass(frozen=True)
class ByTask:
    waits_for: Mapping[str, Sequence[str]]
    """For each task, the labels from events that it needs, by their keys in the config."""
    known: Mapping[str, Column]
    due: Mapping[str, Column]
    _always_there: Mapping[Column, Column]

    @classmethod
    def of(
        cls, log: Declared, weights: Mapping[str, Column], labels: Mapping[str, Column], fate: list[Column]
    ) -> "ByTask":
        """`fate` are the columns that decide whether and where a row goes. Every task waits for those."""
        values = {key: log.lookups[key].columns[0] for key in log.labelled}
        waits_for, known, due = {}, {}, {}
        for task, weight in weights.items():
            needed = set(sources([weight, labels.get(task, weight), *fate]))
            waits_for[task] = [key for key in values if not needed.isdisjoint(log.lookups[key].columns)]
            known[task] = derive(
                AllOf(), given_flag(known_column(task)), *(log.labelled[key] for key in waits_for[task])
            )
            due[task] = derive(AllOf(), known[task], given_flag(open_column(task)))
        always_there = {derive(OnlyWhere(), value, log.labelled[key]): value for key, value in values.items()}
        return cls(waits_for, known, due, always_there)

    def labels(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """0 where they are not known, so that no half-seen outcome is written or sampled by."""
        return self._only(columns, self.known)

    def weighed(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Columns by task, such as weights, which are 0 unless the task is due."""
        return self._only(columns, self.due)

    @property
    def none_due(self) -> Column:
        return derive(AllOf(), *(fails_any([due]) for due in self.due.values()))

    def _only(self, columns: Mapping[str, Column], where: Mapping[str, Column]) -> dict[str, Column]:
        whole = substitute(columns, self._always_there)
        return {task: derive(ZeroUnless(), column, where[task]) for task, column in whole.items()}
