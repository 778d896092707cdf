"""Tells the format of the inputs from the first bytes of the first file that holds rows."""

import re
from collections.abc import Sequence

import numpy as np

from recprep.pipelines.kernels import framing
from recprep.pipelines.kernels.wire import DELIMITED, read_field
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.faults import ignoring_damage, open_input
from recprep.pipelines.sources.text.streams import decompressing
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from recprep.transforms.core.memory import address

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
AVRO, ORC = b"Obj\x01", b"ORC"
_MAGIC = {AVRO: "avro", PARQUET: "parquet", ARROW_FILE: "arrow", ARROW_STREAM: "arrow", b"\x89HDF\r\n": "hdf5"}
_UNSUPPORTED = {
    rb"SEQ\x06": "a Hadoop SequenceFile. Export the table as Parquet",
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it or save it as CSV, and name only the result",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive. Unpack it, and name only the result",
}
_ARROW_SIDECAR = re.compile(r"(dataset_info|dataset_dict|state)\.json|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_HEAD = 64 << 10


class AmbiguousFormat(DataError):
    """The files can be read in several ways, and no `input_type` says which."""


def is_arrow_sidecar(file: InputFile) -> bool:
    """Hugging Face keeps these beside the rows. The caches hold changed copies of them."""
    return bool(_ARROW_SIDECAR.fullmatch(file.path.rpartition("/")[2]))


def is_token_sidecar(file: InputFile) -> bool:
    """Cerebras's tools leave their settings and progress beside the token files."""
    return file.path.endswith((".json", ".txt", ".dat", ".yaml", ".log"))


def data_files(files: Sequence[InputFile]) -> list[InputFile]:
    """The files that are neither empty nor sidecars."""
    filled = [file for file in files if file.size]
    if any(file.path.endswith((".h5", ".hdf5")) for file in filled):
        return [file for file in filled if not is_token_sidecar(file)]
    return [file for file in filled if not is_arrow_sidecar(file)] or filled


def detect_format(config: Table, files: Sequence[InputFile]) -> str:
    if files and files[0].source:
        return files[0].source
    # A compressed file may turn out to be empty, and a crash may have left one of zeros.
    file, head = next(((file, head) for file in data_files(files) if any(head := head_of(file))), (None, b""))
    if file is None:
        return "tfrecord" if config.seg_dense_schema else "csv"
    if len(head) >= framing.HEADER and framing.is_header(address(np.frombuffer(head, np.uint8))):
        if _has_feature_lists(head):
            raise AmbiguousFormat(
                f"{file.path} holds SequenceExamples, which can be read in two ways. If a record is one row, such as a "
                "session, set `input_type: sequence_example`. If each step of its feature lists is a row, as in "
                "EasyRec's batches, set `input_type: batch_tfrecord`."
            )
        return "tfrecord"
    for magic, name in _MAGIC.items():
        if head.startswith(magic):
            return name
    if head.startswith(ORC) and re.search(rb"[\x00\x02-\x08]", head[:256]):  # A CSV's first column may be ORCID.
        return "orc"
    for pattern, what in _UNSUPPORTED.items():
        if re.match(pattern, head):
            raise DataError(f"{file.path}: recprep does not read {what}.")
    if file.path.endswith(".bin") and re.search(rb"[\x00\x04-\x08]", head):
        raise AmbiguousFormat(
            f"{file.path}: its first bytes show no format. For Criteo's three binary files, set `input_type: criteo`."
        )
    text = head.decode(config.codec, "replace").lstrip("\ufeff \t\r\n")
    if "\0" in text[:8] and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "tfrecord"  # Its first length is damaged, or it is nothing that we know; the reader says so.
    if re.match(r"""\{\s*(["}]|u?'[^']*':)|\[\s*\{""", text) or re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", file.path):
        return "jsonl"
    if config.selected_cols:
        return "rtp"
    if config.with_header is None and re.match(r"[^\r\n]*[\x02\x03]", text):
        raise AmbiguousFormat(
            f"{file.path}: its first line has the separators 0x02 or 0x03. Set `input_type: rtp` if a column packs the "
            "features, `input_type: rtp_v2` for keys and values, or `input_type: csv` if the cells hold lists. For "
            "those, also set `with_header: false` if that line is a row, and give each list's field its `separator`."
        )
    return "csv"


def head_of(file: InputFile, size: int = _HEAD) -> bytes:
    """A file's first bytes, uncompressed."""
    buffer = bytearray(size)
    with open_input(file.path) as stored:
        buffer[: framing.HEADER] = stored.read(framing.HEADER).ljust(framing.HEADER)
        stored.seek(0)
        # A plain TFRecord's first length may look like any magic number.
        stream = stored if framing.is_header(address(np.frombuffer(buffer, np.uint8))) else decompressing(stored)
        with ignoring_damage():
            stream.readinto(memoryview(buffer))
        return bytes(buffer[: stream.tell()])


def _has_feature_lists(head: bytes) -> bool:
    """Whether the first record has the second field that only a `SequenceExample` has."""
    data = np.frombuffer(head + bytes(16), np.uint8)
    at = address(data) + framing.HEADER
    end, seen = at + min(int.from_bytes(head[:8], "little"), framing.MAX_RECORD_BYTES), address(data) + len(head)
    while at < min(end, seen):
        tag, _, at = read_field(at, end)
        if tag == 16 + DELIMITED:
            return True
    return False
