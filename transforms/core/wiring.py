"""Columns lowered to steps, and where each step finds its inputs. A batch then costs no Python for each column."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recprep.transforms.core.ancestry import ancestors, computed_from
from recprep.transforms.core.column import Column, Operation
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.core.types import ColumnType


class Intake(NamedTuple):
    """Fields that enter a program as one stack."""

    names: tuple[str, ...]
    type: ColumnType
    is_hashed: bool
    """Whether they are strings of which the fingerprints will do."""
    is_context: bool


class Span(NamedTuple):
    """Some neighbouring columns of a stack. Stacks are numbered as they are made: the intakes', then the steps'."""

    stack: int
    columns: slice | None
    """None for all."""
    is_repeated: bool
    """Whether the one row of the context must be repeated for each candidate."""


class Input(NamedTuple):
    spans: Sequence[Span]
    type: ColumnType
    names: Sequence[str]


@dataclass(frozen=True)
class Step:
    """Computes all the columns that have the same operation and differ only in their first input."""

    operation: Operation
    columns: Sequence[Column]
    inputs: Sequence[Input]
    entries: Sequence[str | None]
    kept: list[Any] = field(default_factory=list)
    """For `Operands.once`."""
    spent: list[int] = field(default_factory=list)
    """The stacks that nothing needs after it."""


class OutputGroup(NamedTuple):
    """The outputs that lie in one stack."""

    span: Span
    type: ColumnType
    places: dict[str, int]


class Wiring:
    """The fields of the `context` come with one row, which stands for all. So does what is made of them alone."""

    def __init__(self, outputs: Mapping[str, Column], context: Collection[str] = ()) -> None:
        needed = ancestors(outputs.values())
        self._in_clear = _needed_in_clear(needed, outputs.values())
        self.hashed: set[Column] = set()
        """The columns of strings that are sure to be fingerprints."""
        for column in needed:
            is_hashed_source = source_of(column) and column.type.dtype == "bytes" and column not in self._in_clear
            if is_hashed_source or (column.operation.keeps_values and column.inputs[0] in self.hashed):
                self.hashed.add(column)
        self._of_context: set[Column] = set()
        for column in needed if context else ():
            if field_of(column).name in context if source_of(column) else self._of_context.issuperset(column.inputs):
                self._of_context.add(column)
        self._places: dict[Column, tuple[int, int]] = {}
        self._sizes: list[int] = []
        self.intakes = list(map(self._intake, self._alike_sources(needed)))
        self.steps = list(map(self._step, self._alike_in_order(needed)))
        self.outputs = self._outputs(outputs)
        self._note_last_uses()

    def _alike_sources(self, needed: Sequence[Column]) -> list[list[Column]]:
        """A vector may come cut short, and strings are costly to stack, so each of those stands alone."""
        groups: dict[Hashable, list[Column]] = defaultdict(list)
        for source in filter(source_of, needed):
            is_text = source.type.dtype == "bytes" and source in self._in_clear
            stands_alone = source.type.length != 1 or is_text
            groups[source if stands_alone else (source.type, source in self._of_context)].append(source)
        return list(groups.values())

    def _alike_in_order(self, needed: Sequence[Column]) -> list[list[Column]]:
        """Columns are stacked by their distance from the outputs, so chains that end alike share their last steps."""
        distances = dict.fromkeys(needed, 0)
        for column in reversed(needed):
            for each in computed_from(column):
                distances[each] = max(distances[each], distances[column] + 1)
        keys = {column: (distances[column], self._likeness(column)) for column in needed if not source_of(column)}
        groups: dict[Hashable, list[Column]] = defaultdict(list)
        for column, key in keys.items():
            groups[key].append(column)

        ordered: dict[Hashable, list[Column]] = {}

        def add(key: Hashable) -> None:
            if key not in ordered:
                for each in (each for column in groups[key] for each in column.inputs if each in keys):
                    add(keys[each])
                ordered[key] = groups[key]

        for each_key in groups:
            add(each_key)
        return list(ordered.values())

    def _likeness(self, column: Column) -> Hashable:
        """Equal for columns that one step can compute."""
        first, *others = column.inputs
        if first.type.ragged or not column.operation.stacks:
            return column
        is_text = column.type.dtype == "bytes" and column in self._in_clear
        return column.operation.identity, first.type, tuple(others), is_text, column in self._of_context

    def _intake(self, sources: Sequence[Column]) -> Intake:
        self._add_stack(sources)
        like = sources[0]
        names = tuple(field_of(each).name for each in sources)
        return Intake(names, like.type, like in self.hashed, like in self._of_context)

    def _step(self, columns: Sequence[Column]) -> Step:
        like = columns[0]
        firsts, has_one_row = [column.inputs[0] for column in columns], like in self._of_context
        inputs = [Input(self._spans(firsts, has_one_row), firsts[0].type, [column.name for column in columns])]
        inputs += [Input(self._spans([other], has_one_row), other.type, [other.name]) for other in like.inputs[1:]]
        self._add_stack(columns)
        return Step(like.operation, columns, inputs, [column.entry for column in columns])

    def _add_stack(self, columns: Sequence[Column]) -> None:
        self._places |= {column: (len(self._sizes), place) for place, column in enumerate(columns)}
        self._sizes.append(len(columns))

    def _spans(self, columns: Sequence[Column], has_one_row: bool) -> list[Span]:
        runs: list[list[Any]] = []
        for column in columns:
            stack, place = self._places[column]
            if runs and (runs[-1][0], runs[-1][2]) == (stack, place):
                runs[-1][2] += 1
            else:
                runs.append([stack, place, place + 1, column in self._of_context and not has_one_row])
        return [
            Span(stack, None if stop - start == self._sizes[stack] else slice(start, stop), is_repeated)
            for stack, start, stop, is_repeated in runs
        ]

    def _outputs(self, outputs: Mapping[str, Column]) -> list[OutputGroup]:
        found: dict[int, OutputGroup] = {}
        for name, column in outputs.items():
            stack, place = self._places[column]
            if stack not in found:
                found[stack] = OutputGroup(Span(stack, None, column in self._of_context), column.type, {})
            found[stack].places[name] = place
        return list(found.values())

    def _note_last_uses(self) -> None:
        last = {span.stack: step for step in self.steps for each in step.inputs for span in each.spans}
        for stack in last.keys() - {output.span.stack for output in self.outputs}:
            last[stack].spent.append(stack)


def _needed_in_clear(needed: Sequence[Column], outputs: Collection[Column]) -> set[Column]:
    """The columns of which, if they are strings, more than the fingerprints matters."""
    in_clear = set(outputs)
    for column in reversed(needed):
        inputs, operation = computed_from(column), column.operation
        if operation.keeps_values and column not in in_clear:
            inputs = inputs[1:]
        if not operation.only_hashes:
            in_clear.update(inputs)
    return in_clear
