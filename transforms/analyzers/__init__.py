"""What is fitted on the train split. A new statistic is an `Analyzer` in a file of its own, and a line here."""

from recprep.transforms.analyzers.base import Analyzer
from recprep.transforms.analyzers.moments import Moments, Range
from recprep.transforms.analyzers.quantiles import Quantiles
from recprep.transforms.analyzers.vocabulary import Vocabulary

ANALYZERS: dict[str, type[Analyzer]] = {
    "moments": Moments,
    "range": Range,
    "quantiles": Quantiles,
    "vocabulary": Vocabulary,
}
"""By the name that an operation gives as its `statistic`."""
