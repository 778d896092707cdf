"""The `tf.data` reader: stock TensorFlow ops over a dataset's folder, with no Beam, Arrow or Numba.

`selection` picks rows, `shards` reads them, `order` shuffles them, `schedule` cuts them into global batches, and
`batches` decodes each rank's part. Until that last stage, rows travel as the tables of `tables`.
`negatives` then adds sampled items, where the dataset has tables for that.
"""
