"""The steps that decide a row's fate, labels and weights. They run before other fields are decoded."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from recprep.schemas.conditions import Condition
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, weight_column
from recprep.transforms.core.absent import Rename, fill_defaults, ignore_values, rename_fields
from recprep.transforms.core.program import Program, ProgramBuilder
from recprep.transforms.core.step import FILE, FILTERED, ORDER, ORDINAL, SAMPLED_OUT, SPLIT, Step
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.plan.fields import Fields
from recprep.transforms.plan.labels import add_labels
from recprep.transforms.plan.sampler import keep_keys
from recprep.transforms.rows.downsample import downsample_negatives
from recprep.transforms.rows.events import RANK, TIME, UNSEEN
from recprep.transforms.rows.filter import ToFloat32, filter_rows
from recprep.transforms.rows.identity import Key, OrderRows
from recprep.transforms.rows.labels import as_logged
from recprep.transforms.rows.rectify import flipped_column
from recprep.transforms.rows.split import split_rows


def begin_rows(fields: Fields, conditions: Sequence[Condition], key: str, joined: Collection[str]) -> ProgramBuilder:
    """The filter, which sees values as they were logged. The conditions that need no `joined` field come first."""
    read = {name: Feature(field.read_dtype, field.length) for name, field in fields.stored.items()}
    build = ProgramBuilder({**read, **dict.fromkeys((FILE, ORDINAL, SPLIT, RANK), Feature("int64"))})
    build.add(rename_fields(fields.named))
    build.add(*ignore_values(fields.named, build.specs))
    filters = filter_rows(conditions, build.specs, fields.named, key)
    if early := [step for step in filters if step.reads[0] not in joined]:
        build.add(*early, Rename({UNSEEN: FILTERED}))
    build.add(*(step for step in filters if step.reads[0] in joined))
    return build


def finish_fields(build: ProgramBuilder, fields: Fields, time_check: Step | None) -> None:
    build.add(*(ToFloat32((name,)) for name in fields.named if build.specs[name].dtype == "float64"))
    build.add(*fill_defaults(fields.named, build.specs), *filter(None, [time_check]))


def compile_rows(
    config: Config,
    fields: Fields,
    splits: Sequence[str],
    read_file: ReadFile,
    ordered: bool,
    joined: Collection[str],
    time_check: Step | None,
) -> Program:
    build = begin_rows(fields, config.preprocess.filter, "preprocess.filter", joined)
    finish_fields(build, fields, time_check)
    preprocess, specs = config.preprocess, build.specs
    labels = [name for name, task in config.tasks.items() if not task.feature]

    identity = Key(config.seed)
    if config.key_fields:
        identity = Key.of_fields("key_fields", config.key_fields, config.seed, specs, required=True)
    elif not ordered:
        raise ConfigError(
            "key_fields: rows from a PCollection have no file or ordinal, so name the fields that identify one"
        )
    build.add(*split_rows(config.splits, identity, specs, fields.named))
    if config.output.cluster_by:
        build.add(OrderRows(Key.of_fields("output.cluster_by", config.output.cluster_by, config.seed, specs)))
    elif (config.output.shuffle and TRAIN in splits) or not ordered:
        build.add(OrderRows(identity))

    add_labels(build, config, fields, read_file)
    if preprocess.downsample_negatives:
        identity = replace(identity, columns=tuple(as_logged(n) if n in labels else n for n in identity.fields))
        train = splits.index(TRAIN) if TRAIN in splits else None
        steps = downsample_negatives(preprocess.downsample_negatives, {n: specs[n] for n in labels}, identity, train)
        build.add(*(replace(step, tasks=tuple(config.tasks)) for step in steps if TRAIN in splits))

    keys = build.add(*keep_keys(config, fields))
    steering = [SPLIT, ORDER, FILTERED, SAMPLED_OUT, TIME, *[UNSEEN] * bool(joined), *map(flipped_column, labels)]
    stored = [*labels, *map(weight_column, config.tasks), *keys]
    return build.program([*stored, *filter(specs.__contains__, steering)])
