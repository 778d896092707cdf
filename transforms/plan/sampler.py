"""The part of a plan that makes the tables for negative sampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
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
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import Specs, leak_marker, listed, require
from recprep.transforms.plan.fields import Fields, leaking_fields, specs_of
from recprep.transforms.plan.lineage import features_of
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
    """The features that depend on attributes alone, which negatives therefore have."""
    mixed: Sequence[str]
    """The features that depend on attributes and on other fields. Negatives lack them."""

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
        power = f" to the power {config.exponent:g}" * (config.exponent != 1)
        how = "uniformly" if config.distribution == "uniform" else f"by weight{power}"
        edges = bool(config.pos_edge_input_path)
        lines = [
            f"{draws.num_sample:,} a batch in train and {draws.num_eval_sample:,} elsewhere, {how}, "
            f"{'with' if draws.replacement else 'without'} replacement",
            "never an item of the batch" + " or a positive of one of its users" * edges
            if draws.exclude == "batch"
            else f"{MASK} hides each row's own item" + " and its user's positives" * edges,
        ]
        if draws.num_hard_sample is not None:
            lines.append(
                f"hard negatives a row: {f'up to {draws.num_hard_sample}' if draws.num_hard_sample else 'all'}"
            )
        lines.append(f"with {listed(self.features)} and {LOG_Q}, {draws.layout}")
        if self.mixed:
            lines.append(f"without {listed(self.mixed)}, for which attr_fields are not enough")
        return lines


def keep_keys(config: Config, fields: Fields) -> list[KeepKey]:
    steps = []
    for column, key in ((ITEM_KEY, "item_id_field"), (USER_KEY, "user_id_field")):
        if name := getattr(config.negative_sampler, key, None):
            require(f"{KEY}.{key}", name, _usable(config, fields), "int64", "bytes", single=True)
            steps.append(KeepKey(name, column))
    return steps


def compile_sampler(config: Config, fields: Fields, features: Program) -> SamplerPlan | None:
    if not (sampler := config.negative_sampler):
        return None
    specs = _usable(config, fields)
    for name in sampler.attr_fields:
        require(f"{KEY}.attr_fields", name, specs)
    attributes = [fields.named[name] for name in sampler.attr_fields]
    pure, mixed = features_of(features, {field.name for field in attributes})
    if not pure:
        raise ConfigError(
            f"{KEY}.attr_fields: no feature is computed from {listed(sampler.attr_fields)} alone, so negatives would "
            "have none. List every field that an item's features need, and do not drop them all"
        )
    added = [prefix + name for prefix in (NEGATIVES, HARD_NEGATIVES) for name in (*pure, LOG_Q)]
    clash = {*added, LOG_Q, MASK, COUNT, HARD_INDICES, ITEM_KEY, USER_KEY} & {*features.outputs, *config.tasks}
    if clash := clash | ({MASK.removeprefix(NEGATIVES)} & {*pure}):
        raise ConfigError(f"{KEY}: the sampler needs the name {min(clash)!r}; rename the feature or label")
    user_id = fields.named[sampler.user_id_field] if sampler.user_id_field else None
    return SamplerPlan(sampler, fields.named[sampler.item_id_field], user_id, attributes, pure, mixed)


def _usable(config: Config, fields: Fields) -> Specs:
    leaks, specs = leaking_fields(config, fields), specs_of(fields.named)
    return {leak_marker(name) if fields.named[name].name in leaks else name: spec for name, spec in specs.items()}
