"""One pass that fits all the built-in statistics that do not depend on each other."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from recprep.pipelines.dataset import fit_files
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.earlier import earlier_statistics
from recprep.pipelines.stages.fit.entries import analyses_of, analyzers_of, by_entry, of_entry, pass_name
from recprep.pipelines.stages.fit.finish import Candidates, candidates_of, finishing, plan_files
from recprep.pipelines.stages.fit.train_rows import fitted_units, train_rows
from recprep.pipelines.stages.join.results import table_group
from recprep.pipelines.stages.phase import Phase, Stage
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.shuffle.group import Group, Grouped
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged, with_whole_keys
from recprep.pipelines.stages.shuffle.regroup import Part, count_parts, regrouping
from recprep.pipelines.stages.shuffle.runs import RunWriter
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


class Summaries(Grouped):
    rows: int = 0


class Included(NamedTuple):
    """Some of the keys of the table that a vocabulary includes."""

    entry: int
    number: int
    keys: KeyRange


def fitting_pass(job: Job, number: int) -> list[Stage]:
    name, summaries = pass_name(number), f"{pass_name(number)}-summaries"
    return [
        [Phase(summaries, _units, _summarize, Summaries, _gather).given(number)],
        *regrouping(job, summaries, name, _parts, partial(_merge, number), Candidates, partial(plan_files, number)),
        *finishing(job, number),
    ]


def _units(number: int, job: Job) -> Iterator[Unit | Included]:
    for at, entry in enumerate(analyses_of(job, number)):
        if grouping := job.plan.included.get(entry):
            group = table_group(job, grouping, KEYS)
            ranges = group.ranges(math.ceil(group.bytes / _PART_BYTES)) if group.rows else ()
            yield from (Included(at, part, keys) for part, keys in enumerate(ranges))
    yield from fitted_units(job) if analyses_of(job, number) else ()


def _include(number: int, job: Job, part: Included) -> Summaries:
    analyzer = analyzers_of(job, number, False)[part.entry]
    assert isinstance(analyzer, Vocabulary)
    writer = RunWriter(job.path("summaries", pass_name(number), f"included-{part.entry}-{part.number:07}"))
    grouping = job.plan.included[analyzer.entry]
    for records in merged(table_group(job, grouping, KEYS).layers, part.keys):
        columns = [arrow.flat_values(records[name])[0] for name in grouping.sides[KEYS].columns]
        for tokens in columns or unpack_key(records[KEY], [analyzer.dtype]):
            analyzer.include(without_values(tokens, job.plan.erased_tokens.get(analyzer.entry, ())))
        writer.add(of_entry(analyzer.summarize(0), part.entry))
    return Summaries(groups={"summaries": Group.of(writer.finish())})


def _summarize(number: int, job: Job, unit: Unit | Included) -> Summaries:
    if isinstance(unit, Included):
        return _include(number, job, unit)
    program, untouched = job.shared(pass_name(number), lambda: _compile(job, number))
    fields = list({*(program.inputs if program else ()), *untouched.values()})
    writer, analyzers = RunWriter(job.path("summaries", pass_name(number), unit.name)), analyzers_of(job, number, False)
    total, analyses = 0, analyses_of(job, number)
    for count, stored in train_rows(job, unit, fields, f"fit {number + 1}" if number else "fit"):
        total, computed = total + count, Computed(program, stored).held() if program else {}
        for analyzer, (entry, analysis) in zip(analyzers, analyses.items(), strict=True):
            for name in _input_names(entry, analysis):
                analyzer.add(stored[untouched[name]] if name in untouched else computed[name])
        if sum(analyzer.held_bytes for analyzer in analyzers) >= _HELD_BYTES:
            _spill(writer, unit, ((n, each) for n, each in enumerate(analyzers) if each.held_bytes))
    _spill(writer, unit, enumerate(analyzers) if total else ())
    return Summaries(rows=total, groups={"summaries": Group.of(writer.finish())})


def _spill(writer: RunWriter, unit: Unit, analyzers: Iterable[tuple[int, Analyzer]]) -> None:
    for entry, analyzer in analyzers:
        writer.add(of_entry(analyzer.summarize(int(unit.name) // _REGION_UNITS), entry))


def _input_names(entry: str, analysis: Analysis) -> list[str]:
    return [f"{entry}/{number}" for number in range(len(analysis.columns))]


def _compile(job: Job, number: int) -> tuple[Program | None, dict[str, str]]:
    """The program of the statistics' inputs, and the fields of those that are counted just as they are read."""
    untouched, computed = {}, {}
    for entry, analysis in analyses_of(job, number).items():
        for name, column in zip(_input_names(entry, analysis), analysis.columns, strict=True):
            if ANALYZERS[analysis.statistic].takes_nulls and source_of(column):
                untouched[name] = field_of(column).name
            else:
                computed[name] = column
    if not computed:
        return None, untouched
    return Program(computed, fit_files.read_fit(job.fit_folder)), untouched


def _gather(number: int, job: Job, total: Summaries) -> Grouped:
    analyses = analyses_of(job, number).items()
    need_rows = [entry for entry, each in analyses if not ANALYZERS[each.statistic].grows]
    if not total.rows and not (job.in_series and earlier_statistics(job).keys() >= {*need_rows}):
        steps = "the filter, `k_core`" if job.plan.config.preprocess.k_core else "the filter"
        raise DataError(f"The train split has no rows to fit features on; check the inputs, {steps} and the splits")
    return Grouped(groups=total.groups)


def _parts(job: Job, group: Group) -> int:
    return count_parts(group.bytes, _PART_BYTES)


def _merge(number: int, job: Job, part: Part) -> Candidates:
    analyzers, kept = analyzers_of(job, number), dict[int, list[pa.RecordBatch]]()
    for batch in with_whole_keys(part.batches):
        for entry, rows in by_entry(batch):
            kept.setdefault(entry, []).append(analyzers[entry].merge(rows))
    path = job.path("summaries", pass_name(number), f"merged-{part.number:07}")
    return candidates_of(path, {at: (analyzers[at], pa.concat_batches(kept[at])) for at in sorted(kept)})
