"""The rule for sessions, and the names of their columns."""

from collections.abc import Sequence
from dataclasses import dataclass

CLOSES = "\0closes"
"""True for a session's last row, which stands for it; false for its other rows; null for a row that is in none."""
OPEN = "\0open"
"""True for the rows of a session that may go on in the next run."""
ENDED = "a session's last time"
LIST = "\0list/"
"""Starts the name of the column with a field's lists."""


@dataclass(frozen=True)
class Sessionize:
    """A pause of more than `gap` starts a new session, and so does reaching `max_length`."""

    gap: int
    min_length: int
    max_length: int
    fields: Sequence[str]
