"""The steps as Beam PTransforms on Arrow batches, for users' own pipelines. Options are the config's keys."""

import pathlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recprep.schemas import steps
from recprep.schemas.config import Splits
from recprep.schemas.definitions import Definitions, unfitted_entries
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Field, parse_value, weight_column
from recprep.schemas.model import ByName, Section, Value
from recprep.transforms.core.absent import with_rules, with_zeros
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_like
from recprep.transforms.core.step import FILTERED, SAMPLED_OUT, SPLIT
from recprep.transforms.core.types import NUMBERS
from recprep.transforms.features.chains import Chains
from recprep.transforms.features.downcast import downcast
from recprep.transforms.features.extract import extract_features
from recprep.transforms.features.mantissa import mask_mantissa
from recprep.transforms.features.slicing import truncate_and_slice
from recprep.transforms.plan.definitions import Writer
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.passes import fitted_columns
from recprep.transforms.rows.downsample import downsample_negatives
from recprep.transforms.rows.filter import fails_any, meets
from recprep.transforms.rows.identity import Identity
from recprep.transforms.rows.labels import CheckLabel, ComputeLabel
from recprep.transforms.rows.rectify import rectified
from recprep.transforms.rows.split import split_rows
from recprep.transforms.rows.weights import source_weight
from recprep.transforms.wrapper import Retype, SplitTransform, StepTransform, is_list

Columns = Mapping[str, Column]


class _Options(Section):
    """Keys that a config has at its top, or for each of its fields."""

    tasks: ByName[steps.Task] = {}  # noqa: RUF012
    default_val: ByName[Value] = {}  # noqa: RUF012
    ignore_val: ByName[Value] = {}  # noqa: RUF012


def _filled(names: Iterable[str], columns: Columns) -> dict[str, Column]:
    return {name: with_zeros(columns[name]) for name in names if name in columns}


def _labels(tasks: Iterable[str], columns: Columns) -> dict[str, Column]:
    return {task: require("tasks", task, columns, *NUMBERS) for task in tasks}


def _checked(labels: Columns) -> dict[str, Column]:
    return {task: derive(CheckLabel(), label) for task, label in labels.items()}


def _read(path: str) -> bytes:
    return pathlib.Path(path).read_bytes()


def _ragged(names: Collection[str]) -> Retype:
    """Takes these columns' lists as variable, also in a batch where they happen to be equally long."""
    return lambda field, spec: replace(spec, length=VARIABLE) if field.name in names and is_list(field.type) else spec


class UseDefaults(StepTransform):
    def __init__(self, *, default_val: Any = None, ignore_val: Any = None) -> None:
        config = _Options.parse({"default_val": default_val, "ignore_val": ignore_val})

        def ruled(name: str, columns: Columns) -> Column:
            column = require("UseDefaults", name, columns)
            dtype: Any = column.type.dtype
            texts = config.default_val.get(name), config.ignore_val.get(name)
            default, ignore = (None if text is None else parse_value(text, dtype) for text in texts)
            return with_rules(column, Field(name, dtype, default=default, ignore=ignore))

        names = [*config.default_val, *config.ignore_val]
        super().__init__(
            lambda columns: Program({name: ruled(name, columns) for name in names}), _ragged(config.ignore_val)
        )


class FilterRows(StepTransform):
    """Keeps the rows that meet every condition. A float64 is compared in full."""

    def __init__(self, *conditions: Mapping[str, Any]) -> None:
        parsed = steps.Preprocess.parse({"filter": conditions}).filter

        def build(columns: Columns) -> Program:
            tests = []
            for number, condition in enumerate(parsed):
                key = f"preprocess.filter.{number}"
                column = require(key, condition.field, columns)
                tests.append(meets(key, condition, column, field_like(column)))
            return Program({FILTERED: fails_any(tests)} if tests else {})

        super().__init__(
            build, lambda field, spec: replace(spec, dtype="float64") if field.type == pa.float64() else spec
        )


class SplitRows(SplitTransform):
    def __init__(self, *, seed: int = 0, **options: Any) -> None:
        config = Splits.parse(options)
        if not (config.key or config.until):
            raise ConfigError("splits: rows of a PCollection have no file, so give `fractions` and `key`, or `until`")

        def build(columns: Columns) -> Program:
            splits = split_rows(config, seed, None, columns, columns)
            filtered = {FILTERED: fails_any([splits.has_split])} if splits.has_split else {}
            return Program({SPLIT: splits.split} | filtered)

        super().__init__(build, config.names)


class CheckLabels(StepTransform):
    """Raises on a label that is absent or not finite."""

    def __init__(self, *, tasks: Sequence[str]) -> None:
        super().__init__(lambda columns: Program(_checked(_labels(tasks, columns))))


