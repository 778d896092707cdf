"""A unit's rows, from its files, from those that a PCollection was staged in, or from the run before."""

from collections.abc import Iterator, Mapping

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.stages.read.decoded import kept, read_kept
from recprep.pipelines.stages.read.guards import read_unchanged, require_unchanged
from recprep.pipelines.stages.read.incoming import staged_chunks
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.state.pending import resumed_chunks
from recprep.schemas.features import Field


def read_unit(job: Job, unit: Unit, last: bool = False, fields: Mapping[str, Field] | None = None) -> Iterator[Chunk]:
    """The same rows in the same order, in every pass. After the `last` no other will ask for them.

    A pass that needs only some `fields` may get no others.
    """
    if unit.resumed:
        return resumed_chunks(job, unit.pieces[0].file, unit.resumed)
    if not job.source:
        return staged_chunks(job, unit)
    if not _keeps_decoded(job):
        return read_unchanged(job.source.at_least(fields) if fields else job.source, unit.pieces)
    path = job.path("decoded", unit.name)
    if chunks := read_kept(path, [piece.file for piece in unit.pieces]):
        require_unchanged(unit.pieces)
        if last:  # The open file stays readable, and a retry would read the input.
            storage.delete(path)
        return chunks
    chunks = read_unchanged(job.source, unit.pieces)
    return chunks if last else kept(chunks, list(job.source.fields), path)


def _keeps_decoded(job: Job) -> bool:
    return bool(job.source and job.source.is_costly) and storage.is_local(job.path("")) and not job.remote
