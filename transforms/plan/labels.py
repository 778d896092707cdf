"""The steps that make a row's labels and their weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import weight_column
from recprep.schemas.steps import Task
from recprep.transforms.core.absent import Rename
from recprep.transforms.core.program import Program, ProgramBuilder
from recprep.transforms.core.step import Specs, listed, require, stackable
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.plan.fields import Fields, user_function
from recprep.transforms.plan.joins.lookups import Lookup
from recprep.transforms.plan.lineage import Origin, origins
from recprep.transforms.rows.filter import literal
from recprep.transforms.rows.labels import Among, AtLeast, CheckLabels, ComputeLabel, Ones, as_logged
from recprep.transforms.rows.rectify import rectify_labels
from recprep.transforms.rows.weights import SourceWeights, inherit_weights

_ANY_LABEL = "a feature as a label"


def refuse_leaks(config: Config, computed: Program, fields: Fields, lookups: Sequence[Lookup]) -> None:
    """Refuses a feature that is made of, or looked up by, what a `feature` label is made of.

    A label may be one part of a vector and a feature another, so that is refused only if it holds all the label's
    columns. However a list is cut, a short one is kept whole.
    """
    if not (labels := [name for name, task in config.tasks.items() if task.feature]):
        return
    found = origins(computed)
    needs = {name: set(origin.needs) for name, origin in found.items() if name[0] != "\0"}
    sources = {name: frozenset(needs.pop(name)) for name in labels}
    for lookup in reversed(lookups):
        for each in (each for each in needs.values() if each & lookup.fields.keys()):
            each.update(fields.named[key].name for key in lookup.by)
    for label, source in sources.items():
        is_whole = source and all(computed.inputs[name].length == 1 for name in source)
        sharing = [name for name in needs if source <= needs[name]]
        if leaking := [name for name in sharing if is_whole or _holds(found[name], found[label], computed.inputs)]:
            raise ConfigError(
                f"tasks.{label}: {listed(list(map(repr, leaking)))} would give the label away, being made of or "
                f"joined by {listed(list(map(repr, sorted(source))))}. Put each in preprocess.drop_features, or if "
                "the model's item tower needs it, make it a label too with `feature`"
            )


def _holds(feature: Origin, label: Origin, inputs: Specs) -> bool:
    """Whether both start from one list, or from one vector of which the feature has each column that the label has."""
    if not label.field or feature.field != label.field:
        return False
    if inputs[label.field].ragged:
        return True
    length = inputs[label.field].length
    return length > 1 and {*(label.columns or range(length))} <= {*(feature.columns or range(length))}


def add_labels(build: ProgramBuilder, config: Config, fields: Fields, read_file: ReadFile) -> None:
    """A label that is made of a feature gets only its weight here."""
    preprocess, specs = config.preprocess, build.specs
    logged = {name: task for name, task in config.tasks.items() if task.is_read}
    derived = {name: task for name, task in config.tasks.items() if task.derive}
    build.add(Rename({name: task.source for name, task in logged.items() if task.source}))
    build.add(Rename({as_logged(name): name for name in logged}))
    moved = {name: as_logged(name) for name in logged if name in fields.named}
    weigh = partial(SourceWeights, sample_weight=config.sample_weight, column=moved.get(config.sample_weight or ""))
    for name, task in logged.items():
        if task.among:
            key, field = f"tasks.{name}.in", fields.named[task.source or name]
            require(key, name, specs, single=True)
            build.add(Among((name,), tuple(literal(key, text, field) for text in task.among)))
    texts = {field.name for field in config.input.declared_fields() if field.dtype == "bytes"}
    kinds = {
        name: (specs[name].dtype, (task.source or name) in texts and not task.among) for name, task in logged.items()
    }
    build.add(*(CheckLabels(names, *kind) for names, kind in stackable(kinds, specs)))
    build.add(*(AtLeast((name,), task.at_least) for name, task in logged.items() if task.at_least is not None))
    given = specs | {name: specs[column] for name, column in moved.items()}
    if config.sample_weight:
        require("sample_weight", config.sample_weight, given, "float32", "int64", single=True)
    if logged:
        build.add(weigh(logged))
    if preprocess.rectify_labels:
        steps = rectify_labels(preprocess.rectify_labels, {name: specs[name] for name in logged}, given, fields.named)
        build.add(*(replace(step, columns=moved) for step in steps))

    known = list(logged)
    for name, task in (logged | derived).items():
        if task.derive:
            function = user_function(f"tasks.{name}.derive", task.derive, read_file)
            if name in specs or not known:
                raise ConfigError(f"{function.key}: a derived label needs a new name, and a logged label to start from")
            build.add(ComputeLabel.traced(name, function, tuple(known), specs))
            known.append(name)
        if task.label_fn:
            function = user_function(f"tasks.{name}.label_fn", task.label_fn, read_file)
            build.add(ComputeLabel.traced(name, function, None, specs))
    inherited = inherit_weights(derived, logged)
    build.add(Rename({weight_column(heir): weight_column(task) for heir, task in inherited.items()}))
    if own := {name: task for name, task in derived.items() if name not in inherited}:
        build.add(weigh(own))
    if late := [name for name, task in config.tasks.items() if task.feature]:
        build.add(Ones(_ANY_LABEL), weigh({_ANY_LABEL: Task()}))
        build.add(Rename(dict.fromkeys(map(weight_column, late), weight_column(_ANY_LABEL))))
