"""What must be read of a log's files, for the columns that a job computes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from recprep.schemas.features import Field, Scalar
from recprep.transforms.core.ancestry import all_ancestors, ancestors, computed_from, sources
from recprep.transforms.core.column import Column
from recprep.transforms.core.sources import Read, field_of, source_of


def compared_values(columns: Iterable[Column]) -> dict[tuple[str | None, str], tuple[Scalar, ...]]:
    """By table and name, the floats that are read in full, each with all that it is compared with."""
    found: dict[tuple[str | None, str], set[Scalar]] = defaultdict(set)
    for column in all_ancestors(columns):
        if column.operation.thresholds and column.inputs[0].type.dtype == "float64":
            for each in ancestors([column.inputs[0]], _in_full):
                if isinstance(each.operation, Read):
                    found[each.operation.table, each.operation.field.name].update(column.operation.thresholds)
    return {name: tuple(sorted(values, key=repr)) for name, values in found.items()}


def _in_full(column: Column) -> Sequence[Column]:
    return [each for each in column.inputs if each.type.dtype == "float64"]


def used_lengths(columns: Sequence[Column]) -> dict[str, int]:
    """For each vector of which the columns use only some positions, how many leading values hold those."""
    ends: dict[Column, int] = defaultdict(int)
    for column in ancestors(columns):
        for number, each in enumerate(computed_from(column)):
            places = column.operation.places(None) if number == 0 else None
            ends[each] = max(ends[each], max(places) + 1 if places else each.type.length)
    whole = set(columns)
    cut = (each for each, end in ends.items() if 0 < end < each.type.length and each not in whole)
    return {field_of(each).name: ends[each] for each in cut if (source := source_of(each)) and source.is_read}


def only_stored(columns: Sequence[Column]) -> set[str]:
    """The fields of text whose values the columns hold as they are, and make nothing else of."""
    needed = ancestors(columns)
    used = set(sources(column for column in needed if not (source_of(column) or column.operation.keeps_values)))
    texts = (each for each in needed if each.type.dtype == "bytes" and each not in used)
    return {field_of(each).name for each in texts if (source := source_of(each)) and source.is_read}


def fields_read(
    declared: Mapping[str, Field],
    table: str | None,
    columns: Iterable[Column],
    compared: Mapping[tuple[str | None, str], tuple[Scalar, ...]],
) -> dict[str, Field]:
    """Those of a log's `declared` fields that its columns are computed from, in the order of the config."""
    needed = {source.field.name for source in map(source_of, ancestors(columns)) if source and source.is_read}
    fields = {name: field for name, field in declared.items() if name in needed}
    for name in (name for name in fields if (table, name) in compared):
        fields[name] = replace(fields[name], compared=compared[table, name])  # type: ignore[arg-type]
    return fields
