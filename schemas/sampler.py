"""Negative sampling: its config section, and the index of the tables that a dataset holds for it."""

from typing import Literal, Self

import pydantic
from pydantic import Field, model_validator

from recprep.schemas.features import Feature, Schema
from recprep.schemas.formats import Format, Separator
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

_SAME_TABLE = (
    ("item_table", "input_path", "item_input_path"),
    ("positive_table", "pos_edge_input_path"),
    ("hard_table", "hard_neg_edge_input_path"),
)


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
        for keys in _SAME_TABLE:
            if len(given := [key for key in keys if getattr(self, key)]) > 1:
                raise ValueError(f"give only one of `{given[0]}` and `{given[1]}`")
        given_kinds = self.tables.keys() | self.named_tables.keys()
        if (self.num_hard_sample is None) == ("hard-edge" in given_kinds):
            raise ValueError("`num_hard_sample` and `hard_neg_edge_input_path` or `hard_table` go together")
        if given_kinds - {"item"} and not self.user_id_field:
            raise ValueError("an edge table needs `user_id_field`, the field that holds a row's user")
        if self.user_input_path and not given_kinds - {"item", "user"}:
            raise ValueError("users matter only with `pos_edge_input_path` or `hard_neg_edge_input_path`; set one")
        if self.user_id_field == self.item_id_field:
            raise ValueError("`user_id_field` and `item_id_field` must be different fields")
        if self.distribution == "uniform" and self.exponent != 1:
            raise ValueError("`exponent` applies to weights, which `distribution: uniform` ignores")
        return self

    @property
    def tables(self) -> dict[str, list[str]]:
        """The paths of each table that is given."""
        paths = {
            "item": self.input_path or self.item_input_path,
            "user": self.user_input_path,
            "positive-edge": self.pos_edge_input_path,
            "hard-edge": self.hard_neg_edge_input_path,
        }
        return {kind: each for kind, each in paths.items() if each}

    @property
    def named_tables(self) -> dict[str, str]:
        """The same for those that are among the config's `tables`."""
        names = {"item": self.item_table, "positive-edge": self.positive_table, "hard-edge": self.hard_table}
        return {kind: name for kind, name in names.items() if name}

    @property
    def of_train_rows(self) -> list[str]:
        """The kinds of table that the train rows stand for."""
        given = self.tables.keys() | self.named_tables.keys()
        has_own_edges = self.user_id_field and not given - {"item"}
        return [*([] if "item" in given else ["item"]), *(["positive-edge"] if has_own_edges else [])]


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
