"""A failure of the storage or of memory is never taken for damage, in any format."""

import errno
import io
import itertools
import lzma
import traceback

import h5py
import numpy as np
import pytest
import zstandard

import recprep
from recprep.pipelines import storage
from recprep.pipelines.runners.failures import JobFailed
from recprep.pipelines.sources import tables
from recprep.schemas.errors import DataError
from tests.pipelines.sources.reading import declare, read, write
from tests.pipelines.sources.test_sizes import FORMATS

ROWS = [np.random.default_rng(n).bytes(200).hex().encode() for n in range(100)]
TEXT = b"\n".join([b"s", *ROWS, b""])


def tokens(path, _):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=np.arange(3000).reshape(100, 3, 10), chunks=(50, 3, 10), compression="gzip")


CASES = {name: (save, {"fields": "s", "input_type": name}) for name, save in FORMATS.items()} | {
    "hdf5": (tokens, {"input_type": "hdf5"}),
    "zstd": (lambda path, _: write(path, zstandard.compress(TEXT)), {"fields": "s"}),
    "xz": (lambda path, _: write(path, lzma.compress(TEXT)), {"fields": "s"}),
    "utf-16": (lambda path, _: write(path, TEXT.decode().encode("utf-16")), {"fields": "s", "encoding": "utf-16"}),
}


def fail_once(monkeypatch, number, error):
    """Makes that read of any input fail. Returns a list that then holds the error."""
    reads, raised = itertools.count(), []

    class Failing(io.FileIO):
        def readinto(self, target):
            if next(reads) == number:
                raised.append(error)
                raise error
            return super().readinto(target)

    monkeypatch.setattr(storage, "open_read", lambda path: io.BufferedReader(Failing(path), 4096))
    monkeypatch.setattr(tables, "_SMALL_FILE", 0)
    return raised


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "error", [PermissionError(errno.EACCES, "Denied"), OSError("Hung up"), MemoryError()], ids=repr
)
def test_whichever_read_fails_the_failure_is_passed_on(tmp_path, monkeypatch, name, error):
    save, options = CASES[name]
    save(path := tmp_path / "a", ROWS)
    for number in itertools.count():
        raised = fail_once(monkeypatch, number, error)
        try:
            result = read(path, tolerant=True, cut=8000, **options)
        except (OSError, MemoryError) as passed:
            assert isinstance(passed, MemoryError) == isinstance(error, MemoryError)
            assert isinstance(error, MemoryError) or error.args[-1] in str(passed)
            continue
        assert not raised
        assert (number > 0, len(result.rows), result.unread) == (True, 100, [])
        return


@pytest.mark.long
def test_a_job_says_that_memory_ran_out_and_skips_no_row(tmp_path, monkeypatch):
    FORMATS["parquet"](path := tmp_path / "a.parquet", ROWS)
    job = {"inputs": str(path), "input_fields": declare("s"), "ignore_data_errors": True, "max_rejected_fraction": 1}
    read_all = storage.open_read

    def short_of_memory_in_workers(opened):
        if opened == str(path) and any("apache_beam" in frame.filename for frame in traceback.extract_stack()):
            return type("Starved", (io.BytesIO,), {"read": lambda *_: bytes(1 << 60)})()
        return read_all(opened)

    monkeypatch.setattr(storage, "open_read", short_of_memory_in_workers)
    with pytest.raises(JobFailed, match=r"^Memory ran out \(while reading .*a.parquet\). Lower --workers"):
        recprep.run(job, tmp_path / "out")


def test_a_sound_file_that_cannot_be_decoded_is_not_skipped(tmp_path):
    parameters = zstandard.ZstdCompressionParameters(window_log=30)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    with pytest.raises(DataError, match="a: its Zstandard window is over 128 MiB"):
        read(write(tmp_path / "a", packer.compress(TEXT) + packer.flush()), "s", tolerant=True, input_type="csv")
    with h5py.File(tmp_path / "b", "w") as file:
        file.create_dataset("data", (2, 3, 4), np.int32, compression=32001, allow_unknown_filter=True)
    with pytest.raises(DataError, match="needs the filter 32001, which h5py lacks"):
        read(tmp_path / "b", tolerant=True, input_type="hdf5")
