"""The steps as Beam PTransforms on Arrow batches, for users' own pipelines. Options are the config's keys."""

import pathlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recprep.schemas import steps
from recprep.schemas.config import Splits
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Field, parse_value, weight_column
from recprep.schemas.model import ByName, Section, Value
from recprep.transforms.core.absent import fill_absent, use_defaults
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.program import ProgramBuilder
from recprep.transforms.core.step import Specs, Step, require
from recprep.transforms.features.chains import Chains
from recprep.transforms.features.downcast import downcast
from recprep.transforms.features.extract import extract_features
from recprep.transforms.features.mantissa import mask_mantissa
from recprep.transforms.features.slicing import truncate_and_slice
from recprep.transforms.plan.fields import user_function
from recprep.transforms.plan.passes import schedule_passes
from recprep.transforms.rows import labels
from recprep.transforms.rows.downsample import downsample_negatives
from recprep.transforms.rows.filter import filter_rows
from recprep.transforms.rows.identity import Key
from recprep.transforms.rows.rectify import rectify_labels
from recprep.transforms.rows.split import split_rows
from recprep.transforms.rows.weights import SourceWeights
from recprep.transforms.wrapper import Retype, SplitTransform, StepTransform, is_list

_LABELS = ("int64", "float32", "bool")
_ANY = "<any>"


class _Options(Section):
    """Keys that a config has at its top, or for each of its fields."""

    tasks: ByName[steps.Task] = {}  # noqa: RUF012
    default_val: ByName[Value] = {}  # noqa: RUF012
    ignore_val: ByName[Value] = {}  # noqa: RUF012


def _fill(names: Iterable[str], specs: Specs) -> list[Step]:
    return fill_absent({name: specs[name] for name in names if name in specs})


def _read(path: str) -> bytes:
    return pathlib.Path(path).read_bytes()


class UseDefaults(StepTransform):
    def __init__(self, *, default_val: Any = None, ignore_val: Any = None) -> None:
        config = _Options.parse({"default_val": default_val, "ignore_val": ignore_val})

        def field(name: str, specs: Specs) -> Field:
            dtype: Any = require("UseDefaults", name, specs).dtype
            texts = config.default_val.get(name), config.ignore_val.get(name)
            default, ignore = (None if text is None else parse_value(text, dtype) for text in texts)
            return Field(name, dtype, default=default, ignore=ignore)

        names = [*config.default_val, *config.ignore_val]
        super().__init__(
            lambda specs: use_defaults({name: field(name, specs) for name in names}, specs), _ragged(config.ignore_val)
        )


class FilterRows(StepTransform):
    """Keeps the rows that meet every condition. A float64 is compared in full."""

    def __init__(self, *conditions: Mapping[str, Any]) -> None:
        parsed = steps.Preprocess.parse({"filter": conditions}).filter
        super().__init__(
            lambda specs: filter_rows(parsed, specs),
            lambda field, spec: replace(spec, dtype="float64") if field.type == pa.float64() else spec,
        )


class SplitRows(SplitTransform):
    def __init__(self, *, seed: int = 0, **options: Any) -> None:
        config = Splits.parse(options)
        if not (config.key or config.until):
            raise ConfigError("splits: rows of a PCollection have no file, so give `fractions` and `key`, or `until`")
        super().__init__(lambda specs: split_rows(config, Key(seed), specs), config.names)


class CheckLabels(StepTransform):
    """Raises on a label that is absent or not finite."""

    def __init__(self, *, tasks: Sequence[str]) -> None:
        super().__init__(
            lambda specs: [labels.CheckLabels((task,), require("tasks", task, specs, *_LABELS).dtype) for task in tasks]
        )


class WeighRows(StepTransform):
    """Sets each task's `weight/<task>` column from the rates at which the input was sampled."""

    def __init__(self, *, tasks: Mapping[str, Any], sample_weight: str | None = None) -> None:
        parsed = _Options.parse({"tasks": tasks}).tasks

        def build(specs: Specs) -> list[Step]:
            for task in parsed:
                require("tasks", task, specs, *_LABELS)
            if sample_weight:
                require("sample_weight", sample_weight, specs, "float32", "int64", single=True)
            return [SourceWeights(parsed, sample_weight)]

        super().__init__(build)


