"""Gives a file's column the member names and time zones that its table has for it."""

from collections.abc import Callable

import pyarrow as pa

from recprep.pipelines.sources.columns.nested import Route

_LISTS = (pa.ListType, pa.LargeListType)


def as_in_table(stored: pa.DataType, table: pa.DataType, spelling: Callable[[str], str]) -> pa.DataType:
    """A type with the layout of `stored`. Two names mean one member if their `spelling` is the same.

    >>> stored, table = pa.struct({"AT": pa.timestamp("s")}), pa.struct({"at": pa.timestamp("us", "UTC")})
    >>> print(as_in_table(stored, table, str.lower))
    struct<at: timestamp[s, tz=UTC]>
    """
    if pa.types.is_timestamp(stored) and pa.types.is_timestamp(table):  # Spark's INT96 is UTC, and does not say so.
        return pa.timestamp(stored.unit, stored.tz or table.tz)
    if pa.types.is_struct(stored) and pa.types.is_struct(table):
        names = {spelling(name): name for name in table.names if name not in stored.names}
        members = []
        for member in stored:
            name = member.name if member.name in table.names else names.get(spelling(member.name), member.name)
            kind = as_in_table(member.type, table.field(name).type, spelling) if name in table.names else member.type
            members.append(member.with_name(name).with_type(kind))
        return pa.struct(members)
    if pa.types.is_map(stored) and pa.types.is_map(table):
        key = stored.key_field.with_type(as_in_table(stored.key_type, table.key_type, spelling))
        item = stored.item_field.with_type(as_in_table(stored.item_type, table.item_type, spelling))
        return pa.map_(key, item, stored.keys_sorted)
    if isinstance(stored, _LISTS) and isinstance(table, _LISTS):
        item = stored.value_field.with_type(as_in_table(stored.value_type, table.value_type, spelling))
        return pa.list_(item) if pa.types.is_list(stored) else pa.large_list(item)
    return stored


def stored_route(route: Route, current: pa.DataType, stored: pa.DataType) -> Route:
    """A route through `current` in the names of `stored`, as far as it leads through plain structs."""
    if not (route and pa.types.is_struct(current)):
        return route
    index = current.get_field_index(route[0])
    return stored[index].name, *stored_route(route[1:], current[index].type, stored[index].type)
