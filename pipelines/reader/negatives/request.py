"""What negatives a batch is to get, by the dataset's settings and the caller's arguments."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.reader.days import Day
from recprep.pipelines.reader.negatives.stored import read_index
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.outputs import Columns
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Schema
from recprep.schemas.output import TRAIN
from recprep.schemas.sampler import COUNT, HARD_INDICES, HARD_NEGATIVES, LOG_Q, NEGATIVES, Draws
from recprep.transforms.core.maths import Array, Maths


@dataclass(frozen=True)
class Request:
    folder: str
    count: int
    hard: int | None
    appended: bool
    features: list[str]

    @classmethod
    def of(
        cls, folder: str, split: str, draws: Draws, features: Iterable[str], schema: Schema, options: Options
    ) -> Self:
        count = draws.num_sample if split == TRAIN else draws.num_eval_sample
        layout = options.negatives if isinstance(options.negatives, str) else draws.layout
        name = options.row_id or ""
        if name in (LOG_Q, HARD_INDICES, COUNT) or name.startswith((NEGATIVES, HARD_NEGATIVES)):
            raise ConfigError(f"row_id: the negative sampler needs the name {name!r}. Choose another.")
        wanted = [feature for feature in features if feature in schema.features | schema.labels]
        if layout == "appended" and (labels := [each for each in wanted if each in schema.labels]):
            raise ConfigError(f"negatives: {labels[0]!r} is a label, to which they cannot be appended.")
        return cls(folder, count, draws.num_hard_sample, layout == "appended", wanted)

    def arrange(
        self, xp: Maths, features: Columns, describe: Callable[[Array], Columns], shared: Array, hard: Array | None
    ) -> Columns:
        """`describe` gives the `features` and `LOG_Q` of items."""
        if self.appended or hard is not None:
            # A distribution strategy cuts every tensor of a plain dataset by rows, which here would pair rows with the
            # wrong negatives and raise nothing. A scalar is the one thing that makes it refuse.
            features = features | {COUNT: xp.asarray(np.int64(self.count))}
        if self.appended:
            added = describe(shared if hard is None else xp.concatenate([shared, hard]))
            return features | {name: xp.concatenate([features[name], column]) for name, column in added.items()}
        groups = {NEGATIVES: shared} | ({} if hard is None else {HARD_NEGATIVES: hard})
        return features | {
            prefix + name: column for prefix, items in groups.items() for name, column in describe(items).items()
        }


def find_request(sources: Sequence[Sequence[Day]], schema: Schema, options: Options) -> Request | None:
    """For the sampler that the last days of the sources share, if they have one and it is wanted."""
    if not options.negatives:
        return None
    first, *others = lasts = [days[-1] for days in sources]
    index, *indexes = (read_index(each.folder) if each.manifest.schema.keys else None for each in lasts)
    for other, its_index in zip(others, indexes, strict=True):
        if its_index != index:
            raise ConfigError(
                f"sources: {first.folder} and {other.folder} have different negative samplers. Write both with the "
                "same `negative_sampler` and tables, or pass negatives=False."
            )
    if not index:
        return None
    earlier = [day.folder for days in sources for day in days[:-1]]
    for folder, its_index in zip(earlier, storage.each(read_index, earlier), strict=True):
        if its_index.version != index.version:
            raise ConfigError(
                f"folder: {folder} and {first.folder} were written by releases whose samplers know an item by "
                "different keys. Write the older one again, leave it out, or pass negatives=False."
            )
    return Request.of(first.folder, first.name, index.draws, index.features.columns, schema, options)
