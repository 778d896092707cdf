"""The chains of operations that a manifest records, in a form that two releases can compare."""

from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from recprep.schemas.manifest import Manifest
from recprep.schemas.model import as_list
from recprep.schemas.names import expand
from recprep.schemas.operations import Chain

HARMLESS = {"vocabulary": {"min_count", "top_k", "shared", "capacity"}, "sequence": {"mask"}}
"""Options that change no id, or whose effect shows in the vocabulary itself."""

Operation = tuple[str, dict[str, Any]]


def recorded_chains(config: Mapping[str, Any]) -> dict[str, list[Operation]]:
    written = config.get("preprocess", {}).get("features", {})
    return {name: _operations(chain) for names, chain in written.items() for name in expand(names)}


def differing_chains(first: Manifest, second: Manifest) -> Iterator[tuple[str, str, str]]:
    """Each name that both have with other operations, and those in words. A feature that is stored as read has none."""
    if first.config.get("preprocess") == second.config.get("preprocess"):
        return
    ours, theirs = (
        {name: list[Operation]() for name in each.schema.features} | recorded_chains(each.config)
        for each in (first, second)
    )
    for name, chain in ours.items():
        if name in theirs and (here := in_words(chain)) != (there := in_words(theirs[name])):
            yield name, here, there


def _operations(chain: Any) -> list[Operation]:
    """Without the options that have their default, since another version may record more of them."""
    try:
        operations = Chain.model_validate(chain).operations
    except pydantic.ValidationError:  # It holds a `${VARIABLE}`, so it is recorded as it was written.
        written = chain.get("operations", chain) if isinstance(chain, dict) else chain
        steps = (each if isinstance(each, dict) else {each: {}} for each in as_list(written))
        return [
            (name, each if isinstance(each, dict) else {"value": each}) for step in steps for name, each in step.items()
        ]
    return [(each.name, each.options.model_dump(by_alias=True, exclude_defaults=True)) for each in operations]


def in_words(chain: list[Operation]) -> str:
    """Equal for two chains that give a value the same meaning.

    >>> in_words([("log1p", {}), ("vocabulary", {"top_k": 9, "oov_buckets": 2})])
    '[log1p, vocabulary oov_buckets=2]'
    """
    parts = (
        " ".join([name, *(f"{key}={options[key]}" for key in sorted(options.keys() - HARMLESS.get(name, set())))])
        for name, options in chain
    )
    return f"[{', '.join(parts)}]"
