"""The pipeline's last tasks: check the counts, export the graphs and check them, write the report, and commit."""

import contextlib
import importlib.metadata
import posixpath
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.checksums import checksums_of, write_checksums
from recprep.pipelines.dataset.lineage import IDENTITY, Identity, content_digest
from recprep.pipelines.job.expectations import missed_expectations
from recprep.pipelines.job.output_folder import OutputFolder, Share
from recprep.pipelines.job.serving_files import checked_rows, write_serving_files
from recprep.pipelines.job.staged import staged_checksums
from recprep.pipelines.job.state import write_state
from recprep.pipelines.report.compose import Stages, gather_sample, write_report
from recprep.pipelines.report.document import REPORT_HTML, REPORT_JSON
from recprep.pipelines.report.features import out_of_vocabulary
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.report.tasks import calibrations
from recprep.pipelines.runners.attempt import Attempt
from recprep.pipelines.runners.failures import JobFailed
from recprep.pipelines.runners.job import STAGED_RECORDS, Job
from recprep.pipelines.serving.cuts import check_cuts
from recprep.pipelines.stages.fit.earlier import USUAL
from recprep.pipelines.stages.join.coverage import days_read, span_read
from recprep.pipelines.stages.join.results import join_figures
from recprep.pipelines.stages.phase import PAGES, result_of
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.verdict import usual_run
from recprep.pipelines.stages.shuffle import used_up
from recprep.pipelines.stages.shuffle.regroup import is_large_job
from recprep.pipelines.stages.transform import TRANSFORM
from recprep.pipelines.stages.write.shards import SHARDS
from recprep.pipelines.stages.write.sinks import order_of
from recprep.schemas.errors import Unexpected
from recprep.schemas.manifest import Covered, Manifest, Shard, Split, VocabularyUse
from recprep.schemas.output import ReaderDefaults
from recprep.transforms.analyzers.id_ledger import free_ids
from recprep.transforms.plan.definitions import vocabulary_columns

_KEYED = tuple[int, object]


@beam.ptransform_fn
def Commit(shards: beam.PCollection, job: Job, output: str, overwrite: bool, accept: bool) -> beam.PCollection:
    """Its one element is the manifest. The runner keeps that from task to task, so a retry can recognise it.

    A bucket moves a file by copying it, so there the workers share a large job's moves and deletions.
    """
    prepared = shards | "Export and report" >> beam.Map(_prepare, job, output, accept).with_output_types(_KEYED)
    if is_large_job(job) and not storage.is_local(output):
        prepared = (
            prepared
            | "Wait for the report" >> beam.GroupByKey()
            | "Begin" >> beam.FlatMap(_begin, output, overwrite, job.lanes).with_output_types(_KEYED)
            | "Spread" >> beam.GroupByKey()
            | "Move shares" >> beam.FlatMap(_do_shares, output).with_output_types(_KEYED)
        )
    return prepared | "Wait" >> beam.GroupByKey() | "Move into place" >> beam.Map(_commit, output, overwrite)


class _Chore(NamedTuple):
    attempt: Attempt
    share: Share = ()
    deletion: used_up.Deletion | None = None


def _prepare(_: Any, job: Any, output: Any, accept: Any) -> Any:
    attempt = job.attempt
    with attempt.task(last=True):
        folder = OutputFolder(output, attempt.require_running)
        begun = folder.begun_commit()
        manifest, moves = (begun, {}) if begun else _stage_dataset(job)
        if manifest.accepted and not (accept or begun):
            report = folder.show_report({name: moves[name] for name in (REPORT_JSON, REPORT_HTML)})
            raise Unexpected(
                "The run is not as expected, so nothing was committed:\n"
                + "".join(f"  {miss}\n" for miss in manifest.accepted)
                + f"See {report}. To commit it all the same, repeat the command with --accept (accept=True)"
            )
    job.release()
    return 0, (attempt, manifest, moves)


def _begin(waited: Any, output: Any, overwrite: Any, keys: Any) -> Any:
    prepared = attempt, manifest, moves = next(iter(waited[1]))
    folder, chores = OutputFolder(output, attempt.require_running), list[_Chore]()
    with contextlib.suppress(JobFailed), attempt.task(last=True):  # The last task tells whether the job has ended well.
        if not folder.begun_commit():
            folder.check_writable(overwrite)
        shares = folder.begin_commit(posixpath.basename(attempt.work), moves, manifest)
        chores += [_Chore(attempt, share) for share in shares]
        deletions = used_up.at_the_end(attempt, STAGED_RECORDS, PAGES)
        chores += [_Chore(attempt, deletion=each) for each in deletions]
    for number, each in enumerate([prepared, *chores]):
        yield keys[number % len(keys)] if keys else number, each


def _do_shares(assigned: Any, output: Any) -> Any:
    for each in assigned[1]:
        if not isinstance(each, _Chore):
            yield 0, each
            continue
        with contextlib.suppress(JobFailed), each.attempt.task(last=True):
            OutputFolder(output, each.attempt.require_running).do_share(each.share)
            used_up.delete(each.attempt, each.deletion or [])


def _commit(prepared: Any, output: Any, overwrite: Any) -> Any:
    """Only the attempt that holds the folder can commit. A retry finishes what it began, or finds it done."""
    attempt, manifest, moves = next(iter(prepared[1]))
    folder = OutputFolder(output, attempt.require_running)
    try:
        with attempt.task(last=True):
            if finished := folder.finish_interrupted_commit():
                return finished[1]
            folder.check_writable(overwrite)
            folder.commit(posixpath.basename(attempt.work), moves, manifest)
    except JobFailed:
        if not folder.holds(manifest):
            raise
    return manifest


