"""The definitions of a dataset that an earlier release wrote. It has none, so they are compiled from its stored config.

That config does not spell out secrets or the values of variables, and it names functions that a reader must not run.
Such parts compile with stand-ins, and are `UNKNOWN` in the definitions.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from recprep.pipelines import storage
from recprep.pipelines.dataset.stored_config import meaningful_config
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.definitions import GIVEN, UNKNOWN, Definition, Definitions, digest_of
from recprep.schemas.errors import RecprepError
from recprep.schemas.features import WITHHELD, Feature, Schema
from recprep.schemas.inputs import MAX_LENGTH
from recprep.schemas.manifest import Manifest
from recprep.schemas.model import as_text
from recprep.schemas.times import parse_duration
from recprep.schemas.variables import VARIABLE
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.functions import UserFunction
from recprep.transforms.core.step import Specs
from recprep.transforms.features.preprocessing_fn import ENTRY, PreprocessingFn
from recprep.transforms.features.slicing import ColumnSlice
from recprep.transforms.plan import lower, split_names
from recprep.transforms.plan.definitions import define
from recprep.transforms.plan.graph import build_graph
from recprep.transforms.plan.outside import Outside
from recprep.transforms.rows.labels import ComputeLabel

_LITERALS = ("value", "in", "default_val", "ignore_val", "null_values", "fill")
_DURATIONS = ("window", "delay", "within", "gap")
_FILES = ("schema_path", "mask_path")
_STAND_INS = range(7919, 10_000)
"""Numbers that every option accepts."""


def released_definitions(
    folder: str, manifest: Manifest, statistics: Mapping[str, Any], today: Config | None
) -> Definitions:
    """Nothing but the names is known if the config no longer compiles, as for a reader without its schema file.

    The parts of the state are named after the values of conditions. So those that `today` spells out are put back.
    """
    current = today.model_dump(by_alias=True) if today else {}
    stored = _with_moved_files(meaningful_config(manifest), current)
    text = json.dumps(stored)
    stand_in = next(number for number in _STAND_INS if str(number) not in text)
    recipe = "".join(statistics.get(ENTRY, {}).get("recipes", ()))
    code = match[1] if (match := re.match(r"\w+ in code (\w+)", recipe)) else None
    with contextlib.suppress(RecprepError):
        config = Config.parse(_with_stand_ins(stored, "", dict(_spelt_values(current)), stand_in))
        outside = _Recorded(
            storage.read, True, manifest.schema.labels, _function_outputs(config, manifest.schema), code
        )
        plan = lower(build_graph(config, outside, split_names(config, TRAIN), ordered=True))
        defined = define(plan, _as_recorded)
        selections = _selections(folder, config)
        columns = [_with_unknowns(each, selections, stand_in) for each in defined.columns]
        return defined.model_copy(update={"columns": columns})
    return Definitions(
        columns=[Definition(operation=GIVEN)],
        features=dict.fromkeys(manifest.schema.features, 0),
        labels=dict.fromkeys(manifest.schema.labels, 0),
        fitted={entry: [0] for entry in statistics},
        split=0 if (manifest.config.get("splits") or {}).get("key") else None,
    )


def _function_outputs(config: Config, schema: Schema) -> Specs:
    """What a `preprocessing_fn` must have returned, with types that its later steps accept."""
    preprocess = config.preprocess
    labels = {task.feature: schema.labels[name] for name, task in config.tasks.items() if task.feature}
    outputs = dict.fromkeys(preprocess.drop_features, Feature("float32", MAX_LENGTH)) | schema.features | labels
    for name in outputs.keys() & (preprocess.downcast.features if preprocess.downcast else ()):
        outputs[name] = replace(outputs[name], dtype="float32")
    if preprocess.extract_features:
        for row in preprocess.extract_features.extract_feature_table:
            outputs.pop(row.name, None)
    return outputs


def _with_moved_files(stored: Any, today: Any) -> Any:
    """Today's schema file or mask takes the place of one that is gone."""
    if not isinstance(stored, Mapping) or not isinstance(today, Mapping):
        return stored
    moved = {key: today[key] for key in _FILES if stored.get(key) and today.get(key) and not storage.stat(stored[key])}
    return {key: _with_moved_files(each, today.get(key)) for key, each in stored.items()} | moved


