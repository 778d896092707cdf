"""The part of a plan that makes the tables for negative sampling."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.schemas.names import listed
from recprep.schemas.sampler import (
    COUNT,
    HARD_INDICES,
    HARD_NEGATIVES,
    ITEM_KEY,
    ITEMS,
    LOG_Q,
    MASK,
    NEGATIVES,
    POSITIVES,
    USER_KEY,
    Draws,
    NegativeSampler,
)
from recprep.transforms.core.absent import without_ignored
from recprep.transforms.core.ancestry import ancestors, features_of, needs, sources, substitute
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.keyed.kept import Ids
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.included import KEYS
from recprep.transforms.plan.joins.lookups import rules_of
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.plan.passes import Analysis, FitPass, fitted_columns
from recprep.transforms.plan.sampler_tables import ITEM, KEY, TableColumns, table_columns
from recprep.transforms.plan.scope import Scope
from recprep.transforms.rows.sampler_keys import KeepKey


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
    tables: Mapping[str, TableColumns]
    """By kind, those that are given."""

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
        kinds = [*config.tables, *config.of_train_rows]
        lines = [
            f"{draws.num_sample:,} a batch in train and {draws.num_eval_sample:,} elsewhere, {how}, "
            f"{'with' if draws.replacement else 'without'} replacement",
            excluded + of_users if POSITIVES in kinds else excluded,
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


def compile_sampler(
    config: Config, logs: Mapping[str | None, Declared], scope: Scope, features: Program, erasure: Erasure
) -> SamplerPlan | None:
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
    used = {field_of(source).name for source in sources(features.columns[name] for name in pure)}
    if ITEMS in sampler.of_train_rows:
        _refuse_timed(sampler, scope, {name for feature in pure for name in needs(features.columns[feature])})
    tables = {kind: table_columns(sampler, kind, logs[name], scope, used) for kind, name in sampler.tables.items()}
    return SamplerPlan(sampler, rules_of(scope.named(item)), user_id, attributes, pure, mixed, erased, tables)


def _refuse_timed(sampler: NegativeSampler, scope: Scope, needed: Collection[str]) -> None:
    """A negative has the attributes of its item's last row, so one that changes with time would give it away."""
    item = scope.named(sampler.item_id_field).source
    for name in sampler.attr_fields:
        named = scope.named(name)
        made_of = ancestors([named.source], lambda column: () if column == item else column.inputs)
        joins = (source_of(column) for column in made_of if column != item)
        is_timed = name == scope.time or any(source and source.horizon is not None for source in joins)
        if is_timed and rules_of(named).name in needed:
            raise ConfigError(
                f"{KEY}.attr_fields: {name!r} depends on a row's time. A negative would have the value of its item's "
                "last train row, which would tell a model that it is a negative. Leave it out of attr_fields"
            )


def from_logged_values(columns: Mapping[str, Column], attributes: Collection[str]) -> dict[str, Column]:
    """The columns for an item table, which holds values as they were logged, also those that rows get from a join."""
    joined = (source for source in sources(columns.values()) if source.inputs and field_of(source).name in attributes)
    return substitute(columns, {source: without_ignored(source, field_of(source)) for source in joined})


def with_table_tokens(
    sampler: SamplerPlan, passes: Sequence[FitPass], included: Mapping[str, Grouping]
) -> tuple[list[FitPass], dict[str, Grouping]]:
    """Has each vocabulary of an item feature `include` the item table, so that no negative is an unknown id.

    With a `min_count`, rows have the unknown id too, so it tells a model nothing about negatives.
    """
    table, included = sampler.tables.get(ITEMS), dict(included)
    if not table or not sampler.config.include_items:
        return list(passes), included
    keys, changed = [(sampler.config.item_id_field, table.columns[ITEM])], {}
    for entry, analysis in (pair for each in passes for pair in each.items()):
        if analysis.statistic != "vocabulary" or entry in included or analysis.options.min_count > 1:
            continue
        if tokens := _tokens_in(table, entry, analysis):
            sides = {OWN: Side(None, keys, False, {}), KEYS: Side(table.name, keys, False, tokens)}
            included[entry] = Grouping(f"included-{len(included)}", sides)
            changed[entry] = replace(analysis, options=analysis.options.model_copy(update={"include": table.name}))
    return [{entry: changed.get(entry, analysis) for entry, analysis in each.items()} for each in passes], included


def _tokens_in(table: TableColumns, entry: str, analysis: Analysis) -> dict[str, Column]:
    """Those of a vocabulary's inputs that the item table alone can give before anything is fitted, as its columns."""
    found: dict[str, Column] = {}
    for number, column in enumerate(analysis.columns):
        theirs = {source: table.columns.get(field_of(source).name) for source in sources([column])}
        fitting = {source: each for source, each in theirs.items() if each and each.type.dtype == source.type.dtype}
        if len(fitting) == len(theirs) and not fitted_columns([column]):
            found |= substitute(from_logged_values({f"\0tokens/{entry}/{number}": column}, table.columns), fitting)
    return found
