"""How each join went: how many rows it matched, how long its histories are, and how soon a label's events come."""

from collections import Counter

import numpy as np
import pydantic

from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import JoinFigures
from recprep.schemas.times import parse_duration
from recprep.transforms.core import arrow
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.lookups import Lookup
from recprep.transforms.rows.events import LATE, UNSEEN

_FEWEST_ROWS, _FEWEST_TIMED_ROWS = 100, 10_000
_LENGTHS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
_WAITS = ("1s", "10s", "1m", "5m", "15m", "30m", "1h", "3h", "6h", "12h", "1d", "3d", "7d", "14d", "30d")
_WAIT_SECONDS = [parse_duration(text) / 1000 for text in _WAITS]


class JoinCounts(pydantic.BaseModel):
    """Counted over the run's own rows that aggregates see, by each join's key in the config."""

    rows: Counter[str] = Counter()
    matched: Counter[str] = Counter()
    lengths: dict[str, Counter[int]] = {}
    """By a join's key and field, then by a length: the rows whose list is at least that long."""
    waits: dict[str, Counter[str]] = {}
    """Then by a duration: the rows whose first event came sooner. Under "" are all that have one."""
    late: int = 0
    complete_until: dict[str, str] = {}
    changed: dict[str, int] = {}
    as_of: dict[str, str] = {}

    def add(self, later: "JoinCounts") -> None:
        self.late += later.late
        self.rows.update(later.rows)
        self.matched.update(later.matched)
        for name in ("lengths", "waits"):
            for key, counts in getattr(later, name).items():
                getattr(self, name).setdefault(key, Counter()).update(counts)

    def count(self, log: Log, checked: CheckedRows) -> None:
        if checked.resumed:
            return
        seen = ~(checked.flag(UNSEEN) | checked.has(Fate.DUPLICATES, Fate.REJECTED))
        self.late += int(np.count_nonzero(seen & checked.flag(LATE)))
        assert isinstance(checked.chunk, JoinedChunk)
        joined = checked.chunk.joined
        if not seen.all():
            rows = np.flatnonzero(seen)
            joined = {name: column.take(rows) for name, column in joined.items()}
        for lookup in (each for each in log.lookups if each.matched in joined):
            self.rows[lookup.key] += len(joined[lookup.matched])
            self.matched[lookup.key] += joined[lookup.matched].decoded().true_count
            for measure in lookup.measures:
                column = joined[measure.name]
                if measure.op == "last" and measure.length:
                    found = np.bincount(column.spread(arrow.numbers(column.values.sizes)))
                    counts = {length: int(found[length:].sum()) for length in _steps(measure.length)}
                    self.lengths.setdefault(f"{lookup.key}/{measure.name}", Counter()).update(counts)
                elif measure.name == lookup.wait:
                    seconds = np.sort(column.decoded().drop_null().to_numpy())
                    waits = dict(zip(_WAITS, seconds.searchsorted(_WAIT_SECONDS).tolist(), strict=True))
                    self.waits.setdefault(lookup.key, Counter()).update(waits | {"": len(seconds)})

    def require_matches(self, lookup: Lookup, keeps_state: bool) -> None:
        """One run of a series may be too short for a match, above all for one with an earlier event."""
        needs_past = lookup.refresh or lookup.measures[0].delay or any(is_joined(key) for key, _ in lookup.keys)
        if keeps_state and (needs_past or lookup.group):
            return
        fewest = (_FEWEST_TIMED_ROWS if lookup.timed else _FEWEST_ROWS) if keeps_state else 1
        if (rows := self.rows[lookup.key]) >= fewest and not self.matched[lookup.key]:
            other = f"the table {lookup.table!r}" if lookup.table else "the earlier rows"
            times = ", and that their times and the window overlap" if lookup.timed else ""
            if lookup.timed and not lookup.table:
                times += (
                    ". If all the rows of a key share one instant, as when the `time` is a date, none is earlier: "
                    "name a finer `time`, or set `ties: ordered` if the files are in order"
                )
            if lookup.group:
                times += ". With `groups`, a row sees only what came before its whole group"
            raise DataError(
                f"{lookup.key}: none of the {rows:,} rows finds a match in {other} by {', '.join(lookup.by)}. Check "
                f"that both sides write the key alike{times}"
            )

    def figures(self, lookup: Lookup) -> JoinFigures:
        lists = (measure for measure in lookup.measures if measure.op == "last" and measure.length)
        waits = self.waits.get(lookup.key, Counter())
        shown = [text for before, text in zip(["0s", *_WAITS], _WAITS, strict=False) if waits[before] < waits[""]]
        return JoinFigures(
            table=lookup.table,
            by=list(lookup.by),
            rows=self.rows[lookup.key],
            matched=self.matched[lookup.key],
            lengths={each.name: dict(self.lengths.get(f"{lookup.key}/{each.name}", {})) for each in lists},
            complete_until=self.complete_until.get(lookup.key),
            changed_by_late_events=self.changed.get(lookup.key, 0),
            as_of=self.as_of.get(lookup.key),
            with_event=waits.get(""),
            event_within={text: waits[text] for text in shown},
        )


class ConditionCounts(pydantic.BaseModel):
    """How many rows each `where` and each label's `in` was tried on, and how many met it, by its key in the config."""

    tried: Counter[str] = Counter()
    met: Counter[str] = Counter()

    def count(self, key: str, tried: int, met: int) -> None:
        self.tried[key] += tried
        self.met[key] += met

    def add(self, later: "ConditionCounts") -> None:
        self.tried.update(later.tried)
        self.met.update(later.met)

    def require_met(self, in_series: bool) -> None:
        """One run of a series may be too short for a rare event."""
        for key, tried in self.tried.items():
            if tried >= (_FEWEST_TIMED_ROWS if in_series else 1) and not self.met[key]:
                raise DataError(
                    f"{key}: none of the {tried:,} rows meets this. Check that the config writes the values as the "
                    "files do, in the same letter case"
                )


def _steps(longest: int) -> list[int]:
    return [*(length for length in _LENGTHS if length < longest), longest]
