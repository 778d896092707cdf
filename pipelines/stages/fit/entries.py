"""The entries of the fit that one pass has, and their analyzers."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.earlier import REPLACED, earlier_fit, earlier_statistics
from recprep.transforms.analyzers import ANALYZERS
from recprep.transforms.analyzers.base import Analyzer
from recprep.transforms.plan.passes import Analysis

ENTRY = "entry"
"""The column that says whose summary a row is, by the entry's position in the pass."""


def pass_name(number: int) -> str:
    return f"pass-{number + 1}"


def analyses_of(job: Job, number: int) -> dict[str, Analysis]:
    """Those that need the rows. The others keep an earlier dataset's statistics."""
    analyses, earlier = job.plan.passes[number], earlier_statistics(job)
    final = {
        entry for entry in analyses.keys() & earlier if ANALYZERS[analyses[entry].statistic].is_final(earlier[entry])
    }
    return {entry: each for entry, each in analyses.items() if entry not in final}


def analyzer_of(job: Job, entry: str, analysis: Analysis, with_earlier: bool = True) -> Analyzer:
    erased = job.plan.erased_tokens.get(entry, ())
    return ANALYZERS[analysis.statistic](
        entry,
        analysis.options,
        analysis.dtype,
        earlier_fit(job, entry) if with_earlier else None,
        earlier_fit(job, entry, REPLACED) if with_earlier else None,
        [token if isinstance(token, bytes) else str(token).encode() for token in erased],
    )


def analyzers_of(job: Job, number: int, with_earlier: bool = True) -> list[Analyzer]:
    return [analyzer_of(job, entry, each, with_earlier) for entry, each in analyses_of(job, number).items()]


def of_entry(rows: pa.RecordBatch, entry: int) -> pa.RecordBatch:
    return rows.append_column(ENTRY, pa.array(np.full(len(rows), entry, np.int32)))


def by_entry(rows: pa.RecordBatch) -> Iterator[tuple[int, Any]]:
    if (np.diff(rows[ENTRY].to_numpy()) < 0).any():
        rows = rows.take(pc.sort_indices(rows[ENTRY]))
    entries, summary = rows[ENTRY].to_numpy(), rows.drop_columns(ENTRY)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(entries)) + 1).tolist(), len(rows)]):
        yield int(entries[start]), summary[start:stop]
