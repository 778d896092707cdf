"""How the public PTransforms find each other. They share one job, though only the last knows its folder."""

import contextlib
import hashlib
import os
import shutil
import uuid
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import apache_beam as beam

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.lineage import descent, identity_of
from recprep.pipelines.job.config_file import ConfigSource, load_config
from recprep.pipelines.job.continuation import require_fit
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.job.repair import copy_given_ids
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.runners.job import Job, OpenTable
from recprep.pipelines.runners.user_modules import functions_in, imports_of
from recprep.pipelines.runners.versions import installed
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.files.listing import versions
from recprep.pipelines.stages.fit.earlier import EARLIER, REPLACED
from recprep.pipelines.stages.join.stage import joining
from recprep.pipelines.stages.phase import InTurn
from recprep.pipelines.stages.read.cuts import cutting
from recprep.pipelines.stages.read.incoming import StageRows
from recprep.pipelines.stages.read.units import write_listing
from recprep.pipelines.stages.seen_files import recording_files
from recprep.pipelines.stages.state.index import checking_state, write_earlier_state
from recprep.schemas.errors import ConfigError

_MARKS = "recprep_marks"


@dataclass(frozen=True, eq=False)
class OpenJob:
    """A job as the program that builds its graph holds it."""

    spec: JobSpec
    job: Job

    @classmethod
    def new(cls, spec: JobSpec, remote: bool = False) -> "OpenJob":
        plan, size = spec.plan, sum(file.size for file in spec.files)
        source = None
        if spec.files:
            source = open_source(plan.config.input, plan.source_fields, spec.files, plan.config.ignore_data_errors)
        provenance: dict[str, Any] = {"config": spec.record.config, "skipped_files": list(spec.skipped_files)}
        provenance["definitions"] = spec.record.definitions.model_dump(exclude_defaults=True)
        provenance["input_versions"] = versions(spec.files)
        provenance |= {"continues": spec.earlier.digests, "rebuilt": spec.earlier.rebuilds} if spec.earlier else {}
        tables = {}
        for name, files in spec.tables.items():
            log = plan.logs[name]
            provenance["input_versions"] |= versions(files, name)
            opened = open_source(log.table, log.fields, files, plan.config.ignore_data_errors)
            tables[name] = OpenTable(opened, sum(file.size for file in files))
        return cls(spec, Job(plan, source, size, spec.fits, provenance, remote, tables, dict(spec.dates)))

    @classmethod
    def of(cls, config: "ConfigSource | OpenJob", section: str | None, **options: Any) -> "OpenJob":
        if isinstance(config, OpenJob):
            return config
        return cls.new(JobSpec.of(config, section, from_files=False, **options).with_tables(None))

    def has_config(self, config: "ConfigSource | OpenJob", section: str | None) -> bool:
        if isinstance(config, OpenJob):
            return config is self
        return load_config(config, section, from_files=False).config == self.spec.given_config

    def fingerprint(self) -> str:
        """Equal for two runs only if the work of one is right for the other."""
        return hashlib.sha256(f"{installed()!r}{self.identity}".encode()).hexdigest()[:16]

    @cached_property
    def identity(self) -> str:
        """Equal for two runs of the same config on the same files. Rows from a PCollection never are the same."""
        spec = self.spec
        parts = [
            spec.plan.config.model_dump_json(),
            spec.plan.splits,
            spec.files_read_digest,
            [(each.code(), imports_of(each).sources) for each in functions_in(spec.plan)],
            spec.earlier and (identity_of(spec.earlier.folder).content, spec.earlier.rebuilds),
            spec.earlier and spec.earlier.manifest.model_dump_json(),
            spec.earlier_fit and spec.earlier_fit.manifest.fit_digest,
            spec.past and (spec.past.folder and identity_of(spec.past.folder).content,),
            spec.earlier_sampler and identity_of(spec.earlier_sampler.folder).content,
        ]
        digest = hashlib.sha256()
        for part in chain(parts, spec.files or [uuid.uuid4()]):
            digest.update(f"{part!r}\n".encode())
        return digest.hexdigest()[:16]

    def check_folder(self, folder: OutputFolder, overwrite: bool) -> None:
        if self.job.has_begun:
            raise ConfigError("WriteDataset: these rows are written already. For a second dataset, apply Fit again")
        if self.spec.earlier and os.path.realpath(self.spec.earlier.folder) == os.path.realpath(folder.folder):
            raise ConfigError("--continue-from: each run is a dataset of its own, so give this one another --output")
        folder.check_writable(overwrite)

    def begin(self, folder: OutputFolder, overwrite: bool) -> None:
        """Starts the job in a folder that has been claimed."""
        self.check_folder(folder, overwrite)
        if earlier := self.spec.earlier:
            self.job.provenance["descends_from"] = descent(folder.folder, earlier.folder, earlier.manifest)
        self.job.identity = self.identity
        self.begin_in(folder.work_folder(self.fingerprint()))
        copy_given_ids(self.spec, folder.folder, self.job.path(REPLACED))
        if self.spec.earlier:
            self.spec.earlier.copy_to(self.job.path(EARLIER))
        if state := self.spec.earlier.state if self.spec.earlier else self.spec.past:
            write_earlier_state(self.job, state)
        if self.spec.earlier_sampler:
            self.spec.earlier_sampler.give_to(self.job)
        if self.spec.earlier_fit:
            self.spec.earlier_fit.copy_fit(self.job.fit_folder)

    def begin_in(self, work: str) -> None:
        """All that a job which writes no dataset needs of `begin`."""
        self.job.begin(work)
        write_listing(self.job, self.spec.files)
        for name, files in self.spec.tables.items():
            write_listing(self.job, files, name)

    def read(self, rows: beam.PCollection) -> beam.PCollection:
        """One element, once the job's units are known and their joins are answered."""
        if not self.job.source:
            readers = [each for each in _upstream_marks(rows) if "accounts" in each]
            for each in readers:
                self._require_same_start(each["spec"])
                self.job.dates[None] = each["spec"].dates[None]
                self.job.provenance["skipped_files"] += each["spec"].skipped_files
                self.job.provenance["input_versions"] |= versions(each["spec"].files)
            rows |= "Take rows" >> StageRows(self.job, [beam.pvalue.AsIter(each["accounts"]) for each in readers])
        files, tables = self.spec.files, self.spec.tables.values()
        first = [cutting([files, *tables]), recording_files(files, tables)]
        if self.job.plan.config.keep_state:
            first.append(checking_state(self.job))
        return rows | "Read" >> InTurn(self.job, [first, *joining(self.job)])

    def _require_same_start(self, reader: JobSpec) -> None:
        """A file that is read again is noticed later, but a topic's messages are not."""
        topic = next((file for file in reader.files if file.source and not file.partition), None)
        job_after, reader_after = (each.earlier and each.earlier.manifest for each in (self.spec, reader))
        if topic and job_after and job_after != reader_after:
            raise ConfigError(
                "ReadRows: give it the same `continue_from` as the job, so that it reads its topic on from where "
                "that run stopped"
            )


