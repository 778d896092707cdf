"""`DIR/transform/used_ids.json`: for each vocabulary with `expire`, the ids that the dataset's rows hold."""

import base64
import zlib

import numpy as np
import pyarrow as pa

USED_IDS = "transform/used_ids.json"


def pack(is_used: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(is_used).tobytes(), 1)).decode()


def unpack(text: str) -> np.ndarray:
    """
    >>> unpack(pack(np.array([False, True, True]))).tolist()
    [1, 2]
    """
    return np.flatnonzero(_bits(text))


def united(first: str, second: str) -> str:
    """The ids that either has, of the same vocabulary."""
    return pack(_bits(first) | _bits(second))


def _bits(text: str) -> np.ndarray:
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8))


def with_idle_reset(vocabulary: pa.RecordBatch, used: str | None) -> pa.RecordBatch:
    """The fit counts only a run's own train rows, but a token in any row or history has been seen too."""
    if used is None:
        return vocabulary
    idle = np.where(np.isin(vocabulary["id"].to_numpy(), unpack(used)), 0, vocabulary["idle"].to_numpy())
    return vocabulary.set_column(vocabulary.schema.get_field_index("idle"), "idle", pa.array(idle, pa.int32()))
