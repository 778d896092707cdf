"""`recprep verify`: reads a whole dataset, and holds it against its manifest and its serving graph."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.checksums import CHECKSUMS, size_and_crc32c
from recprep.pipelines.dataset.folder import read_manifest
from recprep.pipelines.dataset.lineage import require_current
from recprep.pipelines.reader.tf.dataset import load
from recprep.pipelines.serving.columns import tensor_to_column
from recprep.pipelines.serving.parity import KEPT_ROWS, KeptRows, read_kept_rows
from recprep.pipelines.serving.served import Columns, Served, same_rows
from recprep.schemas.errors import DatasetError
from recprep.schemas.features import GROUP_MASK, Feature, Schema
from recprep.schemas.manifest import Manifest
from recprep.schemas.names import listed
from recprep.transforms.core.lazy import Tensor, tf

_BATCH_ROWS = 2048


class Finding(NamedTuple):
    check: str
    status: str
    """One of "ok", "skipped" and "FAILED"."""
    detail: str


def verify(folder: str) -> Iterator[Finding]:
    manifest = read_manifest(folder)
    if problems := _file_problems(folder, manifest):
        yield from (Finding("checksums", "FAILED", problem) for problem in problems)
        yield from (Finding(check, "skipped", "files are damaged") for check in ("counts", "serving parity"))
        return
    yield Finding("checksums", "ok", f"{len(manifest.paths):,} files")
    if manifest.descends_from:
        try:
            require_current([(folder, manifest)])
        except DatasetError as error:
            yield Finding("lineage", "FAILED", str(error))
            yield from (Finding(check, "skipped", "the day is stale") for check in ("counts", "serving parity"))
            return
        yield Finding("lineage", "ok", f"none of its {len(manifest.descends_from):,} earlier day(s) has been replaced")

    search, faults, rows = None, list[str](), 0
    if KEPT_ROWS in manifest.files:
        kept = read_kept_rows(folder, manifest)
        served, signatures, faults = _serve(folder, manifest, kept)
        rows = len(next(iter(served.values())))
        if in_shards := {name: spec for name, spec in manifest.schema.features.items() if name not in kept.expected}:
            search = _Search(in_shards, served)

    problems = [*_sum_problems(manifest), *_count_problems(folder, manifest, search)]
    yield from (Finding("counts", "FAILED", problem) for problem in problems)
    if not problems:
        yield Finding("counts", "ok", f"{manifest.rows.written:,} rows decoded")

    if search and search.wanted:
        name = search.specs[min(search.wanted.values())][0]
        detail = f"the features served for {len(search.wanted)} of {rows} raw rows are in no shard"
        faults.append(f"{detail}; the closest stored row differs in {name!r}")
    yield from (Finding("serving parity", "FAILED", fault) for fault in faults)
    if not rows:
        left_out = not manifest.config.get("report", {}).get("include_values", True)
        yield Finding("serving parity", "skipped", "the config leaves values out" if left_out else "no rows were kept")
    elif not faults:
        subject = "both" if signatures == 2 else f"all {signatures}"
        yield Finding("serving parity", "ok", f"{subject} signatures turn {rows} raw rows into stored rows")


def _serve(folder: str, manifest: Manifest, kept: KeptRows) -> tuple[Columns, int, list[str]]:
    """The features of the kept rows, the number of signatures, and the faults that need no shard to tell."""
    with tempfile.TemporaryDirectory() as local:
        storage.copy_tree(storage.join(folder, "serving"), local)
        model = Served(local, manifest, kept.fields, kept.context)
        served = model.call("tensors", kept.rows)
        others = model.disagreements(kept.rows, served).items()
    faults = [f"the signatures 'tensors' and {other!r} disagree on {listed(names)}" for other, names in others]
    specs, expected = manifest.schema.features, kept.expected
    if differing := [name for name in expected if not same_rows(specs[name], served[name], expected[name]).all()]:
        faults.append(f"the graph and its job disagree on {listed(differing)}")
    return served, len(model.signatures), faults


def _file_problems(folder: str, manifest: Manifest) -> list[str]:
    expected = {each.path: (each.bytes, each.crc32c) for split in manifest.splits.values() for each in split.shards}
    problems = []
    try:
        recorded = json.loads(storage.read(storage.join(folder, CHECKSUMS)))
        expected |= {name: (size, crc) for name, (size, crc) in recorded.items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        problems.append(f"{CHECKSUMS} is missing or damaged")

    def problem(name: str) -> str | None:
        if not (file := storage.stat(storage.join(folder, name))):
            return f"{name} is missing"
        if name not in expected or size_and_crc32c(file.path) == expected[name]:
            return None
        size = expected[name][0]
        return f"{name} fails its checksum" if file.size == size else f"{name} has {file.size:,} bytes, not {size:,}"

    return [*problems, *filter(None, storage.each(problem, [name for name in manifest.paths if name != CHECKSUMS]))]


def _sum_problems(manifest: Manifest) -> Iterator[str]:
    rows = manifest.rows
    sums = {
        "rows read": (rows.read + rows.resumed, sum(rows.model_dump(exclude={"read", "resumed"}).values())),
        "rows rejected": (rows.rejected, sum(manifest.rejected_by_reason.values())),
    } | {f"rows in {name}": (split.rows, sum(s.rows for s in split.shards)) for name, split in manifest.splits.items()}
    if not manifest.schema.size:
        sums["rows written"] = rows.written, sum(split.rows for split in manifest.splits.values())
    for name, (total, parts) in sums.items():
        if total != parts:
            yield f"the manifest gives {total:,} {name}, but their parts add up to {parts:,}"


def _count_problems(folder: str, manifest: Manifest, search: "_Search | None") -> Iterator[str]:
    """Decodes every row. The reader refuses a shard that holds more or fewer than the manifest says."""
    for split in manifest.splits:
        try:
            for features, _, _ in stored_rows(folder, split, _BATCH_ROWS):
                if search and search.wanted:
                    search.look_in(_by_candidate(features, manifest.schema))
        except tf.errors.OpError as error:
            yield reader_message(error)
    rejected = 0
    for name in manifest.files:
        if name.startswith("rejects/"):
            with storage.open_read(storage.join(folder, name)) as lines:
                rejected += sum(1 for _ in lines)
    if rejected != (expected := manifest.rows.rejected + len(manifest.unread)):
        yield f"rejects/ has {rejected:,} lines, not {expected:,}"


def _by_candidate(features: Mapping[str, Tensor], schema: Schema) -> Mapping[str, Tensor]:
    if not (schema.groups and schema.size):
        return features
    places = tf.where(features[GROUP_MASK])
    return {
        name: tf.gather(features[name], places[:, 0])
        if name in schema.groups.context
        else tf.gather_nd(features[name], places)
        for name in schema.features
    }


def stored_rows(folder: str, split: str | None, batch_size: int) -> Any:
    """The split as it is stored, whatever the config's defaults for the reader."""
    return load(folder, split, batch_size, shuffle=False, cache=False, data_service_dispatcher=None, negatives=False)


