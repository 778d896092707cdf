"""Ways to pick rows, which filters, joins and labels share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from recprep.schemas.model import Name, Section, Values, as_list, refuse_repeats
from recprep.schemas.names import expand
from recprep.schemas.times import Duration


class Condition(Section):
    field: Name = Field(description="A field with one value a row.")
    op: Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in", "present", "absent"] = Field(
        "==", description="An absent value with no default meets only `!=`, `not in` and `absent`."
    )
    value: Values = Field(
        [], description="What to compare with: a list for `in` and `not in`. A time may be written as a date."
    )

    @model_validator(mode="before")
    @classmethod
    def _no_list_as_text(cls, data: Any) -> Any:
        is_among = isinstance(data, Mapping) and data.get("op") in ("in", "not in")
        if is_among and isinstance(data.get("value"), str) and "," in data["value"]:
            raise ValueError("value: write a list in brackets, as [DE, US], and one value with a comma as ['DE, US']")
        return data

    @model_validator(mode="after")
    def _has_its_values(self) -> Self:
        wanted = {"present": 0, "absent": 0, "in": len(self.value) or 1, "not in": len(self.value) or 1}.get(self.op, 1)
        if len(self.value) != wanted:
            raise ValueError(f"{self.op!r} takes {wanted} value(s), not {len(self.value)}")
        return self


def _as_pairs(names: Any) -> Any:
    if isinstance(names, Mapping):
        return names
    return {name: name for name in refuse_repeats([each for name in as_list(names) for each in expand(str(name))])}


def _not_empty(milliseconds: int) -> int:
    if not milliseconds:
        raise ValueError("it must be longer than 0")
    return milliseconds


Conditions = Annotated[list[Condition], BeforeValidator(as_list)]
Renamed = Annotated[dict[Name, Name], BeforeValidator(_as_pairs)]
"""Names on one side to those on the other. A list stands for names that are the same on both."""
By = Annotated[Renamed, Field(min_length=1)]
Span = Annotated[Duration, AfterValidator(_not_empty)]
