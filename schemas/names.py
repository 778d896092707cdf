"""Feature names as users write them: ranges, and misspellings."""

import difflib
import re
from collections.abc import Iterable, Sequence

MAX_RANGE = 100_000
_RANGE = re.compile(r"(.*)\[(\d+)-(\d+)\](.*)", re.DOTALL)


def expand(name: str) -> list[str]:
    """The names in an inclusive range, keeping suffixes and zero padding.

    >>> expand("f[08-10]_id")
    ['f08_id', 'f09_id', 'f10_id']
    >>> expand("price")
    ['price']
    """
    match = _RANGE.fullmatch(name)
    if not match:
        return [name]
    prefix, first, last, suffix = match.groups()
    if not 0 <= int(last) - int(first) < MAX_RANGE:
        raise ValueError(f"the range {name!r} must ascend and hold at most {MAX_RANGE:,} names")
    return [f"{prefix}{number:0{len(first)}}{suffix}" for number in range(int(first), int(last) + 1)]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that gives the nearest known name or else the first few.

    >>> suggest("Lable", ["label", "price"])
    " Did you mean 'label'?"
    """
    folded = {other.casefold(): other for other in known}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f" Did you mean {folded[nearest[0]]!r}?"
    if not folded:
        return ""
    return f" Known: {', '.join(list(folded.values())[:12])}{', ...' if len(folded) > 12 else '.'}"


def printable(line: str) -> str:
    """Spells out what a terminal would act on, since names and tokens come from users' data.

    >>> print(printable("é\\x1b[2J\\n"))
    é\\x1b[2J\\n
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def listed(names: Sequence[str]) -> str:
    """
    >>> listed("ab"), listed("abcdef")
    ('a, b', 'a, b, ..., f (6 in all)')
    """
    return ", ".join(names) if len(names) <= 5 else f"{names[0]}, {names[1]}, ..., {names[-1]} ({len(names):,} in all)"
