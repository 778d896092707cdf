"""`recprep.export`: a dataset's features and a model as one SavedModel, from a raw request to scores."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.dataset.folder import locate, read_manifest
from recprep.pipelines.reader import calibration
from recprep.pipelines.serving import versions
from recprep.pipelines.serving.arguments import JSON, flatten, unflatten
from recprep.pipelines.serving.listwise import as_lists
from recprep.pipelines.serving.parity import KEPT_ROWS, read_kept_rows
from recprep.pipelines.serving.served import Served
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import GROUP, GROUP_MASK, Groups
from recprep.schemas.manifest import Manifest
from recprep.schemas.names import listed, suggest
from recprep.transforms.core.functions import library_op_types, refuse_callbacks
from recprep.transforms.core.lazy import Tensor, tf

Tensors = Mapping[str, Tensor]


def export(
    model: Any,
    dataset: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    features: Sequence[str] | None = None,
    calibrate: bool = False,
    approximate: bool = False,
) -> str:
    """Writes the next version of a model for TensorFlow Serving, and returns its folder, `target/<number>`.

    It has each signature of the dataset's serving graph that gives all the features that the model takes.

    Args:
        model: A Keras model, `tf.Module` or function that is called with a dict of features, as `recprep.load` gives
            them. With None, the features themselves are served.
        dataset: The folder of the dataset that it was trained on.
        target: The folder that holds the model's versions.
        features: The features that the model takes; by default the names of its Keras inputs, or else all.
        calibrate: Whether to pass each output that is named after a task through `recprep.calibrate`.
        approximate: As for `recprep.calibrate`.
    """
    if model is not None and not callable(model):
        raise ConfigError(f"model: give the loaded model, and then the dataset's folder, not {model!r:.60}")
    if any(kind.__module__.startswith("torch.") for kind in type(model).__mro__):
        raise ConfigError(
            "model: a PyTorch model cannot go into a SavedModel. Serve it with `recprep.transformer(DIR)`, which gives "
            "it the same features without TensorFlow; see docs/serving.md and examples/torch_ranker.py"
        )
    from recprep.transforms.core.maths.asset_arrays import empty_arrays

    folder, target = locate(dataset), locate(target)
    manifest = read_manifest(folder)
    with versions.staging(target) as staged, tempfile.TemporaryDirectory() as local:
        CheckedFiles(folder).copy(manifest.files, "serving", staged if model is None else local)
        graph = tf.saved_model.load(staged if model is None else local)
        if model is not None:
            names, call = _caller(model, manifest, features)
            if manifest.schema.groups and manifest.schema.size:
                names, call = _listwise(names, call, manifest.schema.groups)

            def score(columns: Tensors) -> Tensors:
                outputs = _named(call(columns), model, manifest)
                return _calibrated(outputs, manifest, approximate) if calibrate else outputs

            was_emptied = empty_arrays(graph)
            _save(model, graph, manifest, names, score, staged)
            if was_emptied:
                graph = tf.saved_model.load(local)
        try:
            versions.write_warm_up(staged, graph)
            if model is not None and KEPT_ROWS in manifest.files:
                kept = read_kept_rows(folder, manifest)
                rows = kept.rows
                if manifest.schema.size:  # The kept rows are of several requests.
                    rows = {name: column[:1] for name, column in rows.items()}
                Served(staged, manifest, kept.fields).outputs("tensors", rows)
        except tf.errors.OpError as error:
            raise ConfigError(
                f"model: it fails on the dataset's features, so it was not exported: {error.message}"
            ) from None
        return versions.publish(staged, target)


def _save(model: Any, graph: Any, manifest: Manifest, names: Sequence[str], score: Any, folder: str) -> None:
    import keras
    from tensorflow.core.protobuf import saved_model_pb2

    archive, specs = keras.export.ExportArchive(), {name: manifest.schema.features[name] for name in names}
    archive.track(graph)
    if isinstance(model, keras.Layer | tf.Module):
        archive.track(model)
        # Keras's own search for lookup tables gives up on a model that it cannot trace alone, as with ragged inputs.
        for part in tf.train.TrackableView(model).descendants():
            if isinstance(part, tf.saved_model.experimental.TrackableResource):
                archive.track(part)

    def endpoint(function: Any, arguments: list[str]) -> Any:
        def serve(*tensors: Tensor) -> Tensors:
            columns = unflatten(function(**dict(zip(arguments, tensors, strict=True))), specs)
            return flatten(score(columns), for_json=True)

        return tf.autograph.experimental.do_not_convert(serve)

    for name, function in sorted(graph.signatures.items(), key=lambda pair: pair[0] != "serving_default"):
        arguments = function.structured_input_signature[1]
        base = graph.signatures[name.removesuffix(JSON)]
        # Scores need a twin for JSON only where the request has a list.
        needless = base is not function and base.structured_input_signature[1] == arguments
        if needless or not specs.keys() <= function.structured_outputs.keys():
            continue
        signature = [tf.TensorSpec(spec.shape, spec.dtype, argument) for argument, spec in arguments.items()]
        archive.add_endpoint(name, endpoint(function, list(arguments)), signature)
    archive.write_out(folder, verbose=False)
    saved = saved_model_pb2.SavedModel.FromString(storage.read(storage.join(folder, "saved_model.pb")))
    refuse_callbacks("model", {op for each in saved.meta_graphs for op in library_op_types(each.graph_def)})


def _caller(model: Any, manifest: Manifest, features: Sequence[str] | None) -> tuple[list[str], Any]:
    """The features that the model takes, and a function that calls it with a dict of them."""
    import keras

    of_lists = manifest.schema.of_group if manifest.schema.size else {}
    inputs, options = getattr(model, "input", None), {"training": False} if isinstance(model, keras.Layer) else {}
    if inputs is None or isinstance(inputs, Mapping):
        names = list(features or inputs or [*manifest.schema.features, *of_lists])
    else:
        names = list(features or (each.name for each in tf.nest.flatten(inputs)))
    for name in names:
        if name not in manifest.schema.features | of_lists:
            hint = suggest(name, manifest.schema.features)
            raise ConfigError(
                f"model: it takes {name!r}, which is no feature of the dataset.{hint}"
                " Name each `keras.Input` after its feature, or pass `features`."
            )

    def call(columns: Tensors) -> Any:
        if inputs is None or isinstance(inputs, Mapping):
            return model(columns, **options)
        return model(tf.nest.pack_sequence_as(inputs, [columns[name] for name in names]), **options)

    return names, call


def _listwise(names: Sequence[str], call: Any, groups: Groups) -> tuple[list[str], Any]:
    """For a model of whole groups: the features that it takes, and a function of one request's candidates."""
    from recprep.transforms.core.maths.graph import GraphMaths, require

    def rows_or_zeros(feature: Any, rows: Tensor) -> Any:
        if isinstance(feature, tf.RaggedTensor):
            return tf.gather(feature, rows)
        return tf.gather(tf.concat([feature, tf.zeros([1, *feature.shape[1:]], feature.dtype)], 0), rows)

    def is_one_value(name: str, feature: Any, count: Tensor) -> Any:
        message = (
            f"the rows differ in `{name}`, which is of the context. A listwise model takes one request a call: send "
            "each by itself, and leave the server's request batching off"
        )
        firsts = tf.gather(feature, tf.zeros([count], tf.int64))
        if isinstance(feature, tf.RaggedTensor):
            with tf.control_dependencies([require(tf.reduce_all(feature.row_splits == firsts.row_splits), message)]):
                feature, firsts = tf.identity(feature.values), firsts.values
        differs = feature != firsts
        if feature.dtype.is_floating:
            differs &= ~(tf.math.is_nan(feature) & tf.math.is_nan(firsts))
        return require(~tf.reduce_any(differs), message)

    def by_candidate(columns: Tensors) -> Any:
        first = next(iter(columns.values()))
        count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
        checks = [is_one_value(name, columns[name], count) for name in groups.context]
        with tf.control_dependencies(checks):
            count = tf.identity(count)
        lists = as_lists(GraphMaths(), columns, groups, count, rows_or_zeros)
        outputs = call({name: lists[name] for name in names})
        return tf.nest.map_structure(lambda each: tf.boolean_mask(each, lists[GROUP_MASK]), outputs)

    # The whole context tells two requests apart, also where the model takes only some of it.
    wanted = [name for name in names if name not in (GROUP, GROUP_MASK)]
    return list(dict.fromkeys([*wanted, *groups.context])), by_candidate


