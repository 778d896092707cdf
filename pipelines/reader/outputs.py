"""What a batch looks like to the trainer: features, labels and weights."""

from typing import Any

from recprep.pipelines.reader.options import Options
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Schema, weight_column
from recprep.schemas.names import suggest
from recprep.transforms.core.maths import Array, Maths

Columns = dict[str, Array]
Batch = tuple[Columns, Any, Any]


def chosen_schema(schema: Schema, options: Options) -> Schema:
    """The part of `schema` that `options` ask for."""
    names = list(schema.features) if options.features is None else options.features
    for name in names:
        if name not in schema.features:
            hint = " It is a label, and those always come." if name in schema.labels else suggest(name, schema.features)
            raise ConfigError(f"features: the dataset has no feature {name!r}.{hint}")
    if not names and not schema.labels and not options.passthrough:
        raise ConfigError("features: choose at least one, since the dataset has no tasks.")
    if options.row_id in schema.columns:
        raise ConfigError(f"row_id: the dataset already has a column {options.row_id!r}. Choose another name.")
    if options.stack_tasks:
        if not schema.labels:
            raise ConfigError("stack_tasks: the dataset has no tasks.")
        for task, label in schema.labels.items():
            if label.length != 1 or label.dtype == "bytes":
                raise ConfigError(f"stack_tasks: only single numbers stack, and the label {task!r} is {label}.")
    if isinstance(options.negatives, str) and not schema.keys:
        raise ConfigError("negatives: the dataset was written without a `negative_sampler`.")
    if options.passthrough and not schema.passthrough:
        raise ConfigError("passthrough: the dataset was written without `preprocess.passthrough`.")
    passthrough = schema.passthrough if options.passthrough else {}
    features, keys = {name: schema.features[name] for name in names}, schema.keys if options.negatives else {}
    return Schema(features=features, labels=schema.labels, keys=keys, passthrough=passthrough, groups=schema.groups)


def arrange(xp: Maths, columns: Columns, schema: Schema, options: Options) -> Batch:
    rows = [-1]
    if schema.groups and (size := schema.size):
        rows, specs = (
            [-1, size],
            (pair for pair in schema.per_candidate.items() if pair[0] not in schema.groups.context),
        )
        columns = columns | {name: xp.reshape(columns[name], rows + each.shape[1:]) for name, each in specs}
    names = [*schema.features, *schema.passthrough, *schema.of_group, *filter(None, [options.row_id])]
    features = {name: columns[name] for name in names}
    labels = {task: columns[task] for task in schema.labels}
    weights = {task: columns[weight_column(task)] for task in schema.labels}
    if not options.stack_tasks:
        return features, labels, weights
    flat = {task: xp.reshape(label, rows) for task, label in labels.items()}
    if len({label.dtype for label in schema.labels.values()}) > 1:
        flat = {task: _as_floats(xp, task, label, schema.labels[task]) for task, label in flat.items()}
    return features, xp.stack(list(flat.values()), len(rows)), xp.stack(list(weights.values()), len(rows))


def _as_floats(xp: Maths, task: str, label: Array, spec: Feature) -> Array:
    floats = xp.astype(label, "float32")
    if spec.dtype != "int64":
        return floats
    name = repr(task).replace("{", "(").replace("}", ")")
    message = (
        f"stack_tasks: labels of unlike dtypes are stacked as float32, which keeps only {{}} of a batch's values of "
        f"{name} exact. Read the labels as a dict, without `stack_tasks`."
    )
    exact = xp.size(xp.flatnonzero(xp.astype(floats, "int64") == label))
    # A graph runs the check only if something needs its result, so that goes into the labels as a zero.
    return xp.astype(label + (xp.at_least(exact, xp.size(label), message) - exact), "float32")
