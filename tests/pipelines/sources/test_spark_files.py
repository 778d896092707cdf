"""Files that Spark 3.5 wrote in Los Angeles, with the rows that it read back. `test_spark.py` makes the archive."""

import contextlib
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import deltalake
import fastavro
import pytest

from recprep.schemas.errors import DataError
from tests.pipelines.sources.awkward import as_recprep_reads
from tests.pipelines.sources.reading import read

ARCHIVE = Path(__file__).with_name("spark_files.tar.xz")
ARCHIVED_FROM = "/warehouse"
"""Stands for the folder that Spark wrote to, in the files that hold whole paths."""


def check(path, case):
    """A case with a `timezone` is one whose files do not tell the zone of their instants."""
    for options in ({"timezone": zone} | case["options"] for zone in ("UTC", "Asia/Tokyo")):
        assert as_recprep_reads(path, case["rows"], **options) == case["rows"], (path, options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("spark"), filter="data")
    return folder


def test_each_gives_what_spark_read(folder, monkeypatch):
    monkeypatch.setenv("RECPREP_MOUNTS", f"{ARCHIVED_FROM}={folder}")
    for name, case in json.loads((folder / "cases.json").read_text()).items():
        check(folder / name, case)


def test_no_file_tells_where_it_was_written(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".avro" and path.parent.name == "metadata":
            content = repr(list(fastavro.reader(io.BytesIO(content)))).encode()
        assert set(re.findall(rb"file:/*(/\w+)", content)) <= {ARCHIVED_FROM.encode()}, path


def test_a_delta_partition_by_the_wall_clock_is_found_in_a_checkpoint(folder, tmp_path):
    table = shutil.copytree(folder / "delta_by_wall_clock", tmp_path / "t")
    deltalake.DeltaTable(table).create_checkpoint()
    next(table.glob("_delta_log/0*.json")).unlink()
    check(table, json.loads((folder / "cases.json").read_text())["delta_by_wall_clock"])


def test_only_the_timestamps_of_orc_with_lzo_are_refused(folder):
    assert len(read(None, "n:INT64 wall:TIME", inputs=str(folder / "orc_lzo")).rows) == 8
    with pytest.raises(DataError, match="compressed with LZO"):
        read(None, "at:TIME", inputs=str(folder / "orc_lzo"))


def test_a_stripe_that_is_read_in_parts_has_the_same_times(folder, monkeypatch):
    whole = read(None, "n:INT64 at:TIME", inputs=str(folder / "orc")).rows
    monkeypatch.setattr("recprep.pipelines.sources.sizes.orc_stripes._WHOLE_BYTES", 0)
    assert read(None, "n:INT64 at:TIME", inputs=str(folder / "orc")).rows == whole


def test_a_timestamp_ntz_in_orc_is_no_text(folder):
    with pytest.raises(DataError, match="Declare `input_type: TIME`"):
        read(None, "wall", inputs=str(folder / "orc"))


def test_a_changed_bit_in_orc_with_timestamps_gives_no_traceback(folder, tmp_path):
    content = next(folder.glob("orc_lz4/*.orc")).read_bytes()
    for at in range(len(content) - 1, len(content) // 2, -41):
        (tmp_path / "a.orc").write_bytes(content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :])
        with contextlib.suppress(DataError):
            read(tmp_path / "a.orc", "at:TIME")
