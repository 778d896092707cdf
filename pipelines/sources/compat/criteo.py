"""Criteo's binary form: three parallel files that hold an int32 label, 13 float32 and 26 uint32 a row."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.files.faults import open_input
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, cut_evenly
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.formats import CRITEO_COLUMNS
from recprep.schemas.inputs import Table

_DTYPES = {"label": "<i4", "dense": "<f4", "category": "<u4"}
_WIDTHS = {kind: 4 * len(names) for kind, names in CRITEO_COLUMNS.items()}
_SCHEMA = pa.schema(
    (name, pa.from_numpy_dtype(_DTYPES[kind])) for kind, names in CRITEO_COLUMNS.items() for name in names
)


def kind_of(config: Table, file: InputFile) -> str | None:
    path = PurePosixPath(file.path)
    return next((kind for kind in _DTYPES if any(map(path.match, getattr(config, f"{kind}_path")))), None)


@dataclass(frozen=True)
class CriteoSource(TableSource):
    """The category file, as the largest, stands for its triple: the other two yield no rows of their own."""

    triples: Mapping[str, Mapping[str, InputFile]]

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        by_kind: dict[str, list[InputFile]] = {kind: [] for kind in _DTYPES}
        for file in sorted(files, key=lambda file: (file.split or "", file.path)):
            if (kind := kind_of(config, file)) is None:
                raise DataError(f"{file.path}: it matches none of label_path, dense_path and category_path")
            by_kind[kind].append(file)
        if len({len(each) for each in by_kind.values()}) > 1:
            counts = ", ".join(f"{len(each)} for {kind}_path" for kind, each in by_kind.items())
            raise DataError(f"the inputs must hold as many files of each kind, but there are {counts}")
        triples = [dict(zip(by_kind, triple, strict=True)) for triple in zip(*by_kind.values(), strict=True)]
        for triple in triples:
            rows = triple["label"].size // _WIDTHS["label"]
            for kind, file in triple.items():
                if file.size != rows * _WIDTHS[kind]:
                    raise DataError(
                        f"{file.path}: it has {file.size:,} bytes, but the {rows:,} labels in {triple['label'].path} "
                        f"call for {rows * _WIDTHS[kind]:,}. One of them is cut short, or they do not belong together."
                    )
        return cls(config, fields, {triple["category"].path: triple for triple in triples})

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_evenly(file, file.size // _WIDTHS["category"], size) if file.path in self.triples else [Piece(file)]

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part]:
        if not (triple := self.triples.get(piece.file.path)):
            return
        wanted = matcher.match(piece.file, _SCHEMA)
        stop, step = piece.file.size // _WIDTHS["category"] if piece.stop is None else piece.stop, self.chunk_rows
        with contextlib.ExitStack() as stack:
            kinds = [kind for kind, names in CRITEO_COLUMNS.items() if wanted.keys() & names] or ["label"]
            streams = {kind: stack.enter_context(open_input(triple[kind].path)) for kind in kinds}
            for start in range(piece.start, stop, step):
                rows, columns = min(step, stop - start), dict[str, np.ndarray]()
                for kind, stream in streams.items():
                    stream.seek(start * _WIDTHS[kind])
                    block = np.frombuffer(stream.read(rows * _WIDTHS[kind]), _DTYPES[kind]).reshape(rows, -1)
                    columns |= dict(zip(CRITEO_COLUMNS[kind], np.ascontiguousarray(block.T), strict=True))
                yield Part(pa.record_batch(columns), start, rows * sum(_WIDTHS.values()))
