"""The config of a `preprocess.features` chain. Each operation checks its own options when the config compiles."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from recprep.schemas.model import Names, Section, as_list


def _name_to_options(written: Any) -> Any:
    if isinstance(written, str):
        return {written: {}}
    if not isinstance(written, Mapping):
        return written
    if len(written) != 1:
        raise ValueError(f"each entry of a chain is one operation, not {len(written)}; write a list")
    return {name: {} if options is None else options for name, options in written.items()}


WrittenOperation = Annotated[dict[str, Any], BeforeValidator(_name_to_options)]
"""One link of a chain: `log1p`, or `{clip: {max: 9}}`."""


class Chain(Section):
    """`[log1p, z_score]` in place, or `{from: price, operations: [log1p]}` under a new name."""

    source: Names | None = Field(None, alias="from", description="The feature to start from, or a range as long.")
    expression: str | None = Field(None, description="Or what to start from, as a formula of fields.")
    operations: Annotated[list[WrittenOperation], BeforeValidator(as_list)] = Field([], description="Applied in order.")

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.source and self.expression is not None:
            raise ValueError("give `from` or `expression`, not both")
        if self.expression is None and "operations" not in self.model_fields_set:
            raise ValueError("give `operations`; an empty list copies the feature")
        return self

    @model_validator(mode="before")
    @classmethod
    def _in_place(cls, data: Any) -> Any:
        named = isinstance(data, Mapping) and data.keys() & {"from", "source", "expression", "operations"}
        return data if named or isinstance(data, cls) else {"operations": data}
