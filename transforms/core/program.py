"""Columns lowered to steps. A step computes all the columns that have the same operation as one stack."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from recprep.schemas.features import VARIABLE, Feature
from recprep.schemas.names import listed
from recprep.transforms.core.ancestry import ancestors, computed_from
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.sources import Given, field_of, source_of
from recprep.transforms.core.step import Batch, Specs
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class Step:
    operation: Operation
    columns: Sequence[Column]


@dataclass(frozen=True, eq=False)
class Program:
    """Computes the named `columns`, and nothing that they do not need."""

    columns: Mapping[str, Column]
    fit: Fit = field(default_factory=Fit)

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
    def steps(self) -> list[Step]:
        """Columns are stacked by their distance from the outputs, so chains that end alike share their last steps."""
        distances = dict.fromkeys(self.needed, 0)
        for column in reversed(self.needed):
            for each in computed_from(column):
                distances[each] = max(distances[each], distances[column] + 1)
        computed = [column for column in self.needed if not source_of(column)]
        keys = {column: (distances[column], _likeness(column)) for column in computed}
        groups: dict[Hashable, list[Column]] = defaultdict(list)
        for column in computed:
            groups[keys[column]].append(column)

        ordered: dict[Hashable, Step] = {}

        def add(key: Hashable) -> None:
            if key not in ordered:
                for each in (each for column in groups[key] for each in column.inputs if each in keys):
                    add(keys[each])
                ordered[key] = Step(groups[key][0].operation, groups[key])

        for key in groups:
            add(key)
        return list(ordered.values())

    @cached_property
    def only_hashed(self) -> set[str]:
        """The string inputs of which nothing but the fingerprint matters."""
        in_clear = set(self.columns.values())
        in_clear.update(
            each for column in self.needed if not column.operation.only_hashes for each in computed_from(column)
        )
        strings = (source for source in self.sources if source.type.dtype == "bytes")
        return {field_of(source).name for source in strings if source not in in_clear}

    def describe(self) -> list[str]:
        """Its lines in the printed plan. Steps that do the same to different columns share one."""
        lines: dict[str, list[Column]] = defaultdict(list)
        for step in self.steps:
            lines[_in_words("", step.columns)] += step.columns
        names = (listed(list(dict.fromkeys(column.name for column in columns))) for columns in lines.values())
        return list(filter(None, map(_in_words, names, lines.values())))

    def resources(self) -> list[Any]:
        """The tables and models that it uses, each once."""
        return list({id(each): each for step in self.steps for each in step.operation.resources(self.fit)}.values())

    def apply(self, tensors: Mapping[str, Tensor], serving: bool = False) -> dict[str, Tensor]:
        return self.run(Batch(dict(tensors.items()), serving))

    def run(self, batch: Batch) -> dict[str, Tensor]:
        """The outputs, from a batch that holds each input under its name."""
        batch.fit = self.fit
        for source in self.sources:
            tensor = batch.tensors[field_of(source).name]
            is_too_wide = tensor.dtype == tf.float64 and source.type.dtype == "float32"
            batch.tensors[source] = tf.cast(tensor, tf.float32) if is_too_wide else tensor
        for step in self.steps:
            step.operation.apply(step.columns, batch)
        return {name: batch.tensors[column] for name, column in self.columns.items()}


def _in_words(names: str, columns: Sequence[Column]) -> str:
    return columns[0].operation.describe(names, [other.name for other in columns[0].inputs[1:]])


def _likeness(column: Column) -> Hashable:
    """Equal for columns that one step can compute."""
    first, *others = column.inputs
    if first.type.ragged or not column.operation.stacks:
        return column
    return column.operation.identity, first.type, tuple(others)


def alike(specs: Specs, apart: Mapping[str, Hashable] | None = None) -> list[list[str]]:
    """Groups the names whose tensors can be stacked, and for which `apart` has the same value."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, spec in specs.items():
        groups[name if spec.ragged else spec, (apart or {}).get(name)].append(name)
    return list(groups.values())


def on_tensors(operation: Operation, *tensors: Tensor) -> Program:
    """A program of one operation, whose output is `result`. Its inputs are like the tensors, and named "0", "1"..."""
    inputs = []
    for number, tensor in enumerate(tensors):
        dtype: Any = "bytes" if tensor.dtype == tf.string else tensor.dtype.name
        is_scalar = tensor.shape.rank == 1
        length = 1 if is_scalar else VARIABLE if isinstance(tensor, tf.RaggedTensor) else tensor.shape[1]
        inputs.append(Given.column(str(number), ColumnType(dtype, length, is_scalar)))
    return Program({"result": derive(operation, *inputs)})


def evaluate(operation: Operation, *columns: list[list[Any]]) -> list[Any]:
    """What an operation makes of some rows, for examples and tests. Rows of unlike lengths are a list column."""
    tensors = {}
    for number, rows in enumerate(columns):
        lists = tf.ragged.constant(rows)
        lists = tf.cast(lists, tf.int64) if lists.dtype == tf.int32 else lists
        tensors[str(number)] = lists.to_tensor() if len(set(map(len, rows))) == 1 else lists
    result = on_tensors(operation, *tensors.values()).apply(tensors)["result"]
    return list(result.to_list() if isinstance(result, tf.RaggedTensor) else result.numpy().tolist())