class ComputeLabels(StepTransform):
    """Applies each task's `derive` and `label_fn`, in order."""

    def __init__(self, *, tasks: Mapping[str, Any]) -> None:
        parsed = _Options.parse({"tasks": tasks}).tasks
        logged = [name for name, task in parsed.items() if not task.derive]
        functions = [
            (name, key, user_function(f"tasks.{name}.{key}", reference, _read))
            for name in dict.fromkeys([*logged, *parsed])
            for key in ("derive", "label_fn")
            if (reference := getattr(parsed[name], key))
        ]

        def build(specs: Specs) -> list[Step]:
            known = {name: require("tasks", name, specs, *_LABELS) for name in logged}
            built: list[Step] = [labels.CheckLabels((name,), spec.dtype) for name, spec in known.items()]
            for name, key, function in functions:
                built.append(
                    labels.ComputeLabel.traced(name, function, tuple(known) if key == "derive" else None, known)
                )
                known.update(built[-1].writes(known))
            return built

        super().__init__(build)


class RectifyLabels(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.RectifyLabels.parse(options)
        tasks = config.label_to_engaged_timestamp_field
        super().__init__(lambda specs: [*_fill(tasks, specs), *rectify_labels(config, specs, specs)])


class DownsampleNegatives(StepTransform):
    """Multiplies each task's `weight/<task>` column, which starts at 1 if the batch has none."""

    def __init__(self, *, tasks: Sequence[str], key_fields: Sequence[str], seed: int = 0, **options: Any) -> None:
        config = steps.DownsampleNegatives.parse(options)

        def build(specs: Specs) -> list[Step]:
            found = {task: require("tasks", task, specs, *_LABELS) for task in tasks}
            identity = Key.of_fields("key_fields", key_fields or [""], seed, specs, required=True)
            unweighted = {task: steps.Task() for task in tasks if weight_column(task) not in specs}
            weights = [SourceWeights(unweighted)] if unweighted else []
            return [*_fill(tasks, specs), *weights, *downsample_negatives(config, found, identity)]

        super().__init__(build)


class MaskMantissa(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.MaskMantissa.parse(options)
        super().__init__(lambda specs: mask_mantissa(config.features, specs))


class TruncateAndSlice(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.TruncateAndSlice.parse(options)
        paths = (each.mask_path for each in config.slices().values())
        masks = {path: _read(path) for path in paths if path}  # Workers may lack the files.
        super().__init__(lambda specs: truncate_and_slice(config, specs, masks.__getitem__))


class ApplyOperations(StepTransform):
    """Runs chains of operations. Those that need statistics or a vocabulary take them from `fit`."""

    def __init__(self, *, features: Mapping[str, Any], fit: Fit | None = None) -> None:
        if not isinstance(fit, Fit | None):
            raise ConfigError("fit: give a dataset's fit as `recprep.fit_of(DIR)`")
        chains, given = steps.Preprocess.parse({"features": features}).features, fit or Fit()

        def build(specs: Specs) -> list[Step]:
            recipes = {name: f"{_ANY} {spec.dtype}[{_ANY}" for name, spec in specs.items()}
            built = ProgramBuilder(specs)
            program = built.program(built.add(*Chains(chains, dict(specs), recipes).build()))
            for entry, wanted in schedule_passes(program, recipes)[1].items():
                _require_fitted(entry, wanted, given)
            return [*(step.fitted(given) for step in built.steps), *fill_absent(program.outputs)]

        super().__init__(build, _ragged([each for name, chain in chains.items() for each in chain.source or [name]]))


def _require_fitted(entry: str, recipes: Sequence[str], fit: Fit) -> None:
    """The fit must be of the same dtype and operations. What its job did to the field before is not known here."""
    fitted = fit.statistics.get(entry, {}).get("recipes", ())
    for recipe in recipes:
        if not any(re.fullmatch(re.escape(recipe).replace(_ANY, "((?! > ).)*"), each) for each in fitted):
            raise ConfigError(
                f"features: {entry.rpartition(':')[0]!r} must be fitted. "
                "Pass `fit=recprep.fit_of(DIR)`, of a dataset with the same type and operations for it"
            )


def _ragged(names: Collection[str]) -> Retype:
    """Takes these columns' lists as variable, also in a batch where they happen to be equally long."""
    return lambda field, spec: replace(spec, length=VARIABLE) if field.name in names and is_list(field.type) else spec


class Downcast(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.Downcast.parse(options)
        super().__init__(lambda specs: [*_fill(config.features, specs), *downcast(config, specs)])


class ExtractFeatures(StepTransform):
    def __init__(self, **options: Any) -> None:
        config = steps.ExtractFeatures.parse(options)
        super().__init__(lambda specs: extract_features(config, specs))
