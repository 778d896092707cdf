"""A dataset's sampling tables, checked and loaded into memory."""

import json
from collections.abc import Iterator, Sequence

import google_crc32c
import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts.columnar_format import RECORD_FOOTER, RECORD_HEADER, Block, array_numbers
from recprep.pipelines.dataset.layouts.damage import REMEDY
from recprep.schemas.errors import DatasetError
from recprep.schemas.sampler import FOLDER, INDEX, INDEX_VERSION, SamplerIndex, StoredTable
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.maths.arrays import NumPyMaths

# A batch's users have far more positives than it has rows. `gather` pays by the block, and has a fast case for 20.
_BLOCK_ITEMS = {"positives": 20, "hard": 1}


def read_index(folder: str) -> SamplerIndex:
    path = storage.join(folder, INDEX)
    try:
        data = json.loads(_read(path))
        if (version := data["version"]) > INDEX_VERSION:
            raise DatasetError(
                f"{path} has version {version}, but this recprep reads up to {INDEX_VERSION}. Upgrade it."
            )
        index = SamplerIndex.model_validate(data)
        for table in filter(None, (index.items, index.features, index.users)):
            if storage.parent(table.shard.path) != FOLDER:
                raise ValueError(f"it names {table.shard.path!r}, which is outside its folder")
    except (ValueError, KeyError, TypeError) as error:
        raise DatasetError(f"{path} is damaged: {error}. {REMEDY}") from None
    return index


def _read(path: str) -> bytes:
    try:
        return storage.read(path)
    except FileNotFoundError:
        raise DatasetError(f"The sampler's file {path} is missing. {REMEDY}") from None


def read_records(folder: str, table: StoredTable) -> Iterator[bytes]:
    data, at = _read(path := storage.join(folder, table.shard.path)), 0
    if (len(data), google_crc32c.value(data)) != (table.shard.bytes, table.shard.crc32c):
        raise DatasetError(f"The sampler's file {path} is damaged: its size or CRC is not that in {INDEX}. {REMEDY}")
    while at < len(data):
        start = at + RECORD_HEADER
        stop = start + int.from_bytes(data[at : at + 8], "little")
        yield data[start:stop]
        at = stop + RECORD_FOOTER


def read_blocks(folder: str, table: StoredTable) -> Iterator[Block]:
    numbers = array_numbers(table.layout)
    return (Block(record, numbers) for record in read_records(folder, table))


def read_items(folder: str, table: StoredTable) -> dict[str, np.ndarray]:
    blocks = list(read_blocks(folder, table))
    return {
        name: np.concatenate([block.array(name, "values", each.dtype) for block in blocks], dtype=each.dtype)
        for name, each in table.columns.items()
    }


class ItemLists:
    """A list of items for each user, and an empty one for the unknown user. Each is padded to whole blocks."""

    def __init__(self, xp: Maths, sizes: Sequence[np.ndarray], blocks: Sequence[np.ndarray]) -> None:
        """Takes what `_in_blocks` gives for consecutive users."""
        lengths = np.concatenate([*sizes, [0]])
        self._spans = xp.asarray(np.stack([lengths.cumsum() - lengths, lengths], axis=1).astype(np.int32))
        self._xp, self._blocks = xp, xp.asarray(np.concatenate(blocks))

    def of(self, users: Array, most: Array | None = None) -> tuple[Array, Array]:
        """The users' items end to end as int32, and how many each has. `most` limits a list's blocks."""
        xp, spans = self._xp, self._xp.astype(self._xp.take(self._spans, users), "int64")
        lengths = spans[:, 1] if most is None else xp.minimum(spans[:, 1], most)
        return xp.reshape(xp.take(self._blocks, xp.ranges(spans[:, 0], lengths)), [-1]), lengths * self._blocks.shape[1]


def _in_blocks(block: Block, name: str, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Each list's number of blocks, and the blocks."""
    lengths, width = block.array(name, "row_lengths").astype(np.int64), _BLOCK_ITEMS[name]
    sizes = -(-lengths // width)
    blocks = np.full(sizes.sum() * width, padding, np.int32)
    blocks[NumPyMaths.ranges((sizes.cumsum() - sizes) * width, lengths)] = block.array(name, "values")
    return sizes, blocks.reshape(-1, width)


def read_users(xp: Maths, folder: str, table: StoredTable, unknown: int) -> tuple[np.ndarray, dict[str, ItemLists]]:
    """The users' keys, and their lists by column, which are padded with the `unknown` item."""
    keys, parts = [np.empty(0, np.int64)], {}
    for name in filter(table.columns.__contains__, _BLOCK_ITEMS):  # The table may have no block at all.
        parts[name] = [(np.empty(0, np.int64), np.empty((0, _BLOCK_ITEMS[name]), np.int32))]
    for block in read_blocks(folder, table):
        keys.append(block.array("key", "values").astype(np.int64))
        for name, found in parts.items():
            found.append(_in_blocks(block, name, unknown))
    return np.concatenate(keys), {name: ItemLists(xp, *zip(*found, strict=True)) for name, found in parts.items()}