def with_fit(rows: beam.PCollection, config: Any, section: str | None, fit: Any) -> tuple[OpenJob, beam.PCollection]:
    """The job that transforms `rows`, and one element once it has both them and its fit."""
    if not isinstance(fit, beam.PCollection):
        if not isinstance(fit, str | os.PathLike | None):
            raise ConfigError("Transform: `fit` is what Fit gave, or the folder of an earlier dataset")
        job = OpenJob.of(config, section, transform_from=fit)
        if job.job.fits and job.job.plan.entries:
            raise ConfigError(
                "Transform: the config has fitted features, so give it what Fit gave, or a dataset's folder"
            )
        return job, job.read(rows)
    fitter, fitted_rows = mark_of(fit, "fit", "Transform takes just what Fit gave")
    if fitted_rows is rows and fitter.has_config(config, section):
        return fitter, fit
    job = OpenJob.of(config, section, fits=False)
    require_fit(fitter.spec.record.definitions, job.spec.record.definitions, "Transform", "what Fit gave")
    return job, job.read(rows) | "Copy the fit" >> beam.Map(_copy_fit, job.job, beam.pvalue.AsSingleton(fit))


def list_fit(_: Any, job: Any) -> Any:
    """For each file of the fit: its name, and where it is before and after its own job's commit."""
    names = [file.path[len(job.fit_folder) + 1 :] for file in storage.walk(job.fit_folder)]
    final = storage.join(storage.parent(storage.parent(job.attempt.work)), fit_files.FIT_FOLDER)
    return [(name, storage.join(job.fit_folder, name), storage.join(final, name)) for name in names]


def _copy_fit(read: Any, job: Any, files: Any) -> Any:
    with job.attempt.task():
        for name, staged, final in files:
            with contextlib.ExitStack() as stack:
                try:
                    source = stack.enter_context(storage.open_read(staged))
                except FileNotFoundError:
                    source = stack.enter_context(storage.open_read(final))
                shutil.copyfileobj(source, stack.enter_context(storage.create(os.path.join(job.fit_folder, name))))
    return read


def next_reader(pipeline: beam.Pipeline) -> int:
    """A number for each `ReadRows` of a pipeline, in the order of their use."""
    return getattr(marked(pipeline, readers=getattr(pipeline, _MARKS, {}).get("readers", 0) + 1), _MARKS)["readers"]


def marked(collection: Any, **marks: Any) -> Any:
    setattr(collection, _MARKS, marks)
    return collection


def mark_of(collection: beam.PCollection, name: str, rule: str) -> Any:
    if name not in (marks := getattr(collection, _MARKS, {})):
        raise ConfigError(
            f"{rule}. Put your own transforms before Fit, where the accounting and serving allow for them"
        )
    return marks[name]


def _upstream_marks(rows: beam.PCollection) -> list[dict[str, Any]]:
    found, waiting = {}, [rows]
    while waiting:
        if id(each := waiting.pop()) not in found and isinstance(each, beam.PCollection):
            found[id(each)] = getattr(each, _MARKS, {})
            waiting += each.producer.inputs if each.producer else ()
    return list(found.values())
