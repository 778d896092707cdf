"""`recprep.load` and `recprep.mix`."""

from typing import Any, Literal

from recprep.pipelines.reader.days import Folders
from recprep.pipelines.reader.mixture import Sources, is_mixture
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.tf.batches import batches
from recprep.pipelines.reader.tf.forks import GuardedDataset, require_unforked
from recprep.pipelines.reader.tf.tables import Dataset
from recprep.schemas.errors import ConfigError


def load(
    folder: Folders,
    split: str | None = None,
    batch_size: int | None = None,
    epochs: int | None = 1,
    seed: int = 0,
    shuffle: bool | None = None,
    last_batch: Literal["short", "drop", "carry", "pad"] = "short",
    rank: int | None = None,
    world_size: int = 1,
    input_context: Any = None,
    start: int = 0,
    *,
    subset: str | None = None,
    **more: Any,
) -> Dataset:
    """A `tf.data.Dataset` of `(features, labels, weights)`, which by default holds every row of a split once.

    The global batches depend on the dataset and on the arguments, but not on `rank`, `world_size` or `start`.
    With one rank, each new pass over the dataset takes the next epochs' order.

    Args:
        folder: The output folder of a job, as a path or URL; or a list or glob of days, read as one dataset.
        split: By default the only split, or else `train`.
        batch_size: Rows in a global batch, of which each rank gets an equal part. By default the config's.
        epochs: How often to go through the split, in a new order each time. None repeats forever.
        seed: Decides the order. Every rank needs the same.
        shuffle: By default on for `train` and off elsewhere. Off gives the stored order.
        last_batch: What becomes of an epoch's leftover rows: a `short` batch, `drop` them, `carry` them into the next
            epoch's first batch, or `pad` them with filler of weight 0.
        rank: This process's number, from 0. Needed if there are several.
        world_size: The number of processes.
        input_context: A `tf.distribute.InputContext`, in place of `rank` and `world_size`.
        start: The number of global batches to leave out, which resumes a run.
        subset: Ranges of the stored rows, such as `"0.0-0.1,0.5-0.6"`.
        **more: `num_samples`, `features`, `passthrough`, `row_id`, `stack_tasks`, `negatives`, `map_fn`, `cache`,
            `cache_dir`, and any of the config's reader keys. docs/reading.md describes them.
    """
    order = {"batch_size": batch_size, "epochs": epochs, "seed": seed, "shuffle": shuffle, "last_batch": last_batch}
    place = {"rank": rank, "world_size": world_size, "input_context": input_context, "start": start}
    return _dataset(ReadPlan.open(folder, split, subset, order | place | more))


def mix(
    sources: Sources, split: str | None = None, batch_size: int | None = None, epochs: int | None = 1, **more: Any
) -> Dataset:
    """Like `load`, with rows drawn from several datasets in proportion to their weights.

    Args:
        sources: Folder to weight, or a list of dicts with `folder`, and optionally `weight`, `split` and `subset`.
        split: For the sources that name none.
        batch_size: As for `load`. The first source's config gives the defaults.
        epochs: As for `load`. An epoch is `num_samples` rows, or else just long enough to hold every row of each source
            whose share is above 5%.
        **more: The other arguments of `load`, but for `subset`.
    """
    if not is_mixture(sources):
        raise ConfigError("sources: give a dict from folder to weight, or a list of dicts. `load` takes plain folders.")
    return _dataset(
        ReadPlan.open(sources, split, more.pop("subset", None), {"batch_size": batch_size, "epochs": epochs} | more)
    )


def _dataset(plan: ReadPlan) -> Dataset:
    require_unforked()
    return GuardedDataset(batches(plan))
