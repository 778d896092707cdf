"""The part of a plan that makes the tables for negative sampling."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.schemas.names import listed
from recprep.schemas.sampler import (
    COUNT,
    HARD_INDICES,
    HARD_NEGATIVES,
    ITEM_KEY,
    LOG_Q,
    MASK,
    NEGATIVES,
    USER_KEY,
    Draws,
    NegativeSampler,
)
from recprep.transforms.core.ancestry import features_of
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.program import Program
from recprep.transforms.keyed.kept import Ids
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.lookups import rules_of
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.scope import Scope
from recprep.transforms.rows.sampler_keys import KeepKey

KEY = "negative_sampler"


@dataclass(frozen=True)
class SamplerPlan:
    config: NegativeSampler
    item_id: Field
    user_id: Field | None
    attributes: Sequence[Field]
    """In the order of `attr_fields`."""
    features: Sequence[str]
    """The features, and the labels that are made of one, that depend on attributes alone. Negatives have these."""
    mixed: Sequence[str]
    """The features that depend on attributes and on other fields. Negatives lack them."""
    erased: Ids
    """Under `ITEM_KEY` and `USER_KEY`, the ids that the filter excludes. The tables lose the rows that have one."""

    @property
    def keys(self) -> Mapping[str, Field]:
        return {ITEM_KEY: self.item_id} | ({USER_KEY: self.user_id} if self.user_id else {})

    @property
    def draws(self) -> Draws:
        settings = self.config.model_dump(include=set(Draws.model_fields))
        return Draws(**settings | {"num_eval_sample": self.config.num_eval_sample or self.config.num_sample})

    def lines(self) -> list[str]:
        """For the printed plan."""
        config, draws = self.config, self.draws
        power = "" if config.exponent == 1 else f" to the power {config.exponent:g}"
        how = "uniformly" if config.distribution == "uniform" else f"by weight{power}"
        if draws.exclude == "batch":
            excluded, of_users = "never an item of the batch", " or a positive of one of its users"
        else:
            excluded, of_users = f"{MASK} hides each row's own item", " and its user's positives"
        kinds = [*config.tables, *config.named_tables, *config.of_train_rows]
        lines = [
            f"{draws.num_sample:,} a batch in train and {draws.num_eval_sample:,} elsewhere, {how}, "
            f"{'with' if draws.replacement else 'without'} replacement",
            excluded + of_users if "positive-edge" in kinds else excluded,
        ]
        if config.of_train_rows:
            lines.append(f"the {listed(config.of_train_rows)} table from the train rows")
        if draws.num_hard_sample is not None:
            lines.append(
                f"hard negatives a row: {f'up to {draws.num_hard_sample}' if draws.num_hard_sample else 'all'}"
            )
        lines.append(f"with {listed(self.features)} and {LOG_Q}, {draws.layout}")
        if self.mixed:
            lines.append(f"without {listed(self.mixed)}, for which attr_fields are not enough")
        return lines


def sampler_keys(config: Config, scope: Scope) -> dict[str, Column]:
    keys = {}
    for column, key in ((ITEM_KEY, "item_id_field"), (USER_KEY, "user_id_field")):
        if name := getattr(config.negative_sampler, key, None):
            keys[column] = derive(KeepKey(), require(f"{KEY}.{key}", name, scope, "int64", "bytes", single=True))
    return keys


def named_tables(config: Config, logs: Mapping[str | None, Declared]) -> Iterator[Grouping]:
    """For each of the sampler's tables that is among the config's, a sort that has its fields read and checked."""
    sampler, rows = config.negative_sampler, logs[None].scope
    for kind, name in sampler.named_tables.items() if sampler else ():
        assert sampler
        key, table = f"{KEY}: in the table {name!r}", logs[name].scope
        others = sampler.attr_fields if kind == "item" else [sampler.user_id_field or ""]
        columns = {field: require(key, field, table) for field in [sampler.item_id_field, *others]}
        for field, column in columns.items():
            mine = require(KEY, field, rows).type
            if (column.type.dtype, column.type.length) != (mine.dtype, mine.length):
                raise ConfigError(f"{key}: {field!r} is {column.type}, but in the input it is {mine}")
        is_weighted = kind == "item" and sampler.distribution == "weighted"
        if is_weighted or (kind == "hard-edge" and sampler.weight_field in table):
            columns[sampler.weight_field] = require(key, sampler.weight_field, table, "float32", "int64", single=True)
        keys = [(sampler.item_id_field, columns[sampler.item_id_field])]
        yield Grouping(f"sampler-{kind}", {OWN: Side(None, keys, False, {}), kind: Side(name, keys, False, columns)})


def compile_sampler(config: Config, scope: Scope, features: Program, erasure: Erasure) -> SamplerPlan | None:
    if not (sampler := config.negative_sampler):
        return None
    for name in sampler.attr_fields:
        require(f"{KEY}.attr_fields", name, scope)
    attributes = [rules_of(scope.named(name)) for name in sampler.attr_fields]
    pure, mixed = features_of(features.columns, {field.name for field in attributes})
    if not pure:
        raise ConfigError(
            f"{KEY}.attr_fields: no feature is computed from {listed(sampler.attr_fields)} alone, so negatives would "
            "have none. List every field that an item's features need, and do not drop them all"
        )
    if sampler.layout == "appended" and (labels := [name for name in pure if name in config.tasks]):
        raise ConfigError(f"{KEY}.layout: {labels[0]!r} is a label, to which negatives cannot be `appended`")
    added = [prefix + name for prefix in (NEGATIVES, HARD_NEGATIVES) for name in (*pure, LOG_Q)]
    clash = {*added, LOG_Q, MASK, COUNT, HARD_INDICES, ITEM_KEY, USER_KEY} & {*features.outputs, *config.tasks}
    if clash := clash | ({MASK.removeprefix(NEGATIVES)} & {*pure}):
        raise ConfigError(f"{KEY}: the sampler needs the name {min(clash)!r}; rename the feature or label")
    item, user = sampler.item_id_field, sampler.user_id_field
    ids = {ITEM_KEY: item} | ({USER_KEY: user} if user else {})
    erased = {key: list(erasure.ids(scope[name])) for key, name in ids.items()}
    user_id = rules_of(scope.named(user)) if user else None
    return SamplerPlan(sampler, rules_of(scope.named(item)), user_id, attributes, pure, mixed, erased)
