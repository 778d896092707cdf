"""Writes `sampler/` from the reduced items and users. It is one task, whose work the sampler's limits bound."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.sampler.earlier import earlier_sampler, lent_items, lent_positives
from recprep.pipelines.stages.sampler.edges import LISTS, refuse_unlisted
from recprep.pipelines.stages.sampler.items import ItemFeatures, alias_table, log_probabilities
from recprep.pipelines.stages.sampler.tables import SamplerTable, sampler_of, tables_of
from recprep.pipelines.stages.shuffle.runs import Run, RunReader
from recprep.schemas.errors import DataError
from recprep.schemas.features import VARIABLE, Feature, Schema
from recprep.schemas.output import Output
from recprep.schemas.sampler import FOLDER, INDEX, ITEMS, SamplerIndex, StoredTable
from recprep.transforms.core import arrow
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.sorting import stable_order
from recprep.transforms.plan.sampler_tables import ITEM, WEIGHT
from recprep.transforms.rows.sampler_keys import KEY

_NUMBER, _LIST = Feature("float32", scalar=True), Feature("int64", VARIABLE)


def write_folder(job: Job, item_runs: Sequence[Run], user_runs: Sequence[Run]) -> None:
    """The runs are in the order of their keys. Where the train rows gave none, the earlier dataset's tables serve."""
    sampler, tables, lent = sampler_of(job), tables_of(job), earlier_sampler(job).index
    config = sampler.config
    records, source, exponent = _read(job, item_runs), str(tables.get(ITEMS, "The train rows")), config.exponent
    if not item_runs:
        records, source, exponent = iter([_lent_items(job)]), earlier_sampler(job).folder, 1
    keys, weights, features = _write_features(job, records)
    if config.distribution == "uniform":
        weights = np.ones(len(keys))
    log_q = log_probabilities(source, weights, exponent, sampler)
    keep, alias = alias_table(np.exp(log_q))
    with _TableWriter(job, "items", {"key": KEY, "log_q": _NUMBER, "keep": _NUMBER, "alias": KEY}) as writer:
        writer.write(pa.record_batch({"key": keys, "log_q": log_q.astype(np.float32), "keep": keep, "alias": alias}))
        items = writer.stored()
    users = None
    if sampler.user_id:
        borrows = not user_runs and not config.has_edge_table
        users = _write_users(job, lent_positives(job, lent) if lent and borrows else _read(job, user_runs), keys)
    index = SamplerIndex(draws=sampler.draws, items=items, features=features, users=users)
    storage.write(job.staged(INDEX), index.model_dump_json(indent=1).encode())


def _read(job: Job, runs: Sequence[Run]) -> Iterator[pa.RecordBatch]:
    for run in runs:
        job.attempt.check_running()
        yield pa.concat_batches(RunReader(run).blocks())


def _lent_items(job: Job) -> pa.RecordBatch:
    earlier, tables = earlier_sampler(job), tables_of(job)
    if ITEMS in tables:
        raise tables[ITEMS].emptied()
    if earlier.index:
        return lent_items(job, earlier.index)
    problem = "negative_sampler: its items are those of the train rows, and this job has none"
    if earlier.misfit:
        raise DataError(
            f"{problem}. The tables of {earlier.folder} cannot stand in, since they {earlier.misfit}. Undo that "
            "change, or give the sampler an `item_table`"
        )
    raise DataError(f"{problem}. Give it an `item_table`, or pass --transform-from with a dataset that has the sampler")


def _write_features(job: Job, batches: Iterable[pa.RecordBatch]) -> tuple[np.ndarray, np.ndarray, StoredTable]:
    """Gives the items' keys and weights too."""
    keys, weights = [], []
    with _TableWriter(job, "features", ItemFeatures.of(job).columns) as writer:
        for records in batches:
            writer.write(records)
            keys.append(records[ORDER].to_numpy().copy())
            weights.append(records[WEIGHT].to_numpy().copy())
        return np.concatenate(keys), np.concatenate(weights), writer.stored()


def _write_users(job: Job, batches: Iterable[pa.RecordBatch], items: np.ndarray) -> StoredTable:
    config, tables = sampler_of(job).config, tables_of(job)
    names = [name for kind, name in LISTS.items() if kind in [*config.tables, *config.of_train_rows]]
    with _TableWriter(job, "users", {"key": KEY} | dict.fromkeys(names, _LIST)) as writer:
        for users in batches:
            lists = {name: _numbered(users[name], items, tables) for name in names}
            writer.write(pa.record_batch({"key": users[ORDER]} | lists))
        return writer.stored()


def _numbered(lists: pa.Array, items: np.ndarray, tables: Mapping[str, SamplerTable]) -> pa.Array:
    """Lists of keys as places among the sorted `items`. Any other key is an error if both are from tables."""
    values, splits = arrow.flat_values(lists)
    keys = values.to_numpy()
    order, numbers = stable_order(keys), np.empty(len(keys), np.int64)
    numbers[order] = items.searchsorted(keys[order]).clip(max=len(items) - 1)  # Sorted keys are found in the cache.
    is_known = items[numbers] == keys
    if ITEMS in tables:
        refuse_unlisted(tables, ITEM, keys[~is_known])
    return pa.LargeListArray.from_arrays(np.append(0, is_known.cumsum())[splits], numbers[is_known])


class _TableWriter(ShardWriter):
    def __init__(self, job: Job, name: str, columns: dict[str, Feature]) -> None:
        self._name, self._columns = f"{FOLDER}/{name}.tfrecord", columns
        output = Output(layout="columnar", compression="none")
        super().__init__(job.staged(self._name), Schema(features=columns, labels={}), output)

    def stored(self) -> StoredTable:
        return StoredTable(columns=self._columns, shard=self.finish().model_copy(update={"path": self._name}))
