"""After the pipeline: check the counts, export the graphs, and draw up the manifest."""

import importlib.metadata
import tempfile

from recprep.pipelines import fit_files, storage
from recprep.pipelines.job.context import Job
from recprep.pipelines.job.sinks import order_of
from recprep.pipelines.job.summary import Summary
from recprep.pipelines.prepared import Prepared
from recprep.pipelines.serving import export_graphs
from recprep.schemas.config import ReaderDefaults
from recprep.schemas.manifest import Manifest, Split


def finish_dataset(job: Job, prepared: Prepared, summary: Summary) -> tuple[Manifest, dict[str, str]]:
    """Returns the manifest, and where each file that it names is now."""
    plan, tally = job.fitted_plan(), summary.tally
    config, rows = plan.config, tally.checked(plan)
    with tempfile.TemporaryDirectory() as folder:
        serving_inputs = export_graphs(plan, folder)
        storage.copy_tree(folder, job.staged())

    staged = sorted(file.path.removeprefix(job.staged("")) for file in storage.walk(job.staged()))
    moves = {name: job.staged(name) for name in staged if "/." not in f"/{name}"}
    files, splits = list(moves), {}
    suffix = ".tfrecord.gz" if config.output.compression == "gzip" else ".tfrecord"
    for split in plan.splits:
        shards = []
        for number, shard in enumerate(summary.shards.get(split, ())):
            # With the checksum in its name, a reader of the old dataset cannot open a new shard by mistake.
            name = f"{split}/part-{number:05}-{shard.crc32c:08x}{suffix}"
            moves[name] = shard.path
            shards.append(shard.model_copy(update={"path": name}))
        if shards or not config.time_windows:
            splits[split] = Split(rows=sum(shard.rows for shard in shards), shards=shards, order=order_of(job, split))

    reader = config.model_dump(include=set(ReaderDefaults.model_fields), exclude_none=True)
    manifest = Manifest(
        written_by=f"recprep {importlib.metadata.version('recprep')}",
        config=prepared.shareable_config,
        schema=plan.schema,
        layout=config.output.layout,
        compression=config.output.compression,
        reader={key: prepared.shareable_config[key] if isinstance(v, str) else v for key, v in reader.items()},
        evaluation_tasks=config.evaluation_tasks,
        rows=rows,
        splits=splits,
        absent=dict(sorted((+tally.absent).items())),
        flipped=tally.flipped,
        rejected_by_reason=tally.rejected_by_reason,
        unread=tally.unread,
        fit_digest=fit_files.digest(job.fit_folder) if plan.recipes else None,
        serving_inputs=serving_inputs,
        files=files,
    )
    return Manifest.model_validate_json(manifest.model_dump_json()), moves
