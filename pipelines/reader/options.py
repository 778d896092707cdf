"""The arguments of the readers that say how rows become batches."""

import hashlib
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from recprep.pipelines import storage
from recprep.schemas.model import Name, Names, Path
from recprep.schemas.output import ReaderDefaults
from recprep.schemas.sampler import Layout
from recprep.schemas.variables import substitute


class Options(ReaderDefaults):
    """docs/reading.md describes each."""

    batch_size: PositiveInt | None = None
    epochs: NonNegativeInt | None = None
    seed: int = 0
    shuffle: bool | None = None
    last_batch: Literal["short", "drop", "carry", "pad"] = "short"
    rank: NonNegativeInt | None = None
    world_size: PositiveInt = 1
    input_context: Any = None
    start: NonNegativeInt = 0
    num_samples: PositiveInt | None = None
    features: Names | None = None
    row_id: Name | None = None
    passthrough: bool = False
    stack_tasks: bool = False
    negatives: Literal[True, False, Layout] = True
    map_fn: Callable[..., Any] | None = None
    cache_dir: Path | None = None
    dataset_service_compression: str | None = Field("AUTO", pattern=r"(?i)^(auto|none|)$")

    @classmethod
    def over(cls, defaults: dict[str, Any], arguments: dict[str, Any]) -> Self:
        """The caller's arguments over a manifest's defaults. A later release may store keys that are unknown here."""
        known = ReaderDefaults.model_fields.keys() - arguments.keys()
        return cls.parse(substitute({key: value for key, value in defaults.items() if key in known}, ()) | arguments)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.input_context and (self.rank or self.world_size > 1):
            raise ValueError("input_context: pass either this or rank and world_size")
        if self.rank is not None and self.rank >= self.world_size:
            raise ValueError(f"rank: {self.rank} is not below world_size, {self.world_size}. Ranks count from 0.")
        if self.input_context and self.replicas % self.input_context.num_input_pipelines:
            raise ValueError("input_context: each input pipeline must feed the same number of replicas")
        if self.global_batch % self.replicas:
            raise ValueError(
                f"batch_size: {self.global_batch} rows do not divide among {self.replicas} ranks. "
                f"The size is global, so choose a multiple of {self.replicas}."
            )
        if self.rank is None and self.world_size > 1:
            raise ValueError(
                f"rank: with world_size={self.world_size}, pass each process's own number, from 0. "
                "Otherwise they would all read the same part of the rows."
            )
        if self.cache_dir and not storage.is_local(self.cache_dir):
            raise ValueError(f"cache_dir: {self.cache_dir} is a URL. Name a folder on a local disk.")
        if self.data_service_dispatcher and (clash := [k for k in ("start", "cache", "cache_dir") if getattr(self, k)]):
            raise ValueError(
                f"{clash[0]}: the tf.data service reads on other machines and in no fixed order, so it can neither "
                f"resume nor cache. Turn {clash[0]} off, or pass data_service_dispatcher=None."
            )
        return self

    @property
    def global_batch(self) -> int:
        return self.batch_size or self.global_batch_size

    @property
    def replicas(self) -> int:
        """Into how many parts a global batch is cut."""
        return self.input_context.num_replicas_in_sync if self.input_context else self.world_size

    @property
    def own_replicas(self) -> range:
        """The parts that this process yields, one after another."""
        if not self.input_context:
            return range(rank := self.rank or 0, rank + 1)
        each, pipeline = self.replicas // self.input_context.num_input_pipelines, self.input_context.input_pipeline_id
        return range(pipeline * each, (pipeline + 1) * each)

    @property
    def is_alone(self) -> bool:
        """Whether no other process reads parts of the same batches."""
        return len(self.own_replicas) == self.replicas

    def key(self, purpose: str) -> int:
        """A seed for one purpose, small enough that counters can be added to it."""
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{purpose}".encode()).digest()[:7])
