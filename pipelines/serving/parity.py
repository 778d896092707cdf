"""The run's own check that the exported graph gives the stored features, and the rows that it keeps for `verify`."""

import contextlib
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pydantic

from recprep.pipelines import storage
from recprep.pipelines.report.sample import Sample, spaced, write_batches
from recprep.pipelines.report.stand_ins import with_stand_ins
from recprep.pipelines.serving.requests import as_requested
from recprep.pipelines.serving.served import Columns, Served, python_rows, same_rows
from recprep.schemas.errors import DataError
from recprep.schemas.features import Feature
from recprep.schemas.manifest import Manifest
from recprep.transforms.core import arrow
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import Specs
from recprep.transforms.plan import Plan
from recprep.transforms.plan.disclosure import Disclosure

KEPT_ROWS, _EXPECTED = "verify/rows.arrow", "verify/features.arrow"
_CHECKED, _KEPT = 256, 16
_FIELDS = pydantic.TypeAdapter(dict[str, Feature], config={"defer_build": True})


def check_parity(folder: str, manifest: Manifest, plan: Plan, sample: Sample) -> int:
    """Checks the local `folder`'s serving graph, and returns the number of rows that it was given.

    The rows come in another batch than in the job, so a feature that depends on its neighbours is caught too.
    """
    sample = sample.thinned(min(_CHECKED, (len(sample) + 1) // 2))
    (rows, stored), few = _requests(plan, sample), spaced(len(sample), _KEPT)
    remedy = "Features must depend on their own row alone: no random ops, clocks or reductions over the batch"
    try:
        model = Served(f"{folder}/serving", manifest, plan.serving.specs, plan.serving.context)
        served = model.call("tensors", rows)
        # Examples are built value by value, and `verify` covers their parser, which is TensorFlow's own.
        others = model.disagreements(_taken(rows, few), _taken(served, few), skipped=["serving_default"])
    except tf.errors.OpError as error:
        raise DataError(
            f"Serving parity: the exported graph fails on rows that the job took: {error.message}"
        ) from None
    for name, spec in manifest.schema.features.items():
        if not (same := same_rows(spec, stored[name], served[name])).all():
            was, given = (python_rows(spec, each[name][same.argmin() :][:1]) for each in (stored, served))
            raise DataError(
                f"Serving parity: the exported graph gives another {name!r} than the job stored, in {(~same).sum()} of "
                f"{len(same)} sampled rows, such as {str(given)[1:-1]:.80} for {str(was)[1:-1]:.80}. {remedy}."
            )
    for signature, names in sorted(others.items()):
        raise DataError(f"Serving parity: {signature!r} gives another {names[0]!r} than the job stored. {remedy}.")
    if plan.config.report.include_values:
        with contextlib.suppress(tf.errors.OpError):  # A user's function may refuse stand-ins. `verify` then says so.
            _keep_rows(folder, plan, model, sample.thinned(_KEPT))
    return len(sample)


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def _requests(plan: Plan, sample: Sample) -> tuple[Columns, Columns]:
    """The rows as a client sends them, and the features that it must get."""
    specs = {**plan.features.inputs, **plan.serving.specs}
    rows = {name: _at_full_length(sample.read[name], spec) for name, spec in specs.items()}
    sent, features = as_requested(plan, rows, sample.stored)
    return {name: sent[name] for name in plan.serving.sources}, features


def _keep_rows(folder: str, plan: Plan, model: Served, sample: Sample) -> None:
    fields, disclosure = plan.serving.specs, Disclosure(plan)
    rows = {
        name: with_stand_ins(plan, disclosure, plan.serving.sources[name], column)
        for name, column in _requests(plan, sample)[0].items()
    }
    expected = {
        name: column
        for name, column in model.call("tensors", rows).items()
        if not same_rows(plan.features.outputs[name], column, sample.stored[name]).all()
    }
    metadata = {"fields": _FIELDS.dump_json(dict(fields)), "context": json.dumps(list(plan.serving.context))}
    write_batches(f"{folder}/{KEPT_ROWS}", [pa.record_batch(rows, metadata=metadata)])
    if expected:
        write_batches(f"{folder}/{_EXPECTED}", [pa.record_batch(expected)])


class KeptRows(NamedTuple):
    fields: Specs
    context: list[str]
    rows: Columns
    """Sampled rows, with stand-ins for the values that the dataset does not give away."""
    expected: Columns
    """The features that stand-ins change, as the checked graph gave them. The others are in the shards."""


def read_kept_rows(folder: str, manifest: Manifest) -> KeptRows:
    batches = [
        pa.ipc.open_stream(storage.read(storage.join(folder, name))).read_next_batch()
        if name in manifest.files
        else pa.record_batch({})
        for name in (KEPT_ROWS, _EXPECTED)
    ]
    columns = (dict(zip(batch.schema.names, batch.columns, strict=True)) for batch in batches)
    metadata = batches[0].schema.metadata
    return KeptRows(_FIELDS.validate_json(metadata[b"fields"]), json.loads(metadata.get(b"context", "[]")), *columns)


def _at_full_length(column: pa.Array, spec: Feature) -> pa.Array:
    """Fills up a field that was read cut short with absent entries, which the graph must not look at."""
    if column.type == arrow.arrow_type(spec.dtype, spec.length):
        return column
    if not column.type.num_fields and spec.length == 1:  # It was read in full, for a condition.
        return column.cast(arrow.arrow_type(spec.dtype, 1))
    values, _ = arrow.flat_values(column)
    values = values.cast(arrow.arrow_type(spec.dtype, 1))
    used, places = len(values) // len(column), np.arange(spec.length)
    indices = np.add.outer(np.arange(len(column)) * used, places).reshape(-1)
    values = values.take(pa.array(indices, mask=np.tile(places >= used, len(column))))
    return arrow.from_values(values, spec.length, absent=column.is_null())
