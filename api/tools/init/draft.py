"""A config with comments, and its text."""

import itertools
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import expand, printable
from recprep.schemas.variables import VARIABLE

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)
_PLAIN = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
_PATHS = ("inputs", "splits", "time_windows", "negative_sampler")
_BLOCKS = ("input_fields", "tasks", "preprocess", "features", "splits", "files", "negative_sampler")


def is_literal(name: str) -> bool:
    """Whether a config can name a column so: ranges and variables would be expanded, and YAML limits its keys."""
    try:
        return (
            0 < len(ascii(name)) - 2 <= 250
            and expand(name) == [name]
            and not VARIABLE.search(name)
            and bool(name.encode())
        )
    except ValueError:
        return False


class _Dumper(yaml.SafeDumper):
    """Quotes all but plain words, so that no name is read back as a number, a date or syntax."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        plain = _PLAIN.fullmatch(data) and self.resolve(yaml.ScalarNode, data, (True, False)).endswith(":str")
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


@dataclass
class Draft:
    config: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Paragraphs above the config."""
    warnings: list[str] = field(default_factory=list)
    """Notes that the user must not miss."""
    comments: dict[tuple[str, str], str] = field(default_factory=dict)
    """By a section's key and an entry's key or `input_name`. The top level's key is empty."""

    def text(self) -> str:
        for key, value in self.config.items():
            if key not in _PATHS and (variable := VARIABLE.search(repr(value))):
                raise ConfigError(f"{key}: {variable[0]} would be read as an environment variable; change it first")
        paragraphs = [*map(printable, self.notes), *self.warning_lines()]
        notes = [line for each in paragraphs for line in textwrap.wrap(each, 116, subsequent_indent="  ")]
        return "\n".join([*(f"# {line}" for line in notes), *self._block("", self.config, "")]) + "\n"

    def warning_lines(self) -> list[str]:
        return [f"WARNING: {printable(warning)}" for warning in self.warnings]

    def _block(self, section: str, entries: dict[str, Any], indent: str) -> Iterator[str]:
        items = [(key, value, self.comments.get((section, key))) for key, value in entries.items()]
        for key, value, comment in _in_ranges(items) if section == "features" else items:
            remark = f"  # {printable(comment)}" if comment else ""
            if (section, key) == ("preprocess", "drop_features") and not comment:
                yield f"{indent}{key}:"
                reasons = _in_ranges((name, None, self.comments[key, name]) for name in value)
                yield from (f"{indent}  - {_flow([name])[1:-1]}  # {printable(why or '')}" for name, _, why in reasons)
                continue
            if section in ("features", "tasks", "files") or key not in _BLOCKS or not value:
                yield f"{indent}{_flow([key])[1:-1]}: {_flow([value])[1:-1]}{remark}"
                continue
            yield f"{indent}{key}:{remark}"
            yield from self._fields(value) if key == "input_fields" else self._block(key, value, indent + "  ")

    def _fields(self, fields: list[dict[str, Any]]) -> Iterator[str]:
        items = []
        for declaration in fields:
            options = dict(declaration)
            name = options.pop("input_name")
            items.append((name, options, self.comments.get(("input_fields", name))))
        for name, options, comment in _in_ranges(items):
            yield f"  - {_flow({'input_name': name, **options})}" + (f"  # {printable(comment)}" if comment else "")


def entry(key: str, value: Any) -> str:
    """A line to copy from a comment."""
    return f"{key}: {_flow(value)}"


def _flow(value: Any) -> str:
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True}
    return yaml.dump(value, Dumper=_Dumper, width=sys.maxsize, **options).strip()


def _in_ranges(items: Iterable[tuple[str, Any, str | None]]) -> Iterator[tuple[str, Any, str | None]]:
    """Joins neighbours that differ only by counting up.

    >>> list(_in_ranges([("c1", 0, None), ("c2", 0, None), ("c3", 0, None), ("c4", 1, None)]))
    [('c[1-3]', 0, None), ('c4', 1, None)]
    """

    def run(numbered: tuple[int, tuple[str, Any, str | None]]) -> Any:
        place, (name, *rest) = numbered
        match = _NUMBERED.fullmatch(name)
        return (match[1], int(match[2]) - place, rest) if match else place

    for key, group in itertools.groupby(enumerate(items), run):
        members = [item for _, item in group]
        names = [name for name, _, _ in members]
        joined = f"{key[0]}[{names[0].removeprefix(key[0])}-{names[-1].removeprefix(key[0])}]" if len(names) > 2 else ""
        yield from [(joined, *members[0][1:])] if joined and expand(joined) == names else members
