"""What the user has told `init`, and how it asks for more."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recprep.schemas.errors import ConfigError

ROLES = ("id", "list", "number", "time", "personal", "drop")


@dataclass(frozen=True)
class Answers:
    """One for each flag of the command."""

    labels: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    """A column's name to one of `ROLES`."""
    columns: Sequence[str] = ()
    input_type: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    empty_label: str | None = None
    positives: Sequence[str] = ()


def question(doubt: str, *choices: tuple[str, str, str]) -> ConfigError:
    """Each choice is a flag, its value and what it means.

    >>> print(question("Is it a number?", ("--as", "a b=id", "no")))
    Is it a number? Run again with one of:
      --as 'a b=id'   no
    """
    flags = [f"{flag} {shlex.quote(value)}" for flag, value, _ in choices]
    lines = (f"  {flag:{max(map(len, flags))}}   {choice[2]}" for flag, choice in zip(flags, choices, strict=True))
    return ConfigError("\n".join([f"{doubt} Run again with one of:", *lines]))
