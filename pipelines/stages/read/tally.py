"""Row accounting. Counts travel as data, since Beam's metrics count a retried task twice."""

import json
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pydantic

from recprep.pipelines import storage
from recprep.pipelines.report.counts import Counts
from recprep.pipelines.report.joins import ConditionCounts, JoinCounts
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.schemas.errors import BadRow
from recprep.schemas.manifest import Rows, UnreadRest
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.rows import among_column
from recprep.transforms.rows.rectify import flipped_column


class Tally(pydantic.BaseModel):
    rows: Counter[str] = Counter()
    """The fields of `Rows` but `written`, which is taken from the shards so that the sum is a real check."""
    readable_rows: int = 0
    """The rows that `absent` is counted over: the run's own, unless they are bad."""
    staying: int = 0
    partly_pending: int = 0
    absent: Counter[str] = Counter()
    flipped: Counter[str] = Counter()
    rejected_by_reason: Counter[str] = Counter()
    first_reject: str | None = None
    unread: list[UnreadRest] = []
    observed: Counts = Counts()
    joins: JoinCounts = JoinCounts()
    conditions: ConditionCounts = ConditionCounts()

    def add(self, later: "Tally") -> None:
        for name in ("rows", "absent", "flipped", "rejected_by_reason"):
            getattr(self, name).update(getattr(later, name))
        self.readable_rows += later.readable_rows
        self.staying += later.staying
        self.partly_pending += later.partly_pending
        self.first_reject = self.first_reject or later.first_reject
        self.unread += later.unread
        self.observed.add(later.observed)
        self.joins.add(later.joins)
        self.conditions.add(later.conditions)

    def reject(self, chunk: Chunk, bad_rows: Mapping[int, BadRow]) -> str:
        """Counts a chunk's bad rows and damage, and returns their lines for `rejects/`."""
        origins, lines = chunk.origins, []
        self.rows["rejected"] += len(bad_rows)
        for row, bad in sorted(bad_rows.items()):
            self.rejected_by_reason[bad.reason] += 1
            self.first_reject = self.first_reject or bad.describe(origins.describe(row))
            place = {"file": origins.files[origins.file[row]].path, origins.unit: int(origins.place[row])}
            lines.append(place | {"reason": bad.reason, "feature": bad.feature, "detail": bad.detail})
        for rest in chunk.unread:
            self.unread.append(rest.model_copy(update={"path": storage.without_credentials(rest.path)}))
            self.first_reject = self.first_reject or str(rest)
            cause = {"reason": "unread rest", "detail": rest.reason, "estimated_rows": rest.estimated_rows}
            lines.append({"file": rest.path} | cause)
        return "".join(
            f"{json.dumps(line | {'file': storage.without_credentials(str(line['file']))})}\n" for line in lines
        )

    def count(self, checked: CheckedRows, log: Log | None) -> None:
        good, counts = checked.good(), np.bincount(checked.fates, minlength=len(Fate)).tolist()
        self.rows["resumed" if checked.resumed else "read"] += len(good)
        self.rows.update({fate.term: counts[fate] for fate in Fate if fate not in (Fate.WRITTEN, Fate.REJECTED)})
        self.staying += counts[Fate.WRITTEN]
        if checked.goes_on is not None and checked.plan.config.keep_state:
            self.partly_pending += int(np.count_nonzero(checked.goes_on & ~checked.has(Fate.PENDING)))
        if not checked.resumed:
            readable = ~checked.has(Fate.REJECTED)
            self.readable_rows += len(good) - counts[Fate.REJECTED]
            absent = checked.chunk.absent().items()
            self.absent.update({name: int(np.count_nonzero(rows & readable)) for name, rows in absent})
        if log:
            self.joins.count(log, checked)
        for task in checked.plan.config.tasks:
            if flipped_column(task) in checked.outputs:
                self.flipped[task] += int((good & checked.flag(flipped_column(task))).sum())
            if among_column(task) in checked.outputs:
                met = good & (checked.flag(among_column(task)) == 1)
                self.conditions.count(f"tasks.{task}.in", int(good.sum()), int(met.sum()))

    def totals(self, written: int) -> Rows:
        rows = Rows(**{name: self.rows[name] for name in Rows.model_fields} | {"written": written})
        if 2 * (rows.read + rows.resumed) != self.rows.total() + written:
            raise RuntimeError(f"rows went missing inside the job: {rows}")
        return rows
