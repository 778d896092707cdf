"""One column: what the files say of it, its sampled values, and what is decided about it."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.pipelines.sources.columns.numerals import MISSING_WORDS
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.tools.init.answers import question


@dataclass
class Column:
    name: str
    input_type: str = "STRING"
    """As stored, until the values show what the text holds."""
    options: dict[str, Any] = field(default_factory=dict)
    """The other keys of its entry in `input_fields`."""
    is_text: bool = field(init=False)
    """Whether the files store it as text."""
    keeps_type: bool = False
    """A TFRecord's feature can only be read as the kind that it has."""
    values: pa.Array = field(default_factory=lambda: pa.nulls(0))
    """The sample; of a list, its entries end to end. Floats are float64."""
    role: str | None = None
    """What the user has stated with `--as`. No guess may overrule it."""
    is_label: bool = False
    chain: list[Any] = field(default_factory=list)
    comment: str = ""
    dropped: str = ""
    """Why it is no feature."""
    warnings: list[str] = field(default_factory=list)
    _texts: "Texts | None" = None

    def __post_init__(self) -> None:
        self.is_text = self.input_type == "STRING"

    @property
    def is_list(self) -> bool:
        return "input_dim" in self.options

    @property
    def declaration(self) -> dict[str, Any]:
        return {"input_name": self.name, "input_type": self.input_type, **self.options}

    @functools.cached_property
    def words(self) -> list[str]:
        """Those of `log.movieID_2` are log, movie and id."""
        return [word.lower() for word in re.findall(r"[A-Z]+(?:s\b|(?![a-z]))|[A-Z]?[a-z]+", self.name)]

    @property
    def texts(self) -> "Texts":
        if not self._texts or self._texts.values is not self.values:
            self._texts = Texts(self.values)
        return self._texts

    @property
    def numbers(self) -> np.ndarray:
        """The values that are not missing."""
        numbers = self.values.drop_null().to_numpy(zero_copy_only=False)
        return numbers[np.isfinite(numbers)]

    def read(self, as_field: Field) -> tuple[pa.Array, list[int]]:
        """The values as a job would read them, and the places of those that it would refuse."""
        values, problems = conform(Entries(self.values), as_field)
        return values, sorted(problems)

    def question(self, doubt: str, **meanings: str) -> ConfigError:
        """Asks for the column's role. `doubt` follows its name, and `meanings` says what each role would mean."""
        roles = {"list" if role == "id" and self.is_list else role: meaning for role, meaning in meanings.items()}
        return question(f"{self.name!r} {doubt}", *(("--as", f"{self.name}={role}", roles[role]) for role in roles))


class Texts:
    """A column's distinct texts, but for those that mean a missing number."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        self.distinct, counts = pc.value_counts(values.drop_null()).flatten()
        filled = ~self.match("|".join(re.escape(word.decode()) for word in MISSING_WORDS))
        self.distinct, self.counts = self.distinct.filter(filled), counts.to_numpy()[filled]

    def match(self, pattern: str) -> np.ndarray:
        """For each distinct text, whether all of it matches, in any case."""
        return pc.match_substring_regex(self.distinct, rf"(?is)^\s*({pattern})\s*$").to_numpy(zero_copy_only=False)

    def share(self, pattern: str) -> float:
        """Of the rows."""
        return float(self.counts[self.match(pattern)].sum() / max(self.counts.sum(), 1))

    def some(self, chosen: np.ndarray, most: int = 3) -> list[str]:
        return [text.decode(errors="replace") for text in self.distinct.filter(chosen)[:most].to_pylist()]
