"""The functions of the serving graph. All run the job's own feature steps."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from recprep.pipelines.serving.arguments import HALF_FLOATS, JSON, argument_names, argument_specs, flatten, unflatten
from recprep.pipelines.serving.shapes import checked
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import marker
from recprep.transforms.core.ancestry import needs
from recprep.transforms.core.arrow import tensor_spec
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program, alike
from recprep.transforms.core.step import Batch, Specs, Stack

Tensors = Mapping[str, Tensor]

_FEW_STRINGS = 64


class Signatures:
    def __init__(self, program: Program, fields: Specs, context: Collection[str]) -> None:
        self._program, self._fields, self._context = program, fields, context
        self.arguments = argument_names(self._fields)
        """Each field's argument."""
        self.transform_fn = self._traced(self._program, self._fields)
        """From a dict of all the fields to one of all the features."""

    def all(self) -> dict[str, Any]:
        examples = tf.TensorSpec([None], tf.string, "examples")
        found = {"serving_default": _trace(self._from_examples, examples=examples)}
        found |= self._from_tensors("tensors", self.transform_fn, self._fields)
        return found | self._by_side(self._context) if self._context else found

    def _from_examples(self, examples: Tensor) -> Tensors:
        return flatten(self.transform_fn(_parse(examples, self._fields)))

    def _by_side(self, context: Collection[str]) -> dict[str, Any]:
        """`context` and `candidates`, each with the features of its own fields alone, and `rank`."""
        features, found = self._program, dict[str, Any]()
        once = {name: spec for name, spec in self._fields.items() if name in context}
        each = {name: spec for name, spec in self._fields.items() if name not in context}
        needed, sides = {name: needs(column) for name, column in features.columns.items()}, {}
        for side, fields in (("context", once), ("candidates", each)):
            if names := [name for name in needed if needed[name] <= fields.keys()]:
                sides[side] = self._traced(features.only(names), fields)
                found |= self._from_tensors(side, sides[side], fields)
        mixed = [name for name in needed if needed[name] - once.keys() and needed[name] - each.keys()]
        both = features.only(mixed)

        def rank(fields: Tensors) -> Tensors:
            rows, results = _row_count(fields[next(iter(each))]), dict[str, Tensor]()
            if "context" in sides:
                results |= _repeated(sides["context"]({name: fields[name] for name in once}), rows)
            if "candidates" in sides:
                results |= sides["candidates"]({name: fields[name] for name in each})
            repeated = _repeated({name: fields[name] for name in once if name in both.inputs}, rows)
            return results | _run(both, {**fields, **repeated})

        return found | self._from_tensors("rank", _trace(rank, fields=self._specs(self._fields)), self._fields, once)

    def _from_tensors(self, name: str, compute: Any, fields: Specs, once: Iterable[str] = ()) -> dict[str, Any]:
        """A signature, and its twin for JSON if it has a list or a half float."""
        by_argument = {self.arguments[field]: spec for field, spec in fields.items()}

        def signature(for_json: bool) -> Any:
            def serve(**given: Tensor) -> Tensors:
                columns = unflatten(checked(given, by_argument, {self.arguments[each] for each in once}), by_argument)
                return flatten(compute({field: columns[self.arguments[field]] for field in fields}), for_json)

            return _trace(serve, **argument_specs(fields, self.arguments, for_json))

        specs = [*fields.values(), *(self._program.outputs[each] for each in compute.structured_outputs)]
        misfit = any(spec.ragged or spec.dtype in HALF_FLOATS for spec in specs)
        return {name: signature(False)} | ({name + JSON: signature(True)} if misfit else {})

    def _specs(self, fields: Specs) -> dict[str, Any]:
        return {name: tensor_spec(spec, self.arguments[name]) for name, spec in fields.items()}

    def _traced(self, program: Program, fields: Specs) -> Any:
        def transform(fields: Tensors) -> Tensors:
            # A user's function takes every field, also those that have no bearing on the features wanted here.
            lacking = {name: spec for name, spec in program.inputs.items() if name not in fields}
            rows = _row_count(next(iter(fields.values()))) if lacking else None
            return _run(program, {**fields, **_repeated(_absent(lacking), rows)})

        return tf.function(transform, autograph=False).get_concrete_function(self._specs(fields))


def _run(program: Program, fields: Tensors) -> dict[str, Tensor]:
    batch = Batch(dict(fields.items()), serving=True)
    for names in alike({name: spec for name, spec in program.inputs.items() if name in program.only_hashed}):
        if 1 < len(names) <= _FEW_STRINGS:  # Copying strings into a stack takes twice as long as hashing them.
            hashes = tf.stack([hashing.fingerprint(fields[name]) for name in names])
            batch.unstack(names, Stack(tf.bitcast(hashes, tf.uint64)))
    return program.run(batch)


def _trace(function: Any, **specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _parse(examples: Any, fields: Specs) -> dict[str, Tensor]:
    """Like fields share their default, which keeps two nodes a field out of the graph."""
    parsers = {spec: _parser(tensor_spec(spec)) for spec in dict.fromkeys(fields.values())}
    return tf.io.parse_example(examples, {name: parsers[spec] for name, spec in fields.items()})


def _parser(spec: Any) -> Any:
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(
        spec.shape[1:], spec.dtype, tf.constant([marker(spec.dtype)] * spec.shape[1], spec.dtype)
    )


def _row_count(column: Tensor) -> Tensor:
    return column.nrows() if isinstance(column, tf.RaggedTensor) else tf.shape(column, tf.int64)[0]


def _absent(fields: Specs) -> Tensors:
    """One row that has none of the fields."""
    return _parse([b""], fields) if fields else {}


def _repeated(columns: Tensors, rows: Tensor) -> dict[str, Tensor]:
    """Columns of one row, as `rows` rows."""
    repeated = {}
    for name, column in columns.items():
        if isinstance(column, tf.RaggedTensor):
            values = tf.reshape(_repeated({name: column.values[None]}, rows)[name], [-1])
            splits = tf.range(rows + 1) * tf.size(column.values, tf.int64)
            repeated[name] = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        else:
            repeated[name] = tf.gather(column, tf.zeros([rows], tf.int32))
    return repeated
