"""Steps 4 to 8 as columns: the features, in the job and at serving, and the labels that are made of one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import LENGTHS, PASSTHROUGH, Feature, weight_column
from recprep.transforms.core.absent import MarkAbsent, with_rules, with_zeros
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.features.chains import Chains
from recprep.transforms.features.downcast import downcast
from recprep.transforms.features.extract import extract_features
from recprep.transforms.features.mantissa import mask_mantissa
from recprep.transforms.features.slicing import truncate_and_slice
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.scope import Scope
from recprep.transforms.rows.labels import CheckFeatureLabel


@dataclass(frozen=True)
class FeatureColumns:
    features: Mapping[str, Column]
    labels: Mapping[str, Column]
    """The labels of the tasks with `feature`."""
    checks: Sequence[Column]
    """They find the rows whose parallel lists are uneven."""
    label_checks: Sequence[Column]
    """They find the rows that lack what a label is made of."""
    lenders: Sequence[Column]
    """They are fitted even if they are not stored, since other features use their fit."""
    passthrough: Mapping[str, Column]
    """The fields that pass through, by their stored names."""
    call: Column | None = None
    """That of the user's function."""


def build_features(
    config: Config, chains: Chains, scope: Scope, withheld: Collection[str], outside: Outside
) -> FeatureColumns:
    """The `withheld` fields hold the outcome, so they are no features although the config lists them."""
    preprocess = config.preprocess
    passed = {
        name: derive(MarkAbsent(), require("preprocess.passthrough", name, scope)) for name in preprocess.passthrough
    }
    listed = [name for name in scope.listed if name not in withheld and name not in passed]
    table = preprocess.extract_features.extract_feature_table if preprocess.extract_features else []
    vectors = [row.source_tensor for row in table if row.source_tensor in scope]

    fields = _prepared_fields(config, scope, [*listed, *chains.used, *vectors], outside)
    chained = chains.build(fields)
    unfilled = {name: fields[name] for name in listed} | chained
    features = {name: with_zeros(column) for name, column in unfilled.items()}
    unlisted = {name: with_zeros(fields[name]) for name in vectors if name not in features}
    droppable, call = features | unlisted, None

    if preprocess.preprocessing_fn:
        specs = {name: Feature(each.type.dtype, each.type.length) for name, each in unfilled.items()}
        call, outputs = outside.feature_function(preprocess.preprocessing_fn, specs).attach(unfilled)
        unlisted |= {name: column for name, column in features.items() if name in vectors and name not in outputs}
        features = outputs
    stepped_on = [*preprocess.drop_features, *(preprocess.downcast.features if preprocess.downcast else ())]
    for name in (name for name in stepped_on if name in withheld and name not in features):
        key = "drop_features" if name in preprocess.drop_features else "downcast.features"
        raise ConfigError(f"preprocess.{key}: {name!r} gives the outcome away, so it is no feature")
    if preprocess.downcast:
        for name, column in downcast(preprocess.downcast, unlisted | features).items():
            (features if name in features else unlisted)[name] = column
    if preprocess.extract_features:
        features |= extract_features(preprocess.extract_features, unlisted | features)
    for name in preprocess.drop_features:
        require("preprocess.drop_features", name, passed | droppable | features)

    labels = {name: _as_label(name, task.feature, features) for name, task in config.tasks.items() if task.feature}
    dropped = {*preprocess.drop_features, *(task.feature for task in config.tasks.values())}
    features = {name: column for name, column in features.items() if name not in dropped}
    _require_usable_names(config, features)
    stored = chained.keys() if call else {*features, *vectors, *(task.feature for task in config.tasks.values())}
    checks = dict.fromkeys(check for name, check in chains.checks.items() if name in stored)
    label_checks = [
        derive(CheckFeatureLabel(), each, name=name) for name, label in labels.items() for each in label.unfilled
    ]
    passthrough = {PASSTHROUGH + name: column for name, column in passed.items()}
    if clash := passthrough.keys() & {*features, *config.tasks}:
        raise ConfigError(f"preprocess.passthrough: it needs the name {min(clash)!r}; rename the feature or label")
    return FeatureColumns(features, labels, list(checks), label_checks, chains.lenders, passthrough, call)


def _prepared_fields(config: Config, scope: Scope, used: Iterable[str], outside: Outside) -> dict[str, Column]:
    """Each field as it enters step 6. A step on one that is not `used` would pass unnoticed, so it is refused."""
    preprocess, seg_dense = config.preprocess, config.input.seg_dense_schema
    sources = {name: scope.named(name).source for name in used if name in scope}
    fields = {name: scope[name] for name in scope}
    if preprocess.truncate_and_slice:
        # Slicing commutes with the rules for absent values, so it goes first and spares them work.
        for name, sliced in truncate_and_slice(preprocess.truncate_and_slice, sources, outside.read_file).items():
            fields[name] = with_rules(sliced, scope.named(name).field)
    for key, bits in (
        ("seg_dense_schema.mask_mantissa_features", seg_dense and seg_dense.mask_mantissa_features),
        ("preprocess.mask_mantissa.features", preprocess.mask_mantissa and preprocess.mask_mantissa.features),
    ):
        if bits:
            fields |= mask_mantissa(bits, {name: fields[name] for name in sources}, key)
    return fields


def _as_label(task: str, feature: str, features: Mapping[str, Column]) -> Column:
    label = require(f"tasks.{task}.feature", feature, features)
    if label.type.ragged or label.type.dtype == "bytes":
        advice = "sequence" if label.type.ragged else "vocabulary"
        raise ConfigError(
            f"tasks.{task}: a label must be numbers of a fixed length, not {label.type}; add a `{advice}`"
        )
    return label


def _require_usable_names(config: Config, features: Mapping[str, Column]) -> None:
    if not features:
        raise ConfigError("the config has no features: list at least one field besides the labels")
    if clash := features.keys() & {*config.tasks, *map(weight_column, config.tasks)}:
        raise ConfigError(f"preprocess: {min(clash)!r} is the name of both a feature and a label or its weight")
    if clash := features.keys() & {name + LENGTHS for name, column in features.items() if column.type.ragged}:
        raise ConfigError(f"preprocess: serving needs the name {min(clash)!r} for a list's lengths; rename the feature")
