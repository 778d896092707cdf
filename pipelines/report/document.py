"""`DIR/report.json`. docs/report.md explains its numbers."""

import hashlib
from typing import Self

import pydantic

from recprep.pipelines import storage
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import Calibration, JoinFigures, Rows

REPORT_JSON, REPORT_HTML = "report.json", "report.html"


def hidden_token(text: str) -> str:
    """What stands for a token that the dataset does not hold. Twelve bits tell common tokens apart, and name no one.

    >>> hidden_token("+49 170 1234567"), hidden_token("(hidden 5c1)")
    ('(hidden cdb)', '(hidden 5c1)')
    """
    return text if text.startswith("(hidden ") else f"(hidden {hashlib.sha256(text.encode()).hexdigest()[:3]})"


class _Part(pydantic.BaseModel, defer_build=True):
    pass


class Rates(_Part):
    """A task's share of positives in one split, at each stage. None where there are no rows."""

    logged: float | None
    rectified: float | None
    downsampled: float | None
    weighted: float | None
    positives: int
    negatives: int
    """Both count written rows."""


class Delays(_Part):
    window_hours: float
    hours: list[float]
    within: dict[str, list[int]]
    """Task to the number of logged positives that a window of each of `hours` would keep, and then their total."""


class Histogram(_Part):
    """Equal bins. The outermost also hold the few values beyond `low` and `high`."""

    low: float
    high: float
    counts: list[int]


class Numbers(_Part):
    """The finite values of a feature, with all of a vector's columns together."""

    min: int | float
    max: int | float
    mean: float
    std: float
    zeros: float
    quantiles: list[float]
    """The middles of equally likely ranges."""
    histogram: Histogram


class Columns(_Part):
    """The columns of a vector, one by one."""

    constant: int
    means: list[float]
    stds: list[float]


class Tokens(_Part):
    distinct: int
    top: list[tuple[str, float]]
    """The commonest, each with its share of the values."""


class FeatureReport(_Part):
    name: str
    type: str
    field: str | None = None
    """The input field that it comes from, where one can be told."""
    selection: str | None = None
    """A digest of which of the field's columns it holds."""
    missing: float | None = None
    non_finite: float | None = None
    bytes_a_row: float | None = None
    stored: Numbers | None = None
    read: Numbers | None = None
    """Before its chain of operations, or before as many of the last as can be undone."""
    columns: Columns | None = None
    tokens: Tokens | None = None
    out_of_vocabulary: dict[str, float] | None = None
    """By split: the share of the tokens that are present."""


class Precision(_Part):
    """What one lossy step did to one feature. The typical errors are medians over values other than zero."""

    feature: str
    step: str
    largest_error: float
    typical_error: float
    largest_relative_error: float
    typical_relative_error: float
    bytes_saved_a_row: float


class Report(_Part):
    written_by: str
    rows: Rows
    bytes: int
    rejected_by_reason: dict[str, int]
    rows_by_split: dict[str, Rows]
    rows_by_period: dict[str, Rows]
    tasks: dict[str, dict[str, Rates]]
    """By split, then task."""
    calibration: dict[str, Calibration]
    delays: Delays | None = None
    joins: dict[str, JoinFigures] = {}
    tables: dict[str, Rows] = {}
    includes_values: bool
    sampled_rows: int
    parity_rows: int
    features: list[FeatureReport]
    precision: list[Precision]
    seconds: dict[str, float]

    @classmethod
    def of_dataset(cls, folder: str) -> Self:
        path = storage.join(folder, REPORT_JSON)
        try:
            return cls.model_validate_json(storage.read(path))
        except (FileNotFoundError, pydantic.ValidationError):
            raise DatasetError(f"{path} is missing or damaged. Copy the dataset again, or rerun its job.") from None
