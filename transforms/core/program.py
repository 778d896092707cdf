"""Some columns of the graph, to be computed together by either backend."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from recprep.schemas.features import Feature
from recprep.schemas.names import listed
from recprep.transforms.core.ancestry import ancestors, computed_from, substitute
from recprep.transforms.core.column import Column
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.sources import Given, field_of, source_of
from recprep.transforms.core.stack import Stack, side_by_side
from recprep.transforms.core.step import Fault, Operand, Operands, Running, Specs
from recprep.transforms.core.wiring import Input, Intake, OutputGroup, Span, Step, Wiring

Results = list[tuple[OutputGroup, Stack]]

_KEPT_DIVISIONS = 32


@dataclass(frozen=True, eq=False)
class Program:
    """Computes the named `columns`, and nothing that they do not need. Any number of threads may run it."""

    columns: Mapping[str, Column]
    fit: Fit = field(default_factory=Fit)
    context: frozenset[str] = frozenset()
    """The inputs that come with one row, which stands for every row."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.columns, self.fit, self.context)

    def only(self, names: Iterable[str]) -> "Program":
        return replace(self, columns={name: self.columns[name] for name in names})

    @cached_property
    def needed(self) -> list[Column]:
        """Every column that it is handed or computes."""
        return ancestors(self.columns.values())

    @cached_property
    def sources(self) -> list[Column]:
        return [column for column in self.needed if source_of(column)]

    @cached_property
    def inputs(self) -> Specs:
        """What it is handed. A float that a condition sees in full comes once, as a float64."""
        specs: dict[str, Feature] = {}
        for source in self.sources:
            name, kind = field_of(source).name, source.type
            if name not in specs or kind.dtype == "float64":
                specs[name] = kind.stored
        return specs

    @cached_property
    def outputs(self) -> Specs:
        return {
            name: replace(column.type.stored, cardinality=column.operation.cardinality(column, self.fit))
            for name, column in self.columns.items()
        }

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.columns, self.context)

    @property
    def steps(self) -> list[Step]:
        return self.wiring.steps

    def by_input(self, names: frozenset[str]) -> tuple[dict[str, "Program"], "Program"]:
        """For each of these inputs, the program of the outputs that are made of it alone; and that of the rest."""
        if division := self._divisions.get(names):
            return division
        own: dict[Any, list[str]] = defaultdict(list)
        for output, column in self.columns.items():
            own[self._only_input[column] if self._only_input[column] in names else None].append(output)
        rest = self.only(own.pop(None, []))
        if len(self._divisions) >= _KEPT_DIVISIONS:
            self._divisions.clear()
        return self._divisions.setdefault(names, ({name: self.only(each) for name, each in own.items()}, rest))

    def by_entry(self, name: str) -> tuple["Program", "Program"]:
        """For an input of lists, the program of the numbers that are made entry by entry of it alone; and the rest.

        The rest is handed those numbers, under their names in the first.
        """
        if name not in self._entry_divisions:
            own = {each for each in self.sources if field_of(each).name == name}
            for column in self.needed:
                is_entrywise = column.operation.by_position and not column.operation.runs_user_code
                if is_entrywise and column.type.ragged and own.issuperset(column.inputs):
                    own.add(column)
            used = [each for column in self.needed if column not in own for each in computed_from(column)]
            ends = (each for each in dict.fromkeys([*used, *self.columns.values()]) if each in own)
            made = {f"\0{name}/{at}": each for at, each in enumerate(ends) if each.type.dtype != "bytes"}
            given = {each: replace(Given.column(key, each.type), name=each.name) for key, each in made.items()}
            rest = replace(self, columns=substitute(self.columns, given))
            self._entry_divisions[name] = replace(self, columns=made), rest
        return self._entry_divisions[name]

    @cached_property
    def _entry_divisions(self) -> dict[str, tuple["Program", "Program"]]:
        return {}

    @cached_property
    def _divisions(self) -> dict[frozenset[str], tuple[dict[str, "Program"], "Program"]]:
        return {}

    @cached_property
    def _only_input(self) -> dict[Column, str | None]:
        found: dict[Column, str | None] = {}
        for column in self.needed:
            names = {field_of(column).name} if source_of(column) else {found[each] for each in column.inputs}
            found[column] = names.pop() if len(names) == 1 and not column.operation.runs_user_code else None
        return found

    def describe(self) -> list[str]:
        """Its lines in the printed plan. Steps that do the same to different columns share one."""
        lines: dict[str, list[Column]] = defaultdict(list)
        for step in self.steps:
            lines[_in_words("", step.columns)] += step.columns
        names = (listed(list(dict.fromkeys(column.name for column in columns))) for columns in lines.values())
        return list(filter(None, map(_in_words, names, lines.values())))

    def run(
        self, xp: Maths, take_in: Callable[[Intake], Stack], serving: bool = False, rows: Array | None = None
    ) -> tuple[Results, list[Fault]]:
        """The outputs, and the checks that may have failed. With a `context`, it must be told the number of `rows`."""
        run, wiring = Running(xp, self.fit, serving, []), self.wiring

        def stack_of(span: Span) -> Stack:
            stack = stacks[span.stack]
            if span.columns:
                stack = stack.moved(lambda each: each[span.columns])
            return stack.rows(xp, xp.arange(rows) * 0) if span.is_repeated else stack

        def operand(wanted: Input) -> Operand:
            parts = list(map(stack_of, wanted.spans))
            return Operand(side_by_side(xp, parts) if len(parts) > 1 else parts[0], wanted.type, wanted.names, xp)

        with xp.running():
            stacks: list[Any] = list(map(take_in, wiring.intakes))
            for step in wiring.steps:
                first, *others = map(operand, step.inputs)
                for number in step.spent:
                    stacks[number] = None
                operands = Operands(xp, first, others, step.entries, run, step.kept)
                result = step.operation.compute(operands)
                stacks.append(result if isinstance(result, Stack) else operands.result(result, operands.absent()))
            return [(output, stack_of(output.span)) for output in wiring.outputs], run.faults


def _in_words(names: str, columns: Sequence[Column]) -> str:
    return columns[0].operation.describe(names, [other.name for other in columns[0].inputs[1:]])
