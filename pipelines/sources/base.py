"""What every input format implements: files in, chunks of Arrow columns out."""

import abc
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recprep.schemas.errors import BadRow
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table
from recprep.schemas.manifest import UnreadRest
from recprep.transforms.core.coded import CODED, AnyColumn, absent_rows, decoded

CHUNK_ROWS = 65_536
CHUNK_BYTES = 64 << 20
"""A source ends a chunk at about this many rows or decoded bytes, whichever comes first."""


class InputFile(NamedTuple):
    path: str
    size: int
    modified: float
    key: str
    """The path below the inputs' longest literal prefix."""
    split: str | None = None
    """Set where files decide the split."""
    identity: str = ""
    """With a row's ordinal, the row's identity. `files.identity.identified` sets it. Copies of a file may share it."""
    source: str = ""
    """For a part of a table or topic: the name of its source. `modified` is then 0 if the part cannot change."""
    table: str = ""
    version: str = ""
    """What `table` was fixed at when it was listed: a snapshot, or a range of offsets."""
    values: str = ""
    """JSON: the columns that its partition gives it, in place of its folders."""
    spans: str = "{}"
    """JSON: for time columns that its partition bounds, the first and last millisecond that they can have."""
    refusal: str = ""
    """Why a table's file cannot be read. That is an error unless a filter leaves its partition out."""

    @property
    def partition(self) -> str | None:
        """A table and its partition, named alike in every snapshot. None for a plain file, or a part of a topic."""
        if self.source in ("", "kafka", "datahub", "missing"):
            return None
        table = self.table.rpartition("/metadata/")[0] if self.source == "iceberg" else self.table
        folders = self.key.split("/")[:-1] if self.source != "odps" else ()
        return "/".join([table or self.table, *(name for name in folders if "=" in name)])


class Piece(NamedTuple):
    """A run of whole rows in one file. `start` and `stop` are in a unit of the source's choice."""

    file: InputFile
    start: int = 0
    stop: int | None = None
    first_row: int = 0
    """The ordinal of the piece's first row in its file, from 0."""
    first_line: int = 1
    copy: tuple[str, int] | None = None
    """The path and size of an uncompressed copy of the file, which `start` and `stop` then refer to."""

    @property
    def stored(self) -> InputFile:
        """The file to open."""
        return self.file._replace(path=self.copy[0], size=self.copy[1]) if self.copy else self.file


@dataclass
class Origins:
    """Where each row of a chunk came from."""

    files: Sequence[InputFile]
    file: np.ndarray
    """An index into `files`."""
    ordinal: np.ndarray
    """Counts the file's rows from 0, bad ones included."""
    place: np.ndarray
    """The number by which a person finds the row, in `unit`."""
    unit: str
    """Such as "offset", "line" or "row"."""

    def describe(self, row: int) -> str:
        return f"{self.files[self.file[row]].path}, {self.unit} {self.place[row]}"


@dataclass
class Chunk(abc.ABC):
    """Consecutive rows, possibly of several files. It may be used only until the source yields the next one."""

    origins: Origins
    input_bytes: int
    """The share of the files' stored size that this chunk stands for, for the progress bar."""
    bad_rows: dict[int, BadRow] = field(default_factory=dict, kw_only=True)
    """A bad row keeps its place in the chunk, with any values of the right type."""
    unread: list[UnreadRest] = field(default_factory=list, kw_only=True)
    """Damage that made the source give up on the rest of a file. `reason` says where it lies."""

    def __len__(self) -> int:
        return len(self.origins.ordinal)

    @abc.abstractmethod
    def held(self, names: Sequence[str], rows: np.ndarray | None = None) -> dict[str, AnyColumn]:
        """The named fields of the given ascending rows, or of all. Some may be `CODED`."""

    def load(self, names: Sequence[str], rows: np.ndarray | None = None) -> dict[str, pa.Array]:
        """The same as plain columns. See `recprep.transforms.core.arrow.arrow_type`."""
        return {name: decoded(column) for name, column in self.held(names, rows).items()}

    @abc.abstractmethod
    def absent(self) -> Mapping[str, np.ndarray]:
        """For each field that some row lacks, a bool a row that is true there."""


@dataclass
class TableChunk(Chunk):
    """A chunk whose fields are all decoded already."""

    columns: Mapping[str, AnyColumn]

    def held(self, names: Sequence[str], rows: np.ndarray | None = None) -> dict[str, AnyColumn]:
        columns = {name: self.columns[name] for name in names}
        if rows is None or len(rows) == len(self):
            return columns
        if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
            return {name: each.slice(int(rows[0]), len(rows)) for name, each in columns.items()}
        indices = pa.array(rows)
        return {name: each.take(rows if isinstance(each, CODED) else indices) for name, each in columns.items()}

    def absent(self) -> Mapping[str, np.ndarray]:
        return absent_rows(self.columns)


class SpareBuffers(list[np.ndarray]):
    """Touching fresh memory costs as much as inflating into it, so one read leaves its buffer to the next."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SpareBuffers, ()


@dataclass(frozen=True)
class Source(abc.ABC):
    """One input format. It is pickled to the workers, and several threads use one instance at once.

    A problem with one row is a `BadRow`, damage that hides the rest of a file is an `UnreadRest`, and a file that
    does not fit the config at all raises `DataError`. The job decides what `ignore_data_errors` lets pass.
    """

    config: Table
    fields: Mapping[str, Field]
    """The fields that the plan needs."""
    tolerant: bool = field(default=False, kw_only=True)
    """Whether the job goes on after damage. A compressed stream is then checked before any of its rows is given."""

    spare: SpareBuffers = field(default_factory=SpareBuffers, kw_only=True, compare=False, repr=False)

    has_schema: ClassVar[bool] = True
    """Whether `names` gives all of a file's columns, so that no later row can have another."""

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        """Runs once, before the job, for a format that must learn something from the whole list of files."""
        return cls(config, fields)

    @property
    def holds_gil(self) -> bool:
        """Whether its client makes a Python object of each value, so that a second thread would gain nothing."""
        return False

    @property
    def is_costly(self) -> bool:
        """Whether reading it again takes longer than keeping its decoded rows on a local disk."""
        return True

    @property
    def most_rows(self) -> int:
        return CHUNK_ROWS

    @property
    def chunk_rows(self) -> int:
        """The most rows in a chunk: fewer than `most_rows` where they decode to more than `CHUNK_BYTES`."""
        fields = self.fields.values()
        width = sum(16 * (each.dtype == "bytes" or each.length < 0) for each in fields)
        width += sum(8 * abs(each.used_length or each.length) for each in fields)
        return max(1, min(self.most_rows, CHUNK_BYTES // max(width, 1)))

    def at_least(self, fields: Mapping[str, Field]) -> Self:
        """For a pass that needs only these fields. A format that can leave the others undecoded does so."""
        return self

    def names(self, file: InputFile) -> list[str]:
        """The names of the columns in the head of a file, wanted or not. None are known for a format without any."""
        return []

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        """Pieces of about `size` stored bytes that cover a large file, in order, for workers to read separately."""
        return [Piece(file)]

    def worth_copying(self, stored: io.BufferedIOBase) -> Any:
        """The stream of a compressed file's bytes, if `cut` could share out a copy of them; otherwise `stored`."""
        return stored

    @abc.abstractmethod
    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        """Every row of the pieces, in order. Small files share a chunk, since a chunk has a fixed cost."""
