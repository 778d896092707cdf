"""`DIR/transform/fit`: for each pass, statistics as JSON and vocabularies as Arrow; and the user's fitted function."""

import contextlib
import hashlib
import json
import posixpath
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.schemas.definitions import Definitions
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import Manifest
from recprep.transforms.analyzers.base import VOCABULARY
from recprep.transforms.core import arrow
from recprep.transforms.core.fit import Fit
from recprep.transforms.features.preprocessing_fn import ENTRY

FIT_FOLDER = "transform/fit"
SEEN_FILES = "transform/files.bin"
"""The digests of the files that a series has read."""
RECIPES = "recipes"
"""A key that earlier releases wrote beside an entry's statistics."""
MAX_TOKENS = 100_000_000
"""All vocabularies together. Their table must fit in a SavedModel's 2 GB."""


def write_pass(folder: str, name: str, fitted: Iterable[tuple[str, Mapping[str, Any], pa.RecordBatch | None]]) -> None:
    """From each entry's statistics and, for a vocabulary, its tokens, which are one batch of the pass's Arrow file."""
    entries, writer, batches = {}, None, 0
    with contextlib.ExitStack() as stack:
        for entry, statistics, vocabulary in fitted:
            entries[entry] = {key: value for key, value in statistics.items() if key != RECIPES}
            if vocabulary is None:
                continue
            if not writer:
                stream = stack.enter_context(storage.create(storage.join(folder, f"{name}.arrow")))
                writer = stack.enter_context(pa.ipc.new_file(stream, vocabulary.schema))
            writer.write_batch(vocabulary)
            entries[entry] |= {"file": f"{name}.arrow", "batch": batches}
            batches += 1
    storage.write(storage.join(folder, f"{name}.json"), json.dumps(dict(sorted(entries.items())), indent=1).encode())


def _files(folder: str, suffix: str) -> list[str]:
    found = (file.path for file in storage.walk(folder, lambda _: False))
    return sorted(path for path in found if storage.parent(path) == folder and path.endswith(suffix))


def read_statistics(folder: str) -> dict[str, dict[str, Any]]:
    texts = storage.each_brief(storage.read, _files(folder, ".json"))
    return {entry: found for text in texts for entry, found in json.loads(text).items()}


def _keys_and_ids(
    folder: str, statistics: Mapping[str, Any], opened: Callable[[str], Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Those of all the vocabularies. `opened` gives a stream of one of the folder's files."""
    keys, ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for name in sorted({found["file"] for found in statistics.values() if "file" in found}):
        with contextlib.suppress(FileNotFoundError), opened(name) as stream:
            table = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=[2, 3])).read_all()
            keys += map(arrow.numbers, table["key"].chunks)
            ids += map(arrow.numbers, table["id"].chunks)
    if sum(map(len, keys)) != sum(found.get("tokens", 0) for found in statistics.values()):
        raise DatasetError(f"{folder} is damaged: its vocabulary files do not hold the tokens that it lists")
    return np.concatenate(keys), np.concatenate(ids)


def checked_statistics(files: CheckedFiles, manifest: Manifest) -> dict[str, dict[str, Any]]:
    passes = (name for name in manifest.files if posixpath.dirname(name) == FIT_FOLDER and name.endswith(".json"))
    return {entry: found for name in passes for entry, found in json.loads(files.read(name)).items()}


def read_checked_fit(files: CheckedFiles, manifest: Manifest) -> Fit:
    """A dataset's fit, without any function of the user's."""
    statistics = checked_statistics(files, manifest)
    folder = storage.join(files.folder, FIT_FOLDER)
    keys, ids = _keys_and_ids(folder, statistics, lambda name: pa.BufferReader(files.read(f"{FIT_FOLDER}/{name}")))
    return Fit(statistics, keys, ids)


def read_fit(folder: str, definitions: Definitions | None = None) -> Fit:
    statistics, function = read_statistics(folder), storage.join(folder, ENTRY)
    keys, ids = _keys_and_ids(folder, statistics, lambda name: storage.open_read(storage.join(folder, name)))
    if ENTRY not in statistics or storage.is_local(folder):
        return Fit(statistics, keys, ids, function, definitions)
    local = tempfile.mkdtemp(prefix="recprep-")
    fit = Fit(statistics, keys, ids, local, definitions)
    weakref.finalize(fit, shutil.rmtree, local)
    storage.copy_tree(function, local)
    return fit


def digest(folder: str) -> str:
    return hashlib.sha256(json.dumps(read_statistics(folder), sort_keys=True).encode()).hexdigest()[:32]


def read_vocabulary(stream: Any, statistics: Mapping[str, Any]) -> pa.RecordBatch:
    """From the stream of the file that the statistics name, as `VOCABULARY`."""
    rows = pa.ipc.open_file(stream).get_batch(statistics["batch"])
    if "is_new" in rows.schema.names:
        return rows
    # An earlier release gave its new tokens the last ids.
    is_new = np.arange(len(rows)) >= len(rows) - statistics.get("new", len(rows))
    return pa.record_batch([*rows.columns, is_new, np.zeros(len(rows), np.int32)], VOCABULARY)
