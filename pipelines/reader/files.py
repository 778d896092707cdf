"""Finds a selection's shards, and refuses those that differ from the manifest before training starts."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import google_crc32c
import tensorflow as tf

from recprep.pipelines import storage
from recprep.pipelines.reader.selection import Selection
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import Shard

REMEDY = "Copy the dataset again, or rerun the job that wrote it."
_COPY_THREADS = 8
_COPY_STEP = 4 << 20


def checked_folder(selection: Selection, cache_dir: str | None) -> str:
    """The folder from which TensorFlow can read the selected shards: the dataset's own, or a local copy."""
    folder = selection.folder
    shards = list({piece.shard.path: piece.shard for piece in selection.pieces}.values())
    if cache_dir or not _streams(folder):
        return _copy_all(folder, shards, cache_dir or _temporary_cache().name)
    if storage.is_local(folder):
        for shard in shards:
            if problem := _local_problem(storage.join(folder, shard.path), shard):
                raise _refusal(folder, shard, problem)
        return folder
    # One listing, where a request for each shard would take minutes.
    parents = {storage.parent(storage.join(folder, shard.path)) for shard in shards}
    sizes = {file.path: file.size for parent in parents for file in storage.walk(parent)}
    for shard in shards:
        if problem := _size_problem(sizes.get(storage.join(folder, shard.path)), shard):
            raise _refusal(folder, shard, problem)
    return folder


def _streams(folder: str) -> bool:
    scheme = urllib.parse.urlsplit(folder).scheme
    # TensorFlow's own client ignores the emulator's address, and would go to the real service.
    if scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST"):
        return False
    return storage.is_local(folder) or scheme in tf.io.gfile.get_registered_schemes()


@cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="recprep-shards-")


def _refusal(folder: str, shard: Shard, problem: str) -> DatasetError:
    return DatasetError(f"The shard {storage.join(folder, shard.path)} {problem}. {REMEDY}")


def _size_problem(size: int | None, shard: Shard) -> str | None:
    if size is None:
        return "is missing"
    if size != shard.bytes:
        return f"was cut or replaced: it has {size:,} bytes, and the manifest says {shard.bytes:,}"
    return None


def _local_problem(path: str, shard: Shard) -> str | None:
    file = storage.stat(path)
    if problem := _size_problem(file.size if file else None, shard):
        return problem
    with storage.open_read(path) as stream:
        stream.seek(shard.bytes - len(shard.tail) // 2)
        return None if stream.read().hex() == shard.tail else "was replaced: its last bytes are not the manifest's"


def _copy_all(folder: str, shards: list[Shard], cache_dir: str) -> str:
    """Keeps the copies apart by the dataset's place, and a rewritten shard from its old self by `_copy`'s mark."""
    local = os.path.join(cache_dir, hashlib.sha256(folder.encode()).hexdigest()[:16])
    try:
        os.makedirs(local, exist_ok=True)
        with open(os.path.join(local, ".lock"), "w") as lock, ThreadPoolExecutor(_COPY_THREADS) as threads:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One rank copies, and the others then find the work done.
            lacking = [shard for shard in shards if not _is_copied(local, shard)]
            needed, free = sum(shard.bytes for shard in lacking), shutil.disk_usage(local).free
            if needed > free:
                raise DatasetError(
                    f"cache_dir: {cache_dir} has {free:,} bytes free, and the shards of {folder} need {needed:,}. "
                    "Choose a larger disk or a subset."
                )
            list(threads.map(lambda shard: _copy(folder, local, shard), lacking))
    except OSError as error:
        raise DatasetError(f"cache_dir: cannot copy the shards of {folder} to {cache_dir}: {error}") from None
    return local


def _mark(local: str, shard: Shard) -> str:
    return os.path.join(local, f"{shard.path}.crc32c")


def _is_copied(local: str, shard: Shard) -> bool:
    mark = _mark(local, shard)
    if not storage.stat(mark) or storage.read(mark) != b"%d" % shard.crc32c:
        return False
    return not _local_problem(os.path.join(local, shard.path), shard)


def _copy(folder: str, local: str, shard: Shard) -> None:
    try:
        source = storage.open_read(storage.join(folder, shard.path))
    except FileNotFoundError:
        raise _refusal(folder, shard, "is missing") from None
    storage.delete(_mark(local, shard))
    with source, storage.create(os.path.join(local, shard.path)) as target:
        checksum = size = 0
        while data := source.read(_COPY_STEP):
            checksum, size = google_crc32c.extend(checksum, data), size + len(data)
            target.write(data)
        if checksum != shard.crc32c:
            raise _refusal(folder, shard, _size_problem(size, shard) or "is damaged or was replaced: its CRC is wrong")
    storage.write(_mark(local, shard), b"%d" % shard.crc32c)
