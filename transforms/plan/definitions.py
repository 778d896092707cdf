"""A plan's columns as the data that a manifest stores, and that later datasets are compared with."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from recprep.schemas.definitions import Definition, Definitions, KeptSide
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.column import Column, Literals, derive
from recprep.transforms.core.sources import Read
from recprep.transforms.features.slicing import ColumnSlice
from recprep.transforms.keyed.measures import plain_name
from recprep.transforms.plan import Plan
from recprep.transforms.plan.joins.first_rounds import unique_key

WriteLiterals = Callable[[list[str]], Any]
"""Gives what a definition holds for some values of a field: the values, or a digest if they are secret."""


class Writer:
    """Numbers the columns that it is given, and their ancestors."""

    def __init__(self, write_literals: WriteLiterals = lambda values: values) -> None:
        self.columns: list[Definition] = []
        self._write_literals = write_literals
        self._numbers: dict[Column, int] = {}

    def add(self, column: Column) -> int:
        if column not in self._numbers:
            options = column.operation.definition()
            self._numbers[column] = self.add(column.inputs[0]) if options is None else self._define(column, options)
        return self._numbers[column]

    def add_all(self, columns: Mapping[str, Column]) -> dict[str, int]:
        return {name: self.add(column) for name, column in columns.items()}

    def add_fitted(self, entries: Mapping[str, Iterable[Column]]) -> dict[str, list[int]]:
        return {entry: list(map(self.add, columns)) for entry, columns in entries.items()}

    def _written(self, option: Any) -> Any:
        """An option such as a seed may be secret too, if it comes from a variable."""
        if isinstance(option, Literals):
            return self._write_literals(sorted(option))
        written = self._write_literals([str(option)]) if isinstance(option, int | float) else None
        return written if isinstance(written, dict) else option

    def _define(self, column: Column, options: Mapping[str, Any]) -> int:
        inputs = list(map(self.add, column.operation.defining_inputs(column)))
        stated = {key: self._written(value) for key, value in options.items() if value is not None}
        operation = column.operation
        self.columns.append(
            Definition.model_construct(
                operation=operation.name,
                options=stated,
                inputs=inputs,
                dtype="float32" if column.type.dtype == "float64" else column.type.dtype,
                fit=column.entry,
                fitting=dict(operation.fitting()),
            )
        )
        return len(self.columns) - 1


def define(plan: Plan, write_literals: WriteLiterals) -> Definitions:
    writer = Writer(write_literals)
    features, labels = writer.add_all(plan.features.columns), writer.add_all(plan.labels)
    fitted = writer.add_fitted(plan.entries)
    split = writer.add(plan.split_of_key) if plan.split_of_key else None
    has_state = plan.config.keep_state and plan.logs
    pending = writer.add_all(_pending_fields(plan)) if has_state else {}
    sides = list(_kept_sides(plan, writer)) if has_state else None
    return Definitions.model_construct(
        columns=writer.columns,
        features=features,
        labels=labels,
        fitted=fitted,
        vocabularies={name: column.entry or "" for name, column in vocabulary_columns(plan).items()},
        split=split,
        pending=pending,
        sides=sides,
    )


def vocabulary_columns(plan: Plan) -> dict[str, Column]:
    """For each chain and each task that has a vocabulary, the column of the last one."""
    users = sorted((column for some in plan.entries.values() for column in some), key=lambda column: column.depth)
    found = {column.name: column for column in users if column.operation.first_listed_id() is not None}
    for name, output in {**plan.features.columns, **plan.labels}.items():
        listing = (each for each in Origin.of(output).path if each.operation.first_listed_id() is not None)
        if column := next(listing, None):
            found[name] = column
    return found


def _pending_fields(plan: Plan) -> dict[str, Column]:
    fields = {}
    for name, field in plan.source_fields.items():
        column = Read.column(field)
        fields[name] = derive(ColumnSlice(tuple(range(field.used_length))), column) if field.used_length else column
    return fields


def _kept_sides(plan: Plan, writer: Writer) -> Iterator[KeptSide]:
    """The twins that conditions ask for are left out, since filters may come and go."""
    for log in plan.logs.values():
        for grouping in (grouping for some in log.rounds for grouping in some):
            lookups = [lookup for lookup in log.lookups if lookup.measures[0] in grouping.measures]
            for name, side in ((name, side) for name, side in grouping.sides.items() if side.state):
                own = [lookup for lookup in lookups if lookup.side == name]
                timed = own or [lookup for lookup in lookups if lookup.timed]
                measured = (
                    column
                    for lookup in own
                    for aggregate, column in lookup.aggregates
                    if not aggregate.measure.name.startswith("\0")
                )
                plain = {each: column for each, column in side.columns.items() if plain_name(each) == each}
                yield KeptSide(
                    name=side.state,
                    key=unique_key(log.name) if grouping.unique else timed[0].key,
                    keys=[writer.add(column) for _, column in side.keys],
                    measures=list(map(writer.add, measured)),
                    columns={} if grouping.unique else writer.add_all(plain),
                )
