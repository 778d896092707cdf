"""What a sweep leaves in the state: the records that later rows may see, and each key's aggregates as they are now."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.current import current_folder, current_time, served_before, served_lookups
from recprep.pipelines.stages.join.times import earliest_time, settled_times
from recprep.pipelines.stages.read.batches import for_users
from recprep.pipelines.stages.shuffle.runs import Run, RunWriter
from recprep.pipelines.stages.state.index import STATE, earlier_state
from recprep.transforms.core.sources import field_like
from recprep.transforms.core.views import without_views
from recprep.transforms.keyed.ageing import Ageing, current_values
from recprep.transforms.keyed.arrivals import changed_labels
from recprep.transforms.keyed.kept import erase
from recprep.transforms.keyed.measures import OWN, by_side
from recprep.transforms.keyed.records import (
    ARRIVAL,
    BEFORE_ALL,
    CAME_LATE,
    EARLIEST,
    KEPT_FOR_GOOD,
    KEPT_FOR_NOW,
    PLACE,
    POSITION,
    READ_TODAY,
    times_of,
    unpack_key,
)
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping, Side, key_column
from recprep.transforms.plan.joins.state import is_carried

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
        self._key_types = [column.type.dtype for _, column in grouping.sides[OWN].keys]
        self._lookups = [] if job.plan.scores else served_lookups(log, grouping)
        self._labels = [each for each in log.labels if each.measures[0] in grouping.measures]
        self._parquet: Any = None
        self._lost: set[Any] = set()
        """The keys that have lost a record to an erasure, and that `current` has not listed so far."""
        self.changed = Counter[str]()
        """By a label's key in the config, the written labels that late events would have changed."""
        self.served_before = served_before(job, log, grouping.refresh)

    @property
    def now(self) -> int:
        return current_time(self._job, self._log, self._grouping.refresh)

    @property
    def writes_current(self) -> bool:
        return bool(self._lookups)

    def erased(self, name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A side's records, before any row sees them, without those that the filters exclude."""
        side = self._grouping.sides[name]
        key = [(key_column(part), dtype) for part, dtype in zip(side.by, self._key_types, strict=True)]
        is_served = any(lookup.side == name for lookup in self._lookups)
        for records in batches:
            if side.dropped or side.blanked:
                records, lost = erase(records, side.dropped, side.blanked, key)
                self._lost.update(lost.unique().to_pylist() if is_served else ())
            yield records

    def keep(self, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        if not (side := self._grouping.sides[name]).state:
            return
        earliest = earliest_time(self._job, self._log) - max((each.within or 0 for each in self._labels), default=0)
        settled = None if self._log.name else settled_times(self._job).get("")
        if settled is not None:
            earliest = min(earliest, settled + 1)
        if refresh := self._grouping.refresh:
            earliest = refresh.cutoff(max(earliest, EARLIEST))
        ageing = Ageing(by_side(self._grouping.measures)[name], earliest)
        for records in ageing(self._as_kept(side, each, settled) for each in batches):
            self._writers[side.state].add(records)

    def _as_kept(self, side: Side, records: pa.RecordBatch, settled: int | None) -> pa.RecordBatch:
        """The next run sends some again: pending rows, and a table that it reads whole. Only `refresh` needs both."""
        carried = is_carried(self._job.plan.config, side.table or self._log.name)
        again, times = np.full(len(records), not carried), times_of(records) + EARLIEST
        if settled is not None and not side.table:
            again |= times > settled
        arrivals = np.where(again, KEPT_FOR_NOW, KEPT_FOR_GOOD)
        if carried and self.served_before is not None:
            arrivals += CAME_LATE * ((records[ARRIVAL].to_numpy() == READ_TODAY) & (times < self.served_before))
        records = records.set_column(
            records.schema.get_field_index(ARRIVAL), ARRIVAL, pa.array(arrivals.astype(np.uint8))
        )
        if PLACE in side.columns:
            places = pa.repeat(BEFORE_ALL, len(records))
            records = records.set_column(records.schema.get_field_index(PLACE), PLACE, places)
        return records if self._grouping.refresh or not again.any() else records.filter(~again)

    def keep_keys(self, records: pa.RecordBatch) -> None:
        """For `unique`: those of the rows that stay, as long as a repeat could come in time."""
        if (side := self._grouping.sides[OWN]).state:
            keys = self._as_kept(side, records.drop_columns(list(side.columns)), None)
            for recent in Ageing([], earliest_time(self._job, self._log))([keys]):
                self._writers[side.state].add(recent)

    def count_changed(self, sides: Mapping[str, pa.RecordBatch]) -> None:
        written = earlier_state(self._job).settled
        for label in (each for each in self._labels if each.key in written and self._grouping.sides[each.side].state):
            until = written[label.key if self._job.plan.waits_for else ""]
            self.changed[label.key] += changed_labels(label.measures[0], sides, until)

    def write_current(self, sides: Mapping[str, pa.RecordBatch]) -> None:
        fields = {name: field for each in self._lookups for name, field in each.fields.items()}
        measures = [measure for lookup in self._lookups for measure in lookup.measures]
        keys, answers = current_values(measures, sides, self.now)
        if self._lost:
            self._lost.difference_update(keys.filter(pc.is_in(keys, pa.array(self._lost, keys.type))).to_pylist())
        for batch in answers.batches(_BATCH_BYTES):
            values = {name: for_users(without_views(batch[name]), field) for name, field in fields.items()}
            table = pa.table(self._key_columns(keys.take(batch[POSITION])) | values)
            if not self._parquet:
                stream = self.enter_context(storage.create(self._current(f"part-{self._part}.parquet")))
                self._parquet = self.enter_context(pq.ParquetWriter(stream, table.schema))
            self._parquet.write_table(table)

    def finish(self) -> dict[str, list[Run]]:
        if self._lost:
            self._write_deleted()
        return {name: writer.finish() for name, writer in self._writers.items()}

    def _write_deleted(self) -> None:
        """A store must delete these keys. They may be the very ids that are erased, so the file has their digests."""
        is_number = self._key_types in (["int64"], ["bool"])
        parts = unpack_key(pa.array(self._lost, pa.int64() if is_number else pa.large_binary()), self._key_types)
        texts = [part.cast(pa.large_string()) if part.type != pa.large_binary() else part for part in parts]
        rows = zip(*(text.cast(pa.large_binary()).to_pylist() for text in texts), strict=True)
        digests = sorted(hashlib.sha256(b"\t".join(row)).hexdigest() for row in rows)
        storage.write(self._current(f"_deleted-{self._part}.txt"), "".join(f"{each}\n" for each in digests).encode())

    def _key_columns(self, keys: pa.Array) -> dict[str, pa.Array]:
        parts = zip(self._grouping.sides[OWN].keys, unpack_key(keys, self._key_types), strict=True)
        return {name: for_users(part, replace(field_like(key), clock=None)) for (name, key), part in parts}

    def _current(self, name: str) -> str:
        return storage.join(current_folder(self._job, self._lookups[0]), name)
