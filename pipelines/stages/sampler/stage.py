"""Writes `sampler/`. It is one task, since a reader must hold the tables whole anyway."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk, InputFile
from recprep.pipelines.stages.sampler.edges import user_lists
from recprep.pipelines.stages.sampler.items import ItemFeatures, alias_table, log_probabilities
from recprep.pipelines.stages.sampler.of_rows import COUNT, Pairs, train_items
from recprep.pipelines.stages.sampler.tables import ITEM, WEIGHT, FileTable, NamedTable, SamplerTable
from recprep.pipelines.stages.shuffle.group import Group
from recprep.schemas.errors import DataError
from recprep.schemas.features import VARIABLE, Feature, Schema
from recprep.schemas.output import Output
from recprep.schemas.sampler import FOLDER, INDEX, MAX_ITEMS, SamplerIndex, StoredTable
from recprep.transforms.core.step import ORDER
from recprep.transforms.plan import Plan
from recprep.transforms.plan.sampler import SamplerPlan
from recprep.transforms.rows.sampler_keys import KEY

_NUMBER, _LIST = Feature("float32", scalar=True), Feature("int64", VARIABLE)
_COLUMNS = {"key": KEY, "log_q": _NUMBER, "keep": _NUMBER, "alias": KEY, "positives": _LIST, "hard": _LIST}


def write_sampler(job: Job, of_rows: Mapping[str, Group]) -> None:
    """`of_rows` is what the units' `RowCollector`s wrote."""
    assert job.plan.sampler, "the plan has no sampler"
    index = write_tables(job, job.plan.sampler, of_rows)
    storage.write(job.staged(INDEX), index.model_dump_json(indent=1).encode())


def file_tables(plan: Plan, sampler: SamplerPlan, files: Mapping[str, Sequence[InputFile]]) -> dict[str, SamplerTable]:
    attributes = ItemFeatures(plan, sampler).fields
    return {kind: FileTable(kind, each, sampler, attributes if kind == "item" else ()) for kind, each in files.items()}


def _items_of_table(
    job: Job, table: SamplerTable, features: ItemFeatures, writer: ShardWriter
) -> dict[str, np.ndarray]:
    def write_features(chunk: Chunk, rows: np.ndarray) -> None:
        job.attempt.check_running()
        writer.write(features(chunk, rows))

    read = table.read(write_features)
    table.refuse_repeats(ITEM, read[ITEM])
    return read


def _items_of_rows(of_rows: Mapping[str, Group], writer: ShardWriter) -> dict[str, np.ndarray]:
    keys, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for rows in train_items(of_rows):
        writer.write(rows)
        keys.append(rows[ORDER].to_numpy())
        counts.append(rows[COUNT].to_numpy())
    if not 0 < (total := sum(map(len, keys))) <= MAX_ITEMS:
        raise DataError(f"negative_sampler: the train rows have {total:,} items, but must have 1 to {MAX_ITEMS:,}")
    return {ITEM: np.concatenate(keys), WEIGHT: np.concatenate(counts)}


def write_tables(job: Job, sampler: SamplerPlan, of_rows: Mapping[str, Group]) -> SamplerIndex:
    features, config = ItemFeatures(job.fitted_plan(), sampler), sampler.config
    tables = file_tables(job.fitted_plan(), sampler, job.sampler_files)
    tables |= {kind: NamedTable(kind, job, name, sampler) for kind, name in config.named_tables.items()}
    with _TableWriter(job, "features", features.columns) as writer:
        table = tables.get("item")
        read = _items_of_table(job, table, features, writer) if table else _items_of_rows(of_rows, writer)
        stored_features = writer.stored()
    keys = read[ITEM]
    weights = read[WEIGHT] if config.distribution == "weighted" else np.ones(len(keys))
    log_q = log_probabilities(str(table or "The train rows"), weights, sampler)
    keep, alias = alias_table(np.exp(log_q))
    items = pa.record_batch({"key": keys, "log_q": log_q.astype(np.float32), "keep": keep, "alias": alias})
    users = None
    if sampler.user_id:
        lists = user_lists(tables, keys, Pairs.of(of_rows), config, lambda *_: job.attempt.check_running())
        users = _store(job, "users", lists)
    return SamplerIndex(draws=sampler.draws, items=_store(job, "items", items), features=stored_features, users=users)


def _store(job: Job, name: str, rows: pa.RecordBatch) -> StoredTable:
    with _TableWriter(job, name, {column: _COLUMNS[column] for column in rows.schema.names}) as writer:
        writer.write(rows)
        return writer.stored()


class _TableWriter(ShardWriter):
    def __init__(self, job: Job, name: str, columns: dict[str, Feature]) -> None:
        self._name, self._columns = f"{FOLDER}/{name}.tfrecord", columns
        output = Output(layout="columnar", compression="none")
        super().__init__(job.staged(self._name), Schema(features=columns, labels={}), output)

    def stored(self) -> StoredTable:
        return StoredTable(columns=self._columns, shard=self.finish().model_copy(update={"path": self._name}))
