"""Batches that have the shapes of real ones, and no content."""

import numpy as np
import tensorflow as tf

from recprep.pipelines.reader.negatives.request import Request
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.outputs import Columns, arrange
from recprep.pipelines.reader.tf.tables import Dataset, tf_dtype
from recprep.schemas.features import Schema, weight_column
from recprep.schemas.sampler import HARD_INDICES, LOG_Q, MASK
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import GraphMaths


def zeros(schema: Schema, options: Options, negatives: Request | None) -> Dataset:
    """One batch of zeros with weights of 1, over and over. A ragged row has one value."""
    rows = options.global_batch // options.replicas
    columns = {}
    for name, feature in schema.columns.items():
        if feature.ragged:
            columns[name] = tf.RaggedTensor.from_row_splits(tf.zeros([rows], tf_dtype(feature)), np.arange(rows + 1))
        else:
            columns[name] = tf.zeros([rows, *feature.shape[1:]], tf_dtype(feature))
    columns |= {weight_column(task): tf.ones_like(columns[weight_column(task)]) for task in schema.labels}
    if options.row_id:
        columns[options.row_id] = tf.range(rows, dtype=tf.int64)
    features, *targets = arrange(GraphMaths(), columns, schema, options)
    return tf.data.Dataset.from_tensors(
        (_added(negatives, features, columns, rows) if negatives else features, *targets)
    ).repeat()


def _added(request: Request, features: Columns, columns: Columns, rows: int) -> Columns:
    """The first row stands in for every negative."""
    features, hard = features | {LOG_Q: tf.zeros([rows]), MASK: tf.ones([rows, request.count], tf.bool)}, None
    if request.hard is not None:
        features[HARD_INDICES] = tf.where(tf.ones([rows, request.hard or 1]))
        hard = tf.zeros([rows * (request.hard or 1)], tf.int32)

    def describe(items: Array) -> Columns:
        return {name: tf.gather((columns | features)[name], items) for name in (*request.features, LOG_Q)}

    return request.arrange(GraphMaths(), features, describe, tf.zeros([request.count], tf.int32), hard)
