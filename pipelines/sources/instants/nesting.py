"""Reaches the flat arrays of a batch, at any depth, to give them the type that they are meant to have."""

from collections.abc import Callable, Iterable

import pyarrow as pa

Rewrite = Callable[[pa.Array, pa.Field], pa.Array]
"""From a flat array and what the file says of it, to the array as it is meant."""


def with_timestamps(schema: pa.Schema) -> list[pa.Field]:
    """The columns that may hold any. A file can have thousands of columns, but has few types."""
    kinds = schema.types
    wanted = {kind for kind in set(kinds) if "timestamp[" in str(kind)}
    return [schema.field(index) for index, kind in enumerate(kinds) if kind in wanted] if wanted else []


def flat_fields(column: pa.Field) -> list[pa.Field]:
    """What is not nested in a column, in the order in which files store it."""
    kind = column.type.storage_type if isinstance(column.type, pa.BaseExtensionType) else column.type
    inside = [each for index in range(kind.num_fields) for each in flat_fields(kind.field(index))]
    return inside or [column]


def rewritten(batch: pa.RecordBatch, described: Iterable[pa.Field], rewrite: Rewrite) -> pa.RecordBatch:
    """Only the `described` columns change. The batch may lack some of them, or members of their structs."""
    for column in described:
        if (index := batch.schema.get_field_index(column.name)) >= 0:
            new = _rewritten(batch.column(index), column, rewrite)
            batch = batch.set_column(index, batch.schema.field(index).with_type(new.type), new)
    return batch


def _rewritten(array: pa.Array, described: pa.Field, rewrite: Rewrite) -> pa.Array:
    kind = array.type
    if not kind.num_fields:
        return rewrite(array, described)
    members = [kind.field(index) for index in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        old = [array.field(index) for index in range(kind.num_fields)]
        about = [described.type.field(member.name) for member in members]
    elif isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType
    ):  # A map is a list of pairs.
        old, about = [array.values], [described.type.field(0)]
    else:
        return array
    new = [_rewritten(each, field, rewrite) for each, field in zip(old, about, strict=True)]
    if all(after is before for after, before in zip(new, old, strict=True)):
        return array
    kind = _with_members(kind, [member.with_type(each.type) for member, each in zip(members, new, strict=True)])
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(new, fields=list(kind), mask=array.is_null())
    own_buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), own_buffers, offset=array.offset, children=new)


def with_flat_fields(column: pa.Field, replace: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """The column with each of its `flat_fields` replaced, in their order."""
    kind = column.type.storage_type if isinstance(column.type, pa.BaseExtensionType) else column.type
    if not kind.num_fields:
        return replace(column)
    members = [with_flat_fields(kind.field(index), replace) for index in range(kind.num_fields)]
    return column.with_type(_with_members(kind, members))


def _with_members(kind: pa.DataType, members: list[pa.Field]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(members)
    if pa.types.is_map(kind):
        return pa.map_(*members[0].type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(members[0], kind.list_size)
    return pa.large_list(members[0]) if pa.types.is_large_list(kind) else pa.list_(members[0])