class WeighRows(StepTransform):
    """Sets each task's `weight/<task>` column from the rates at which the input was sampled."""

    def __init__(self, *, tasks: Mapping[str, Any], sample_weight: str | None = None) -> None:
        parsed = _Options.parse({"tasks": tasks}).tasks

        def build(columns: Columns) -> Program:
            labels, factor = _labels(parsed, columns), None
            if sample_weight:
                factor = require("sample_weight", sample_weight, columns, "float32", "int64", single=True)
            return Program(
                {weight_column(name): source_weight(name, task, labels[name], factor) for name, task in parsed.items()}
            )

        super().__init__(build)


class ComputeLabels(StepTransform):
    """Applies each task's `derive` and `label_fn`, in order."""

    def __init__(self, *, tasks: Mapping[str, Any]) -> None:
        parsed = _Options.parse({"tasks": tasks}).tasks
        logged = [name for name, task in parsed.items() if not task.derive]
        functions = [
            (name, key, Outside(_read).function(f"tasks.{name}.{key}", reference))
            for name in dict.fromkeys([*logged, *parsed])
            for key in ("derive", "label_fn")
            if (reference := getattr(parsed[name], key))
        ]

        def build(columns: Columns) -> Program:
            labels = _checked(_labels(logged, columns))
            for name, key, function in functions:
                given = dict(labels) if key == "derive" else {name: labels[name]}
                labels[name] = ComputeLabel.attach(name, function, given, as_dict=key == "derive")
            return Program(labels)

        super().__init__(build)


class RectifyLabels(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.RectifyLabels.parse(options)
        tasks = config.label_to_engaged_timestamp_field
        super().__init__(
            lambda columns: Program({task: rectified(config, task, _filled(tasks, columns), columns) for task in tasks})
        )


class DownsampleNegatives(StepTransform):
    """Multiplies each task's `weight/<task>` column, which starts at 1 if the batch has none."""

    def __init__(self, *, tasks: Sequence[str], key_fields: Sequence[str], seed: int = 0, **options: Any) -> None:
        config = steps.DownsampleNegatives.parse(options)

        def build(columns: Columns) -> Program:
            labels = _filled(tasks, _labels(tasks, columns))
            identity = Identity.of_fields("key_fields", key_fields or [""], seed, columns, required=True)
            weights = {
                weight_column(task): columns.get(weight_column(task)) or source_weight(task, steps.Task(), label, None)
                for task, label in labels.items()
            }
            sampled_out, weights = downsample_negatives(config, labels, weights, identity)
            return Program(labels | weights | {SAMPLED_OUT: sampled_out})

        super().__init__(build)


class MaskMantissa(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.MaskMantissa.parse(options)
        super().__init__(lambda columns: Program(mask_mantissa(config.features, columns)))


class TruncateAndSlice(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.TruncateAndSlice.parse(options)
        paths = (each.mask_path for each in config.slices().values())
        masks = {path: _read(path) for path in paths if path}  # Workers may lack the files.
        super().__init__(lambda columns: Program(truncate_and_slice(config, columns, masks.__getitem__)))


class ApplyOperations(StepTransform):
    """Runs chains of operations. Those that need statistics or a vocabulary take them from `fit`."""

    def __init__(self, *, features: Mapping[str, Any], fit: Fit | None = None) -> None:
        if not isinstance(fit, Fit | None):
            raise ConfigError("fit: give a dataset's fit as `recprep.fit_of(DIR)`")
        written, given = steps.Preprocess.parse({"features": features}).features, fit or Fit()

        def build(columns: Columns) -> Program:
            chains = Chains(written)
            outputs = {name: with_zeros(column) for name, column in chains.build(columns).items()}
            _require_fitted(outputs.values(), given)
            checks = {f"\0check/{name}": check for name, check in chains.checks.items()}
            return Program(outputs | checks, given)

        super().__init__(build, _ragged(set(Chains(written).starts.values())))


def _require_fitted(columns: Iterable[Column], fit: Fit) -> None:
    """The fit must be of the same dtype and operations. What its job did to the field before is not known here."""
    writer = Writer()
    fitted = writer.add_fitted(fitted_columns(columns))
    wanted = Definitions.model_construct(columns=writer.columns, fitted=fitted)
    for entry, _ in unfitted_entries(fit.definitions or Definitions(), wanted):
        raise ConfigError(
            f"features: {entry.rpartition(':')[0]!r} must be fitted. "
            "Pass `fit=recprep.fit_of(DIR)`, of a dataset with the same type and operations for it"
        )


class Downcast(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.Downcast.parse(options)
        super().__init__(lambda columns: Program(downcast(config, {**columns, **_filled(config.features, columns)})))


class ExtractFeatures(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.ExtractFeatures.parse(options)
        super().__init__(lambda columns: Program(extract_features(config, columns)))
