"""Stands for the files of a window whose folders are all missing, where a series tolerates that."""

from collections.abc import Iterator, Sequence

from recprep.pipelines.sources.base import Chunk, Piece, Source


class MissingSource(Source):
    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        return iter(())
