"""`recprep advise`: cheaper ways to store a config's features, as keys of its `preprocess`."""

import hashlib
import io
import json
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts.columnar_format import ITEM_BYTES
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.report.precision import bytes_saved, compare, flat_numbers
from recprep.schemas.features import Feature
from recprep.tools.survey import Findings, changed_by, survey
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.features.chains import Chains
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.features.mantissa import MantissaMask
from recprep.transforms.features.slicing import ColumnSlice

_LEAST_SAVING = 0.05
"""In bytes a row. A mantissa mask that saves less is within the compressor's noise."""

Stored = tuple[Feature, pa.Array]


class Proposal(NamedTuple):
    feature: str
    change: str
    stored: float
    in_memory: float
    """Both are bytes saved a row: in the shards, and in a batch."""


@dataclass
class Advice:
    rows: int
    sampled: bool
    proposals: list[Proposal] = field(default_factory=list)
    preprocess: dict[str, Any] = field(default_factory=dict)
    """Each key that changes, whole: what the config has now, with the proposals merged in."""
    masks: dict[str, bytes] = field(default_factory=dict)
    """The `.npy` files that it names."""


def advise(job: JobSpec, rows: int | None, max_error: float, mask_folder: str) -> Advice:
    """Each saving comes on top of those before it. `max_error` is relative; with 0 all advice is lossless."""
    found, total = survey(job, rows)
    adviser = _Adviser(job, Advice(total, sampled=total == rows), mask_folder)
    for name, findings in found.items():
        column = findings.spec, findings.head
        # Slices and masks come before the chains, whose results they would change.
        untouched = name not in adviser.computed_from
        if untouched and findings.spec.length > 1:
            column = adviser.slice(findings, column)
        if not adviser.downcast(findings, column) and untouched and max_error and findings.spec.dtype == "float32":
            adviser.mask(name, column, max_error)
    return adviser.advice


class _Adviser:
    def __init__(self, job: JobSpec, advice: Advice, mask_folder: str) -> None:
        self.advice, self._mask_folder = advice, mask_folder
        self._config, self._written = job.plan.config, job.record.config["preprocess"]
        self._origins = {name: Origin.of(column) for name, column in job.plan.features.columns.items()}
        preprocess = self._config.preprocess
        self._extracts = preprocess.extract_features.extract_feature_table if preprocess.extract_features else []
        chains = Chains(preprocess.features)
        others = (other for links in chains.links.values() for link in links for other in link.others)
        self.computed_from = {*chains.links, *chains.starts.values(), *others}

    def slice(self, findings: Findings, column: Stored) -> Stored:
        name = findings.name
        extracts = [(number, row.index) for number, row in enumerate(self._extracts) if row.source_tensor == name]
        kept = sorted({*np.flatnonzero(findings.varying).tolist(), *(index for _, index in extracts)})
        if len(kept) == findings.spec.length:
            return column
        kept = kept or [0]
        after = replace(column[0], length=len(kept)), changed_by(ColumnSlice(tuple(kept)), column[1])
        change = f"drop {findings.spec.length - len(kept):,} of {findings.spec.length:,} columns, which are constant"
        self._propose(name, change, column, after)
        slices, path = self._section("truncate_and_slice"), self._mask_file(name, self._origins[name], kept)
        if {f"{name}_feature_truncation", f"{name}_feature_mask_path"} & slices.keys():
            slices[f"{name}_feature_mask_path"] = path
        else:
            slices.setdefault("features", {}).setdefault(name, {})["mask_path"] = path
        for number, index in extracts:
            self._section("extract_features")["extract_feature_table"][number]["index"] = kept.index(index)
        return after

    def downcast(self, findings: Findings, column: Stored) -> bool:
        if not findings.lossless:
            return False
        name, dtype = findings.name, findings.lossless[0]
        after = replace(column[0], dtype=dtype), changed_by(Downcasting(dtype), column[1])
        self._propose(name, f"store as {dtype}, which is exact", column, after)
        self._section("downcast").setdefault("features", {})[name] = dtype
        return True

    def mask(self, name: str, column: Stored, max_error: float) -> None:
        """Clearing n bits changes a normal float32 by less than 2**(n - 23) of itself."""
        if (bits := min(math.floor(23 + math.log2(max_error)), 23)) <= 0:
            return
        after = column[0], changed_by(MantissaMask(bits), column[1])
        cost = compare(name, "", column, after, self._config.output)
        if cost.largest_relative_error <= max_error and cost.bytes_saved_a_row >= _LEAST_SAVING:
            self._propose(
                name, f"clear {bits} mantissa bits, for a relative error below {2.0 ** (bits - 23):.2g}", column, after
            )
            self._section("mask_mantissa").setdefault("features", {})[name] = bits

    def _propose(self, name: str, change: str, before: Stored, after: Stored) -> None:
        old, new = (
            len(flat_numbers(values)) * ITEM_BYTES[spec.dtype] / len(values) for spec, values in (before, after)
        )
        self.advice.proposals.append(
            Proposal(name, change, bytes_saved(name, before, after, self._config.output), old - new)
        )

    def _section(self, key: str) -> dict[str, Any]:
        if key not in self.advice.preprocess:
            written = json.loads(json.dumps(self._written.get(key, {})))  # A copy, in plain types.
            self.advice.preprocess[key] = {name: value for name, value in written.items() if value}
        return self.advice.preprocess[key]

    def _mask_file(self, name: str, origin: Origin, kept: list[int]) -> str:
        """Named after its content, so that it replaces no mask in use."""
        places = origin.places()
        columns = [sorted(places)[index] for index in kept] if places else kept
        stream = io.BytesIO()
        np.save(stream, np.isin(np.arange(columns[-1] + 1), columns))
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name)[:64]
        path = storage.join(self._mask_folder, f"{stem}_mask_{hashlib.sha256(stream.getvalue()).hexdigest()[:8]}.npy")
        self.advice.masks[path] = stream.getvalue()
        return path
