"""The narrow job on Beam and tensorflow-transform, with Arrow batches from the source to the encoder."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.public import tfxio

from benchmarks.peers import tft_pipeline
from benchmarks.peers.narrow_fields import COLUMNS, FIRST_ID, MIN_COUNT, MISSING_ID, NUMBERS, TOKENS, UNKNOWN_ID

FEATURE_SPEC = {
    **dict.fromkeys(NUMBERS, tf.io.FixedLenFeature([1], tf.float32, [math.nan])),
    **dict.fromkeys(TOKENS, tf.io.FixedLenFeature([1], tf.string, [b""])),
}
_BLOCK_BYTES = 16 << 20


def run(config: Path, output: Path) -> None:
    schema = tft_pipeline.schema({"label": tf.io.FixedLenFeature([1], tf.int64)} | FEATURE_SPEC)
    source = tfxio.CsvTFXIO(
        str(config.parent / "inputs/*"), COLUMNS, telemetry_descriptors=["narrow"], delimiter="\t", schema=schema
    )
    files = sorted(map(str, config.parent.glob("inputs/*")))
    with tft_pipeline.pipeline(output) as root:
        # Reading twice costs less than the runner's holding all the rows between the two passes.
        first, second = (
            (root | name >> beam.Create(files) | f"Read {name}" >> beam.FlatMap(_batches), source.TensorAdapterConfig())
            for name in "AB"
        )
        transform = first | tft_beam.AnalyzeDataset(_preprocess)
        batches, _ = (second, transform) | tft_beam.TransformDataset(output_record_batches=True)
        tft_pipeline.write(batches | beam.Keys(), output)
        transform | tft_beam.WriteTransformFn(str(output))


def _batches(path: str) -> Iterator[pa.RecordBatch]:
    """As `CsvTFXIO` gives them, several times faster than it does."""
    types = {"label": pa.int64()} | dict.fromkeys(NUMBERS, pa.float32()) | dict.fromkeys(TOKENS, pa.large_binary())
    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=COLUMNS, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
    )
    for batch in reader:
        yield pa.record_batch(list(map(_as_lists, batch.columns)), COLUMNS)


def _as_lists(column: pa.Array) -> pa.Array:
    ends = np.append(0, np.cumsum(column.is_valid()))
    return pa.LargeListArray.from_arrays(ends, column.drop_null(), mask=column.is_null())


def _preprocess(raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    # One analyzer over 13 columns costs less than 13 analyzers. It skips NaN, which stands for an empty cell.
    numbers = tf.concat([raw[name] for name in NUMBERS], 1)
    scores = tft.scale_to_z_score(tf.sign(numbers) * tf.math.log1p(tf.abs(numbers)), elementwise=True)
    scores = tf.where(tf.math.is_nan(numbers), 0.0, scores)
    features = dict(zip(NUMBERS, tf.split(scores, len(NUMBERS), 1), strict=True))
    for name in TOKENS:
        ranks = tft.compute_and_apply_vocabulary(
            raw[name], default_value=UNKNOWN_ID - FIRST_ID, frequency_threshold=MIN_COUNT, vocab_filename=name
        )
        features[name] = tf.where(raw[name] == b"", tf.constant(MISSING_ID, tf.int64), ranks + FIRST_ID)
    return features | {"label": raw["label"]}


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
