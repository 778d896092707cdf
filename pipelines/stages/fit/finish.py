"""The end of a pass: from the merged summaries to the fit's files. Each file is finished by a task of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from recprep.pipelines.dataset import fit_files
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.earlier import earlier_fit, earlier_statistics
from recprep.pipelines.stages.fit.entries import ENTRY, analyses_of, analyzer_of, by_entry, of_entry, pass_name
from recprep.pipelines.stages.phase import Phase, Stage, result_of
from recprep.pipelines.stages.shuffle import group as groups
from recprep.pipelines.stages.shuffle import used_up
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.merge import KeyRange, unsorted
from recprep.pipelines.stages.shuffle.pages import Layer, count_layers
from recprep.pipelines.stages.shuffle.regroup import is_large_job, rounds_of
from recprep.pipelines.stages.shuffle.runs import write_run
from recprep.pipelines.stages.sums import Sum
from recprep.schemas.errors import DataError
from recprep.transforms.analyzers import ANALYZERS
from recprep.transforms.analyzers.base import Analyzer
from recprep.transforms.analyzers.vocabulary import Vocabulary, enough_of
from recprep.transforms.core.step import ORDER

_TOKENS_A_FILE = 1 << 20
_OWN_ORDER = "own order"
"""The rows are stored by entry, so their `ORDER` has this name meanwhile."""


class Candidates(Sum):
    """The merged summaries that may matter."""

    rows: Group = Group()
    new_tokens: dict[str, Counter[int]] = {}
    """For each vocabulary, what `Vocabulary.new_by_count` gives."""


class FilePlan(BaseModel):
    rows: Group
    least_counts: dict[str, int]
    """A new token that is rarer cannot get an id."""
    files: list[list[str]]
    """The entries of each."""


def finishing(job: Job, number: int) -> list[Stage]:
    """Only a very large job has so many candidates that they are thinned first."""
    name, rounds = pass_name(number), rounds_of(job)
    thinning = Phase(f"{name}-thinned", _bundles, _thin, Candidates, _thinned).given(number)
    writing = Phase(f"{name}-files", _files, _write, Sum, _check, is_light=not is_large_job(job)).given(number)
    return [[thinning], [writing]] if rounds > 1 else [[writing]]


def candidates_of(path: str, merged: Mapping[int, tuple[Analyzer, pa.RecordBatch]]) -> Candidates:
    """From the analyzer and the merged rows at each position in the pass."""
    result, parts = Candidates(), []
    for at, (analyzer, rows) in merged.items():
        parts.append(of_entry(pruned := analyzer.prune(rows), at))
        if isinstance(analyzer, Vocabulary):
            result.new_tokens[analyzer.entry] = analyzer.new_by_count(pruned)
    if any(map(len, parts)):
        rows = pa.concat_batches(parts).rename_columns({ORDER: _OWN_ORDER})
        result.rows = Group.of([write_run(path, rows.append_column(ORDER, rows[ENTRY].cast(pa.int64())))])
    return result


def plan_files(number: int, job: Job, total: Candidates) -> FilePlan:
    """The counts tell each vocabulary's size, so too many tokens are refused before any task holds them."""
    least_counts, sizes = {}, dict[str, int]()
    for entry, analysis in job.plan.passes[number].items():
        if entry in total.new_tokens:
            known = 0 if analysis.options.expire else earlier_statistics(job).get(entry, {}).get("tokens", 0)
            least_counts[entry], sizes[entry] = enough_of(total.new_tokens[entry], analysis.options, known)
    _require_room(job, sizes)
    files, held = list[list[str]](), 0
    for entry in job.plan.passes[number]:
        if not files or (held >= _TOKENS_A_FILE and sizes.get(entry)):
            files, held = [*files, []], 0
        files[-1].append(entry)
        held += sizes.get(entry, 0)
    return FilePlan(rows=total.rows, least_counts=least_counts, files=files)


