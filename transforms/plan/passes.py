"""Which statistics can be fitted in the same pass over the data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.ancestry import ancestors
from recprep.transforms.core.column import Column
from recprep.transforms.core.program import Program


@dataclass(frozen=True)
class Analysis:
    """One entry of the fit: a statistic of one column, or for a shared vocabulary of several."""

    statistic: str
    options: Any
    dtype: str
    columns: Sequence[Column]
    included_table: str | None = None
    """The table whose keys the statistic takes too."""


FitPass = Mapping[str, Analysis]


def fitted_columns(columns: Iterable[Column]) -> dict[str, list[Column]]:
    """Each entry of the fit that the columns need, with all the columns that use it."""
    entries = defaultdict(list)
    for column in ancestors(columns):
        if column.entry:
            entries[column.entry].append(column)
    return dict(entries)


def schedule_passes(entries: Mapping[str, Sequence[Column]]) -> list[FitPass]:
    """The fewest passes in which each statistic's input is known."""
    analyses = {entry: analysis for entry, users in entries.items() if (analysis := _analysis(entry, users))}
    needs = {entry: fitted_columns(analysis.columns).keys() for entry, analysis in analyses.items()}
    passes: list[FitPass] = []
    while analyses:
        ready = {entry: analysis for entry, analysis in analyses.items() if needs[entry].isdisjoint(analyses.keys())}
        if not ready:
            raise ConfigError("preprocess.features: a shared vocabulary is fitted on ids that come from itself")
        passes.append(ready)
        analyses = {entry: analysis for entry, analysis in analyses.items() if entry not in ready}
    return passes


def _analysis(entry: str, users: Sequence[Column]) -> Analysis | None:
    """None for the user's function, which tensorflow-transform fits."""
    fitting: list[Any] = [column for column in users if column.operation.statistic]
    if not fitting:
        return None
    first, dtype = fitting[0].operation, fitting[0].inputs[0].type.dtype
    for column in fitting:
        if (column.operation.identity, column.inputs[0].type.dtype) != (first.identity, dtype):
            raise ConfigError(
                f"preprocess.features.{column.name}: the features that share the vocabulary "
                f"{entry.rpartition(':')[0]!r} must have one dtype and give the same options"
            )
    return Analysis(
        first.statistic, first.options, dtype, [column.inputs[0] for column in fitting], first.included_table
    )


def checks_without_fit(program: Program) -> Program:
    """The columns that can reject a row, as far as their verdict does not depend on the fit."""
    checks = (column for column in program.needed if column.operation.can_reject and not fitted_columns([column]))
    return Program({str(number): column for number, column in enumerate(checks)})
