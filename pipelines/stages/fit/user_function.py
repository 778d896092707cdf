"""Fits the user's `preprocessing_fn` with tensorflow-transform's Beam implementation."""

import hashlib
import tempfile
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_transform.beam as tft_beam
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.runners.job import Job
from recprep.pipelines.serving.tft_metadata import representation
from recprep.pipelines.stages.fit.earlier import EARLIER, earlier_statistics
from recprep.pipelines.stages.fit.train_rows import train_rows
from recprep.pipelines.stages.read.cuts import units_of
from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.features.preprocessing_fn import ENTRY, PreprocessingFn


@beam.ptransform_fn
def FitFunction(previous: beam.PCollection, job: Job) -> beam.PCollection:
    if job.has_begun and job.has_finished(ENTRY):
        return previous | "Fitted earlier" >> beam.Map(str)
    if job.provenance.get("continues") is not None:
        return previous | "Take over" >> beam.Map(_take_over, job)
    specs = _function_of(job).argument_specs()
    schema = pa.schema({key: arrow.arrow_type(spec.dtype, VARIABLE) for key, spec in specs.items()})
    adapter = TensorAdapterConfig(schema, {key: representation(key, spec) for key, spec in specs.items()})
    units = previous | "List units" >> beam.FlatMap(_list_units, job).with_output_types(tuple[str, object])
    batches = units | "Spread" >> beam.GroupByKey() | "Inputs" >> beam.FlatMap(_train_batches, job)
    scratch = job.path("tft") if job.remote else previous.pipeline.options.get_all_options().get("temp_location")
    scratch = scratch or job.shared("tft scratch", tempfile.TemporaryDirectory).name
    with tft_beam.Context(temp_dir=scratch, force_tf_compat_v1=False):
        model, metadata = (batches, adapter) | tft_beam.AnalyzeDataset(partial(_call, job))
    # A function with nothing to analyze never reads its input, so the wait for that is spelt out.
    sides = map(beam.pvalue.AsSingleton, (metadata.deferred_metadata, previous))
    return model | "Write" >> beam.Map(_finish, job, *sides)


def _take_over(_: Any, job: Any) -> Any:
    with job.attempt.task():
        storage.copy_tree(job.path(EARLIER, fit_files.FIT_FOLDER, ENTRY), storage.join(job.fit_folder, ENTRY))
        fit_files.write_pass(job.fit_folder, ENTRY, [(ENTRY, earlier_statistics(job)[ENTRY], None)])
    return ENTRY


def _function_of(job: Job) -> PreprocessingFn:
    assert job.plan.function and isinstance(job.plan.function.operation, PreprocessingFn), "the plan has none"
    return job.plan.function.operation


def _inputs_of(job: Job) -> Program:
    assert job.plan.function, "the plan has no preprocessing_fn"
    columns = dict(zip(_function_of(job).argument_specs(), job.plan.function.inputs, strict=True))
    return Program(columns, fit_files.read_fit(job.fit_folder))


def _call(job: Job, inputs: dict[str, Any]) -> Any:
    """Through the job, which brings the user's modules to a worker that has done nothing else yet."""
    return _function_of(job).call(inputs)


def _list_units(_: Any, job: Any) -> Any:
    return ((unit.name, unit) for unit in units_of(job))


def _train_batches(grouped: Any, job: Any) -> Any:
    (_, (unit,)), function = grouped, _function_of(job)
    with job.attempt.task():
        program = job.shared(ENTRY, lambda: _inputs_of(job))
        for _, columns in train_rows(job, unit, list(program.inputs), "fit preprocessing_fn"):
            outputs = Computed(program, columns).columns()
            yield pa.record_batch({key: _as_lists(outputs[key]) for key in function.argument_specs()})


def _as_lists(column: pa.Array) -> pa.Array:
    values, splits = arrow.flat_values(column)
    values = values.cast(pa.int64()) if values.type == pa.bool_() else values
    even = np.arange(len(column) + 1) * (len(values) // len(column))
    return arrow.from_values(values, VARIABLE, even if splits is None else splits)


def _finish(model: Any, job: Any, metadata: Any, _previous: Any) -> Any:
    job.once(ENTRY, _write, model, metadata)
    return ENTRY


def _write(job: Job, model: str, metadata: Any) -> None:
    folder = storage.join(job.fit_folder, ENTRY, "transform_fn")
    storage.copy_tree(model, folder)
    domains = {each.name: each.int_domain for each in metadata.schema.feature}
    ids = {name: domains.get(f"out_{number}") for number, name in enumerate(sorted(_function_of(job).outputs))}
    cardinalities = {name: each.max + 1 for name, each in ids.items() if each and each.HasField("max")}
    digest = hashlib.sha256()
    for file in sorted(storage.walk(folder)):
        digest.update(storage.read(file.path))
    statistics = {"cardinalities": cardinalities, "digest": digest.hexdigest()[:16]}
    fit_files.write_pass(job.fit_folder, ENTRY, [(ENTRY, statistics, None)])
