"""One pass that fits all the built-in statistics that do not depend on each other."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from recprep.pipelines.dataset import fit_files
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.earlier import REPLACED, earlier_fit, earlier_statistics
from recprep.pipelines.stages.fit.train_rows import fitted_units, train_rows
from recprep.pipelines.stages.join.results import table_group
from recprep.pipelines.stages.phase import Phase
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged, with_whole_keys
from recprep.pipelines.stages.shuffle.regroup import Group, Grouped, Part, Regroup
from recprep.pipelines.stages.shuffle.runs import Run, RunReader, RunWriter, write_run
from recprep.schemas.errors import DataError
from recprep.transforms.analyzers import ANALYZERS
from recprep.transforms.analyzers.base import Analyzer
from recprep.transforms.analyzers.vocabulary import Vocabulary
from recprep.transforms.core import arrow
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.keyed.kept import without_values
from recprep.transforms.keyed.records import KEY, unpack_key
from recprep.transforms.plan.joins.included import KEYS
from recprep.transforms.plan.passes import Analysis

_HELD_BYTES = 96 << 20
_PART_BYTES = 16 << 20
_REGION_UNITS = 100
_ENTRY = "entry"
"""The column that says whose summary a row is, by the entry's position in the pass."""


class Summaries(BaseModel):
    rows: int = 0
    runs: list[Run]


class Included(NamedTuple):
    """Some of the keys of the table that a vocabulary includes."""

    entry: int
    number: int
    keys: KeyRange


@beam.ptransform_fn
def FitPass(previous: beam.PCollection, job: Job, number: int) -> beam.PCollection:
    name = _name(number)
    return (
        previous
        | "Summarize"
        >> Phase(
            job, f"{name}-summaries", partial(_units, number), partial(_summarize, number), partial(_gather, number)
        )
        | "Merge" >> Regroup(job, f"{name}-summaries", name, _parts, partial(_merge, number), partial(_write, number))
    )


def _name(number: int) -> str:
    return f"pass-{number + 1}"


def _analyses(job: Job, number: int) -> dict[str, Analysis]:
    """Those that need the rows. The others keep an earlier dataset's statistics."""
    analyses, earlier = job.plan.passes[number], earlier_statistics(job)
    final = {
        entry for entry in analyses.keys() & earlier if ANALYZERS[analyses[entry].statistic].is_final(earlier[entry])
    }
    return {entry: each for entry, each in analyses.items() if entry not in final}


def _analyzers(job: Job, number: int, with_earlier: bool = True) -> list[Analyzer]:
    return [
        ANALYZERS[each.statistic](
            entry,
            each.options,
            each.dtype,
            earlier_fit(job, entry) if with_earlier else None,
            earlier_fit(job, entry, REPLACED) if with_earlier else None,
            [
                token if isinstance(token, bytes) else str(token).encode()
                for token in job.plan.erased_tokens.get(entry, ())
            ],
        )
        for entry, each in _analyses(job, number).items()
    ]


def _units(number: int, job: Job) -> Iterator[Unit | Included]:
    for at, entry in enumerate(_analyses(job, number)):
        if grouping := job.plan.included.get(entry):
            group = table_group(job, grouping, KEYS)
            ranges = group.ranges(math.ceil(group.bytes / _PART_BYTES)) if group.rows else ()
            yield from (Included(at, part, keys) for part, keys in enumerate(ranges))
    yield from fitted_units(job) if _analyses(job, number) else ()


def _include(number: int, job: Job, part: Included) -> Summaries:
    analyzer = _analyzers(job, number, False)[part.entry]
    assert isinstance(analyzer, Vocabulary)
    writer = RunWriter(job.path("summaries", _name(number), f"included-{part.entry}-{part.number:07}"))
    grouping = job.plan.included[analyzer.entry]
    for records in merged(table_group(job, grouping, KEYS).layers, part.keys):
        columns = [arrow.flat_values(records[name])[0] for name in grouping.sides[KEYS].columns]
        for tokens in columns or unpack_key(records[KEY], [analyzer.dtype]):
            analyzer.include(without_values(tokens, job.plan.erased_tokens.get(analyzer.entry, ())))
        writer.add(_of_entry(analyzer.summarize(0), part.entry))
    return Summaries(runs=writer.finish())


