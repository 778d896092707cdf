"""Reaches the values in Arrow's nested and encoded arrays by a dotted name."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.columns.values import is_null, is_text

Route = tuple[str, ...]
"""A column's name, then the struct members and map keys on the way to its values."""

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_ENCODED = (pa.DictionaryType, pa.RunEndEncodedType)


def _members(kind: pa.DataType) -> tuple[pa.DataType, dict[str, pa.DataType], bool]:
    """The type inside any lists and encodings, its named parts, and whether there was a list."""
    listed = False
    while isinstance(kind, (*_LISTS, *_ENCODED, pa.BaseExtensionType)):
        listed |= isinstance(kind, _LISTS)
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind.value_type
    if pa.types.is_map(kind):
        return kind, {"key": kind.key_type, "value": kind.item_type}, True
    return kind, {member.name: member.type for member in kind} if pa.types.is_struct(kind) else {}, listed


def leaves(kind: pa.DataType, prefix: str = "", listed: bool = False) -> Iterator[tuple[str, pa.DataType, bool]]:
    """The dotted name and type of everything that can be read in a struct, and whether it is a list."""
    inner, members, in_list = _members(kind)
    if not pa.types.is_nested(inner):
        yield prefix[:-1], inner, listed or in_list
    for name, member in members.items():
        yield from leaves(member, f"{prefix}{name}.", listed or in_list)


def find_route(kind: pa.DataType, name: str) -> Route | None:
    """The way to `name` in a struct. A name that itself holds dots comes before a nested one."""
    inner, members, _ = _members(kind)
    return _find_route(inner, members, name)


def find_routes(schema: pa.Schema, names: list[str]) -> dict[str, Route]:
    kind, members, _ = _members(pa.struct(schema))
    return {name: route for name in names if (route := _find_route(kind, members, name))}


def _find_route(kind: pa.DataType, members: dict[str, pa.DataType], name: str) -> Route | None:
    if name in members:
        return (name,)
    for dot in (index for index, character in enumerate(name) if character == "."):
        if name[:dot] in members and (rest := find_route(members[name[:dot]], name[dot + 1 :])):
            return (name[:dot], *rest)
    return (name,) if pa.types.is_map(kind) and is_text(kind.key_type) else None


def follow(column: pa.Array, route: Route) -> Entries:
    """The values at the end of `route` below a column. Lists in lists are laid end to end."""
    splits = absent = None
    while True:
        kind = column.type
        if isinstance(kind, pa.BaseExtensionType):
            column = column.storage
        elif pa.types.is_dictionary(kind):
            column = column.dictionary_decode()
        elif pa.types.is_run_end_encoded(kind):
            column = pc.run_end_decode(column)
        elif pa.types.is_struct(kind) and route:
            column, route = pc.struct_field(column, [kind.get_field_index(route[0])]), route[1:]
        elif pa.types.is_map(kind) and route and route[0] not in ("key", "value"):
            column, route = pc.map_lookup(column, pa.scalar(route[0], kind.key_type), "last"), route[1:]
        elif pa.types.is_map(kind):
            pair = pa.struct([pa.field("key", kind.key_type, nullable=False), ("value", kind.item_type)])
            column = column.cast(pa.list_(pair))
        elif isinstance(kind, _LISTS):
            bounds = np.zeros(len(column) + 1, np.int64)
            np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), out=bounds[1:])
            splits, absent = (bounds, is_null(column)) if splits is None else (bounds[splits], absent)
            column = column.flatten()
        else:
            return Entries(column, splits, absent)
