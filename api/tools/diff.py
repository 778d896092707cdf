"""`recprep diff`: what changed between two datasets, judged without reading a shard."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from recprep.pipelines.dataset.meanings import Dataset, changes_between
from recprep.pipelines.report.document import Columns, FeatureReport, Numbers, Rates, Report, Tokens, hidden_token
from recprep.schemas.manifest import Manifest, Rows
from recprep.schemas.names import listed, suggest

_FALSE_ALARMS = 0.001
"""The chance that sampling noise alone makes any one feature or task of a dataset look drifted."""
_ROUNDING = 1e-4
"""Of the columns' means in a report."""


class Change(NamedTuple):
    kind: Literal["schema", "drift", "note"]
    name: str
    detail: str


def diff(old_folder: str, new_folder: str, threshold: float, ignored: Collection[str] = ()) -> list[Change]:
    """Drift is a change that exceeds both `threshold` and what sampling noise explains."""
    datasets = Dataset.open(old_folder), Dataset.open(new_folder)
    manifests = datasets[0].manifest, datasets[1].manifest
    old, new = Report.of_dataset(old_folder), Report.of_dataset(new_folder)
    changes = list(_schema_changes(*manifests))
    retyped = {change.name for change in changes if change.kind == "schema"}
    changes += (
        Change("schema", name, f"{difference.old} -> {difference.new}")
        for name, difference in changes_between(*datasets, rescaling=True)
        if name not in retyped
    )
    judge = _Judge(threshold, old, new)
    pairs = [(split, split) for split in old.tasks if split in new.tasks] or zip(old.tasks, new.tasks, strict=False)
    for old_split, new_split in pairs:
        for task, rates in old.tasks[old_split].items():
            if (later := new.tasks[new_split].get(task)) and (detail := judge.label(rates, later)):
                changes.append(Change("drift", task, f"{detail} in {new_split}"))
    if old.sampled_rows and new.sampled_rows:
        by_name = {feature.name: feature for feature in new.features}
        for feature in old.features:
            if feature.name in by_name:
                changes += (
                    Change("drift", feature.name, each) for each in judge.feature(feature, by_name[feature.name])
                )
    else:
        changes.append(
            Change("drift", "rows", f"written {old.rows.written:,} -> {new.rows.written:,}, with no sample to compare")
        )
    known = [name for each in manifests for name in (*each.schema.features, *each.schema.labels)]
    known += [*(feature.name for feature in (*old.features, *new.features)), "rows"]
    # Only a note, so that a daily check outlives a feature that it used to ignore.
    changes += (
        Change("note", name, f"--ignore names nothing in either dataset.{suggest(name, known)}")
        for name in ignored
        if name not in known
    )
    return [change for change in changes if change.kind != "drift" or change.name not in ignored]


def _schema_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    for role in ("feature", "label"):
        before, after = (getattr(manifest.schema, f"{role}s") for manifest in (old, new))
        for name in before | after:
            if name not in before or name not in after:
                yield Change("schema", name, f"{role} added, {after[name]}" if name in after else f"{role} removed")
            elif before[name] != after[name]:
                yield Change("schema", name, f"{before[name]} -> {after[name]}")
            elif before[name].cardinality != after[name].cardinality:
                yield Change("note", name, f"{before[name]} -> {after[name]}")
    tasks = [[task for task in a.schema.labels if task in b.schema.labels] for a, b in ((old, new), (new, old))]
    if tasks[0] != tasks[1]:
        yield Change("schema", "tasks", f"their order, which stack_tasks follows, is now {listed(tasks[1])}")
    if old.fit_digest != new.fit_digest and old.fit_digest in new.continues:
        yield Change("note", "fit", "it continues the old one: ids are kept, and vocabularies may have grown")
    elif old.fit_digest != new.fit_digest:
        yield Change("note", "fit", "it was fitted anew; `run --transform-from` keeps ids, boundaries and scales")
    if old.splits.keys() != new.splits.keys():
        yield Change("note", "splits", f"{', '.join(old.splits)} -> {', '.join(new.splits)}")


