"""Cerebras token files: `data` is `[samples, 3 or 5 planes, length]`, or a corpus of tokens that runs across files."""

import contextlib
import itertools
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import h5py
import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.detect import is_token_sidecar
from recprep.pipelines.sources.files.faults import open_input, require_damage
from recprep.pipelines.sources.sizes.limits import require_small_block
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, cut_evenly, damage
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.formats import TOKEN_PLANES
from recprep.schemas.inputs import MAX_LENGTH, Table
from recprep.schemas.manifest import UnreadRest

_BLOCK_TOKENS = 1 << 20


class CorpusShare(NamedTuple):
    """One file's share of a corpus: the samples that start in it."""

    skip: int
    samples: int
    next_path: str | None


@contextlib.contextmanager
def open_tokens(path: str) -> Iterator[h5py.Dataset]:
    with open_input(path) as stored:
        try:
            file = h5py.File(stored, "r")
        except Exception as error:
            # Its frames hold a property list, which crashes the interpreter's exit if it is still alive then.
            traceback.clear_frames(error.__traceback__)
            if not isinstance(error, OSError):
                raise
            require_damage(error)
            raise DataError(f"{path}: this is not a whole HDF5 file ({error})") from None
        with file:
            data = file["data"] if isinstance(file.get("data", getlink=True), h5py.HardLink) else None
            if not isinstance(data, h5py.Dataset) or data.dtype.kind not in "iu":
                raise DataError(f"{path}: it has no integer dataset named 'data'; it holds {list(file)[:10]}")
            if data.ndim != 1 and not (data.ndim == 3 and data.shape[1] in (3, 5) and 0 < data.shape[2] <= MAX_LENGTH):
                raise DataError(f"{path}: 'data' has shape {data.shape}, not [tokens] or [samples, 3 or 5, length]")
            _require_decodable(path, data)
            yield data


def _require_decodable(path: str, data: h5py.Dataset) -> None:
    filters = data.id.get_create_plist()
    for code, _, _, name in map(filters.get_filter, range(filters.get_nfilters())):
        require_small_block(path, "a chunk", _chunk_bytes(data), "save 'data' again with smaller `chunks`")
        if not h5py.h5z.filter_avail(code):
            raise DataError(
                f"{path}: 'data' needs the filter {name.decode(errors='replace') or code!r}, which h5py lacks. "
                'Save it again with compression="gzip"'
            )


def _chunk_bytes(data: h5py.Dataset) -> int:
    return math.prod(data.chunks or [0]) * data.dtype.itemsize


@dataclass(frozen=True)
class Hdf5Source(TableSource):
    corpus: Mapping[str, CorpusShare]
    """By path. Empty for the sample format."""

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        files = [file for file in files if file.size and not is_token_sidecar(file)]
        if not files or len(_shape(files[0].path)) != 1:
            return cls(config, fields, {})
        if not (length := config.max_sequence_length):
            raise ConfigError(f"max_sequence_length: {files[0].path} is a corpus; say how long its samples should be")
        corpus = {}
        for split in dict.fromkeys(file.split for file in files):
            paths = [file.path for file in files if file.split == split]
            ends = list(itertools.accumulate(_shape(path, corpus=True)[0] for path in paths))
            total = max(ends[-1] - 1, 0) // length
            for path, next_path, start, end in zip(paths, [*paths[1:], None], [0, *ends], ends, strict=False):
                first, last = (min(-(-token // length), total) for token in (start, end))
                corpus[path] = CorpusShare(first * length - start, last - first, next_path)
        return cls(config, fields, corpus)

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        if is_token_sidecar(file):
            return [Piece(file)]
        return cut_evenly(file, self.corpus[file.path].samples if self.corpus else _shape(file.path)[0], size)

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file = piece.file
        if is_token_sidecar(file):
            return
        with open_tokens(file.path) as data:
            samples, planes, length = self._layout(file.path, data)
            kind = pa.list_(pa.int64(), length)
            wanted = matcher.match(file, pa.schema((name, kind) for name in TOKEN_PLANES[:planes]))
            stop, step = samples if piece.stop is None else piece.stop, max(1, _BLOCK_TOKENS // length)
            for start in range(piece.start, stop, step):
                end = min(start + step, stop)
                try:
                    block = (
                        self._cut_corpus(file.path, data, start, end, length)
                        if self.corpus
                        else data[start:end].swapaxes(0, 1)
                    )
                except OSError as error:
                    # HDF5 has one error for a damaged chunk and for no room to decompress it. This raises the latter.
                    np.empty(3 * _chunk_bytes(data), np.uint8)
                    yield damage(file, f"row {start + 1}", error, end - start)
                    continue
                columns = {
                    name: pa.FixedSizeListArray.from_arrays(plane.astype(np.int64, order="C").ravel(), length)
                    for name, plane in zip(TOKEN_PLANES, block, strict=False)
                    if name in wanted or not wanted
                }
                yield Part(pa.record_batch(columns), start, file.size * (end - start) // samples)

    def _layout(self, path: str, data: h5py.Dataset) -> tuple[int, int, int]:
        """The file's samples, planes and tokens a sample."""
        length = self.config.max_sequence_length
        if self.corpus and length:
            return self.corpus[path].samples, 3, length
        if data.ndim == 1:
            raise DataError(f"{path}: it is a corpus, but the files before it hold samples")
        for expected in (length, *(field.length for field in self.fields.values() if field.name in TOKEN_PLANES)):
            if expected not in (None, -1, data.shape[2]):
                raise DataError(f"{path}: its samples have {data.shape[2]} tokens, but the config says {expected}")
        return data.shape

    def _cut_corpus(self, path: str, data: h5py.Dataset, start: int, end: int, length: int) -> list[np.ndarray]:
        skip, _, next_path = self.corpus[path]
        count = (end - start) * length + 1
        tokens = data[skip + start * length : skip + start * length + count]
        while len(tokens) < count and next_path:
            with open_tokens(next_path) as following:
                tokens = np.concatenate([tokens, following[: count - len(tokens)]], dtype=np.int64, casting="unsafe")
            next_path = self.corpus[next_path].next_path
        return [tokens[:-1], np.ones(count - 1, np.int8), tokens[1:]]


def _shape(path: str, corpus: bool = False) -> tuple[int, ...]:
    with open_tokens(path) as data:
        if corpus and data.ndim != 1:
            raise DataError(f"{path}: it holds samples, but the files before it are a corpus")
        return data.shape