def reader_message(error: Exception) -> str:
    """The reader's own words, out of what TensorFlow wraps them in."""
    _, found, rest = str(error).partition("assertion failed: [")
    return rest.partition("]\n")[0] if found else str(error)


class _Search:
    """Looks for served rows among the stored ones, since the shuffle leaves no record of where a row went."""

    def __init__(self, specs: Mapping[str, Feature], served: Columns) -> None:
        self.specs = sorted(specs.items(), key=lambda pair: (pair[1].ragged, pair[1].length))  # The cheap ones first.
        self._served = served
        self.wanted = dict.fromkeys(range(len(served[self.specs[0][0]])), 0)
        """Each row not yet found, to the most leading features that any stored row shared with it."""

    def look_in(self, features: Mapping[str, Tensor]) -> None:
        @cache
        def column(name: str) -> pa.Array:
            return tensor_to_column(features[name])

        for row in list(self.wanted):
            candidates = np.arange(len(column(self.specs[0][0])))
            for depth, (name, spec) in enumerate(self.specs):
                copies = self._served[name].take(np.full(len(candidates), row))
                candidates = candidates[same_rows(spec, column(name).take(candidates), copies)]
                if not len(candidates):
                    self.wanted[row] = max(self.wanted[row], depth)
                    break
            else:
                del self.wanted[row]
