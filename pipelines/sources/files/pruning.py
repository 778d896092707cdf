"""Leaves out the partitions of a table in which a filter would keep no row."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.partitions import partition_column, partitions
from recprep.schemas.conditions import Condition
from recprep.schemas.features import Field
from recprep.schemas.times import Clock
from recprep.transforms.rows.filter import ORDERINGS, literal, needs_milliseconds

_DAY = 86_400_000


def pruned(files: Sequence[InputFile], fields: Mapping[str, Field], conditions: Sequence[Condition]) -> list[InputFile]:
    """The filter still runs on what is left, so whatever is in doubt stays."""
    kept = list(files)
    for condition in conditions if files and files[0].values else ():
        field = fields.get(condition.field)
        if not field or field.dtype not in ("int64", "bytes") or not condition.value:
            continue
        if any(needs_milliseconds(text, field) for text in condition.value):  # The job checks the field's unit.
            continue
        values, bad = partition_column([partitions(file).get(field.name) for file in kept], field)
        listed = [literal("filter", text, field) for text in condition.value]
        default_meets = field.default is not None and _meets(field.default, condition.op, listed)
        if field.clock and condition.op in ORDERINGS and not default_meets:  # It replaces ignored times too.
            meets = [_may_meet(file, field.name, field.clock, condition.op, listed) for file in kept]
        else:
            meets = [True] * len(kept)
        kept = [
            file
            for row, (file, value) in enumerate(zip(kept, values.to_pylist(), strict=True))
            if meets[row] and (row in bad or value in (None, field.ignore) or _meets(value, condition.op, listed))
        ]
    return kept or list(files[:1])  # The job then says that the filter left nothing.


def _may_meet(file: InputFile, name: str, clock: Clock, op: str, listed: Sequence[Any]) -> bool:
    """By the span of a hidden partition. The field's timezone may move times that have none by up to a day."""
    if not (span := json.loads(file.spans).get(name)):
        return True
    slack = _DAY * (clock.timezone != "UTC")
    return _meets(span[0] - slack, op, listed) or _meets(span[1] + slack, op, listed)


def _meets(value: Any, op: str, listed: Sequence[Any]) -> bool:
    return ORDERINGS[op](value, listed[0]) if op in ORDERINGS else (value in listed) == (op in ("==", "in"))
