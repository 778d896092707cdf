"""Walks of the column graph. Whatever depends on where a value came from is a short query of these."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from recprep.transforms.core.column import Column, Places
from recprep.transforms.core.sources import field_of, source_of

Edges = Callable[[Column], Sequence[Column]]


def computed_from(column: Column) -> Sequence[Column]:
    """What a program must have before it can compute the column."""
    return () if source_of(column) else column.inputs


def ancestors(columns: Iterable[Column], edges: Edges = computed_from) -> list[Column]:
    """The columns and all that `edges` lead to, each once, and each after those that it leads to."""
    found: dict[Column, None] = {}

    def visit(column: Column) -> None:
        if column not in found:
            for each in edges(column):
                visit(each)
            found[column] = None

    for column in columns:
        visit(column)
    return list(found)


def all_ancestors(columns: Iterable[Column]) -> list[Column]:
    """Also those of other rows and tables, through joins and sessions."""
    return ancestors(columns, lambda column: column.inputs)


def sources(columns: Iterable[Column]) -> list[Column]:
    """What a program that computes the columns is handed."""
    return [column for column in ancestors(columns) if source_of(column)]


def needs(column: Column) -> frozenset[str]:
    """The fields of its own row that bear on a column, by the names under which a request has them."""
    return frozenset(field_of(each).name for each in ancestors([column], lambda each: each.parents) if source_of(each))


def features_of(columns: Mapping[str, Column], fields: Collection[str]) -> tuple[list[str], list[str]]:
    """The columns that depend on `fields` alone, and those that depend on both them and other fields."""
    given = set(fields)
    touched = {name: needed for name, column in columns.items() if (needed := needs(column)) & given}
    return [name for name in touched if touched[name] <= given], [name for name in touched if touched[name] - given]


def is_joined(column: Column) -> bool:
    """Whether it can be computed only after a join."""
    return any(source.is_joined for source in map(source_of, sources([column])) if source)


def substitute(columns: Mapping[str, Column], replacements: Mapping[Column, Column]) -> dict[str, Column]:
    """The columns as they are if some of their ancestors are replaced by others of the same type."""
    new = dict(replacements)
    for column in ancestors(columns.values(), lambda each: () if each in replacements else computed_from(each)):
        if column not in new:
            inputs = tuple(new[each] for each in computed_from(column))
            new[column] = replace(column, inputs=inputs) if inputs else column
    return {name: new[column] for name, column in columns.items()}


@dataclass(frozen=True)
class Origin:
    """The way from a column back to the field that it is a form of."""

    path: Sequence[Column]
    """From the column itself down, each with the first input of the one before."""

    @classmethod
    def of(cls, column: Column) -> "Origin":
        path = [column]
        while path[-1].operation.has_origin and not source_of(path[-1]):
            path.append(path[-1].inputs[0])
        return cls(path)

    @property
    def field(self) -> str | None:
        """Masks of sequences and the outputs of a user's function have none."""
        return field_of(self.path[-1]).name if source_of(self.path[-1]) else None

    @property
    def vocabulary(self) -> Column | None:
        """The column whose fit lists the ids that this one holds, if there is one."""
        last = next(each for each in self.path if not (each.operation.keeps_values or each.operation.loss))
        return None if last.operation.first_listed_id() is None else last

    def places(self, depth: int | None = None) -> Places:
        """The positions that the column is made from, in the column at `depth` of the path, or else in its field."""
        places: Places = None
        for column in self.path[: -1 if depth is None else depth]:
            places = column.operation.places(places)
        return places
