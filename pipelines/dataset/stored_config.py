"""The config that a manifest stores, as far as it decides what values mean. It needs nothing of the compiler."""

import json
from collections.abc import Mapping
from typing import Any

from recprep.schemas.manifest import Manifest
from recprep.schemas.model import as_list

_OF_A_LOG = (
    "input_type",
    "input_fields",
    "seg_dense_schema",
    "null_values",
    "decimal",
    "max_sequence_length",
    "use_vsl",
)
_OF_A_TABLE = (*_OF_A_LOG, "time", "joins", "filter", "keep_state")
_OF_THE_JOB = (*_OF_A_TABLE, "tasks", "preprocess", "sessions", "seed", "key_fields", "sample_weight")


def meaningful_config(manifest: Manifest) -> dict[str, Any]:
    """For a dataset of an earlier release. It is equal for the days of a series."""

    def part(section: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        return {"inputs": "(stored)"} | {key: section[key] for key in keys if key in section}

    stored = json.loads(json.dumps(manifest.config))
    config = part(stored, _OF_THE_JOB)
    config["tables"] = {name: part(table, _OF_A_TABLE) for name, table in (stored.get("tables") or {}).items()}
    if (splits := stored.get("splits")) and splits.get("key"):
        config["splits"] = splits
    else:
        config.get("preprocess", {}).pop("downsample_negatives", None)
    for task in (config.get("tasks") or {}).values():
        ((task or {}).get("events") or {}).pop("until", None)
    for options in calendar_options(config).values():
        options.setdefault("timezone", "UTC")  # That was the default, whatever the field's zone.
    return config


def calendar_options(config: Mapping[str, Any]) -> dict[tuple[str, int], dict[str, Any]]:
    """Those of each `calendar` in a stored config, by feature and position."""
    found = {}
    for name, chain in (config.get("preprocess") or {}).get("features", {}).items():
        links = as_list(chain.get("operations", chain) if isinstance(chain, Mapping) else chain)
        for position, link in enumerate(links):
            if isinstance(link, Mapping) and isinstance(link.get("calendar"), dict):
                found[name, position] = link["calendar"]
    return found
