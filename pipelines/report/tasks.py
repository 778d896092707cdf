"""Positive rates, engagement delays and keep rates, from the job's counts."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from recprep.pipelines.report.counts import DELAY_STEPS, Counts, Outcomes, Weights
from recprep.pipelines.report.distributions import rounded
from recprep.pipelines.report.document import Delays, Rates
from recprep.schemas.config import TRAIN
from recprep.schemas.manifest import Calibration
from recprep.transforms.plan import Plan


def rates(outcomes: Outcomes) -> Rates:
    positives, negatives = outcomes.positives, outcomes.negatives
    return Rates(
        logged=_ratio(outcomes.logged, outcomes.rows),
        rectified=_ratio(outcomes.rectified, outcomes.rows),
        downsampled=_ratio(positives.rows, positives.rows + negatives.rows),
        weighted=_ratio(positives.total, positives.total + negatives.total),
        positives=positives.rows,
        negatives=negatives.rows,
    )


def calibrations(plan: Plan, counts: Counts) -> dict[str, Calibration]:
    """For the split that a model learns from: `train`, or else the first."""
    found = {}
    for task, outcomes in counts.outcomes.get(TRAIN if TRAIN in plan.splits else plan.splits[0], {}).items():
        sides = outcomes.positives, outcomes.negatives
        found[task] = Calibration(
            positive_keep_rate=_keep_rate(outcomes.positives),
            negative_keep_rate=_keep_rate(outcomes.negatives),
            exact=plan.rows.outputs[task].length == 1 and all(0 < side.lightest == side.heaviest for side in sides),
        )
    return found


def delays(plan: Plan, bins: Mapping[str, Counter[int]]) -> Delays | None:
    if not (rectify := plan.config.preprocess.rectify_labels) or not bins:
        return None
    window = rectify.label_rectification_window_in_hours
    return Delays(
        window_hours=window,
        hours=[rounded(window * step) for step in DELAY_STEPS],
        within={task: list(accumulate(of[n] for n in range(len(DELAY_STEPS) + 1))) for task, of in bins.items() if of},
    )


def _keep_rate(weights: Weights) -> float | None:
    """Rounded to what float32 weights can tell."""
    return rounded(weights.rows / weights.total, 7) if weights.total else None


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
