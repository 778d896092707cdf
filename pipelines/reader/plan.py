"""What a reader is to read, checked and worked out from its arguments and the manifests."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from recprep.pipelines.dataset.layouts.columnar_format import row_bytes, varies
from recprep.pipelines.reader.days import Folders, check_days
from recprep.pipelines.reader.mixture import Sources, epoch_counts, is_mixture, open_mixture
from recprep.pipelines.reader.negatives.request import Request, find_request
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.outputs import Batch, Columns, arrange, chosen_schema
from recprep.pipelines.reader.schedule import Schedule
from recprep.pipelines.reader.selection import Piece, Selection
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import GROUP_MASK, Schema, weight_column
from recprep.schemas.manifest import Manifest
from recprep.schemas.output import TRAIN
from recprep.transforms.core.maths import Array, Maths


@dataclass(frozen=True)
class ReadPlan:
    manifest: Manifest
    options: Options
    schema: Schema
    """The columns to decode."""
    sources: list[Selection]
    counts: list[int]
    """The rows that each source gives to an epoch, which are never 0."""
    shuffles: bool
    schedule: Schedule
    negatives: Request | None

    @classmethod
    def open(cls, source: Folders | Sources, split: str | None, subset: str | None, arguments: dict[str, Any]) -> Self:
        if is_mixture(source):
            if subset is not None:
                raise ConfigError("subset: in a mixture, give each source its own.")
            sources, weights = open_mixture(source, split)  # type: ignore[arg-type]
        else:
            sources, weights = [Selection.open(source, split, subset)], [1]  # type: ignore[arg-type]
        day = sources[0].last
        options = Options.over(day.manifest.reader, arguments)
        schema = chosen_schema(day.manifest.schema, options)
        for each in sources:
            check_days(each.days, schema)
        if options.num_samples and not sources[0].rows:
            raise ConfigError(f"num_samples: the split {day.name!r} of {day.folder} has no rows to draw.")
        counts = epoch_counts([each.rows for each in sources], weights, options.num_samples)
        has_loose_groups = bool(schema.groups and not schema.size)  # Shuffling their rows would take them apart.
        if has_loose_groups and len(sources) > 1:
            raise ConfigError(
                "sources: a mixture draws row by row, which would take the groups apart. Write the datasets with "
                "`groups.size`, or give them as a list, which is read one after the other."
            )
        trains = any(each.last.name == TRAIN and not each.last.manifest.for_scoring for each in sources)
        return cls(
            day.manifest,
            options,
            schema,
            [each for each, count in zip(sources, counts, strict=True) if count],
            [count for count in counts if count],
            trains and not has_loose_groups if options.shuffle is None else options.shuffle,
            Schedule(sum(counts), options.global_batch, options.last_batch, options.epochs, options.replicas),
            find_request([each.days for each in sources], schema, options),
        )

    def __post_init__(self) -> None:
        schedule, options = self.schedule, self.options
        if options.epochs is None and not schedule.epoch_rows:
            raise ConfigError("epochs: there are no rows to read, so repeating them forever would hang.")
        if schedule.epoch_rows and not schedule.stride:
            raise ConfigError(
                f"last_batch: 'drop' would drop all {schedule.epoch_rows:,} rows of an epoch, since they do not fill "
                f"one batch of {schedule.batch_size:,}. Pass a smaller batch_size, or last_batch='pad'."
            )
        self.check_start(options.start)
        if schedule.steps and schedule.filler.any() and not self.schema.labels and not options.row_id:
            raise ConfigError(
                "last_batch: the last batch needs filler rows, and a dataset without tasks has no weights to mark "
                "them. Pass row_id='NAME' to tell them by their ids, or last_batch='drop'."
            )

    def check_start(self, start: int) -> None:
        if start > self.schedule.steps:
            raise ConfigError(
                f"start: {start:,} is past the end, since there are {self.schedule.steps:,} global batches. "
                "Resume with the same batch_size and epochs, and count global batches, not rows."
            )

    @cached_property
    def pieces(self) -> list[Piece]:
        return [piece for source in self.sources for piece in source.pieces]

    @cached_property
    def group_offsets(self) -> list[int]:
        """What to add to each piece's stored `group`, so that a shard's start at the number of rows before it."""
        offsets, rows = {}, 0
        for day, shard, *_ in self.pieces:
            if (day.folder, shard.path) not in offsets:
                offsets[day.folder, shard.path] = rows - shard.first_group
                rows += shard.rows
        return [offsets[piece.day.folder, piece.shard.path] for piece in self.pieces]

    @cached_property
    def row_bytes(self) -> float:
        """A stored row's size. The schema cannot know how long lists and strings are, so there the shards count too."""
        schema, shards = self.manifest.schema, [piece.shard for piece in self.pieces]
        stored = sum(shard.raw_bytes for shard in shards) / sum(shard.rows for shard in shards)
        return max(row_bytes(schema), stored * any(map(varies, schema.columns.values())))

    def batch(self, xp: Maths, columns: Columns, number: Array, replica: Array, rows: Array) -> Batch:
        """A replica's part of global batch `number`, from its decoded rows."""
        filled = self.schedule.filler.any()
        if filled or self.options.row_id:
            ids = self.schedule.row_ids(xp, number, replica, rows)
            columns = columns | ({self.options.row_id: ids} if self.options.row_id else {})
            is_real = (ids < self.schedule.epoch_rows)[:, None] if self.schema.size else ids < self.schedule.epoch_rows
            for name in map(weight_column, self.schema.labels if filled else ()):
                columns[name] = xp.where(is_real, columns[name], 0.0)
            if filled and self.schema.size:
                columns[GROUP_MASK] = columns[GROUP_MASK] & is_real
        return arrange(xp, columns, self.schema, self.options)
