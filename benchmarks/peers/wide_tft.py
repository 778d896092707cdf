"""The wide job on Beam and tensorflow-transform, with Arrow batches from the source to the encoder."""

import sys
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from tfx_bsl.public import tfxio

from benchmarks.peers import tft_pipeline
from benchmarks.peers.wide_steps import Batch, WideSteps

_BATCH_SIZE = 256


def run(config: Path, output: Path) -> None:
    steps = WideSteps(config)

    def preprocessing_fn(raw: Batch) -> Batch:
        # This function may not drop rows, so it marks them for the next stage.
        targets, keep = steps.targets(raw)
        return steps.features(raw) | targets | {"keep": tf.cast(keep, tf.int64)}

    source = tfxio.TFExampleRecord(
        steps.pattern, schema=tft_pipeline.schema(steps.feature_spec()), telemetry_descriptors=["wide"]
    )
    with tft_pipeline.pipeline(output) as root:
        raw = (root | source.BeamSource(_BATCH_SIZE), source.TensorAdapterConfig())
        (batches, _), transform = raw | tft_beam.AnalyzeAndTransformDataset(
            preprocessing_fn, output_record_batches=True
        )
        tft_pipeline.write(batches | beam.MapTuple(_kept), output)
        transform | tft_beam.WriteTransformFn(str(output))


def _kept(batch: pa.RecordBatch, _passthrough: object) -> pa.RecordBatch:
    return batch.drop_columns("keep").filter(batch["keep"].flatten().cast(pa.bool_()))


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
