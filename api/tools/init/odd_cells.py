"""Settles the few cells that do not fit their column's type, such as a publisher's name among years."""

import re

from recprep.pipelines.sources.columns.values import without_null_values
from recprep.tools.init.column import Column

PLACEHOLDER = r"[-?.*_]+|#[a-z/0]+[!?]?|unknown|missing|undefined|nil|n\.a\.?"
_MOST_SHOWN = 5
_MOST_LISTED = 1000


def make_missing(column: Column, refused: list[int], role: str, example: str) -> None:
    """Lists the `refused` cells under `null_values`, if they are placeholders or the column's role is stated."""
    distinct = column.values.take(refused).unique().to_pylist()
    odd = [each.decode() if isinstance(each, bytes) else str(each) for each in distinct]
    shown = ", ".join(repr(text[:40]) for text in odd[:_MOST_SHOWN]) + (" and more" if odd[_MOST_SHOWN:] else "")
    filled = len(column.values) - column.values.null_count
    are_placeholders = all(re.fullmatch(PLACEHOLDER, text.strip().lower()) for text in odd)
    are_few = len(odd) <= _MOST_LISTED and (are_placeholders or len(refused) < filled / 2)
    can_list = are_few and column.is_text and not column.keeps_type
    if not can_list or not (column.role or are_placeholders):
        raise column.question(
            f"has {len(refused):,} of {filled:,} values that are no {role} like {example}: {shown}. "
            "Correct them in the files; or else what is the column?",
            **({role: "those values count as missing"} if can_list else {}),
            id="each value is a category",
            drop="it is not needed",
        )
    column.options["null_values"] = [*column.options.get("null_values", ()), *odd]
    column.warnings.append(f"{column.name}: null_values makes {len(refused):,} of {filled:,} values missing: {shown}.")
    if column.input_type == "STRING":
        column.values = without_null_values(column.values, odd)
