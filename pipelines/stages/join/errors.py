"""The mistakes that show only when two logs meet."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.records import place_of
from recprep.pipelines.stages.join.times import time_text
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.schemas.errors import DataError
from recprep.transforms.core.program import Program
from recprep.transforms.keyed.extent import last_time
from recprep.transforms.keyed.grouped import RepeatedKey
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping, Side

_UNLIKE = 100
"""Units differ by a factor of 1,000, and no log starts a hundred times as late as another ends."""


@contextlib.contextmanager
def repeated_keys(job: Job, grouping: Grouping) -> Iterator[None]:
    try:
        yield
    except RepeatedKey as repeat:
        side = grouping.sides[repeat.args[0]]
        (first, key), (second, _) = (_find(job, side, position) for position in repeat.args[1:])
        raise DataError(
            f"The table {side.table!r} has {key} twice: in {first} and in {second}. A table without a `time` must "
            "have each key once; give it a `time` to join the latest earlier row, or a `filter`"
        ) from None


def _find(job: Job, side: Side, position: int) -> tuple[str, str]:
    """A row's place and key, in words."""
    (number, row), table = place_of(position), side.table or ""
    (unit,), log = islice(units_of_log(job, table), number, number + 1), job.plan.logs[table]
    for chunk in job.tables[table].source.read(unit.pieces):
        if row < len(chunk):
            read = chunk.load(
                [name for name in Program(side.key_columns).inputs if name in log.fields], np.array([row])
            )
            values = {name: column[0].as_py() for name, column in read.items()}
            texts = {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}
            return chunk.origins.describe(row), ", ".join(f"{name} {text!r}" for name, text in texts.items()) or "a key"
        row -= len(chunk)
    raise AssertionError(position)


def require_like_units(rows: Log, times: Sequence[int], table: Log, table_times: Sequence[int]) -> None:
    if (
        times
        and table_times
        and any(0 < last_time(a) * _UNLIKE < b[0] for a, b in ((times, table_times), (table_times, times)))
    ):
        raise DataError(
            f"The times are not in one unit: {rows.time!r} of {rows} runs {_span(times)}, but {table.time!r} of "
            f"{table} {_span(table_times)}. Declare both with `input_type: TIME` and the right `unit` (s, ms, us, ns)"
        )


def _span(times: Sequence[int]) -> str:
    return f"from {time_text(times[0])} to {time_text(times[-1])}"
