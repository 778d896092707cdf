"""`recprep.mix`."""

import itertools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from pydantic import NonNegativeFloat

from recprep.pipelines.reader.batches import batches
from recprep.pipelines.reader.blend import Blend
from recprep.pipelines.reader.negatives.sampler import open_sampler
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.order import SplitRows
from recprep.pipelines.reader.outputs import chosen_schema
from recprep.pipelines.reader.selection import Selection
from recprep.pipelines.reader.tables import Dataset
from recprep.schemas.errors import ConfigError
from recprep.schemas.model import Path, Section

# A source at or below this share does not lengthen the epoch, or a large one of little weight would make it vast.
_MINOR_SHARE = Fraction(1, 20)


class _Entry(Section):
    folder: Path
    weight: NonNegativeFloat = 1
    split: str | None = None
    subset: str | None = None


class _Mixture(Section):
    sources: list[_Entry]


def mix(
    sources: Mapping[Any, float] | Sequence[Mapping[str, Any]],
    split: str | None = None,
    batch_size: int | None = None,
    epochs: int | None = 1,
    **more: Any,
) -> Dataset:
    """Like `load`, with rows drawn from several datasets in proportion to their weights.

    Args:
        sources: Folder to weight, or a list of dicts with `folder`, and optionally `weight`, `split` and `subset`.
        split: For the sources that name none.
        batch_size: As for `load`. The first source's config gives the defaults.
        epochs: As for `load`. An epoch is `num_samples` rows, or else just long enough to hold every row of each source
            whose share is above 5%.
        **more: The other arguments of `load`, but for `subset`.
    """
    if isinstance(sources, Mapping):
        sources = [{"folder": folder, "weight": weight} for folder, weight in sources.items()]
    entries = [entry for entry in _Mixture.parse({"sources": sources}).sources if entry.weight]
    if not entries:
        raise ConfigError("sources: give at least one dataset with a weight above 0.")
    selections = [Selection.open(entry.folder, entry.split or split, entry.subset) for entry in entries]
    for selection in selections:
        _check_mixable(selections[0], selection)
    manifest = selections[0].manifest
    options = Options.over(manifest.reader, {"batch_size": batch_size, "epochs": epochs} | more)
    schema = chosen_schema(manifest.schema, options)
    sampler = open_sampler(selections, schema, options)
    counts = epoch_counts([each.rows for each in selections], [each.weight for each in entries], options.num_samples)
    parts = [
        SplitRows(selection, schema.columns, options.reseeded(f"source {number}"), rows)
        for number, (selection, rows) in enumerate(zip(selections, counts, strict=True))
        if rows
    ]
    return batches(Blend(parts, options), schema, options, sampler)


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


def _check_mixable(first: Selection, other: Selection) -> None:
    if not other.rows:
        raise ConfigError(f"sources: {other.folder} has no rows in {other.name!r}. Widen its subset, or leave it out.")
    ours, theirs = (_described(selection) for selection in (first, other))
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


def _described(selection: Selection) -> dict[str, str]:
    schema = selection.manifest.schema
    kinds = {"feature": schema.features, "label": schema.labels}
    return {f"the {kind} {name!r}": str(each) for kind, columns in kinds.items() for name, each in columns.items()}
