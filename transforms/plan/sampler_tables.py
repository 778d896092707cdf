"""The negative sampler's tables as logs, and the columns that it reads from each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.schemas.inputs import GraphTable, InputField, Table
from recprep.schemas.sampler import HARD, ITEMS, POSITIVES, USERS, NegativeSampler
from recprep.transforms.core.column import Column, require
from recprep.transforms.plan.fields import Fields
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.lookups import rules_of
from recprep.transforms.plan.scope import Scope

KEY = "negative_sampler"

ITEM, USER, WEIGHT = "\0item", "\0user", "\0weight"
"""The roles of a table's columns."""
OWN_WEIGHT = "<weight>"
"""The field of the weights in EasyRec's text, if an attribute has the name of `weight_field`. No other file has it."""

_IDS = {ITEMS: [ITEM], USERS: [USER], POSITIVES: [USER, ITEM], HARD: [USER, ITEM]}


@dataclass(frozen=True)
class TableColumns:
    name: str
    """That of its log."""
    columns: Mapping[str, Column]
    """The ids and weights by role, and the attributes that features need by their stored names in the input."""


def declare_path_tables(config: Config, logs: Mapping[str | None, Declared], rows: Scope) -> dict[str | None, Declared]:
    """The logs, with one for each table that the sampler gives by its paths. The input stays last."""
    declared: dict[str | None, Declared] = {name: log for name, log in logs.items() if name}
    if sampler := config.negative_sampler:
        entries = sampler.path_tables
        for kind, name in sampler.tables.items():
            if name in entries:
                declared[name] = _declare(sampler, kind, entries[name].input, rows)
    return {**declared, None: logs[None]}


def _declare(sampler: NegativeSampler, kind: str, given: Table, rows: Scope) -> Declared:
    """Its fields are the input's. Their `ignore_val` and default are left to the steps that negatives go through."""
    ids = {name: rules_of(rows.named(name)) for name in _id_fields(sampler, kind).values()}
    attributes = {}
    for name in sampler.attr_fields if kind == ITEMS else ():
        require(f"{KEY}.attr_fields", name, rows)
        attributes[name] = rules_of(rows.named(name))
    named = {name: Field(each.name, each.dtype, clock=each.clock) for name, each in ids.items()} | attributes
    is_taken = sampler.weight_field in {*named, *(field.name for field in named.values())}
    weight = OWN_WEIGHT if is_taken else sampler.weight_field
    named[weight] = Field(weight, "float32", optional=is_taken or (kind == HARD and weight == "weight"))
    named = {name: _spelt(field, given) for name, field in named.items()}

    id_names, packed = [field.name for field in ids.values()], [field.name for field in attributes.values()]
    in_order = dict.fromkeys([*id_names, sampler.weight_field, *packed])
    keys: dict[str, Any] = dict(given)
    keys |= {"name": f"the {kind} table", "input_fields": [InputField(input_name=n) for n in in_order]}
    keys |= {"ids": id_names, "weight": weight, "attributes": packed, "attr_delimiter": sampler.attr_delimiter}
    table = GraphTable.model_construct(given.model_fields_set, **keys)
    stored = {field.name: field for field in named.values()}
    fields = Fields(stored, {name: replace(field, default=None, ignore=None) for name, field in named.items()}, [])
    return Declared(sampler.tables[kind], table, fields, Scope(sampler.tables[kind], None, fields), (), None)


def _spelt(field: Field, table: Table) -> Field:
    """An attribute is written as in the rows, unless `table_format` says otherwise."""
    if "decimal" in table.model_fields_set:
        field = replace(field, decimal=table.decimal, point_stated=table.decimal == ".")
    return replace(field, null_values=(*table.null_values, *field.null_values))


def _id_fields(sampler: NegativeSampler, kind: str) -> dict[str, str]:
    return {role: sampler.item_id_field if role == ITEM else sampler.user_id_field or "" for role in _IDS[kind]}


def table_columns(
    sampler: NegativeSampler, kind: str, log: Declared, rows: Scope, used: Collection[str]
) -> TableColumns:
    """`used` are the stored names of the fields that the item features are computed from."""
    key, table = f"{KEY}: in the table {log.name!r}", log.scope

    def like_the_inputs(name: str) -> Column:
        theirs, mine = require(key, name, table), rows[name].type
        if (theirs.type.dtype, theirs.type.length) != (mine.dtype, mine.length):
            raise ConfigError(f"{key}: {name!r} is {theirs.type}, but in the input it is {mine}")
        return theirs

    columns = {role: like_the_inputs(name) for role, name in _id_fields(sampler, kind).items()}
    for name in sampler.attr_fields if kind == ITEMS else ():
        if (stored := rules_of(rows.named(name)).name) in used:
            columns[stored] = like_the_inputs(name)
    if (kind == ITEMS and sampler.distribution == "weighted") or (kind == HARD and sampler.weight_field in table):
        columns |= _weights(key, sampler.weight_field, table)
    return TableColumns(log.name or "", columns)


def _weights(key: str, name: str, table: Scope) -> dict[str, Column]:
    if OWN_WEIGHT not in table and name not in table:
        raise ConfigError(
            f"{key}: the table has no field {name!r} for the items' weights. Name one with `weight_field`, or set "
            "`distribution: uniform`"
        )
    if OWN_WEIGHT not in table:
        return {WEIGHT: require(key, name, table, "float32", "int64", single=True)}
    is_number = name in table and table[name].type.dtype in ("float32", "int64") and table[name].type.length == 1
    return {OWN_WEIGHT: table[OWN_WEIGHT]} | ({WEIGHT: table[name]} if is_number else {})
