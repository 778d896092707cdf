"""Checks on the sample that a user's function keeps a label out of the features that it cuts from the same list.

The graph cannot tell which entries a function takes. So each entry in turn is replaced by others: a row gives its
label away if no entry changes the label without changing the feature too.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines.report.precision import recomputed
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.serving.served import python_rows, same_rows
from recprep.schemas.errors import ConfigError
from recprep.schemas.names import listed
from recprep.transforms.core import arrow
from recprep.transforms.plan import Plan
from recprep.transforms.plan.leaks import Doubt

_ROWS, _PLACES_AT_EACH_END, _REPLACEMENTS = 32, 32, 3

Columns = Mapping[str, pa.Array]


def check_cuts(plan: Plan, sample: Sample) -> None:
    for doubt in plan.doubts:
        if leaking := list(_leaking_features(plan, doubt, sample.thinned(_ROWS))):
            raise ConfigError(
                f"tasks.{doubt.task}: {listed(list(map(repr, leaking)))} would give the label away: the "
                f"preprocessing_fn makes it of the same entries of {listed(list(map(repr, doubt.fields)))} as the "
                "label. Leave those entries out of it"
            )


def _leaking_features(plan: Plan, doubt: Doubt, sample: Sample) -> Iterator[str]:
    rows, changed = _with_changed_entries(sample.read, doubt.fields)
    if not len(rows):
        return
    names, specs = [doubt.task, *doubt.features], plan.computed.outputs
    columns = recomputed(plan, {name: plan.computed.columns[name] for name in names}, changed)
    differs = {name: ~same_rows(specs[name], sample.stored[name].take(rows), columns[name]) for name in names}
    tested = set(rows[differs[doubt.task]].tolist())
    for name in doubt.features:
        tied = tested - set(rows[differs[doubt.task] & ~differs[name]].tolist())
        # In some rows that may be chance, so it counts there only if the feature holds the very label.
        labels, values = (python_rows(specs[each], sample.stored[each]) for each in (doubt.task, name))
        if tied and (tied == tested or any(_holds(values[row], labels[row]) for row in tied)):
            yield name


def _holds(feature: object, label: object) -> bool:
    values, wanted = (set(np.ravel(each).tolist()) for each in (feature, label))  # type: ignore[call-overload]
    return bool(wanted - {0}) and wanted - {0} <= values


def _with_changed_entries(read: Columns, fields: Sequence[str]) -> tuple[np.ndarray, Columns]:
    """Copies of rows, each with one entry of the `fields` replaced. First comes the row that each is a copy of."""
    lengths = np.max([np.diff(_splits(read[name])) for name in fields], axis=0)
    trials = [
        (row, place)
        for row, length in enumerate(lengths.tolist())
        for place in range(length)
        if min(place, length - 1 - place) < _PLACES_AT_EACH_END
    ]
    rows, places = np.array(trials * _REPLACEMENTS, np.int64).reshape(-1, 2).T
    copies, random = {name: column.take(rows) for name, column in read.items()}, np.random.default_rng(0)
    for name in fields if len(rows) else ():
        (values, splits), starts = arrow.flat_values(copies[name]), _splits(copies[name])
        others = arrow.flat_values(read[name])[0].drop_null().unique()
        picks, is_there = np.arange(len(values)), places < np.diff(starts)
        if len(others):
            picks[(starts[:-1] + places)[is_there]] = len(values) + random.integers(len(others), size=is_there.sum())
        length = getattr(copies[name].type, "list_size", -1)
        copies[name] = arrow.from_values(pa.concat_arrays([values, others]).take(picks), length, splits)
    return rows, copies


def _splits(column: pa.Array) -> np.ndarray:
    values, splits = arrow.flat_values(column)
    return np.arange(len(column) + 1) * (len(values) // len(column)) if splits is None else splits
