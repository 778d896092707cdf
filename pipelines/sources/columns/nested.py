"""Reaches the values in Arrow's nested and encoded arrays by a dotted name."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.columns.values import is_null, is_text
from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow

Route = tuple[str, ...]
"""A column's name, then the struct members and map keys on the way to its values."""

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_ENCODED = (pa.DictionaryType, pa.RunEndEncodedType)
_SPARSE = 0
_MAX_DENSE_VALUES = 1 << 27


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
    if prefix and _is_spark_vector(inner):
        yield prefix[:-1], pa.float64(), True
        return
    if not pa.types.is_nested(inner):
        yield prefix[:-1], inner, listed or in_list
    for name, member in members.items():
        yield from leaves(member, f"{prefix}{name}.", listed or in_list)


def find_routes(schema: pa.Schema, names: list[str]) -> dict[str, Route]:
    kind, members, _ = _members(pa.struct(schema))
    return {name: route for name in names if (route := _find_route(kind, members, name))}


def _find_route(kind: pa.DataType, members: dict[str, pa.DataType], name: str) -> Route | None:
    """The way to `name` in a struct. A name that itself holds dots comes before a nested one."""
    if name in members:
        return (name,)
    for dot in (index for index, character in enumerate(name) if character == "."):
        if members.get(name[:dot]) == pa.null():  # A struct that no row of this file has.
            return (name[:dot],)
        if name[:dot] in members:
            inner, below, _ = _members(members[name[:dot]])
            if rest := _find_route(inner, below, name[dot + 1 :]):
                return (name[:dot], *rest)
    return (name,) if pa.types.is_map(kind) and not pa.types.is_nested(kind.key_type) else None


def follow(column: pa.Array, route: Route, keep_codes: bool = False) -> Entries:
    """The values at the end of `route` below a column. Lists in lists are laid end to end."""
    splits = absent = None
    while True:
        kind = column.type
        if isinstance(kind, pa.BaseExtensionType):
            column = column.storage
        elif pa.types.is_dictionary(kind):
            if keep_codes and is_text(kind.value_type):
                return Entries(column, splits, absent)
            column = column.dictionary_decode()
        elif pa.types.is_run_end_encoded(kind):
            column = pc.run_end_decode(column)
        elif pa.types.is_struct(kind) and route:
            column, route = pc.struct_field(column, [kind.get_field_index(route[0])]), route[1:]
        elif _is_spark_vector(kind):
            column = _dense_vectors(column)
        elif pa.types.is_map(kind) and route and route[0] not in ("key", "value"):
            column = column if is_text(kind.key_type) else column.cast(pa.map_(pa.large_string(), kind.item_field))
            column, route = pc.map_lookup(column, pa.scalar(route[0], column.type.key_type), "last"), route[1:]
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


def _is_spark_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or kind.names != ["type", "size", "indices", "values"]:
        return False
    inner, _, listed = zip(*(_members(member.type) for member in kind), strict=True)
    numbers = pa.types.is_integer(inner[0]) and pa.types.is_floating(inner[3])
    return numbers and all(pa.types.is_integer(each) or each == pa.null() for each in inner[1:3]) and listed[3]


def _dense_vectors(vectors: pa.Array) -> pa.Array:
    """Spark ML's vectors as lists. A dense one has only `values`, and a sparse one also `size` and `indices`."""
    kinds, sizes, indices, values = vectors.flatten()
    sparse = np.asarray(pc.equal(kinds, _SPARSE).fill_null(False))
    if not sparse.any():
        return values
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    sizes = np.where(sparse, sizes.cast(pa.int64()).fill_null(-1).to_numpy(), counts)
    if sizes.sum(dtype=np.float64) > _MAX_DENSE_VALUES:
        raise ValueError(
            f"its sparse vectors of up to {sizes.max():,} values are too large to make dense. State their length as "
            "input_dim or, if no row is dense, read the column's `.indices` and `.values` as two lists"
        )
    indices = indices.cast(pa.large_list(pa.int64())).filter(sparse)
    given, lengths = indices.flatten().fill_null(-1).to_numpy(), indices.value_lengths().fill_null(0).to_numpy()
    if (
        sizes.min() < 0
        or (lengths != counts[sparse]).any()
        or ((given < 0) | (given >= sizes[sparse].repeat(lengths))).any()
    ):
        raise ValueError("a sparse vector's indices do not fit its size and values")
    places = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    places[sparse.repeat(counts)] = given
    splits = np.append(0, sizes.cumsum())
    dense = np.zeros(splits[-1])
    dense[splits[:-1].repeat(counts) + places] = values.flatten().to_numpy(zero_copy_only=False)
    return arrow.from_values(pa.array(dense), VARIABLE, splits, is_null(vectors))
