"""`manifest.json`: written last, it is what makes a folder a dataset."""

import json
from datetime import datetime
from typing import Any, Literal, Self

import pydantic

from recprep.schemas.errors import DatasetError
from recprep.schemas.features import Schema
from recprep.schemas.output import Compression, ShardLayout

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Order = Literal["input", "shuffled", "clustered"]


class _Record(pydantic.BaseModel, frozen=True, defer_build=True, populate_by_name=True, serialize_by_alias=True):
    pass


class Rows(_Record):
    """Where the rows went: read + resumed = written + sampled_out + filtered + rejected + the other fates."""

    read: int
    written: int
    sampled_out: int
    filtered: int
    rejected: int
    pending: int = 0
    """Rows whose label is not known yet."""
    unlabelled: int = 0
    """Rows whose label can never be known."""
    merged: int = 0
    """Rows that a session absorbed."""
    duplicates: int = 0
    """Rows that `unique` dropped."""
    resumed: int = 0
    """Rows that the run before left pending, in whole or for some tasks."""


class Shard(_Record):
    path: str
    rows: int
    bytes: int
    crc32c: int
    raw_bytes: int
    """The size before compression."""
    tail: str
    """The last 12 bytes in hex. They hold a checksum, so a reader can notice a replaced shard without reading it."""
    first_group: int = 0
    """With `groups`, the stored number of its first group."""


class Split(_Record):
    rows: int
    shards: list[Shard]
    order: Order = "input"


class UnreadRest(_Record):
    """The part of an input file that lay behind damage."""

    path: str
    reason: str
    estimated_rows: int
    bytes: int = 0
    """The size of a file that tells nothing of its rows."""

    def __str__(self) -> str:
        return f"{self.path}, {self.reason}"


class Calibration(_Record):
    """The shares of a task's positives and negatives that the train split holds, the input's own sampling included."""

    positive_keep_rate: float | None
    negative_keep_rate: float | None
    """Each is the number of such rows over the sum of their weights, or None where that is 0."""
    exact: bool
    """Whether all positives have one weight and all negatives another."""


class VocabularyUse(_Record):
    tokens: int
    new: int | None
    """The tokens that this run added to an earlier dataset's."""
    full: bool
    """Whether `capacity` or `top_k` leaves no id for a further token."""
    out_of_vocabulary: float | None
    """The share of the sampled tokens, in the split where it is largest."""
    reused: int = 0
    """How often, in the whole series, the id of an expired token has gone to a new one."""


class JoinFigures(_Record):
    """One join or label from events, over the rows that aggregates see."""

    table: str | None
    by: list[str]
    rows: int
    matched: int
    lengths: dict[str, dict[int, int]] = {}
    """For each history, the rows whose list reaches each of some lengths."""
    with_event: int | None = None
    """For a label, the rows that an event followed, in time or not."""
    event_within: dict[str, int] = {}
    """Those whose first event came sooner than each of some durations."""
    complete_until: str | None = None
    """For a label, the time in UTC up to which its table was taken to be complete."""
    changed_by_late_events: int = 0
    """For a label, how many of those that earlier runs wrote would be otherwise with this run's events."""
    as_of: str | None = None
    """For a join in `state/current`, the time in UTC of its values there."""


class Covered(_Record):
    """What a run read of the input or a table."""

    days: float
    span: tuple[int, int] | None = None
    """Its start and its end in milliseconds since 1970, if its folders or its times tell."""
    missing: list[str] = []
    """The folders of its window that had no data."""


class Ancestor(_Record):
    folder: str
    """Relative to the dataset's own, where both are in one file system."""
    content: str
    """Its `Identity.content` when it was continued."""


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    written_by: str
    config: dict[str, Any]
    schema_: Schema = pydantic.Field(alias="schema")
    definitions: dict[str, Any] | None = None
    """What each output means, as `Definitions`. Most readers need not parse it. Earlier releases wrote none."""
    layout: ShardLayout
    compression: Compression
    reader: dict[str, Any] = {}
    """The keys of `ReaderDefaults`. A text value may still hold `${VAR}`."""
    evaluation_tasks: list[str] = []
    rows: Rows
    partly_pending: int = 0
    """With `pending: task`, the rows that have a fate for some tasks, and go on to the next run for the others."""
    splits: dict[str, Split]
    input_versions: dict[str, str] = {}
    """Each table's snapshot, and each topic partition's range of offsets."""
    tables: dict[str, Rows] = {}
    """A joined table's rows count as written if they were kept."""
    late_rows: dict[str, int] = {}
    """For each table, and under "" the input: the rows from before the end of the run before."""
    covered: dict[str, Covered] = {}
    """For each table, and under "" the input."""
    joins: dict[str, JoinFigures] = {}
    """By key in the config."""
    absent: dict[str, int] = {}
    """Input field to the number of rows read that lack it."""
    flipped: dict[str, int] = {}
    """Task to the number of positives that rectification zeroed."""
    calibration: dict[str, Calibration] = {}
    rejected_by_reason: dict[str, int] = {}
    unread: list[UnreadRest] = []
    skipped_files: list[str] = []
    """Files among the inputs that were left out by their name, though they are no markers."""
    fit_digest: str | None = None
    """Equal in two datasets if they have the same vocabularies and statistics."""
    continues: list[str] = []
    """The `fit_digest`s of the datasets that it continues, latest first. Their ids hold in this one."""
    descends_from: list[Ancestor] = []
    """The datasets that it continues, latest first."""
    rebuilt: bool = False
    """Whether it was written with `--rebuild`, and so has the rows of some of those again."""
    for_scoring: bool = False
    """Whether it was written with `--score-from`."""
    accepted: list[str] = []
    """The expectations that it missed, and was committed in spite of."""
    until: datetime | None = None
    """Where the inputs' date window ends."""
    vocabularies: dict[str, VocabularyUse] = {}
    """For each feature or label whose ids come from a vocabulary."""
    serving_inputs: dict[str, str] = {}
    """Input field to its argument of the `tensors` signature."""
    files: list[str] = []
    """Everything else that the job wrote, besides the shards and this file."""

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.schema_

    def holds_fit_of(self, earlier: "Manifest") -> bool:
        """Whether all that was fitted for an `earlier` dataset holds in this one."""
        return earlier.fit_digest in (None, self.fit_digest, *self.continues)

    @property
    def shard_bytes(self) -> int:
        return sum(shard.bytes for split in self.splits.values() for shard in split.shards)

    @property
    def paths(self) -> list[str]:
        """Every file of the dataset but the manifest, relative to its folder."""
        return [shard.path for split in self.splits.values() for shard in split.shards] + self.files

    @classmethod
    def from_json(cls, text: bytes, path: str) -> Self:
        try:
            data = json.loads(text)
            if (version := data["format_version"]) > FORMAT_VERSION:
                raise DatasetError(
                    f"{path} has format version {version}, but this recprep reads up to {FORMAT_VERSION}. Upgrade it."
                )
            manifest = cls.model_validate(data)
        except (ValueError, KeyError, TypeError) as error:
            raise DatasetError(f"{path} is damaged or is not a recprep manifest: {error}") from None
        for name in manifest.paths:
            if name.startswith("/") or ".." in name.split("/"):
                raise DatasetError(f"{path} is damaged: it names {name!r}, which is outside its folder.")
        return manifest
