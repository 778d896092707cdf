"""One pass that fits all the built-in statistics that do not depend on each other."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from recprep.pipelines import fit_files
from recprep.pipelines.job.context import Job
from recprep.pipelines.job.fitting import tokens
from recprep.pipelines.job.fitting.numbers import Moments, Quantiles
from recprep.pipelines.job.regroup import Regroup
from recprep.pipelines.job.rows import judge_rows
from recprep.pipelines.job.units import Unit
from recprep.schemas.errors import DataError
from recprep.transforms import arrow
from recprep.transforms.lazy import tf
from recprep.transforms.traced import TracedProgram

Summaries = tuple[int, dict[str, Any]]
"""The number of train rows, and a `Moments` or `Quantiles` for each numeric entry."""


def pass_name(number: int) -> str:
    return f"pass-{number + 1}"


@beam.ptransform_fn
def FitPass(units: beam.PCollection, job: Job, number: int, earlier: Any) -> beam.PCollection:
    vocabularies = _vocabularies(job, number)
    outputs = units | "Summarize" >> beam.ParDo(_Summarize(job, number), earlier).with_outputs("counts", main="numbers")
    # Two levels, each in the order of the input, so that the sums never depend on the workers.
    numbers = (
        outputs.numbers
        | beam.MapTuple(lambda unit, found: (unit[:5], (unit, found))).with_output_types(tuple[str, object])
        | beam.GroupByKey()
        | "Merge numbers" >> beam.MapTuple(lambda key, found: (key, _merge(found)))
    )
    kept = outputs.counts | "Sum counts" >> Regroup(
        job, tokens.range_count, partial(tokens.sum_counts, job, vocabularies)
    )
    sides = map(beam.pvalue.AsIter, (numbers, kept))
    return units.pipeline | beam.Impulse() | "Write" >> beam.Map(_write, job, number, *sides)


def _vocabularies(job: Job, number: int) -> tokens.Vocabularies:
    return {entry: each for entry, each in job.plan.passes[number].items() if each.statistic == "vocabulary"}


class _Summarize(beam.DoFn):
    """Token counts do not depend on order, so they are gathered over a whole bundle."""

    def __init__(self, job: Job, number: int) -> None:
        self._job, self._number = job, number

    def start_bundle(self) -> None:
        self._counter = tokens.TokenCounter(self._job, _vocabularies(self._job, self._number))

    def process(self, unit: Unit, _earlier: Any) -> Iterator[tuple[str, Summaries]]:
        job, analyses, name = self._job, self._job.plan.passes[self._number], pass_name(self._number)
        with job.working():
            program, untouched = job.shared(name, self._compile)
            fields = list({*program.inputs, *untouched.values()}) if program else list(set(untouched.values()))
            count, summaries = 0, dict[str, Any]()
            for judged in judge_rows(job, unit, f"fit {self._number + 1}" if self._number else "fit"):
                if not len(rows := judged.train_rows()):
                    continue
                count, stored = count + len(rows), judged.chunk.load(fields, rows)
                computed = program(stored)[0] if program else {}
                for entry, analysis in analyses.items():
                    for column in analysis.columns:
                        if analysis.statistic == "vocabulary":
                            whole = (
                                stored[untouched[column]] if column in untouched else arrow.to_column(computed[column])
                            )
                            self._counter.add(entry, whole.flatten() if whole.type.num_fields else whole)
                            continue
                        tensor = computed[column]
                        values = arrow.to_numpy(
                            tensor.values[:, None] if isinstance(tensor, tf.RaggedTensor) else tensor
                        )
                        if entry not in summaries:
                            width, moments = values.shape[1], analysis.statistic == "moments"
                            summaries[entry] = (
                                Moments(width) if moments else Quantiles(width, analysis.options.quantiles)
                            )
                        summaries[entry].add(values)
        yield unit.name, (count, summaries)

    def finish_bundle(self) -> Iterator[Any]:
        with self._job.working():
            found = self._counter.finish()
        for run in found:
            yield beam.pvalue.TaggedOutput("counts", GlobalWindows.windowed_value(("tokens", run)))

    def _compile(self) -> tuple[TracedProgram | None, dict[str, str]]:
        """The steps up to the statistics' inputs. Tokens that no step touches are counted as they are read."""
        plan, analyses = (
            self._job.plan.fitted(fit_files.read_fit(self._job.fit_folder)),
            self._job.plan.passes[self._number],
        )
        numeric = {column for each in analyses.values() if each.statistic != "vocabulary" for column in each.columns}
        columns = dict.fromkeys(column for each in analyses.values() for column in each.columns)
        uses = plan.link_inputs(columns).uses()
        untouched = {use: field for field, use in uses if isinstance(use, str) and use not in numeric}
        rest = [column for column in columns if column not in untouched]
        return TracedProgram(plan.link_inputs(rest), plan.used_lengths) if rest else None, untouched


def _merge(named: Iterable[tuple[str, Summaries]]) -> Summaries:
    total, merged = 0, dict[str, Any]()
    for _, (count, summaries) in sorted(named, key=lambda pair: pair[0]):
        total += count
        for entry, summary in summaries.items():
            if merged.setdefault(entry, summary) is not summary:
                merged[entry].merge(summary)
    return total, merged


def _write(_: bytes, job: Job, number: int, numbers: Iterable[tuple[str, Summaries]], kept: Iterable[str]) -> int:
    with job.working():
        rows, summaries = _merge(numbers)
        if not rows:
            raise DataError(
                "The train split has no rows to fit features on; check the inputs, the filter and the splits"
            )
        statistics = {entry: summary.result() for entry, summary in summaries.items()}
        statistics |= tokens.write_vocabularies(job, pass_name(number), _vocabularies(job, number), kept)
        fit_files.write_statistics(job.fit_folder, pass_name(number), job.plan, statistics)
    return number
