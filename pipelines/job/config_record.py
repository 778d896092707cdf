"""A config and its definitions as the manifest records them: JSON that holds nothing secret."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from recprep.pipelines import storage
from recprep.schemas.config import Config
from recprep.schemas.definitions import Definitions, digest_of
from recprep.schemas.errors import ConfigError
from recprep.schemas.model import ResolvedPath, as_list, as_text
from recprep.schemas.variables import VARIABLE, substitute
from recprep.transforms.plan import Plan
from recprep.transforms.plan.definitions import define
from recprep.transforms.plan.disclosure import Disclosure

_IDENTIFYING = re.compile(r"@|\d{5}")
_QUOTED_OR_IDENTIFYING = re.compile(r"""['"]|\d{5}""")
_LITERALS = re.compile(r"""(?<=['"])[^'"]*(?=['"])|\d{5,}""")
_CONDITIONS = ("value", "in")


@dataclass(frozen=True)
class Record:
    config: dict[str, Any]
    """It can be run again, once the values that it holds as digests are put back."""
    definitions: Definitions


def record(plan: Plan, written: Mapping[str, Any], overridden: Collection[str]) -> Record:
    """Without credentials, values that the shards do not show, or those of environment variables other than paths."""
    recorded: dict[str, Any] = _scrub(written, _dumped(plan.config, overridden))
    disclosure, secrets = Disclosure(plan), set(_variable_values(written))
    literals = list(_literals(recorded))
    public = disclosure.public_literals() if any(key in _CONDITIONS for _, key in literals) else set()
    for section, key in literals:
        given = as_list(section[key])
        values = tuple(str(as_text(value)) for value in substitute(given, ()))
        if key in _CONDITIONS:
            is_secret = bool(values) and values not in public
        elif key == "expression":
            is_secret = bool(_QUOTED_OR_IDENTIFYING.search(values[0])) and disclosure.hides_a_field()
            secrets.update(_LITERALS.findall(values[0]) if is_secret else ())
        else:  # Most are words such as "unknown", which a config that is run again needs.
            is_secret = bool(_IDENTIFYING.search(str(values))) and disclosure.hides_a_field()
        if is_secret:
            secrets.update(values)
            if not all(VARIABLE.fullmatch(str(value)) for value in given):
                section[key] = digest_of(values)
    secrets = set(map(_as_number, secrets))

    def without_secrets(values: list[str]) -> Any:
        return values if secrets.isdisjoint(map(_as_number, values)) else digest_of(values)

    return Record(recorded, define(plan, without_secrets))


def _as_number(text: str) -> str:
    """One spelling for the texts that stand for the same number."""
    try:
        return repr(float(text))
    except ValueError:
        return text


def _dumped(config: Config, overridden: Collection[str]) -> dict[str, Any]:
    dumped = config.model_dump(by_alias=True, exclude_none=True, exclude={"input": set(overridden)})
    for name, task in config.tasks.items():
        if task.derive:  # Rates that it does not state are inherited, so their defaults would change its weights.
            dumped["tasks"][name] = task.model_dump(by_alias=True, exclude_none=True, exclude_unset=True)
    takers: dict[int, int] = {}
    for name, chain in config.preprocess.features.items():
        if chain.source and len(chain.source) > 1:  # A range of names is spelt out, so each takes its own source.
            place = takers[id(chain)] = takers.get(id(chain), -1) + 1
            dumped["preprocess"]["features"][name]["from"] = chain.source[place : place + 1]
    return dumped


def _variable_values(node: Any) -> Iterator[str]:
    if isinstance(node, str) and VARIABLE.search(node):
        yield substitute(node, ())
    for child in _children(node):
        yield from _variable_values(child)


def refuse_digests(written: Any) -> None:
    for section, key in _literals(written):
        if isinstance(section[key], Mapping) and "digest" in section[key]:
            what = f"the condition on {section['field']!r}" if key == "value" else key
            raise ConfigError(
                f"{what} is from a manifest, which keeps only the number and a digest of its values. "
                f"Put the values back under `{key}`"
            )


def _literals(node: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each section and key that gives values of a field, wherever in a config it stands."""
    if isinstance(node, dict):
        keys = ["value"] if "field" in node else ["in", "ignore_val", "null_values", "expression"]
        for key in (key for key in keys if key in node):
            # A mapping is a digest, or else a section that the user has given this name.
            if not isinstance(node[key], Mapping) or "digest" in node[key]:
                yield node, key
    for child in _children(node):
        yield from _literals(child)


def _children(node: Any) -> Collection[Any]:
    return node.values() if isinstance(node, Mapping) else node if isinstance(node, list | tuple) else ()


def _scrub(written: Any, dumped: Any) -> Any:
    """`dumped`, but as `written` wherever a variable went into something other than a path."""
    if isinstance(dumped, dict):
        if not isinstance(written, Mapping) or not written.keys() <= dumped.keys():
            if VARIABLE.search(repr(written)):
                return _plain(written)
            written = {}
        return {key: _scrub(written.get(key), value) for key, value in dumped.items()}
    if isinstance(dumped, list):
        if not isinstance(written, list | tuple) or len(written) != len(dumped):
            if VARIABLE.search(repr(written)) and not all(isinstance(each, ResolvedPath) for each in dumped):
                return _plain(written)
            written = [None] * len(dumped)
        return list(map(_scrub, written, dumped))
    if not isinstance(dumped, ResolvedPath) and isinstance(written, str) and VARIABLE.search(written):
        return written
    return _plain(dumped)


def _plain(value: Any) -> Any:
    """A copy in dicts and lists, with no credentials in its URLs."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return storage.without_credentials(value) if isinstance(value, str) else value
