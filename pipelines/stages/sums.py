"""What a task returns. The results of consecutive tasks add up to one of the same kind."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel


class Sum(BaseModel):
    """Numbers and counters are added, lists are joined, dicts are added by key, and anything else has its own `add`.

    >>> class Seen(Sum):
    ...     rows: int = 0
    ...     files: dict[str, list[str]] = {}
    >>> total = Seen(rows=2, files={"train": ["a"]})
    >>> total.add(Seen(rows=3, files={"train": ["b"], "test": ["c"]}))
    >>> total
    Seen(rows=5, files={'train': ['a', 'b'], 'test': ['c']})
    """

    def add(self, later: Self) -> None:
        for name in type(self).model_fields:
            setattr(self, name, _added(getattr(self, name), getattr(later, name)))

    def shelve(self, stem: str) -> None:
        """Moves what grows with the data to files whose paths begin with `stem`. A crew's total does so."""
        for number, part in enumerate(_sums_in([value for _, value in self])):
            part.shelve(f"{stem}-{number}")


def _added(mine: Any, later: Any) -> Any:
    if isinstance(mine, Counter):
        mine.update(later)
    elif isinstance(mine, dict):
        for key, value in later.items():
            mine[key] = _added(mine[key], value) if key in mine else value
    elif isinstance(mine, list | int):
        mine += later
    else:
        mine.add(later)
    return mine


def _sums_in(values: Any) -> Iterator[Sum]:
    for value in values:
        if isinstance(value, Sum):
            yield value
        elif isinstance(value, dict):
            yield from _sums_in(value.values())
