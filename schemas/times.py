"""Dates and times in a config."""

from datetime import datetime
from typing import Any


def parse_time(value: Any) -> Any:
    """ISO 8601, or `2023/01/31/05`. Other orders of day and month are ambiguous, and refused."""
    if not isinstance(value, str | int):
        return value
    parts = str(value).split("/")
    try:
        if len(parts) in (3, 4) and len(parts[0]) == 4:
            return datetime(*map(int, parts))  # type: ignore[arg-type]
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write it year first, as 2024-01-31 or 2024-01-31T05") from None
