"""How fast the wide job can be: a probe of the least work that it needs, and no script that a user could rely on.

It inflates, checks each record, samples, cuts the vectors, and deflates. It knows the order and sizes of the workload's
features, checks no value, writes every row's labels as zeros, and makes no report and no serving graph.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
from isal import isal_zlib

from benchmarks.measure import CORES
from recprep.pipelines.kernels import framing
from recprep.transforms.core.memory import address, copy, peek8, peek32, poke16, poke32

_STEP = 1 << 20
_LONGEST_RECORD = 64 << 10
_BINARY, _EMBEDDING_FLOATS, _DISCRETE, _SCALAR_BYTES, _LABEL_BYTES = 58, 200, 512, 130, 700
_VECTORS_AND_SCALARS = 11


def run(config: Path, output: Path) -> None:
    columns = np.flatnonzero(np.load(config.parent / "continuous_mask.npy"))
    paths = sorted(config.parent.glob("inputs/*"))
    targets = [output / f"part-{number:05}.tfrecord.gz" for number in range(len(paths))]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(_prepare, paths, targets, [columns] * len(paths), range(len(paths))))


def _prepare(path: Path, target: Path, columns: np.ndarray, seed: int) -> None:
    read, written = np.empty((2, _STEP + _LONGEST_RECORD), np.uint8)
    found, ends, random = np.empty((256, 3), np.int64), np.empty(64, np.int64), np.random.default_rng(seed)
    deflater, left = isal_zlib.compressobj(1, wbits=31), 0
    with path.open("rb") as stored, target.open("wb") as shard:
        stream = isal_zlib._GzipReader(stored, 128 << 10)
        while size := stream.readinto(read.data[left : left + _STEP]):
            count, used, _ = framing.find_records(address(read), 0, left + size, found)
            if not found[:count, framing.INTACT].all():
                raise ValueError(f"{path} is damaged")
            size_out = _keep(address(read), found[:count], random.random(count), columns, ends, address(written))
            shard.write(deflater.compress(written.data[:size_out]))
            left += size - used
            read[:left] = read[used : used + left]
        shard.write(deflater.flush())


@numba.njit(nogil=True, cache=True)
def _entry_ends(at: int, end: int, ends: np.ndarray) -> int:
    """Of the features of the Example at `at`, whose own size takes three bytes."""
    at, count = at + 4, 0
    while at < end:
        at, size, shift = at + 1, 0, 0
        while peek8(at) >= 128:
            at, size, shift = at + 1, size | (peek8(at) & 127) << shift, shift + 7
        at += 1 + (size | peek8(at) << shift)
        ends[count], count = at, count + 1
    return count


@numba.njit(nogil=True, cache=True)
def _keep(base: int, records: np.ndarray, draws: np.ndarray, columns: np.ndarray, ends: np.ndarray, out: int) -> int:
    at = out
    for row in range(len(records)):
        start = base + records[row, framing.START]
        is_positive = _entry_ends(start, start + records[row, framing.SIZE], ends) > _VECTORS_AND_SCALARS
        if not is_positive and draws[row] >= 0.25:
            continue
        record, at, continuous = at, at + framing.HEADER, ends[0] - 4 * 6000
        for number in range(len(columns)):
            bits = peek32(continuous + 4 * columns[number])
            poke16(at + 2 * number, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        at += 2 * len(columns)
        for source, size in (
            (ends[1] - 320, _BINARY // 8 + 1),
            (ends[2] - _DISCRETE, _DISCRETE),
            (ends[5], _SCALAR_BYTES),
        ):
            copy(at, source, size)
            at += size
        for embedding in range(3, 6):
            for number in range(_EMBEDDING_FLOATS):
                poke32(at + 4 * number, peek32(ends[embedding] - 4 * (_EMBEDDING_FLOATS - number)) & -4096)
            at += 4 * _EMBEDDING_FLOATS
        for number in range(_LABEL_BYTES // 4):
            poke32(at + 4 * number, 0)
        at += _LABEL_BYTES
        framing.seal(record, at - record - framing.HEADER)
        at += framing.OVERHEAD - framing.HEADER
    return at - out


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