def _named(outputs: Any, model: Any, manifest: Manifest) -> Tensors:
    """A lone output is named after the only task, or else `score`, and a list's after the model's last layers."""
    if isinstance(outputs, Mapping):
        return outputs
    if not isinstance(outputs, list | tuple):
        return {next(iter(manifest.schema.labels)) if len(manifest.schema.labels) == 1 else "score": outputs}
    names = getattr(outputs, "_fields", None) or getattr(model, "output_names", None) or ()
    if len(set(names)) != len(outputs):
        raise ConfigError("model: its outputs have no names of their own; make it return a dict")
    return dict(zip(names, outputs, strict=True))


def _calibrated(outputs: Tensors, manifest: Manifest, approximate: bool) -> Tensors:
    if not (tasks := {name: outputs[name] for name in manifest.schema.labels if name in outputs}):
        raise ConfigError(f"calibrate: none of the model's outputs, {listed(list(outputs))}, is named after a task")
    chances = {name: tf.cast(tensor, tf.float32) for name, tensor in tasks.items()}
    for name, chance in chances.items():
        remedy, op = f"calibrate: the output `{name}` is no probability; end the model in a sigmoid", chance.op
        while op.type in ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice"):
            op = op.inputs[0].op
        if op.type in ("BiasAdd", "MatMul"):  # Logits, even if those of a few rows lie between 0 and 1.
            raise ConfigError(remedy)
        with tf.control_dependencies([tf.debugging.Assert(~tf.reduce_any((chance < 0) | (chance > 1)), [remedy])]):
            chances[name] = tf.identity(chance)
    return {**outputs, **calibration.calibrate(chances, manifest, approximate=approximate)}
