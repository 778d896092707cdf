"""The config of each preprocessing step."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from recprep.schemas.conditions import By, Conditions, Span
from recprep.schemas.model import ByName, FunctionName, Name, Names, Path, Section, Value, Values
from recprep.schemas.operations import Chain
from recprep.schemas.times import Clock

Rate = Annotated[float, Field(gt=0, le=1)]


class EventLabel(Section):
    table: Name = Field(description="One of `tables`, with a `time`.")
    by: By = Field(description="The key: a field, a list, or a map from the rows' names to the table's.")
    within: Span = Field(description="An event credits its key's latest row if it comes sooner than this after it.")
    of: Name | None = Field(None, description="The label is the sum of this field of the events, instead of 1 or 0.")
    where: Conditions = Field([], description="Only the events that meet these conditions.")
    until: Value | None = Field(None, description="The time up to which the table is complete, if it does not show.")

    @field_validator("until")
    @classmethod
    def _is_a_time(cls, until: str) -> str:
        Clock().parse(until)
        return until


class Task(Section):
    pos_downsampling_rate: Rate = Field(1.0, description="The share of positives that the input already kept.")
    neg_downsampling_rate: Rate = Field(1.0, description="The share of negatives that the input already kept.")
    label_dim: PositiveInt | None = Field(None, description="Values in the label; by default the field's length.")
    label_sep: Name | None = Field(None, description="What splits a text label into `label_dim` values.")
    label_fn: FunctionName | None = Field(
        None, description="A TensorFlow function of the label's `[batch, label_dim]` tensor that gives the new label."
    )
    derive: FunctionName | None = Field(
        None, description="A TensorFlow function of the dict of the labels above that gives this one; no field is read."
    )
    source: Name | None = Field(None, alias="from", description="The field to read, if not the one of the task's name.")
    at_least: float | None = Field(None, description="The label is 1 where the value reaches this, and else 0.")
    among: Annotated[Values, Field(min_length=1)] | None = Field(
        None, alias="in", description="The label is 1 where the value is one of these, such as words, and else 0."
    )
    events: EventLabel | None = Field(None, description="Make the label from the events that follow the row.")
    feature: Name | None = Field(None, description="This feature's final value becomes the label, and is no feature.")
    expression: str | None = Field(None, description="Make the label by this formula of fields, which are no features.")
    known: Names = Field(
        [], description="Those of the fields of a `feature` or `expression` that exist at request time."
    )

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        given = {"from": self.source, "derive": self.derive, "events": self.events, "feature": self.feature}
        given["expression"] = self.expression
        if len(origins := [key for key, value in given.items() if value]) > 1:
            raise ValueError(f"a label has one origin, but there are {' and '.join(origins)}")
        others = self.model_dump(exclude_defaults=True, by_alias=True).keys() - {"feature", "known"}
        if self.feature and others:
            raise ValueError(f"`feature` does not go with {min(others)}; shape the value in its chain")
        if self.known and not (self.feature or self.expression):
            raise ValueError("`known` goes with `feature` or `expression`, which may be made of several fields")
        if self.expression is not None and (self.among or self.label_dim or self.label_sep or not self.expression):
            raise ValueError("`expression` must not be empty, and does not go with `in`, `label_dim` or `label_sep`")
        if sum((bool(self.derive), self.at_least is not None, bool(self.among))) > 1:
            raise ValueError("give only one of `derive`, `at_least` and `in`")
        return self

    @property
    def is_read(self) -> bool:
        """Whether the label starts as fields, logged or joined."""
        return not (self.derive or self.feature)


class RectifyLabels(Section):
    label_rectification_window_in_hours: PositiveFloat = Field(
        3.0, le=1e9, description="An engagement counts only if it came sooner than this after serving."
    )
    served_timestamp_field: Name = Field(description="When the item was served: a `TIME` field, or int64 milliseconds.")
    impressed_timestamp_field: Name = Field(description="When it was seen.")
    label_to_engaged_timestamp_field: dict[Name, Name] = Field(description="Each label to rectify, to its time.")


class DownsampleNegatives(Section):
    batch_multiplier: float | None = Field(None, ge=1, description="Keep one in this many rows with no positive.")
    keep_rate: Rate | None = Field(None, description="The same, as the share to keep.")
    engagements_list: Names = Field([], description="The tasks whose positives are always kept; empty means all.")
    num_engagements: PositiveInt | None = Field(None, description="If given, it must be the number of tasks.")

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        self.exactly_one("batch_multiplier", "keep_rate")
        return self

    @property
    def multiplier(self) -> float:
        return self.batch_multiplier or 1 / (self.keep_rate or 1)


class Slice(Section):
    truncation: PositiveInt | None = Field(None, description="Keep this many leading columns.")
    mask_path: Path | None = Field(None, description="A `.npy` array; then keep the columns where it is non-zero.")


class TruncateAndSlice(Section):
    continuous_feature_truncation: PositiveInt | None = Field(None, description="`truncation` for `continuous`.")
    binary_feature_truncation: PositiveInt | None = Field(None, description="`truncation` for `binary`.")
    continuous_feature_mask_path: Path | None = Field(None, description="`mask_path` for `continuous`.")
    binary_feature_mask_path: Path | None = Field(None, description="`mask_path` for `binary`.")
    features: ByName[Slice] = Field({}, description="The same for any feature, by name.")

    @model_validator(mode="after")
    def _said_once(self) -> Self:
        self.slices()
        return self

    def slices(self) -> dict[str, Slice]:
        slices = dict(self.features)
        for name in ("continuous", "binary"):
            truncation, path = getattr(self, f"{name}_feature_truncation"), getattr(self, f"{name}_feature_mask_path")
            if truncation or path:
                if name in slices:
                    raise ValueError(f"{name!r} is sliced both by its own keys and under `features`")
                slices[name] = Slice(truncation=truncation, mask_path=path)
        return slices


class Downcast(Section):
    features: ByName[Literal["bfloat16", "float16", "float32", "uint8", "bool"]] = Field(
        {}, description="Feature to its stored dtype."
    )
    clip: bool = Field(False, description="Clip a value that does not fit, instead of calling the row bad.")


class ExtractedFeature(Section):
    name: Name = Field(description="The new feature.")
    source_tensor: Name = Field(description="The feature that it is taken from.")
    index: NonNegativeInt = Field(description="The column, counted after slicing.")


class ExtractFeatures(Section):
    extract_feature_table: list[ExtractedFeature] = Field([], description="The columns to copy out.")


MantissaBits = ByName[Annotated[int, Field(ge=0, le=23)]]


class MaskMantissa(Section):
    features: MantissaBits = Field({}, description="Feature to the number of low mantissa bits to clear.")


class Preprocess(Section):
    filter: Conditions = Field([], description="Keep only the rows that meet every condition.")
    rectify_labels: RectifyLabels | None = Field(None, description="Zero the labels of late engagements.")
    downsample_negatives: DownsampleNegatives | None = Field(None, description="Drop negatives, and reweigh the rest.")
    mask_mantissa: MaskMantissa | None = Field(None, description="Clear low bits of floats so that they compress.")
    truncate_and_slice: TruncateAndSlice | None = Field(None, description="Keep some columns of a vector.")
    features: ByName[Chain] = Field({}, description="Feature to its chain of operations.")
    preprocessing_fn: FunctionName | None = Field(None, description="Your own tensorflow-transform function.")
    downcast: Downcast | None = Field(None, description="Store features in narrower dtypes.")
    extract_features: ExtractFeatures | None = Field(None, description="Copy single columns out of vectors.")
    k_core: dict[Name, PositiveInt] = Field({}, description="Drop rows until each value of each field has so many.")
    passthrough: Names = Field([], description="Fields to store as they are, beside the features and not among them.")
    drop_features: Names = Field([], description="Features that are read or computed, but not written.")
