"""`pending: task`: labels and weights for a row that is written while some of its tasks are not known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.transforms.core.ancestry import ancestors, sources, substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.operations import Aggregate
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
        waits_for, known, due = {}, {}, {}
        for task, weight in weights.items():
            # A float label may be taken as its twin in full precision, which only its lookup's key tells.
            needed = (each.operation for each in sources([weight, labels.get(task, weight), *fate]))
            asked = {each.lookup for each in needed if isinstance(each, Aggregate)}
            waits_for[task] = [key for key in log.labelled if key in asked]
            known[task] = derive(
                AllOf(), given_flag(known_column(task)), *(log.labelled[key] for key in waits_for[task])
            )
            due[task] = derive(AllOf(), known[task], given_flag(open_column(task)))
        tests, used = set(log.labelled.values()), ancestors([*weights.values(), *labels.values()])
        always_there = {each: each.inputs[0] for each in used if not tests.isdisjoint(each.inputs[1:])}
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
