"""The report's line for each feature."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from recprep.pipelines.report import distributions, sizes
from recprep.pipelines.report.distributions import rounded
from recprep.pipelines.report.document import FeatureReport
from recprep.pipelines.report.precision import recomputed
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.report.stand_ins import is_listed
from recprep.schemas.manifest import Manifest
from recprep.transforms.core import arrow
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.column import Column, Places
from recprep.transforms.core.fit import FIRST_ID
from recprep.transforms.core.sources import source_of
from recprep.transforms.features.slicing import selection_digest
from recprep.transforms.plan import Plan
from recprep.transforms.plan.disclosure import Disclosure


def describe_features(plan: Plan, manifest: Manifest, sample: Sample | None) -> list[FeatureReport]:
    """Without a sample, there is only what the job counted."""
    origins = {name: Origin.of(column) for name, column in plan.features.columns.items()}
    sound_rows, lines = manifest.rows.read - manifest.rows.rejected, []
    for name, spec in plan.features.outputs.items():
        line = FeatureReport(name=name, type=str(spec), field=origins[name].field)
        lines.append(line)
        if line.field:
            places = origins[name].places()
            line.missing = manifest.absent.get(line.field, 0) / max(sound_rows, 1)
            line.selection = selection_digest(None if places is None else tuple(sorted(places)))
    if sample:
        shares, disclosure = _bytes_a_row(plan, manifest, sample.stored), Disclosure(plan)
        earliest = _earliest_values(plan, origins, sample, disclosure)
        for line in lines:
            line.bytes_a_row = shares[line.name]
            _describe_values(line, origins[line.name], earliest.get(line.name), sample, plan, disclosure)
            line.out_of_vocabulary = out_of_vocabulary(plan, line.name, sample)
    return lines


def _earliest_values(
    plan: Plan, origins: Mapping[str, Origin], sample: Sample, disclosure: Disclosure
) -> dict[str, pa.Array]:
    """For each feature whose chain can be undone in part: its values as far back as the shards give them away.

    A refitted `z_score` hides a shift, so these are the better witness of drift.
    """
    found, computed = {}, dict[str, tuple[Column, Places]]()
    for name, origin in origins.items():
        shown = [depth for depth, column in enumerate(origin.path) if disclosure.shows(column, origin.places(depth))]
        column, places = origin.path[shown[-1]], origin.places(shown[-1])
        is_changed = any(
            not each.operation.keeps_values and not each.operation.loss for each in origin.path[: shown[-1]]
        )
        if is_changed and source_of(column):
            found[name] = _values_at(sample.read[origin.field or ""], places)
        elif is_changed and column.type.dtype != "bytes":
            computed[name] = column, places
    values = recomputed(plan, {name: column for name, (column, _) in computed.items()}, sample.read)
    for name, (_, places) in computed.items():
        found[name] = _values_at(values[name], places)
    return found


def _values_at(column: pa.Array, places: Places) -> pa.Array:
    """Some positions of a vector, end to end, from the rows that have it. Null entries stay."""
    present = column.drop_null()
    values, splits = arrow.flat_values(present)
    if places is None or splits is not None or not len(present):
        return values
    starts = np.arange(0, len(values), len(values) // len(present))
    return values.take(np.add.outer(starts, sorted(places)).reshape(-1))


def _describe_values(
    line: FeatureReport, origin: Origin, earliest: pa.Array | None, sample: Sample, plan: Plan, disclosure: Disclosure
) -> None:
    spec, include_values = plan.features.outputs[line.name], plan.config.report.include_values
    stored, _ = arrow.flat_values(sample.stored[line.name])
    read = _values_at(sample.read[line.field], origin.places()) if line.field else stored
    if line.missing is not None and read.null_count:
        line.missing += (1 - line.missing) * read.null_count / len(read)
    # An integer may be someone's id, and so may the ends of its range.
    if spec.dtype != "bytes" and (include_values or spec.dtype != "int64"):
        numbers = distributions.as_numbers(stored)
        line.stored = distributions.describe_numbers(numbers)
        if spec.length > 1:
            line.columns = distributions.describe_columns(numbers.reshape(-1, spec.length))
    changes = (column.operation for column in reversed(origin.path[:-1]) if not column.operation.keeps_values)
    first_change = next(changes, None)
    if read.type == pa.large_binary() or (first_change and first_change.takes_tokens):
        is_shown = not line.field or disclosure.shows(origin.path[-1], origin.places())
        if spec.dtype == "bytes" and not is_shown:  # It is cut from a longer list, and only what is left may be shown.
            read, is_shown = stored, True
        shown = None if is_shown else partial(is_listed, plan, disclosure, origin.path[-1])
        line.tokens = distributions.describe_tokens(read, include_values, shown)
        return
    numbers = distributions.as_numbers(read)
    if numbers.dtype.kind == "f":
        line.non_finite = rounded(1 - np.count_nonzero(np.isfinite(numbers)) / len(numbers), 4) if len(numbers) else 0
    if earliest is not None and (include_values or pa.types.is_floating(earliest.type)):
        line.read = distributions.describe_numbers(distributions.as_numbers(earliest))


def out_of_vocabulary(plan: Plan, name: str, sample: Sample) -> dict[str, float] | None:
    """For a feature or a label that holds the ids of a vocabulary: by split, the share of unknown tokens."""
    column = plan.features.columns.get(name) or plan.labels[name]
    listing = Origin.of(column).vocabulary
    if not listing or (first_listed := listing.operation.first_listed_id()) is None:
        return None
    ids = sample.stored[name]
    values, starts = arrow.flat_values(ids)
    numbers = distributions.as_numbers(values)
    of_value = np.repeat(sample.splits, len(values) // len(ids) if starts is None else np.diff(starts))
    present = numbers >= FIRST_ID
    unknown = present & (numbers < first_listed)
    counts, totals = (np.bincount(of_value[rows], minlength=len(plan.splits)) for rows in (unknown, present))
    shares = zip(plan.splits, counts, totals, strict=True)
    return {split: rounded(count / total, 4) for split, count, total in shares if total}


def _bytes_a_row(plan: Plan, manifest: Manifest, stored: Mapping[str, pa.Array]) -> dict[str, float]:
    """Divides the shards' real size among the features, in proportion to what each takes when it is written alone."""
    alone = {
        name: sizes.bytes_a_row(name, spec, stored[name][: sizes.rows_to_measure(stored[name])], plan.config.output)
        for name, spec in plan.features.outputs.items()
    }
    written = manifest.rows.written
    scale = min(1, manifest.shard_bytes / written / sum(alone.values())) if written else 1
    return {name: rounded(size * scale, 4) for name, size in alone.items()}
