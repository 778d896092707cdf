"""Steps 0 to 3 as columns: a row's fate, labels and weights. They are computed before other fields are decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recprep.schemas.config import TRAIN, Config, Splits
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import weight_column
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.sources import Given
from recprep.transforms.core.step import FILTERED, ORDER, SAMPLED_OUT, SPLIT, UNLABELLED
from recprep.transforms.core.types import INTEGER
from recprep.transforms.keyed.sessions import ENDED
from recprep.transforms.plan.by_task import ByTask
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.logs import verdicts_of
from recprep.transforms.plan.joins.sessions import OfGroups, keys_named
from recprep.transforms.plan.labels import Labels
from recprep.transforms.plan.sampler import sampler_keys
from recprep.transforms.plan.scope import Scope
from recprep.transforms.rows.downsample import downsample_negatives, engagements, is_engaged
from recprep.transforms.rows.events import GROUP_ENGAGED, GROUP_SPLIT, KEYED, HasKey
from recprep.transforms.rows.filter import fails_any
from recprep.transforms.rows.identity import Identity
from recprep.transforms.rows.rectify import KEY as RECTIFY
from recprep.transforms.rows.rectify import Flipped, flipped_column
from recprep.transforms.rows.series import KeptOr, due_column, kept_or_has_split, kept_split
from recprep.transforms.rows.split import RowSplits, split_rows


def among_column(task: str) -> str:
    return f"\0among/{task}"


@dataclass(frozen=True)
class RowColumns:
    columns: Mapping[str, Column]
    """Labels, weights and the sampler's keys under their stored names, and the columns that steer the job."""
    split_of_key: Column | None
    waits_for: Mapping[str, Sequence[str]]
    """With `pending: task`, each task's labels from events."""
    of_groups: OfGroups = field(default_factory=dict)


def build_rows(
    config: Config, log: Declared, scope: Scope, labels: Labels, splits: Sequence[str], ordered: bool
) -> RowColumns:
    """With `sessions`, `scope` has the sessions' columns, and the sorts have applied the filter of the `log`."""
    identity = _identity(config, scope, ordered)
    group = Identity(config.seed, tuple(keys_named("groups.by", config.groups.by, scope))) if config.groups else None
    row_splits = _splits(config, scope, group or identity)
    of_groups = {}
    if _may_divide_groups(config):
        of_groups[GROUP_SPLIT] = row_splits.split
        row_splits = row_splits.with_split(derive(KeptOr(), row_splits.split, Given.column(GROUP_SPLIT, INTEGER)))
    split, has_split = row_splits.split, row_splits.has_split
    if config.keep_state and config.splits and not config.sessions and not is_joined(split):
        split = kept_split(split)
        has_split = has_split and kept_or_has_split(has_split)
    tests = [*([] if config.sessions else log.verdicts), *filter(None, [has_split])]
    columns = {FILTERED: fails_any(tests)} if tests else {}
    if not config.sessions and (log.lookups or log.checked_time):
        columns |= verdicts_of(log)
    if log.labelled:
        columns[UNLABELLED] = fails_any(list(log.labelled.values()))
    columns[SPLIT] = split
    if group:
        columns |= {KEYED: derive(HasKey("group"), *group.columns), ORDER: group.hash("shuffle")}
    elif config.output.cluster_by:
        columns[ORDER] = Identity.of_fields("output.cluster_by", config.output.cluster_by, config.seed, scope).hash(
            "shuffle"
        )
    elif (config.output.shuffle and TRAIN in splits) or not ordered:
        columns[ORDER] = identity.hash("shuffle")

    stored, weights, flipped = dict(labels), labels.weights(), _flipped(config, labels)
    among = {name: labels.among(name) for name, task in labels.read.items() if task.among}
    by_task = ByTask.of(log, weights, stored, [*tests, split]) if config.pending == "task" and log.labelled else None
    if by_task:
        stored, weights, flipped = by_task.labels(stored), by_task.weighed(weights), by_task.weighed(flipped)
        columns |= {UNLABELLED: by_task.none_due} | {due_column(task): due for task, due in by_task.due.items()}
    columns |= {among_column(task): column for task, column in among.items()}
    columns |= {weight_column(task): weight for task, weight in weights.items()}
    columns |= stored | {flipped_column(task): column for task, column in flipped.items()}
    if downsample := config.preprocess.downsample_negatives:
        train = splits.index(TRAIN) if TRAIN in splits else 0
        engaged = Given.column(GROUP_ENGAGED, INTEGER) if group else None
        sampled_out, weights = downsample_negatives(
            downsample, stored, weights, group or identity, (split, train), engaged
        )
        if TRAIN in splits:
            if group:
                of_groups[GROUP_ENGAGED] = is_engaged(engagements(downsample, labels))
            columns |= {weight_column(task): weight for task, weight in weights.items()} | {SAMPLED_OUT: sampled_out}
    waits_for = by_task.waits_for if by_task else {}
    return RowColumns(columns | sampler_keys(config, scope), row_splits.of_key, waits_for, of_groups)


def _identity(config: Config, scope: Scope, ordered: bool) -> Identity:
    if config.key_fields:
        return Identity.of_fields("key_fields", config.key_fields, config.seed, scope, required=True)
    if not ordered:
        raise ConfigError(
            "key_fields: rows from a PCollection have no file or ordinal, so name the fields that identify one"
        )
    return Identity(config.seed)


def _splits(config: Config, scope: Scope, identity: Identity) -> RowSplits:
    splits = _splits_of_groups(config)
    if splits and config.sessions and splits.time and splits.time == config.time:
        splits = splits.model_copy(update={"time": ENDED})
    keys = scope.keys_of(splits.key) if splits and splits.key else {}
    return split_rows(splits, config.seed, identity, scope, keys)


def _splits_of_groups(config: Config) -> Splits | None:
    """`fractions` without a key go by the group's."""
    splits = config.splits
    if config.groups and splits and splits.fractions and not splits.key:
        return splits.model_copy(update={"key": config.groups.by})
    return splits


def _may_divide_groups(config: Config) -> bool:
    """Whether the rows of a group could have different splits, so that a sort must give them all the last of those."""
    splits = _splits_of_groups(config)
    if not (config.groups and splits) or splits.files:
        return False
    return not (splits.key and set(splits.key) <= set(config.groups.by))


def _flipped(config: Config, labels: Labels) -> dict[str, Column]:
    rectify, flipped = config.preprocess.rectify_labels, {}
    if not rectify:
        return {}
    for task in rectify.label_to_engaged_timestamp_field:
        logged = {name: labels.logged(name) for name in labels.read}
        before = require(f"{RECTIFY}.label_to_engaged_timestamp_field", task, logged)
        flipped[task] = derive(Flipped(), before, labels.rectified(task))
    return flipped