def _spelt_values(node: Any) -> Iterator[tuple[str, Any]]:
    """The values of each condition in a config, after their digest."""
    if isinstance(node, Mapping) and "field" in node and isinstance(node.get("value"), list | tuple):
        yield digest_of([str(as_text(value)) for value in node["value"]])["digest"], list(node["value"])
    elif isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _spelt_values(child)


def _with_stand_ins(node: Any, key: str, spelt: Mapping[str, Any], stand_in: int) -> Any:
    if isinstance(node, Mapping) and "digest" in node and key == "value":
        return spelt.get(node["digest"], f"{WITHHELD}{node['digest']} {node['count']}")
    if isinstance(node, Mapping) and "digest" in node and key in _LITERALS:
        return WITHHELD
    if isinstance(node, Mapping):
        return {
            name: _with_stand_ins(each, "value" if key == "default_values" else name, spelt, stand_in)
            for name, each in node.items()
        }
    if isinstance(node, list):
        return [_with_stand_ins(each, key, spelt, stand_in) for each in node]
    if not isinstance(node, str) or not VARIABLE.search(node):
        return node
    return WITHHELD if key in _LITERALS else f"{stand_in}d" if key in _DURATIONS else stand_in


def _as_recorded(values: list[str]) -> Any:
    withheld = [value.removeprefix(WITHHELD).split() for value in values if value.startswith(WITHHELD)]
    if not withheld:
        return values
    return {"count": int(withheld[0][1]), "digest": withheld[0][0]} if withheld[0] else UNKNOWN


def _selections(folder: str, config: Config) -> set[str]:
    """The digests of the columns that each slice kept, if the dataset's report has them all."""
    sliced = config.preprocess.truncate_and_slice.slices() if config.preprocess.truncate_and_slice else {}
    with contextlib.suppress(OSError, ValueError, KeyError):
        lines = json.loads(storage.read(storage.join(folder, "report.json")))["features"] if sliced else []
        by_name = {line["name"]: line["selection"] for line in lines if line.get("field")}
        return {by_name[name] for name in sliced}
    return set()


def _with_unknowns(column: Definition, selections: set[str], stand_in: int) -> Definition:
    def is_stand_in(value: Any) -> bool:
        stand_ins = stand_in, f"{stand_in}d", parse_duration(f"{stand_in}h"), _Recorded.UNTRACED
        return any(map(is_stand_in, value)) if isinstance(value, list) else value in stand_ins

    if column.operation == ComputeLabel.name and column.options.get("labels"):
        return Definition(operation=GIVEN, dtype=column.dtype)  # Only tracing it could tell which labels it uses.
    options, fitting = (
        {key: UNKNOWN if is_stand_in(value) else value for key, value in each.items()}
        for each in (column.options, column.fitting)
    )
    if column.operation == ColumnSlice.name and options["columns"] not in selections:
        # The file of its mask has been replaced since the dataset was written.
        options["columns"] = "of an earlier mask" if selections else UNKNOWN
    return column.model_copy(update={"options": options, "fitting": fitting})


@dataclass(frozen=True)
class _Recorded(Outside):
    """Takes the types of functions' results from the dataset's schema."""

    UNTRACED = "(untraced)"

    labels: Specs = field(default_factory=dict)
    function_outputs: Specs = field(default_factory=dict)
    code: str | None = None
    """The digest of the `preprocessing_fn`'s code."""

    def label_function(self, task: str, option: str, name: str, labels: Mapping[str, Column]) -> Column:
        given = {each: Feature(label.type.dtype) for each, label in labels.items()} if option == "derive" else None
        function = UserFunction(option, name)
        operation = ComputeLabel(function, self.UNTRACED, given, tuple(labels), self.labels[task])
        return derive(operation, *labels.values(), name=task)

    def feature_function(self, name: str, inputs: Specs) -> PreprocessingFn:
        function, connections = UserFunction(ENTRY, name), dict.fromkeys(self.function_outputs, ())
        return PreprocessingFn(function, self.code or self.UNTRACED, inputs, self.function_outputs, connections)
