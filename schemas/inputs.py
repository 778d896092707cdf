"""The config keys that say which files to read and what they hold."""

from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from recprep.schemas import features
from recprep.schemas.formats import Format, Separator
from recprep.schemas.model import ByName, Name, Names, Path, Paths, Section, Value, Values, as_list, refuse_repeats
from recprep.schemas.names import expand
from recprep.schemas.times import Clock, Strptime, Timezone, Unit, parse_time

MAX_LENGTH = 1 << 24
Length = Annotated[int, Field(ge=features.VARIABLE, le=MAX_LENGTH)]

_DTYPES: dict[str, features.RawDtype] = {
    "INT32": "int64",
    "INT64": "int64",
    "FLOAT": "float32",
    "DOUBLE": "float32",
    "BOOL": "bool",
    "STRING": "bytes",
    "TIME": "int64",
}


class DateWindow(Section):
    data_root: Path = Field(description="The folder that holds `YYYY/MM/DD` folders.")
    end_date: Annotated[date, BeforeValidator(parse_time)] = Field(description="The last day, inclusive.")
    days: int = Field(gt=0, le=36_600, description="How many days to read.")
    num_missing_days_tol: NonNegativeInt = Field(0, description="How many days may be missing or empty.")
    path_format: str = Field("%Y/%m/%d", description="A day's folder, as a `strftime` format.")
    timezone: Timezone | None = Field(None, description="The zone of the folders' dates; by default that of `time`.")


class HourWindow(Section):
    data_root: Path = Field(description="The folder that holds `YYYY/MM/DD/HH` folders.")
    end_datetime: Annotated[datetime, BeforeValidator(parse_time)] = Field(
        description="The last hour, inclusive. It is in the zone of `time`; with a UTC offset, the folders are in UTC."
    )
    hours: int = Field(gt=0, le=880_000, description="How many hours to read.")
    num_missing_hours_tol: NonNegativeInt = Field(0, description="How many hours may be missing or empty.")
    path_format: str = Field("%Y/%m/%d/%H", description="An hour's folder, as a `strftime` format.")


class TimeWindows(Section):
    root: Path = Field(description="The folder that holds one numbered folder a window.")
    indices: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = Field(
        min_length=1, description="The windows to read."
    )
    pad_digits: NonNegativeInt = Field(4, le=20, description="Folder numbers are zero-padded to this width.")


class SegDenseSchema(Section):
    schema_path: Path = Field(description='JSON: `{"schema": [{"feature_name", "dtype", "length"}]}`.')
    features: Names = Field([], description="Stored names to read.")
    renamed_features: dict[Name, Name] = Field({}, description="New name to stored name; also read.")
    mask_mantissa_features: ByName[Annotated[int, Field(ge=0, le=23)]] = Field(
        {}, description="Feature (by its new name) to the number of low mantissa bits to clear."
    )
    default_values: ByName[Value] = Field({}, description="Feature (by its new name) to its value where absent.")
    optional: Names = Field([], description="The features, labels and times that may be absent from every row.")


class InputField(Section):
    input_name: Name = Field(description="The column's name, or a range such as `I[1-13]`.")
    input_type: Annotated[
        Literal["INT32", "INT64", "FLOAT", "DOUBLE", "BOOL", "STRING", "TIME"],
        BeforeValidator(lambda name: str(name).upper()),
    ] = Field("STRING", description="Integers are read as int64, both floats as float32, times as int64 milliseconds.")
    input_dim: Length = Field(1, description="Values a row; -1 for a variable number.")
    default_val: Value | None = Field(None, description="The value where the field is absent.")
    ignore_val: Value | None = Field(None, description="A value that counts as absent; a list loses such entries.")
    null_values: Values | None = Field(
        None, description="Texts that mean a missing value in this field, besides the input's `null_values`."
    )
    separator: Separator = Field("|", description="What splits a text cell that holds several values.")
    optional: bool = Field(False, description="Whether the job may run although no file or row has the field.")
    unit: Unit | None = Field(None, description="`TIME`: what a number counts since 1970; by default `ms`.")
    format: Strptime | None = Field(None, description="`TIME`: the `strptime` format of text that is not ISO 8601.")
    timezone: Timezone | None = Field(None, description="`TIME`: the zone of times that name none; by default UTC.")

    @model_validator(mode="after")
    def _values_fit(self) -> Self:
        if self.input_dim == 0:
            raise ValueError("input_dim must be positive, or -1 for a variable length")
        if self.input_type != "TIME" and (self.unit or self.format or self.timezone):
            raise ValueError("unit, format and timezone go with `input_type: TIME`")
        self.fields()
        return self

    def fields(self) -> list[features.Field]:
        clock = Clock(self.unit or "ms", self.format, self.timezone or "UTC", unit_stated=bool(self.unit))
        field = features.Field(
            self.input_name,
            _DTYPES[self.input_type],
            self.input_dim,
            separator=self.separator,
            optional=self.optional,
            null_values=tuple(self.null_values or ()),
            clock=clock if self.input_type == "TIME" else None,
            only_finite=_DTYPES[self.input_type] == "float32",
        )
        default, ignore = (None if text is None else field.parse(text) for text in (self.default_val, self.ignore_val))
        return [replace(field, name=name, default=default, ignore=ignore) for name in expand(self.input_name)]


