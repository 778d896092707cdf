"""The job, from top to bottom, as the PTransforms that users have too. It does not grow with features or files."""

import os
import uuid
from typing import Any

import apache_beam as beam

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import locate
from recprep.pipelines.job import wiring
from recprep.pipelines.job.commit import Commit
from recprep.pipelines.job.config_file import ConfigSource
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.job.serving_files import export_ahead
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.job.staged import checking_staged
from recprep.pipelines.job.wiring import OpenJob
from recprep.pipelines.stages.fit import FitStatistics
from recprep.pipelines.stages.joined_batches import JoinedBatches
from recprep.pipelines.stages.phase import InTurn, Start, ending_together
from recprep.pipelines.stages.read.batches import read_batches
from recprep.pipelines.stages.sampler.stage import writing_sampler
from recprep.pipelines.stages.transform import TransformUnits
from recprep.pipelines.stages.write.shards import writing_shards
from recprep.schemas.errors import ConfigError

Folder = str | os.PathLike[str]


def build(
    pipeline: beam.Pipeline, job: OpenJob, output: str, overwrite: bool, accept: bool = False, rows: Any = None
) -> None:
    """The graph of `recprep run`. `rows` makes a PCollection to take the place of the inputs."""
    rows = rows(pipeline) if rows else pipeline | ReadRows(job)
    fit = rows | Fit(job) if job.job.fits else None
    examples = rows | Transform(job, fit)
    _ = examples | WriteDataset(job, output, fit, overwrite=overwrite, accept=accept)


class _Stage(beam.PTransform):
    def __init__(self, config: ConfigSource | OpenJob, *, section: str | None = None) -> None:
        super().__init__()
        self._config, self._section = config, section


class ReadRows(_Stage):
    """The config's inputs as `pyarrow.RecordBatch`es, with a column for each declared field and `recprep.origin`.

    Bad rows fail the job or are set aside, as in `recprep run`. That job fuses reading with the stages that follow, so
    there the elements only refer to pieces of files. With `continue_from`, a topic is read on from where that dataset's
    run stopped.
    """

    def __init__(
        self,
        config: ConfigSource | OpenJob,
        *,
        continue_from: Folder | None = None,
        rebuild: bool = False,
        section: str | None = None,
    ) -> None:
        super().__init__(config, section=section)
        self._earlier: dict[str, Any] = {"continue_from": continue_from, "rebuild": rebuild}

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        if isinstance(self._config, OpenJob):
            return start.pipeline | Start(self._config.job)
        spec = JobSpec.of(self._config, self._section, fits=False, **self._earlier)
        spec = spec.with_files(None, prunes=False)  # The user's transform may change a field that the filter reads.
        rows, accounts = read_batches(start.pipeline, spec.plan, spec.files, wiring.next_reader(start.pipeline))
        return wiring.marked(rows, accounts=accounts, spec=spec)


class Join(_Stage):
    """The rows with their joined fields and labels from events, as `pyarrow.RecordBatch`es, for a sink of your own.

    `Fit` and `Transform` join by themselves. Rows that are filtered, pending or bad are left out, and values are as
    they enter the chains. The sorted records go to a new folder below `work`, which you delete after the pipeline.
    """

    def __init__(self, config: ConfigSource, work: Folder, *, section: str | None = None) -> None:
        super().__init__(config, section=section)
        self._work = locate(work)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        job = OpenJob.of(self._config, self._section, fits=False)
        job.begin_in(storage.join(self._work, uuid.uuid4().hex))
        return job.read(rows) | "Batches" >> JoinedBatches(job.job)


class Fit(_Stage):
    """Fits the config's statistics and vocabularies on the train split. Its one element is for `Transform`."""

    def __init__(
        self,
        config: ConfigSource | OpenJob,
        *,
        continue_from: Folder | None = None,
        rebuild: bool = False,
        section: str | None = None,
    ) -> None:
        super().__init__(config, section=section)
        self._earlier: dict[str, Any] = {"continue_from": continue_from, "rebuild": rebuild}

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        job = OpenJob.of(self._config, self._section, **self._earlier)
        fitted = job.read(rows) | "Analyze" >> FitStatistics(job.job) if job.job.plan.entries else job.read(rows)
        return wiring.marked(fitted | "List files" >> beam.Map(wiring.list_fit, job.job), fit=(job, rows))


class Transform(_Stage):
    """Applies the row steps and the feature steps. Its one element refers to the examples, for `WriteDataset`.

    `fit` is what `Fit` gave, or the folder of an earlier dataset. A config that fits nothing needs none.
    """

    def __init__(
        self,
        config: ConfigSource | OpenJob,
        fit: beam.PCollection | Folder | None = None,
        *,
        section: str | None = None,
    ) -> None:
        super().__init__(config, section=section)
        self._fit = fit

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        job, fitted = wiring.with_fit(rows, self._config, self._section, self._fit)
        if job.job.exporter:
            fitted |= "Begin the export" >> beam.Map(export_ahead, job.job)
        return wiring.marked(fitted | "Apply steps" >> TransformUnits(job.job), examples=(job, self._fit))


class WriteDataset(_Stage):
    """Shuffles and writes the shards, then the serving graph, the report and, last, the manifest: its one element.

    The output folder is checked when this is applied. From then on the pipeline needs no living driver.
    """

    def __init__(
        self,
        config: ConfigSource | OpenJob,
        output: Folder,
        fit: beam.PCollection | Folder | None = None,
        *,
        overwrite: bool = False,
        accept: bool = False,
        section: str | None = None,
    ) -> None:
        super().__init__(config, section=section)
        self._output, self._fit, self._overwrite, self._accept = locate(output), fit, overwrite, accept

    def expand(self, examples: beam.PCollection) -> beam.PCollection:
        job, fit = wiring.mark_of(examples, "examples", "WriteDataset takes just what Transform gave")
        if not job.has_config(self._config, self._section) or self._fit not in (None, fit):
            raise ConfigError("WriteDataset: give it the same config and fit as the Transform before it")
        if not isinstance(self._config, OpenJob):
            folder = OutputFolder(self._output)
            with folder.claim(lambda: job.check_folder(folder, self._overwrite)):
                job.begin(folder, self._overwrite)
        stages = ending_together(writing_sampler(job.job), writing_shards(job.job), [checking_staged(job.job)])
        shards = examples | "Write shards" >> InTurn(job.job, stages)
        return shards | "Commit" >> Commit(job.job, self._output, self._overwrite, self._accept)
