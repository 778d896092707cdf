"""Negative sampling: its config section, and the index of the tables that a dataset holds for it."""

from typing import Any, Literal, Self

import pydantic
from pydantic import Field, model_validator

from recprep.schemas.features import Feature, Schema
from recprep.schemas.formats import Format, Separator
from recprep.schemas.joins import JoinedTable
from recprep.schemas.manifest import Shard
from recprep.schemas.model import Name, Names, Paths, Section

FOLDER = "sampler"
INDEX = f"{FOLDER}/index.json"
INDEX_VERSION = 2
"""Version 1 has other keys for the same ids."""

MAX_ITEMS = MAX_USERS = 20_000_000
MAX_EDGES = 200_000_000
MAX_SAMPLE = 1 << 20

# The columns that shards hold for the sampler alone.
ITEM_KEY, USER_KEY = f"{FOLDER}/item", f"{FOLDER}/user"

# What the reader adds to a batch's features.
NEGATIVES, HARD_NEGATIVES, HARD_INDICES, LOG_Q = "negatives/", "hard_negatives/", "hard_neg_indices", "log_q"
MASK, COUNT = f"{NEGATIVES}mask", "num_negatives"

Layout = Literal["separate", "appended"]
Exclude = Literal["row", "batch"]

ITEMS, USERS, POSITIVES, HARD = "item", "user", "positive-edge", "hard-edge"
"""The kinds of table."""

_TABLE_KEYS = {
    ITEMS: ("item_table", "input_path", "item_input_path"),
    USERS: ("user_input_path",),
    POSITIVES: ("positive_table", "pos_edge_input_path"),
    HARD: ("hard_table", "hard_neg_edge_input_path"),
}


class NegativeSampler(Section):
    item_table: Name | None = Field(None, description="The items, as one of `tables`; by default the train rows'.")
    positive_table: Name | None = Field(None, description="The positive edges, likewise.")
    hard_table: Name | None = Field(None, description="The hard edges, as one of `tables`.")
    input_path: Paths | None = Field(None, description="Or the item table's file, folder or glob, or a list of them.")
    item_input_path: Paths | None = Field(None, description="Another name for `input_path`.")
    pos_edge_input_path: Paths | None = Field(None, description="Pairs of user and item that are no negatives.")
    hard_neg_edge_input_path: Paths | None = Field(None, description="Each user's hard negatives, with weights.")
    user_input_path: Paths | None = Field(None, description="The user table. If given, it must hold every edge's user.")
    item_id_field: Name = Field(description="The input field that holds a row's item: an integer or a string.")
    user_id_field: Name | None = Field(
        None, description="The field that holds a row's user, whose positives are masked."
    )
    attr_fields: Names = Field(min_length=1, description="The input fields that the item table has for each item.")
    include_items: bool = Field(True, description="Whether vocabularies give an id to what only the item table has.")
    attr_delimiter: Separator = Field(":", description="EasyRec's tables: what lies between an item's attributes.")
    weight_field: Name = Field("weight", description="Tables with named columns: the column of weights.")
    table_format: Format = Field(Format(), description="How the tables are written, where the files do not show it.")
    num_sample: int = Field(gt=0, le=MAX_SAMPLE, description="Negatives that a rank's batch shares, in `train`.")
    num_eval_sample: int | None = Field(
        None, gt=0, le=MAX_SAMPLE, description="The same for other splits; by default `num_sample`."
    )
    num_hard_sample: int | None = Field(
        None, ge=0, le=MAX_SAMPLE, description="With a hard-edge table: the most hard negatives a row; 0 for all."
    )
    distribution: Literal["weighted", "uniform"] = Field("weighted", description="Whether item weights count.")
    exponent: float = Field(1.0, ge=0, le=10, description="Weights are raised to this power.")
    replacement: bool = Field(True, description="Whether a batch may have the same negative twice.")
    exclude: Exclude = Field(
        "row", description="`row` masks each row's own positives. `batch`, as in EasyRec, never draws those of any row."
    )
    layout: Layout = Field(
        "separate", description="Negatives as features of their own, or `appended` to the item features as in EasyRec."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for keys in _TABLE_KEYS.values():
            if len(given := [key for key in keys if getattr(self, key)]) > 1:
                raise ValueError(f"give only one of `{given[0]}` and `{given[1]}`")
        given_kinds = self.tables.keys()
        if (self.num_hard_sample is None) == (HARD in given_kinds):
            raise ValueError("`num_hard_sample` and `hard_neg_edge_input_path` or `hard_table` go together")
        if given_kinds - {ITEMS} and not self.user_id_field:
            raise ValueError("an edge table needs `user_id_field`, the field that holds a row's user")
        if self.user_input_path and not given_kinds - {ITEMS, USERS}:
            raise ValueError("users matter only with `pos_edge_input_path` or `hard_neg_edge_input_path`; set one")
        if self.user_id_field == self.item_id_field:
            raise ValueError("`user_id_field` and `item_id_field` must be different fields")
        if self.distribution == "uniform" and self.exponent != 1:
            raise ValueError("`exponent` applies to weights, which `distribution: uniform` ignores")
        return self

    @property
    def tables(self) -> dict[str, str]:
        """By kind, the name of each table that is given. One that is given by its paths is named after its key."""
        names = {}
        for kind, keys in _TABLE_KEYS.items():
            for key in keys:
                if given := getattr(self, key):
                    names[kind] = given if isinstance(given, str) else f"negative_sampler.{key}"
        return names

    @property
    def path_tables(self) -> dict[str, JoinedTable]:
        """By name, the entry of `tables` that each path stands for. Its fields follow from the input's."""
        keys: dict[str, Any] = self.table_format.model_dump(exclude_unset=True) | {"input_fields": []}
        paths = {key: getattr(self, key) for same in _TABLE_KEYS.values() for key in same if key.endswith("_path")}
        return {
            f"negative_sampler.{key}": JoinedTable.parse(keys | {"inputs": each}) for key, each in paths.items() if each
        }

    @property
    def has_edge_table(self) -> bool:
        return POSITIVES in self.tables or HARD in self.tables

    @property
    def of_train_rows(self) -> list[str]:
        """The kinds of table that the train rows stand for."""
        kinds = [] if ITEMS in self.tables else [ITEMS]
        return [*kinds, POSITIVES] if self.user_id_field and not self.has_edge_table else kinds


class Draws(pydantic.BaseModel, frozen=True, defer_build=True):
    """What the reader draws for a batch."""

    num_sample: pydantic.PositiveInt
    num_eval_sample: pydantic.PositiveInt
    num_hard_sample: pydantic.NonNegativeInt | None
    replacement: bool
    exclude: Exclude = "row"
    layout: Layout


class StoredTable(pydantic.BaseModel, frozen=True, defer_build=True):
    """One uncompressed shard of the `columnar` layout."""

    columns: dict[str, Feature]
    shard: Shard

    @property
    def layout(self) -> Schema:
        return Schema(features=self.columns, labels={})


class SamplerIndex(pydantic.BaseModel, frozen=True, defer_build=True):
    """`sampler/index.json`. docs/format.md specifies it."""

    version: int = INDEX_VERSION
    draws: Draws
    items: StoredTable
    features: StoredTable
    users: StoredTable | None