class Period(NamedTuple):
    """A window of days or hours, by the clock of its folders."""

    key: str
    root: str
    path_format: str
    start: datetime
    end: datetime
    step: timedelta
    tolerated: int
    """How many folders may be missing."""
    timezone: str | None
    """None for that of the field which says when a row happened."""

    @property
    def unit(self) -> str:
        return "days" if self.step.days else "hours"


class Table(Format):
    """One named input: its files, their format, and the fields that they hold."""

    name: str = Field("the input", exclude=True)
    """What messages call it. It is no key of a config."""
    inputs: Paths | None = Field(None, description="A file, folder or glob, or a list of them.")
    explicit_date_inputs: DateWindow | None = Field(None, description="A window of days.")
    explicit_datetime_inputs: HourWindow | None = Field(None, description="A window of hours.")
    time_windows: TimeWindows | None = Field(
        None, description="Numbered folders whose `train`, `valid` and `test` files become those splits."
    )
    num_files_to_keep: PositiveInt | None = Field(None, description="Read only the first files in sorted order.")
    seg_dense_schema: SegDenseSchema | None = Field(None, description="The fields, as recap declares them.")
    input_fields: list[InputField] | None = Field(None, description="The fields, as EasyRec declares them.")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        self.exactly_one("inputs", "explicit_date_inputs", "explicit_datetime_inputs", "time_windows")
        if self.seg_dense_schema or not self.fixed_fields():
            self.exactly_one("seg_dense_schema", "input_fields")
        refuse_repeats([field.name for field in self.declared_fields()])
        return self

    @property
    def location(self) -> object:
        """Equal for two tables that read the same files."""
        return self.inputs, self.explicit_date_inputs, self.explicit_datetime_inputs, self.time_windows

    @property
    def period(self) -> Period | None:
        if days := self.explicit_date_inputs:
            end, step = datetime.combine(days.end_date, time()) + timedelta(1), timedelta(1)
            place = "explicit_date_inputs", days.data_root, days.path_format
            return Period(*place, end - days.days * step, end, step, days.num_missing_days_tol, days.timezone)
        if hours := self.explicit_datetime_inputs:
            last, step = hours.end_datetime, timedelta(hours=1)
            zone = "UTC" if last.tzinfo else None
            end = (last - (last.utcoffset() or timedelta())).replace(
                tzinfo=None, minute=0, second=0, microsecond=0
            ) + step
            place = "explicit_datetime_inputs", hours.data_root, hours.path_format
            return Period(*place, end - hours.hours * step, end, step, hours.num_missing_hours_tol, zone)
        return None

    def zone_of(self, time_field: str | None) -> str:
        """The zone of a field of times, which is also that of the dates in the config and in folders' names."""
        declared = (each for each in self.input_fields or () if each.input_name == time_field)
        return next((each.timezone for each in declared if each.timezone), "UTC")

    @property
    def period_end(self) -> datetime | None:
        """Where the date window ends, which is where the next run's must start."""
        return self.period.end if self.period else None

    def declared_fields(self) -> list[features.Field]:
        """Every field of `input_fields`, or else the format's own, in the column order of a file without a header."""
        if self.input_fields is None and self.seg_dense_schema is None:
            return self.fixed_fields()
        return [self.spelt(field) for entry in self.input_fields or () for field in entry.fields()]

    def spelt(self, field: features.Field) -> features.Field:
        """The field with these files' way of writing values."""
        point_stated = self.decimal == "." and "decimal" in self.model_fields_set
        if self.decimal == "." and not (point_stated or self.null_values):
            return field
        null_values = (*self.null_values, *field.null_values)
        return replace(field, decimal=self.decimal, point_stated=point_stated, null_values=null_values)


class GraphTable(Table):
    """A table that may also be EasyRec's typed text, whose columns go by position. This says which field is where."""

    ids: list[str]
    weight: str
    attributes: list[str]
    """The fields that are packed into the last column."""
    attr_delimiter: str
