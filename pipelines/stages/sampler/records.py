"""The two groups of records that the sampler's tables are reduced from."""

import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.sampler.edges import Pairs
from recprep.pipelines.stages.sampler.tables import sampler_of
from recprep.pipelines.stages.shuffle.group import Grouped, groups_of
from recprep.pipelines.stages.shuffle.runs import RunWriter
from recprep.schemas.sampler import HARD

ITEM_RECORDS, PAIR_RECORDS = "items", "pairs"


class RecordWriter:
    """For one task. Items are sorted by their key, and pairs by their user's."""

    def __init__(self, job: Job, task: str) -> None:
        self._job = job
        self._writers = {group: RunWriter(job.path("sampler", group, task)) for group in (ITEM_RECORDS, PAIR_RECORDS)}

    def add_items(self, records: pa.RecordBatch) -> None:
        self._writers[ITEM_RECORDS].add(records)

    def add_pairs(self, pairs: Pairs) -> None:
        self._writers[PAIR_RECORDS].add(pairs.records(with_ranks=HARD in sampler_of(self._job).tables))

    def finish(self) -> Grouped:
        return Grouped(groups=groups_of({group: writer.finish() for group, writer in self._writers.items()}))