class _Judge:
    def __init__(self, threshold: float, old: Report, new: Report) -> None:
        self._threshold, self._reports = threshold, (old, new)
        self._chance = _FALSE_ALARMS / (len(old.features) + len(old.calibration))

    def _spread(self, features: Sequence[FeatureReport] = (), split: str | None = None) -> float:
        """The standard error of a difference of two means, over the sampled rows of `split` that have the feature."""
        variance = 0.0
        for report, feature in zip_longest(self._reports, features):
            share = _sampled(report.rows_by_split[split]) / max(_sampled(report.rows), 1) if split else 1
            variance += 1 / max(report.sampled_rows * share * (1 - ((feature and feature.missing) or 0)), 1)
        return math.sqrt(variance)

    def _limit(self, spread: float) -> float:
        """Kolmogorov's bound on the distance between two samples of one distribution, or the threshold if larger."""
        return max(self._threshold, spread * math.sqrt(math.log(2 / self._chance) / 2))

    def label(self, old: Rates, new: Rates) -> str | None:
        """A label drifts by a share of its own rate, since most rates are far below any useful absolute bound."""
        if old.weighted is None or new.weighted is None:
            return None
        rate, change = max(old.weighted, new.weighted), abs(new.weighted - old.weighted)
        variance = sum(
            rate**2 * (1 - rate) ** 2 * (1 / max(r.positives, 1) + 1 / max(r.negatives, 1)) for r in (old, new)
        )
        if 0 in (old.positives, new.positives):  # Then only the other's count tells how surprising that is.
            variance = rate**2 / max(old.positives, new.positives, 1)
        if change <= max(self._threshold * old.weighted, _sigmas(self._chance) * math.sqrt(variance)):
            return None
        return f"weighted positive rate {old.weighted:.3%} -> {new.weighted:.3%}"

    def feature(self, old: FeatureReport, new: FeatureReport) -> Iterator[str]:
        spread = self._spread((old, new))
        shares = [
            ("missing", old.missing, new.missing, self._spread()),
            ("non-finite", old.non_finite, new.non_finite, spread),
        ]
        for split, share in (old.out_of_vocabulary or {}).items():
            if split in (later := new.out_of_vocabulary or {}):
                shares.append((f"out of vocabulary in {split}", share, later[split], self._spread((old, new), split)))
        for name, before, after, error in shares:
            if before is not None and after is not None and abs(after - before) > self._limit(error):
                yield f"{name} {before:.1%} -> {after:.1%}"
        if old.tokens and new.tokens:
            if (distance := _token_distance(old.tokens, new.tokens)) > self._limit(spread):
                yield f"at least {distance:.0%} of the tokens are other ones"
            return
        # A refitted z_score or bucketize would hide a shift, so values as read are the better witness.
        first, second = (old.read, new.read) if old.read and new.read else (old.stored, new.stored)
        if first and second and (distance := _distance(first, second)) > self._limit(spread):
            yield f"distribution moved by {distance:.2f}; mean {first.mean:.4g} -> {second.mean:.4g}"
        if old.columns and new.columns and (moved := self._moved_columns(old.columns, new.columns)):
            yield f"the mean moved in column(s) {listed(list(map(str, moved)))}"

    def _moved_columns(self, old: Columns, new: Columns) -> list[int]:
        if len(old.means) != len(new.means):
            return []
        # Of a normal distribution, a shift of 2.5 standard deviations for each unit of distance.
        sigmas = max(2.5 * self._threshold, _sigmas(self._chance / len(old.means)) * self._spread())
        allowed = sigmas * np.maximum(old.stds, new.stds)
        return np.flatnonzero(~np.isclose(old.means, new.means, _ROUNDING, allowed)).tolist()


def _sampled(rows: Rows) -> int:
    """Those that a sample is drawn from."""
    return rows.written + rows.pending


def _sigmas(chance: float) -> float:
    return -NormalDist().inv_cdf(chance / 2)


def _distance(old: Numbers, new: Numbers) -> float:
    """A lower bound on the Kolmogorov–Smirnov distance, to within one step of the quantiles."""
    points = old.quantiles + new.quantiles
    steps = np.searchsorted(old.quantiles, points, "right") - np.searchsorted(new.quantiles, points, "right")
    return max(int(np.abs(steps).max()) - 1, 0) / len(old.quantiles)


def _token_distance(old: Tokens, new: Tokens) -> float:
    """A lower bound on the total variation distance. An unlisted token is no commoner than the last listed."""
    if not old.top or not new.top:
        return 0
    losses = []
    for one, other in ((old, new), (new, old)):
        shares, unlisted = _shares(other), other.top[-1][1] if other.distinct > len(other.top) else 0
        losses.append(sum(max(share - shares.get(token, unlisted), 0) for token, share in _shares(one).items()))
    return max(losses)


def _shares(tokens: Tokens) -> dict[str, float]:
    """By their hidden names, since one dataset may show a token that the other hides."""
    shares = defaultdict[str, float](float)
    for token, share in tokens.top:
        shares[hidden_token(token)] += share
    return shares
