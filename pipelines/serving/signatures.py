"""The functions of the serving graph. All run the job's own feature steps."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from recprep.pipelines.serving.arguments import HALF_FLOATS, JSON, argument_names, argument_specs, flatten, unflatten
from recprep.pipelines.serving.shapes import checked
from recprep.transforms.core import hashing
from recprep.transforms.core.ancestry import needs
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.maths import Maths
from recprep.transforms.core.program import Program
from recprep.transforms.core.stack import Stack, is_marker
from recprep.transforms.core.step import Specs
from recprep.transforms.core.tensors import from_tensor, marker_of, tensor_spec, to_tensors
from recprep.transforms.core.wiring import Intake

Tensors = Mapping[str, Tensor]

_FEW_STRINGS = 64


class Signatures:
    def __init__(self, xp: Maths, program: Program, fields: Specs, context: Collection[str]) -> None:
        self._xp, self._program, self._fields, self._context = xp, program, fields, context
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
        needed = {name: needs(column) for name, column in features.columns.items()}
        for side, fields in (("context", once), ("candidates", each)):
            if names := [name for name in needed if needed[name] <= fields.keys()]:
                found |= self._from_tensors(side, self._traced(features.only(names), fields), fields)
        rank = self._traced(replace(features, context=frozenset(once)), self._fields)
        return found | self._from_tensors("rank", rank, self._fields, once)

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
        # A user's function takes every field, also those that have no bearing on the features wanted here.
        lacking = {name: spec for name, spec in program.inputs.items() if name not in fields}
        program = replace(program, context=program.context.union(lacking))

        def transform(given: Tensors) -> Tensors:
            counted = next(given[name] for name in fields if name not in program.context)
            rows = _row_count(counted) if program.context else None
            tensors, outputs = {**given, **_absent(lacking)}, dict.fromkeys(program.columns)
            results, _ = program.run(self._xp, lambda intake: _taken_in(self._xp, intake, tensors), True, rows)
            for output, stack in results:
                columns = to_tensors(stack, output.type)
                outputs |= {name: columns[place] for name, place in output.places.items()}
            return outputs

        return tf.function(transform, autograph=False).get_concrete_function(self._specs(fields))


def _taken_in(xp: Maths, intake: Intake, tensors: Tensors) -> Stack:
    """With its markers as absent values."""
    parts = [tensors[name] for name in intake.names]
    if intake.is_hashed and 1 < len(parts) <= _FEW_STRINGS:  # Copying strings takes twice as long as hashing them.
        parts = [xp.fingerprint(part) for part in parts]
        stack = Stack(xp.view(tf.stack(parts), "uint64"))
    else:
        stack = Stack(tf.stack(parts)) if len(parts) > 1 else from_tensor(xp, parts[0])
    values = hashing.as_fingerprints(xp, stack.values) if intake.is_hashed else stack.values
    return Stack(values, is_marker(xp, values, intake.type.dtype), stack.splits)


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
        spec.shape[1:],
        spec.dtype,
        tf.constant([marker_of(spec.dtype)] * spec.shape[1], spec.dtype),
    )


def _row_count(column: Tensor) -> Tensor:
    return column.nrows() if isinstance(column, tf.RaggedTensor) else tf.shape(column, tf.int64)[0]


def _absent(fields: Specs) -> Tensors:
    """One row that has none of the fields."""
    return _parse([b""], fields) if fields else {}