def _summarize(number: int, job: Job, unit: Unit | Included) -> Summaries:
    if isinstance(unit, Included):
        return _include(number, job, unit)
    program, untouched = job.shared(_name(number), lambda: _compile(job, number))
    fields = list({*(program.inputs if program else ()), *untouched.values()})
    writer, analyzers = RunWriter(job.path("summaries", _name(number), unit.name)), _analyzers(job, number, False)
    total, analyses = 0, _analyses(job, number)
    for count, stored in train_rows(job, unit, fields, f"fit {number + 1}" if number else "fit"):
        total, computed = total + count, Computed(program, stored).held() if program else {}
        for analyzer, (entry, analysis) in zip(analyzers, analyses.items(), strict=True):
            for name in _input_names(entry, analysis):
                analyzer.add(stored[untouched[name]] if name in untouched else computed[name])
        if sum(analyzer.held_bytes for analyzer in analyzers) >= _HELD_BYTES:
            _spill(writer, unit, ((n, each) for n, each in enumerate(analyzers) if each.held_bytes))
    _spill(writer, unit, enumerate(analyzers) if total else ())
    return Summaries(rows=total, runs=writer.finish())


def _spill(writer: RunWriter, unit: Unit, analyzers: Iterable[tuple[int, Analyzer]]) -> None:
    for entry, analyzer in analyzers:
        writer.add(_of_entry(analyzer.summarize(int(unit.name) // _REGION_UNITS), entry))


def _input_names(entry: str, analysis: Analysis) -> list[str]:
    return [f"{entry}/{number}" for number in range(len(analysis.columns))]


def _compile(job: Job, number: int) -> tuple[Program | None, dict[str, str]]:
    """The program of the statistics' inputs, and the fields of those that are counted just as they are read."""
    untouched, computed = {}, {}
    for entry, analysis in _analyses(job, number).items():
        for name, column in zip(_input_names(entry, analysis), analysis.columns, strict=True):
            if ANALYZERS[analysis.statistic].takes_nulls and source_of(column):
                untouched[name] = field_of(column).name
            else:
                computed[name] = column
    if not computed:
        return None, untouched
    return Program(computed, fit_files.read_fit(job.fit_folder)), untouched


def _gather(number: int, job: Job, results: Iterator[Summaries]) -> Grouped:
    rows, grouped = 0, Grouped()
    for result in results:
        rows += result.rows
        grouped.add_runs("summaries", result.runs)
    analyses = _analyses(job, number).items()
    need_rows = [entry for entry, each in analyses if not ANALYZERS[each.statistic].grows]
    if not rows and not (job.in_series and earlier_statistics(job).keys() >= {*need_rows}):
        raise DataError("The train split has no rows to fit features on; check the inputs, the filter and the splits")
    return grouped


def _parts(job: Job, group: Group) -> int:
    return math.ceil(group.bytes / _PART_BYTES)


def _merge(number: int, job: Job, part: Part) -> Summaries:
    analyzers, kept = _analyzers(job, number), dict[int, list[pa.RecordBatch]]()
    for batch in with_whole_keys(part.batches):
        for entry, rows in _by_entry(batch):
            kept.setdefault(entry, []).append(analyzers[entry].merge(rows))
    pruned = [_of_entry(analyzers[entry].prune(pa.concat_batches(kept[entry])), entry) for entry in sorted(kept)]
    path = job.path("summaries", _name(number), f"merged-{part.number:07}")
    return Summaries(runs=[write_run(path, pa.concat_batches(pruned))] if any(map(len, pruned)) else [])


def _write(number: int, job: Job, results: Iterator[Summaries]) -> None:
    listed = _analyzers(job, number)
    for block in (block for result in results for run in result.runs for block in RunReader(run).blocks()):
        for entry, rows in _by_entry(block):
            listed[entry].collect(rows)
    analyzers = {each.entry: each for each in listed}

    def fitted() -> Iterator[tuple[str, dict[str, Any], Any]]:
        for entry, analysis in job.plan.passes[number].items():
            found = analyzers[entry].finish() if entry in analyzers else earlier_fit(job, entry)
            assert found, "an entry is fitted or taken over"
            kept = ANALYZERS[analysis.statistic].kept or found.statistics
            yield entry, {name: found.statistics[name] for name in kept}, found.tokens

    fit_files.write_pass(job.fit_folder, _name(number), fitted())


def _of_entry(rows: pa.RecordBatch, entry: int) -> pa.RecordBatch:
    return rows.append_column(_ENTRY, pa.array(np.full(len(rows), entry, np.int32)))


def _by_entry(rows: pa.RecordBatch) -> Iterator[tuple[int, Any]]:
    if (np.diff(rows[_ENTRY].to_numpy()) < 0).any():
        rows = rows.take(pc.sort_indices(rows[_ENTRY]))
    entries, summary = rows[_ENTRY].to_numpy(), rows.drop_columns(_ENTRY)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(entries)) + 1).tolist(), len(rows)]):
        yield int(entries[start]), summary[start:stop]
