"""The config of what a run must find before it may commit."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from recprep.schemas.model import ByName, Section

Share = Annotated[float, Field(ge=0, le=1)]


class RowCount(Section):
    min: NonNegativeInt = Field(0, description="The fewest rows that a run may read from its input.")
    max: NonNegativeInt | None = Field(None, description="The most.")

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.max is not None and self.max < self.min:
            raise ValueError("`max` is below `min`")
        return self


class Expect(Section):
    rows: RowCount | None = Field(None, description="How many rows a run reads.")
    missing: ByName[Share] = Field({}, description="Field to the largest share of the rows read that may lack it.")
    out_of_vocabulary: ByName[Share] = Field({}, description="Feature to the largest share of unknown tokens.")
    positive_rate: ByName[Annotated[list[Share], Field(min_length=2, max_length=2)]] = Field(
        {}, description="Task to the lowest and highest weighted share of positives."
    )

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        for task, (lowest, highest) in self.positive_rate.items():
            if highest < lowest:
                raise ValueError(f"positive_rate.{task}: give the lowest rate first")
        return self
