"""Arrow IPC files (Feather) and streams, which is how a Hugging Face dataset is saved. A piece counts batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.detect import ARROW_FILE, ARROW_STREAM, is_arrow_sidecar
from recprep.pipelines.sources.files.faults import DAMAGE, ignoring_damage
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, damage, open_file, require_format
from recprep.schemas.manifest import UnreadRest


def open_ipc(stream: Any, columns: Sequence[int] | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns and list(columns))
    is_file = stream.read_at(len(ARROW_FILE), 0) == ARROW_FILE
    stream.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)


class ArrowSource(TableSource):
    def schema(self, file: InputFile) -> pa.Schema:
        with open_file(file) as stream, ignoring_damage():
            return open_ipc(stream).schema
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        """A stream has no index, so it stays whole."""
        pieces, rows = [Piece(file)], 0
        with open_file(file) as stream, ignoring_damage():  # The last piece's reader reports damage.
            reader = open_ipc(stream, [0])
            batches = getattr(reader, "num_record_batches", 0)
            for index in range(batches):
                if (index - pieces[-1].start) * file.size >= size * batches:
                    pieces[-1:] = pieces[-1]._replace(stop=index), Piece(file, index, None, rows)
                rows += len(reader.get_batch(index))
        return pieces

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file, row = piece.file, piece.first_row
        if is_arrow_sidecar(file):
            return
        with open_file(file) as stream:
            require_format(file, stream.read_at(len(ARROW_FILE), 0), "an Arrow IPC file", ARROW_FILE, ARROW_STREAM)
            done = 0
            try:
                schema = open_ipc(stream).schema
                columns = {schema.get_field_index(route[0]) for route in matcher.match(file, schema).values()}
                for batch, size in _batches(open_ipc(stream, sorted(columns) or [0]), stream, piece):
                    batch.validate(full=True)  # The reader trusts the file's offsets.
                    yield Part(batch, row, size)
                    row, done = row + len(batch), done + size
            except DAMAGE as error:
                lost = (row - piece.first_row) * (file.size - done) // done if done else None
                yield damage(file, f"row {row + 1}", error, lost)


def _batches(reader: Any, stream: Any, piece: Piece) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Each batch, with its share of the stored bytes."""
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        for index in range(reader.num_record_batches)[piece.start : piece.stop]:
            yield reader.get_batch(index), piece.file.size // reader.num_record_batches
        return
    position = 0
    for batch in reader:
        size, position = stream.tell() - position, stream.tell()
        yield batch, size