def _require_room(job: Job, sizes: Mapping[str, int]) -> None:
    """`sizes` are those of a pass's vocabularies that are not in the fit's folder yet."""
    written = fit_files.read_statistics(job.fit_folder)
    tokens = {entry: found.get("tokens", 0) for entry, found in written.items()} | dict(sizes)
    if sum(tokens.values()) > fit_files.MAX_TOKENS:
        largest = max(tokens, key=tokens.__getitem__)
        raise DataError(
            f"The vocabularies have {sum(tokens.values()):,} tokens, and may have {fit_files.MAX_TOKENS:,}. The "
            f"largest is {largest!r}, with {tokens[largest]:,}; set its min_count or top_k"
        )


def _bundles(number: int, job: Job) -> Iterator[range]:
    ends = np.cumsum([0, *map(count_layers, result_of(job, pass_name(number)).rows.layers)])
    starts = np.unique(ends.searchsorted(np.append(np.arange(0, ends[-1], groups.FAN_IN), ends[-1]))).tolist()
    return map(range, starts, starts[1:])


def _thin(number: int, job: Job, bundle: range) -> Candidates:
    layers = result_of(job, pass_name(number)).rows.layers[bundle.start : bundle.stop]
    analyses, found = list(analyses_of(job, number).items()), dict[int, list[pa.RecordBatch]]()
    analyzers = [analyzer_of(job, *each) for each in analyses]
    for at, rows in _summaries(number, job, layers, dict(enumerate(analyzers))):
        found.setdefault(at, []).append(rows)
    path = job.path("summaries", pass_name(number), f"thinned-{bundle.start:07}")
    return candidates_of(path, {at: (analyzers[at], pa.concat_batches(found[at])) for at in sorted(found)})


def _thinned(number: int, job: Job, total: Candidates) -> Candidates:
    used_up.discard(job.attempt, f"{pass_name(number)}-thinned", result_of(job, pass_name(number)).rows.layers)
    return total


def _summaries(
    number: int, job: Job, layers: list[Layer], analyzers: Mapping[int, Analyzer]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows of the entries at some consecutive positions, without the tokens that are too rare."""
    least_counts = result_of(job, pass_name(number)).least_counts
    for blocks in unsorted(layers, KeyRange(min(analyzers), max(analyzers) + 1)) if analyzers else ():
        for block in filter(len, blocks):
            for at, rows in by_entry(block.drop_columns(ORDER).rename_columns({_OWN_ORDER: ORDER})):
                if isinstance(analyzer := analyzers[at], Vocabulary):
                    rows = analyzer.at_least(rows, least_counts[analyzer.entry])
                yield at, rows


def _files(number: int, job: Job) -> Iterator[tuple[int, list[str]]]:
    return enumerate(result_of(job, pass_name(number)).files)


def _layers(number: int, job: Job) -> list[Layer]:
    return result_of(job, f"{pass_name(number)}-thinned" if rounds_of(job) > 1 else pass_name(number)).rows.layers


def _write(number: int, job: Job, file: tuple[int, list[str]]) -> None:
    index, entries = file
    wanted = set(entries)
    analyses = enumerate(analyses_of(job, number).items())
    listed = {at: analyzer_of(job, entry, analysis) for at, (entry, analysis) in analyses if entry in wanted}
    for at, rows in _summaries(number, job, _layers(number, job), listed):
        listed[at].collect(rows)
    analyzers = {each.entry: each for each in listed.values()}

    def fitted() -> Iterator[tuple[str, dict[str, Any], Any]]:
        for entry in entries:
            found = analyzers[entry].finish() if entry in analyzers else earlier_fit(job, entry)
            assert found, "an entry is fitted or taken over"
            kept = ANALYZERS[job.plan.passes[number][entry].statistic].kept or found.statistics
            yield entry, {name: found.statistics[name] for name in kept}, found.tokens

    fit_files.write_pass(job.fit_folder, f"{pass_name(number)}-{index + 1}" if index else pass_name(number), fitted())


def _check(number: int, job: Job, _: Sum) -> None:
    """Tokens that may expire were left out of the first count."""
    _require_room(job, {})
    used_up.discard(job.attempt, f"{pass_name(number)}-files", _layers(number, job))
