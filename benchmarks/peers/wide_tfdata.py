"""The wide job as a tuned tf.data script: batched parsing, tfx-bsl's encoder, gzip level 1 and a thread a core."""

import glob
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from benchmarks.measure import CORES
from benchmarks.peers.wide_steps import WideSteps

_BATCH_SIZE = 256


def run(config: Path, output: Path) -> None:
    steps = WideSteps(config)
    files = sorted(glob.glob(steps.pattern))

    datasets = [
        tf.data.TFRecordDataset(files[core::CORES], "GZIP", buffer_size=1 << 20)
        .batch(_BATCH_SIZE)
        .map(steps.preprocess)
        .prefetch(2)
        for core in range(min(CORES, len(files)))
    ]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(_write, datasets, [output / f"part-{core:05}.tfrecord.gz" for core in range(CORES)]))


def _write(dataset: tf.data.Dataset, path: Path) -> None:
    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(str(path), tf.io.TFRecordOptions("GZIP", compression_level=1)) as writer:
        for batch in dataset.as_numpy_iterator():
            for example in encoder.encode(pa.record_batch({name: _lists(rows) for name, rows in batch.items()})):
                writer.write(example)


def _lists(rows: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
