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
from recprep.pipelines.stages.sampler.tables import ITEM, WEIGHT, SamplerTable
from recprep.schemas.features import VARIABLE, Feature, Schema
from recprep.schemas.output import Output
from recprep.schemas.sampler import FOLDER, INDEX, SamplerIndex, StoredTable
from recprep.transforms.plan.sampler import SamplerPlan
from recprep.transforms.rows.sampler_keys import KEY

_NUMBER, _LIST = Feature("float32", scalar=True), Feature("int64", VARIABLE)
_COLUMNS = {"key": KEY, "log_q": _NUMBER, "keep": _NUMBER, "alias": KEY, "positives": _LIST, "hard": _LIST}


def write_sampler(job: Job) -> None:
    assert job.plan.sampler, "the plan has no sampler"
    index = write_tables(job, job.plan.sampler, job.sampler_files)
    storage.write(job.staged(INDEX), index.model_dump_json(indent=1).encode())


def write_tables(job: Job, sampler: SamplerPlan, files: Mapping[str, Sequence[InputFile]]) -> SamplerIndex:
    features = ItemFeatures(job.fitted_plan(), sampler)
    tables = {
        kind: SamplerTable(kind, each, sampler, features.fields if kind == "item" else ())
        for kind, each in files.items()
    }
    with _TableWriter(job, "features", features.columns) as writer:

        def write_features(chunk: Chunk, rows: np.ndarray) -> None:
            job.attempt.check_running()
            writer.write(features(chunk, rows))

        read = tables["item"].read(write_features)
        stored_features = writer.stored()
    keys = read[ITEM]
    tables["item"].refuse_repeats(ITEM, keys)
    weights = read[WEIGHT] if sampler.config.distribution == "weighted" else np.ones(len(keys))
    log_q = log_probabilities(tables["item"], weights, sampler)
    keep, alias = alias_table(np.exp(log_q))
    items = pa.record_batch({"key": keys, "log_q": log_q.astype(np.float32), "keep": keep, "alias": alias})
    users = (
        _store(job, "users", user_lists(tables, keys, lambda *_: job.attempt.check_running()))
        if sampler.user_id
        else None
    )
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
