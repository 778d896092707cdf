"""`recprep.load`."""

import os
from typing import Any, Literal

from recprep.pipelines.reader.batches import batches
from recprep.pipelines.reader.negatives.sampler import open_sampler
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.order import SplitRows
from recprep.pipelines.reader.outputs import chosen_schema
from recprep.pipelines.reader.selection import Selection
from recprep.pipelines.reader.tables import Dataset
from recprep.schemas.errors import ConfigError


def load(
    folder: str | os.PathLike[str],
    split: str | None = None,
    batch_size: int | None = None,
    epochs: int | None = 1,
    seed: int = 0,
    shuffle: bool | None = None,
    last_batch: Literal["short", "drop", "carry", "pad"] = "short",
    rank: int = 0,
    world_size: int = 1,
    input_context: Any = None,
    start: int = 0,
    *,
    subset: str | None = None,
    **more: Any,
) -> Dataset:
    """A `tf.data.Dataset` of `(features, labels, weights)`, which by default holds every row of a split once.

    The global batches depend on the dataset and on the arguments, but not on `rank`, `world_size` or `start`.

    Args:
        folder: The output folder of a job, as a path or URL.
        split: By default the only split, or else `train`.
        batch_size: Rows in a global batch, of which each rank gets an equal part. By default the config's.
        epochs: How often to go through the split, in a new order each time. None repeats forever.
        seed: Decides the order. Every rank needs the same.
        shuffle: By default on for `train` and off elsewhere. Off gives the stored order.
        last_batch: What becomes of an epoch's leftover rows: a `short` batch, `drop` them, `carry` them into the next
            epoch's first batch, or `pad` them with filler of weight 0.
        rank: This process's number, from 0.
        world_size: The number of processes.
        input_context: A `tf.distribute.InputContext`, in place of `rank` and `world_size`.
        start: The number of global batches to leave out, which resumes a run.
        subset: Ranges of the stored rows, such as `"0.0-0.1,0.5-0.6"`.
        **more: `num_samples`, `features`, `row_id`, `stack_tasks`, `negatives`, `map_fn`, `cache`, `cache_dir`, and
            any of the config's reader keys. docs/reading.md describes them.
    """
    selection = Selection.open(folder, split, subset)
    order = {"batch_size": batch_size, "epochs": epochs, "seed": seed, "shuffle": shuffle, "last_batch": last_batch}
    place = {"rank": rank, "world_size": world_size, "input_context": input_context, "start": start}
    options = Options.over(selection.manifest.reader, order | place | more)
    schema = chosen_schema(selection.manifest.schema, options)
    sampler = open_sampler([selection], schema, options)
    if not selection.rows:
        if options.num_samples:
            raise ConfigError(f"num_samples: the split {selection.name!r} of {selection.folder} has no rows to draw.")
        return batches(None, schema, options, sampler)
    source = SplitRows(selection, schema.columns, options, options.num_samples or selection.rows)
    return batches(source, schema, options, sampler)
