"""Deals the runs of each split to shards of even size: the global shuffle."""

import math
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa

from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.pipelines.runners.job import Job, WroteShards
from recprep.pipelines.stages.phase import Stage, light, result_of
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.regroup import Part, merged_groups, regrouping
from recprep.pipelines.stages.sums import Sum
from recprep.pipelines.stages.transform import TRANSFORM
from recprep.pipelines.stages.write.groups import as_groups, first_number
from recprep.pipelines.stages.write.sinks import narrow_types, needs_runs, widened
from recprep.schemas.features import GROUP_MASK

SHARDS = "shards"
_SHARD_BYTES = 64 << 20
_STEP_BYTES, _STEP_BYTES_A_COLUMN = 4 << 20, 128 << 10


class Shards(Sum, WroteShards):
    rows: int = 0
    """As the shards hold them, but with each candidate of a group as one."""


def writing_shards(job: Job) -> list[Stage]:
    """It finishes with all the job's `Shards`, also those that were written directly."""
    stages = regrouping(job, TRANSFORM, SHARDS, shard_count, _write_shard, Shards, _gather)
    return stages if any(needs_runs(job.plan.config, split) for split in job.plan.splits) else light(stages)


def shard_count(job: Job, split: Group) -> int:
    """By default: up to 8 shards for a reader to interleave, then 64 MiB each, growing to 512 MiB past 1,024 shards."""
    output, size = job.plan.config.output, split.bytes
    several = min(8, size // (4 << 20))
    default = max(several, min(math.ceil(size / _SHARD_BYTES), 1024), math.ceil(size / (8 * _SHARD_BYTES)))
    return min(split.rows, output.num_shards or (math.ceil(size / output.shard_size) if output.shard_size else default))


def _write_shard(job: Job, part: Part) -> Shards | None:
    schema, count, first = job.plan.schema, 0, 0
    batches = _in_steps(part.batches, narrow_types(job.fitted_plan()))
    if schema.groups:
        split = merged_groups(job, TRANSFORM)[part.group]
        first = first_number(part.number, shard_count(job, split), split.rows)
        batches = as_groups(schema, batches, first)
    if (rows := next(batches, None)) is None:
        return None
    path = job.path("shards", part.group, f"{part.number:07}")
    with ShardWriter(path, schema, job.plan.config.output, durable=False) as writer:
        while rows is not None:
            writer.write(rows)
            count += rows[GROUP_MASK].values.true_count if schema.size else len(rows)
            job.advance(f"write {part.group}", part.group_bytes, rows.nbytes, len(rows))
            del rows  # Or two batches would be held while the next is merged.
            rows = next(batches, None)
        shard = writer.finish().model_copy(update={"first_group": first})
        return Shards(shards={part.group: [shard]}, rows=count if schema.size else shard.rows)


def _in_steps(batches: Iterable[pa.RecordBatch], narrow: Collection[str]) -> Iterator[pa.RecordBatch]:
    """With their ids widened, so few rows at a time that they stay in the cache until they are encoded."""
    for rows in batches:
        step = max(_STEP_BYTES, _STEP_BYTES_A_COLUMN * rows.num_columns) * len(rows) // max(rows.nbytes, 1) + 1
        for start in range(0, len(rows), step):
            yield widened(rows[start : start + step], narrow)
        del rows  # Or two batches would be held while the next is merged.


def _gather(job: Job, total: Shards) -> Shards:
    direct = result_of(job, TRANSFORM).shards
    whole = Shards(shards={split: list(direct.get(split, ())) for split in job.plan.splits})
    whole.rows = sum(shard.rows for shards in direct.values() for shard in shards)
    whole.add(total)
    return whole
