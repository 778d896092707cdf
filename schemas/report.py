"""The config of `DIR/report.html`."""

from pydantic import Field

from recprep.schemas.model import Section


class Report(Section):
    include_values: bool = Field(
        True, description="Whether the report may show tokens, and the dataset keep a few raw rows for `verify`."
    )
