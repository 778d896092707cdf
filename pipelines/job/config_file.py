"""From a YAML file, or a dict, to a validated config."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from recprep.pipelines import storage
from recprep.pipelines.job.config_record import refuse_digests
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.model import resolve
from recprep.schemas.names import suggest
from recprep.schemas.variables import MAX_DEPTH, substitute

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

MAX_BYTES = 16 << 20
MAX_VALUES = 2_000_000
_SECTIONS = ("train_data", "validation_data")
_INPUT_KEYS = ("inputs", "explicit_date_inputs", "explicit_datetime_inputs", "time_windows")
_NOT_DATA = "If this is data, `recprep init` writes a config for it."


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    split: str
    """The name of the only split, where the config has none of its own."""
    written: Mapping[str, Any]
    """As the user gave it, with its variables."""
    overridden: Collection[str]
    """The keys that only stand in for what the user did not have to give."""


def load_config(source: ConfigSource, section: str | None = None, from_files: bool = True) -> LoadedConfig:
    """`from_files` is false for rows from a PCollection, whose config need not name any inputs."""
    if isinstance(source, Mapping):
        document, folder = source, os.getcwd()
    else:
        path = resolve(os.fspath(source), "")
        document, folder = _read_yaml(path), storage.parent(path)
    keys, written = _select(document, section)
    refuse_digests(given := substitute(written, ()))
    has_inputs = from_files or any(given.get(key) is not None for key in _INPUT_KEYS)
    overrides = {} if has_inputs else {"inputs": "(PCollection)"}
    config = Config.parse({**given, **overrides}, folder)
    split = (keys[1:] or ["validation"])[-1] if keys[:1] == ["validation_data"] else TRAIN
    return LoadedConfig(config, split, written, overrides)


class _Loader(yaml.CSafeLoader):
    """Leaves scalars as text for the models to convert, so that `no`, `007` and `1e-3` mean what their key says."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def _read_yaml(path: str) -> Any:
    try:
        with storage.open_read(path) as stream:
            text = stream.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ConfigError(f"{path}: a config may have at most {MAX_BYTES >> 20} MiB. {_NOT_DATA}")
        _check_shape(text)
        document = yaml.load(text, _Loader)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        # The line is shown with escapes, since a tab or a no-break space is the usual cause and cannot be seen.
        line = b"".join(text.splitlines()[mark.line : mark.line + 1]).decode(errors="replace")
        in_braces = line[: mark.column + 1].endswith("${")
        hint = '. Inside { } or [ ], a variable needs quotes: "${NAME}"' * in_braces
        if (at := text.find(":\xa0".encode())) >= 0:  # It joins its line to the next, where the parser then fails.
            hint += f". Line {len(text[: at + 1].splitlines())} has a no-break space after its colon; type a plain one"
        raise ConfigError(
            f"{path}, line {mark.line + 1}, column {mark.column + 1}: {error.problem}: {line!r:.100}{hint}"
        ) from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(
            f"{path}, byte {error.position}: {error.reason}; save a config as UTF-8. {_NOT_DATA}"
        ) from None
    if not document:
        raise ConfigError(f"{path} is empty. If `recprep init` was to write it, that failed; run it again.")
    if isinstance(document, str):
        raise ConfigError(f"{path} must hold keys and values, not {document!r:.60}. {_NOT_DATA}")
    return document


@dataclass
class _Open:
    """A mapping or list that the parser is inside."""

    anchor: str | None
    values_before: int
    keys: set[str] | None
    children: int = 0


def _check_shape(text: bytes) -> None:
    """Refuses repeated keys, which YAML lets win silently, and more nesting or alias expansion than a config needs."""
    stack, values, anchors = [_Open(None, 0, None)], 0, dict[str | None, int]()
    for event in yaml.parse(text, _Loader):
        problem, inside = None, stack[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            anchors[inside.anchor] = values - stack.pop().values_before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent) and inside.keys is not None and inside.children % 2 == 0:
                problem = f"the key {event.value!r} is set twice" if event.value in inside.keys else None
                inside.keys |= {event.value} - {"<<"}
            inside.children += 1
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(event.anchor, values, set() if isinstance(event, yaml.MappingStartEvent) else None))
                anchors[event.anchor] = MAX_VALUES  # Until it is closed, an alias of it never ends.
            values += anchors.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(stack) > MAX_DEPTH or values > MAX_VALUES:
            problem = f"a config may nest {MAX_DEPTH} deep and hold {MAX_VALUES:,} values, aliases included"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _select(document: Any, section: str | None) -> tuple[list[str], Mapping[str, Any]]:
    """Follows a dotted path whose keys may themselves hold dots."""
    keys: list[str] = []
    rest = section or ""
    while rest and isinstance(document, Mapping):
        matches = [key for key in map(str, document) if f"{rest}.".startswith(f"{key}.")]
        if not matches:
            raise ConfigError(f"--section {section}: there is no {rest!r}.{suggest(rest, map(str, document))}")
        keys.append(max(matches, key=len))
        document, rest = document[keys[-1]], rest[len(keys[-1]) + 1 :]
    if not isinstance(document, Mapping):
        raise ConfigError(f"{section or 'the config'} must hold keys and values, not {document!r:.60}")
    if keys == ["validation_data"] and all(isinstance(value, Mapping) for value in document.values()):
        raise ConfigError(f"--section {section}: name one of its sections.{suggest('', map(str, document))}")
    if not keys and any(key in document for key in _SECTIONS):
        raise ConfigError("this is a whole model config; pick --section train_data or --section validation_data.NAME")
    return keys, document
