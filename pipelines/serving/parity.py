"""The run's own check that both ways of serving give the stored features, and the rows that it keeps for `verify`."""

import contextlib
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pydantic

from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.report.sample import Sample, spaced, write_batches
from recprep.pipelines.report.stand_ins import with_stand_ins
from recprep.pipelines.serving.sampled_requests import as_logged, for_signature, for_transformer
from recprep.pipelines.serving.served import Columns, Served, python_rows, same_rows
from recprep.pipelines.serving.transformer.saved import SavedSteps
from recprep.pipelines.serving.transformer.transformer import Transformer
from recprep.schemas.errors import DataError
from recprep.schemas.features import Feature
from recprep.schemas.manifest import Manifest
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import Specs
from recprep.transforms.plan import Plan
from recprep.transforms.plan.disclosure import Disclosure

KEPT_ROWS, _EXPECTED = "verify/rows.arrow", "verify/features.arrow"
_KEPT = 16
_REMEDY = "Features must depend on their own row alone: no random ops, clocks or reductions over the batch"
_FIELDS = pydantic.TypeAdapter(dict[str, Feature], config={"defer_build": True})


def check_transformer(folder: str, plan: Plan, sample: Sample) -> None:
    """For the steps that were written to the local `folder`."""
    steps = SavedSteps.from_files(lambda name: pa.memory_map(f"{folder}/{name}").read_buffer())
    given = Transformer(steps, plan.features.fit).columns(for_transformer(plan, as_logged(plan, sample.read)))
    _require_same("the transformer", plan, sample.stored, given)


def check_graph(folder: str, manifest: Manifest, plan: Plan, sample: Sample) -> None:
    """For the graph that was exported to the local `folder`, where it also keeps rows for `verify`."""
    logged = as_logged(plan, sample.read)
    (rows, stored), few = for_signature(plan, logged, sample.stored), spaced(len(sample), _KEPT)
    try:
        model = Served(f"{folder}/serving", manifest, plan.serving.specs, plan.serving.context)
        served = model.call("tensors", rows)
        # Examples are built value by value, and `verify` covers their parser, which is TensorFlow's own.
        others = model.disagreements(_taken(rows, few), _taken(served, few), skipped=["serving_default"])
    except tf.errors.OpError as error:
        raise DataError(
            f"Serving parity: the exported graph fails on rows that the job took: {error.message}"
        ) from None
    _require_same("the exported graph", plan, stored, served)
    for signature, names in sorted(others.items()):
        raise DataError(f"Serving parity: {signature!r} gives another {names[0]!r} than the job stored. {_REMEDY}.")
    if plan.config.report.include_values:
        with contextlib.suppress(tf.errors.OpError):  # A user's function may refuse stand-ins. `verify` then says so.
            kept = sample.only(sample.is_written) if sample.is_written.any() else sample
            _keep_rows(folder, plan, model, kept.thinned(_KEPT))


def _require_same(server: str, plan: Plan, stored: Columns, served: Columns) -> None:
    """Bit for bit, unless a user's function makes the features: its ops may round by their place in a batch."""
    exact = not plan.config.preprocess.preprocessing_fn
    remedy = "This is a fault of recprep's; please report it, with the config" if exact else _REMEDY
    for name, spec in plan.features.outputs.items():
        if not (same := same_rows(spec, stored[name], served[name], exact)).all():
            was, given = (python_rows(spec, each[name][same.argmin() :][:1]) for each in (stored, served))
            raise DataError(
                f"Serving parity: {server} gives another {name!r} than the job stored, in {(~same).sum()} of "
                f"{len(same)} sampled rows, such as {str(given)[1:-1]:.80} for {str(was)[1:-1]:.80}. {remedy}."
            )


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def _keep_rows(folder: str, plan: Plan, model: Served, sample: Sample) -> None:
    fields, disclosure = plan.serving.specs, Disclosure(plan)
    sent, _ = for_signature(plan, as_logged(plan, sample.read), sample.stored)
    rows = {name: with_stand_ins(plan, disclosure, plan.serving.sources[name], column) for name, column in sent.items()}
    expected = {
        name: column
        for name, column in model.call("tensors", rows).items()
        if not (sample.is_written.all() and same_rows(plan.features.outputs[name], column, sample.stored[name]).all())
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
    """The features that are in no shard, as where stand-ins change them. They are as the checked graph gave them."""


def read_kept_rows(folder: str, manifest: Manifest) -> KeptRows:
    batches = [
        pa.ipc.open_stream(CheckedFiles(folder).read(name)).read_next_batch()
        if name in manifest.files
        else pa.record_batch({})
        for name in (KEPT_ROWS, _EXPECTED)
    ]
    columns = (dict(zip(batch.schema.names, batch.columns, strict=True)) for batch in batches)
    metadata = batches[0].schema.metadata
    return KeptRows(_FIELDS.validate_json(metadata[b"fields"]), json.loads(metadata.get(b"context", "[]")), *columns)
