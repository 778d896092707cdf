"""What the sampler takes from an earlier dataset: its held-out pairs, and its tables where no train row gives any."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.dataset.layouts.columnar_format import Block
from recprep.pipelines.reader.arrays.tables import bounds, held_dtype
from recprep.pipelines.reader.negatives.stored import read_blocks, read_items
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.sampler.edges import LISTS, PairMark, Pairs, distinct_pairs, user_lists
from recprep.pipelines.stages.sampler.items import item_records
from recprep.pipelines.stages.sampler.tables import keys_of, sampler_of
from recprep.pipelines.stages.shuffle.runs import Run, RunReader, sort_rows
from recprep.schemas.features import Feature, Field
from recprep.schemas.sampler import ITEM_KEY, POSITIVES, USER_KEY, SamplerIndex
from recprep.transforms.core import arrow
from recprep.transforms.core.step import ORDER

HELD_OUT = "verify/held_out"
HELD_OUT_INDEX = f"{HELD_OUT}/index.json"
_EARLIER = "earlier-sampler.json"


class HeldOut(BaseModel):
    """The `remembered` pairs of a dataset with an edge table. The paths start at its folder."""

    runs: list[Run] = []


class EarlierSampler(BaseModel):
    folder: str = ""
    held_out: HeldOut = HeldOut()
    index: SamplerIndex | None = None
    """Of its tables, if they can stand in for those of the train rows."""
    misfit: str | None = None
    """Why they cannot."""

    def give_to(self, job: Job) -> None:
        storage.write(job.path(_EARLIER), self.model_dump_json().encode())


def earlier_sampler(job: Job) -> EarlierSampler:
    """Empty for a job that has none."""

    def read() -> EarlierSampler:
        path = job.path(_EARLIER)
        return EarlierSampler.model_validate_json(storage.read(path)) if storage.stat(path) else EarlierSampler()

    return job.shared(_EARLIER, read)


def held_out_pairs(job: Job, run: Run) -> Iterator[Pairs]:
    folder = earlier_sampler(job).folder
    job.shared("earlier sampler's files", lambda: CheckedFiles(folder)).require(run.path)
    for records in RunReader(replace(run, path=storage.join(folder, run.path))).blocks():
        yield _not_erased(job, Pairs.from_records(records))


def lent_items(job: Job, index: SamplerIndex) -> pa.RecordBatch:
    """As sorted `item_records`, whose weights are the chances that the items had."""
    folder, columns = earlier_sampler(job).folder, index.features.columns
    items, names = read_items(folder, index.items), sampler_of(job).features
    blocks = read_blocks(folder, index.features)
    parts = [pa.record_batch({name: _column(block, name, columns[name]) for name in names}) for block in blocks]
    records = item_records(pa.concat_batches(parts), items["key"], np.exp(items["log_q"], dtype=np.float64))
    return sort_rows([records.filter(~np.isin(records[ORDER].to_numpy(), _erased_keys(job, ITEM_KEY)))])


def lent_positives(job: Job, index: SamplerIndex) -> Iterator[pa.RecordBatch]:
    """As `user_lists`."""
    folder, name = earlier_sampler(job).folder, LISTS[POSITIVES]
    if not index.users or name not in index.users.columns:
        return
    item_keys = read_items(folder, index.items)["key"]
    for block in read_blocks(folder, index.users):
        users = block.array("key", "values").astype(np.int64).repeat(block.array(name, "row_lengths"))
        pairs = _not_erased(job, Pairs.of(users, item_keys[block.array(name, "values")], PairMark.LIKED))
        if len(pairs.users):
            yield from (user_lists(each, {}) for each in distinct_pairs([pairs.records(with_ranks=False)], {}))


def _column(block: Block, name: str, feature: Feature) -> pa.Array:
    if feature.dtype == "bytes":
        values = arrow.from_byte_ranges(
            block.array(name, "values", "uint8"), bounds(block.array(name, "value_lengths"))
        )
    else:
        values = arrow.from_numbers(block.array(name, "values", held_dtype(feature)).astype(held_dtype(feature)))
    splits = bounds(block.array(name, "row_lengths")) if feature.ragged else None
    return arrow.from_values(values, feature.length, splits)


def _not_erased(job: Job, pairs: Pairs) -> Pairs:
    is_erased = np.isin(pairs.users, _erased_keys(job, USER_KEY)) | np.isin(pairs.items, _erased_keys(job, ITEM_KEY))
    return pairs.take(~is_erased)


def _erased_keys(job: Job, column: str) -> np.ndarray:
    ids, dtype = sampler_of(job).erased[column], sampler_of(job).keys[column].dtype
    return keys_of(Field(column, dtype), pa.array(ids, arrow.arrow_type(dtype, 1))) if ids else np.empty(0, np.int64)
