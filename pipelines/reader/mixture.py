"""The sources of a mixture, and the rows that each gives to an epoch."""

import itertools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from pydantic import NonNegativeFloat

from recprep.pipelines.reader.days import Day, first_change
from recprep.pipelines.reader.selection import Selection
from recprep.schemas.errors import ConfigError
from recprep.schemas.model import Paths, Section

Sources = Mapping[Any, float] | Sequence[Mapping[str, Any]]

# A source at or below this share does not lengthen the epoch, or a large one of little weight would make it vast.
_MINOR_SHARE = Fraction(1, 20)


class _Entry(Section):
    folder: Paths
    weight: NonNegativeFloat = 1
    split: str | None = None
    subset: str | None = None


class _Mixture(Section):
    sources: list[_Entry]


def is_mixture(source: Any) -> bool:
    return isinstance(source, Mapping) or (isinstance(source, Sequence) and any(isinstance(e, Mapping) for e in source))


def open_mixture(sources: Sources, split: str | None) -> tuple[list[Selection], list[float]]:
    """The sources that have a weight, and those weights."""
    if isinstance(sources, Mapping):
        sources = [{"folder": folder, "weight": weight} for folder, weight in sources.items()]
    entries = [entry for entry in _Mixture.parse({"sources": sources}).sources if entry.weight]
    if not entries:
        raise ConfigError("sources: give at least one dataset with a weight above 0.")
    selections = [Selection.open(entry.folder, entry.split or split, entry.subset) for entry in entries]
    for selection in selections:
        day = selection.last
        if not selection.rows:
            raise ConfigError(f"sources: {day.folder} has no rows in {day.name!r}. Widen its subset, or leave it out.")
        _check_mixable(selections[0].last, day)
    return selections, [entry.weight for entry in entries]


def epoch_counts(sizes: list[int], weights: list[float], total: int | None) -> list[int]:
    """The rows that each source gives to an epoch. They add up to `total`, if that is given.

    >>> epoch_counts([100, 10], [1, 1], None), epoch_counts([100, 10, 10], [1, 1, 1], 10)
    ([100, 100], [3, 3, 4])
    """
    exact = [Fraction(str(weight)) for weight in weights]
    shares = [weight / sum(exact) for weight in exact]
    length = total or max(
        size / share for size, share in zip(sizes, shares, strict=True) if share > _MINOR_SHARE or share == max(shares)
    )
    # Rounding the running total loses no row, and leaves a count that is whole as it is.
    ends = [int(length * share) for share in itertools.accumulate(shares, initial=Fraction(0))]
    return [stop - first for first, stop in itertools.pairwise(ends)]


def _check_mixable(first: Day, other: Day) -> None:
    ours, theirs = _described(first), _described(other)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise ConfigError(
                f"sources: {name} is {ours.get(name, 'absent')} in {first.folder} but {theirs.get(name, 'absent')} in "
                f"{other.folder}. Write both with the same features and tasks, and one with --transform-from the other."
            )
    if first.manifest.fit_digest != other.manifest.fit_digest:
        raise ConfigError(
            f"sources: {first.folder} and {other.folder} have different vocabularies or statistics, so the same id "
            f"would mean different things. Write the second with --transform-from {first.folder}."
        )
    if change := first_change(first, other, first.manifest.schema.features):
        raise ConfigError(f"sources: they disagree on {change}. Write both with the same fields, features and splits.")


def _described(day: Day) -> dict[str, str]:
    schema = day.manifest.schema
    kinds = {"feature": schema.features, "label": schema.labels}
    return {f"the {kind} {name!r}": str(each) for kind, columns in kinds.items() for name, each in columns.items()}
