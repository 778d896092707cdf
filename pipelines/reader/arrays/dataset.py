"""`recprep.arrays`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from recprep.pipelines.reader.arrays.position import Position
from recprep.pipelines.reader.arrays.rows import Rows, ahead, in_one_process
from recprep.pipelines.reader.arrays.shards import item_features
from recprep.pipelines.reader.arrays.tables import Ragged, count, cut, final
from recprep.pipelines.reader.days import Folders
from recprep.pipelines.reader.mixture import Sources
from recprep.pipelines.reader.negatives.sampler import Sampler
from recprep.pipelines.reader.outputs import Batch
from recprep.pipelines.reader.plan import ReadPlan
from recprep.schemas.errors import ConfigError
from recprep.transforms.core.maths.arrays import NumPyMaths


class Arrays:
    """Batches of `(features, labels, weights)` in NumPy: the rows that `recprep.load` gives, in the same order.

    It takes the arguments of `load`. In place of a folder it also takes the `sources` of `recprep.mix`. A ragged
    feature has `.values` and `.lengths`, and bytes come as object arrays.
    """

    def __init__(
        self,
        folder: Folders | Sources,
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
    ) -> None:
        if more.get("data_service_dispatcher"):
            raise ConfigError("data_service_dispatcher: only `recprep.load` reads through the tf.data service.")
        order = {"batch_size": batch_size, "epochs": epochs, "seed": seed, "shuffle": shuffle, "last_batch": last_batch}
        place = {"rank": rank, "world_size": world_size, "input_context": input_context, "start": start}
        self._plan = ReadPlan.open(folder, split, subset, order | place | more | {"data_service_dispatcher": None})
        self._rows = Rows(self._plan) if self._plan.schedule.steps else None
        self.position = Position(self._plan)
        _ = self._sampler  # A damaged table is found now.

    @cached_property
    def _sampler(self) -> Sampler | None:
        request = self._plan.negatives
        return Sampler(_RaggedMaths, request, self._plan.options, item_features) if request else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    def __len__(self) -> int:
        if self._plan.options.epochs is None:
            raise TypeError("a dataset with epochs=None has no length")
        return (self._plan.schedule.steps - self.position.upcoming()[1]) * len(self._plan.options.own_replicas)

    def __iter__(self) -> Iterator[Any]:
        loop, options = self.position.begin(), self._plan.options
        batches = self._batches(max(loop.epoch, 0), loop.start)
        for given, batch in enumerate(in_one_process(ahead(batches) if self._sampler else batches), 1):
            self.position.note(loop, given // len(options.own_replicas))
            yield options.map_fn(*batch) if options.map_fn else batch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass over the dataset take the order of pass `epoch`. Call it on every rank."""
        self.position.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """The position after the batches given so far, or after so many `batches` since this loop began."""
        return self.position.state(batches)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass go on from a `state_dict`, on any number of ranks."""
        self.position.restore(state)

    def _batches(self, run: int, start: int) -> Iterator[Batch]:
        plan, own, specs = self._plan, self._plan.options.own_replicas, self._plan.schema.columns
        unfinished = {name: each for name, each in specs.items() if each.ragged or each.dtype == "bfloat16"}
        for number, table in enumerate(self._rows.batches(run, start) if self._rows else (), start):
            size = count(table) // len(own)
            for at, replica in enumerate(own):
                columns = cut(table, at * size, (at + 1) * size)
                columns = columns | {name: final(columns[name], each) for name, each in unfinished.items()}
                features, labels, weights = plan.batch(NumPyMaths, columns, number, replica, size)
                if self._sampler:
                    features = self._sampler.add(features, columns, plan.schedule.count(run, number), replica)
                yield features, labels, weights


class _RaggedMaths(NumPyMaths):
    @staticmethod
    def concatenate(parts: list[Any]) -> Any:  # type: ignore[override]
        if isinstance(parts[0], Ragged):
            return Ragged(*map(np.concatenate, zip(*parts, strict=True)))
        return np.concatenate(parts)
