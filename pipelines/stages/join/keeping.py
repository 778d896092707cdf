"""What a sweep leaves in the state: the records that later rows may see, and each key's aggregates as they are now."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.times import earliest_time, end_of, last_settled_time
from recprep.pipelines.stages.read.batches import for_users
from recprep.pipelines.stages.shuffle.runs import Run, RunWriter
from recprep.pipelines.stages.state.index import STATE
from recprep.schemas.features import Field
from recprep.transforms.keyed.ageing import Ageing, current_values, without
from recprep.transforms.keyed.measures import OWN, by_side
from recprep.transforms.keyed.records import EARLIEST, POSITION, times_of, unpack_key
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping

_BATCH_BYTES = 16 << 20


class Keeper(contextlib.ExitStack):
    """For one part of one sort. It does nothing in a job that keeps no state."""

    def __init__(self, job: Job, log: Log, grouping: Grouping, part: int) -> None:
        super().__init__()
        self._job, self._log, self._grouping, self._part = job, log, grouping, f"{part:07}"
        states = {side.state for side in grouping.sides.values()} - {""}
        self._writers = {
            name: RunWriter(job.staged(STATE, "records", name, self._part), durable=True) for name in states
        }
        self._key_types = [log.specs[name].dtype for name in grouping.sides[OWN].by]
        served = (each for each in log.lookups if each.timed and each.fields and states and not log.name)
        self._lookups = [each for each in served if each.measures[0] in grouping.measures]
        self._parquet: Any = None

    @property
    def now(self) -> int:
        """The first instant after the input."""
        return end_of(self._job, self._log) + (self._log.is_cut_short or not self._log.table.period)

    @property
    def writes_current(self) -> bool:
        return bool(self._lookups)

    def erased(self, name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A side's records, before any row sees them, without those that the filters exclude."""
        side = self._grouping.sides[name]
        return (
            (without(each, side.excluded, side.by, self._key_types) for each in batches) if side.excluded else batches
        )

    def keep(self, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        if not (side := self._grouping.sides[name]).state:
            return
        earliest = earliest_time(self._job, self._log)
        settled = None if self._log.name else last_settled_time(self._job)
        if settled is not None:
            earliest = min(earliest, settled + 1)
            if not side.table:  # Pending rows are sent again.
                batches = (each.filter(times_of(each) + EARLIEST <= settled) for each in batches)
        ageing = Ageing(by_side(self._grouping.measures)[name], earliest)
        for records in ageing(batches):
            self._writers[side.state].add(records)

    def write_current(self, sides: Mapping[str, pa.RecordBatch]) -> None:
        measures = [measure for lookup in self._lookups for measure in lookup.measures]
        keys, answers = current_values(measures, sides, self.now)
        by, fields = self._grouping.sides[OWN].by, {n: f for each in self._lookups for n, f in each.fields.items()}
        for batch in answers.batches(_BATCH_BYTES):
            parts = zip(by, unpack_key(keys.take(batch[POSITION]), self._key_types), self._key_types, strict=True)
            columns = {name: for_users(column, Field(name, dtype)) for name, column, dtype in parts}  # type: ignore[arg-type]
            table = pa.table(columns | {name: for_users(batch[name], field) for name, field in fields.items()})
            if not self._parquet:
                folder = quote(self._lookups[0].key + "-by-" + "+".join(by), safe="+")
                stream = self.enter_context(
                    storage.create(self._job.staged(STATE, "current", folder, f"part-{self._part}.parquet"))
                )
                self._parquet = self.enter_context(pq.ParquetWriter(stream, table.schema))
            self._parquet.write_table(table)

    def finish(self) -> dict[str, list[Run]]:
        return {name: writer.finish() for name, writer in self._writers.items()}