def _stage_dataset(job: Job) -> tuple[Manifest, dict[str, str]]:
    """Returns the manifest, and where each file that it names is now."""
    if job.plan.config.keep_state and not job.plan.scores:
        write_state(job, result_of(job, TRANSFORM).pending)
    staged = _files(job.staged())
    checksums = staged_checksums(job, staged)
    plan, tally = job.fitted_plan(), result_of(job, TRANSFORM).tally
    stages = Stages(job.began, tally.observed, fitted=job.fits and bool(plan.entries))
    sample = gather_sample(tally.observed)
    if sample:
        check_cuts(plan, sample)
    splits, shards = _name_shards(job, result_of(job, SHARDS).shards)
    manifest = _manifest(job, tally, splits)
    # No two SavedModels are the same, so a runner's spare copy of this task must not write over this one's files.
    own = job.path("commits", uuid.uuid4().hex)
    checked = sample and checked_rows(job, sample)
    manifest = write_serving_files(job, own, manifest, checked, stages)
    identity = Identity(content=content_digest(manifest, checksums), job=job.identity)
    storage.write(storage.join(own, IDENTITY), identity.model_dump_json().encode())
    if (usual := usual_run(job)) and not all(each.days for each in manifest.covered.values()):
        storage.write(storage.join(own, USUAL), usual.model_dump_json().encode())
    write_checksums(own, checksums | checksums_of(_files(own)))
    stages.end("check parity")
    manifest = manifest.model_copy(update={"vocabularies": _vocabularies(job, sample)})
    manifest = manifest.model_copy(update={"accepted": missed_expectations(job, manifest, tally, sample)})
    write_report(own, plan, manifest, tally.observed, sample, len(checked or ()), stages)
    files = staged | _files(own)
    manifest = manifest.model_copy(update={"files": sorted(files)})
    return Manifest.model_validate_json(manifest.model_dump_json()), files | shards


def _files(*folders: str) -> dict[str, str]:
    """By their names in the dataset."""
    found = {file.path[len(folder) + 1 :]: file.path for folder in folders for file in storage.walk(folder)}
    return {name: path for name, path in sorted(found.items()) if "/." not in f"/{name}"}


def _vocabularies(job: Job, sample: Sample | None) -> dict[str, VocabularyUse]:
    plan, found = job.fitted_plan(), {}
    analyses = {entry: analysis for each in plan.passes for entry, analysis in each.items()}
    outputs = {*plan.feature_names, *plan.config.tasks}
    for name, column in vocabulary_columns(plan).items():
        if name in outputs and column.entry and (column.operation.statistic or name in plan.config.tasks):
            statistics = plan.features.fit.statistics[column.entry]
            shares = out_of_vocabulary(plan, name, sample) if sample else None
            found[name] = VocabularyUse(
                tokens=statistics["tokens"],
                new=statistics.get("new") if job.fits else None,
                full=not free_ids(statistics, analyses[column.entry].options),
                out_of_vocabulary=max((shares or {}).values(), default=None),
                reused=statistics.get("reused", 0),
            )
    return found


def _name_shards(job: Job, written: Mapping[str, Sequence[Shard]]) -> tuple[dict[str, Split], dict[str, str]]:
    """The splits, and where each shard is now."""
    config, splits, moves = job.plan.config, {}, {}
    for split in job.plan.splits:
        shards = []
        for number, shard in enumerate(written[split]):
            # With the checksum in its name, a reader of the old dataset cannot open a new shard by mistake.
            name = f"{split}/part-{number:05}-{shard.crc32c:08x}{config.output.suffix}"
            moves[name] = shard.path
            shards.append(shard.model_copy(update={"path": name}))
        if shards or not config.input.time_windows:
            rows = sum(shard.rows for shard in shards)
            splits[split] = Split(rows=rows, shards=shards, order=order_of(config, split))
    return splits, moves


def _covered(job: Job, name: str | None) -> Covered:
    missing = list(job.dates[name].missing) if name in job.dates else []
    return Covered(days=days_read(job, name), span=span_read(job, name), missing=missing)


def _manifest(job: Job, tally: Tally, splits: dict[str, Split]) -> Manifest:
    plan, config = job.fitted_plan(), job.plan.config
    reader = config.model_dump(include=set(ReaderDefaults.model_fields), exclude_none=True)
    return Manifest(
        written_by=f"recprep {importlib.metadata.version('recprep')}",
        schema_=plan.schema,
        layout=config.output.layout,
        compression=config.output.compression,
        reader={key: job.provenance["config"][key] if isinstance(v, str) else v for key, v in reader.items()},
        evaluation_tasks=config.evaluation_tasks,
        rows=tally.totals(result_of(job, SHARDS).rows),
        partly_pending=tally.partly_pending,
        splits=splits,
        covered={name or "": _covered(job, name) for name in [None, *job.tables]},
        absent=dict(sorted((+tally.absent).items())),
        flipped=tally.flipped,
        calibration=calibrations(plan, tally.observed),
        rejected_by_reason=tally.rejected_by_reason,
        unread=tally.unread,
        fit_digest=fit_files.digest(job.fit_folder) if plan.entries else None,
        until=config.input.period_end,
        for_scoring=plan.scores,
        **join_figures(job, tally),
        **job.provenance,
    )
