"""A costly input is decoded once. The first pass leaves a unit's chunks in the job's folder, and later ones read those.

The file holds each chunk as its size, an Arrow stream, and a checksum.
"""

import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.runners.failures import damaged
from recprep.pipelines.sources.base import Chunk, InputFile, Origins, TableChunk
from recprep.pipelines.storage.sealed import SEAL_BYTES, seal_of, unseal
from recprep.schemas.errors import BadRow
from recprep.schemas.manifest import UnreadRest
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import Coded, decoded

_SIZE_BYTES = 8
_ORIGINS = "\0file", "\0ordinal", "\0place"


def kept(chunks: Iterable[Chunk], names: Sequence[str], path: str) -> Iterator[Chunk]:
    """The same rows. The file appears once the last has been asked for."""
    with storage.create(path, durable=False) as stream:
        for read in chunks:
            chunk = TableChunk(
                read.origins, read.input_bytes, read.held(names), bad_rows=read.bad_rows, unread=read.unread
            )
            content = _serialized(chunk)
            stream.writelines([len(content).to_bytes(_SIZE_BYTES, "little"), content, seal_of(content)])
            yield chunk
        stream.write(bytes(_SIZE_BYTES))


def read_kept(path: str, files: Sequence[InputFile]) -> Iterator[Chunk] | None:
    """None if no pass has left the file."""
    with contextlib.suppress(FileNotFoundError):
        return _chunks(storage.open_read(path), path, files)
    return None


def _chunks(stream: io.BufferedIOBase, path: str, files: Sequence[InputFile]) -> Iterator[Chunk]:
    with stream:
        left = stream.seek(0, io.SEEK_END) - stream.seek(0)
        while size := int.from_bytes(stream.read(_SIZE_BYTES), "little"):
            left -= _SIZE_BYTES + size + SEAL_BYTES
            if left < 0 or not (content := unseal(stream.read(size + SEAL_BYTES))):
                raise damaged(path)
            yield _restored(content, files)
        if left != _SIZE_BYTES:
            raise damaged(path)


def _serialized(chunk: TableChunk) -> pa.Buffer:
    origins, columns = chunk.origins, {}
    for name, column in chunk.columns.items():
        is_coded = isinstance(column, Coded)
        columns[name] = _as_dictionary(column) if is_coded else decoded(column)
    for name, numbers in zip(_ORIGINS, (origins.file, origins.ordinal, origins.place), strict=True):
        fits = len(numbers) and numbers.min() >= 0
        columns[name] = arrow.from_numbers(numbers.astype(np.min_scalar_type(numbers.max()) if fits else np.int64))
    about = {
        "unit": origins.unit,
        "input_bytes": int(chunk.input_bytes),
        "bad_rows": [(int(row), bad) for row, bad in chunk.bad_rows.items()],
        "unread": [rest.model_dump() for rest in chunk.unread],
    }
    batch, stream = pa.record_batch(columns, metadata={"chunk": json.dumps(about)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return stream.getvalue()


def _as_dictionary(column: Coded) -> pa.Array:
    codes = column.codes.astype(np.uint8) if len(column.values) <= 256 else column.codes
    return pa.DictionaryArray.from_arrays(arrow.from_numbers(codes), column.values, safe=False)


def _restored(content: memoryview, files: Sequence[InputFile]) -> Chunk:
    batch = pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
    about, columns = (
        json.loads(batch.schema.metadata[b"chunk"]),
        dict(zip(batch.schema.names, batch.columns, strict=True)),
    )
    file, ordinal, place = (arrow.numbers(columns.pop(name)).astype(np.int64) for name in _ORIGINS)
    for name, column in columns.items():
        if isinstance(column, pa.DictionaryArray):
            columns[name] = Coded(column.dictionary, arrow.numbers(column.indices).astype(np.uint16, copy=False))
    return TableChunk(
        Origins(files, file, ordinal, place, about["unit"]),
        about["input_bytes"],
        columns,
        bad_rows={row: BadRow(*bad) for row, bad in about["bad_rows"]},
        unread=[UnreadRest(**rest) for rest in about["unread"]],
    )
