"""What to do with a column that is no label: a chain of operations, or a reason to drop it."""

import numpy as np
import pyarrow.compute as pc

from recprep.schemas.features import VARIABLE
from recprep.tools.init.column import Column
from recprep.tools.init.ids import named_as, repeat_as_ids
from recprep.tools.init.personal import ask_if_personal, is_personal

_ENOUGH_ROWS = 20
_MANY_TOKENS = 20_000
_EIGHT_WORDS = r"(\S+\s+){7}\S.*"
_HASH = {"hash": {"buckets": 1_000_000}}


def choose_operations(column: Column) -> None:
    if column.input_type in ("TIME", "BOOL") and column.role not in (None, "time"):
        column.input_type = "INT64"
    if column.input_type == "TIME":
        column.dropped = "a raw time, whose values never come again; of use in `splits` and `filter`"
    elif column.values.null_count == len(column.values) and not column.role:
        column.dropped = "empty in the sample"
    elif column.input_type == "STRING" and column.role == "number":
        raise column.question(
            "is stored as bytes, which cannot be read as numbers.", id="categories", drop="not needed"
        )
    elif column.input_type == "STRING" and not column.role and _is_free_text(column):
        column.dropped = "free text, which a vocabulary would list whole"
    elif column.input_type == "STRING":
        _encode_tokens(column)
    elif column.input_type != "BOOL":
        (_encode_numbers if _holds_ids(column) else _scale)(column)


def _is_free_text(column: Column) -> bool:
    """It goes by the distinct texts, since reviews repeat a few short ones such as `Great`."""
    is_long = column.texts.match(_EIGHT_WORDS)
    return len(is_long) >= _ENOUGH_ROWS and is_long.mean() > 0.5


def _holds_ids(column: Column) -> bool:
    numbers, is_float = column.numbers, column.input_type == "FLOAT"
    if is_float and (column.keeps_type or (numbers % 1).any()):
        if column.role not in (None, "number"):
            raise column.question("is stored as floats, which cannot be ids.", number="a quantity", drop="not needed")
        return False
    if column.role:
        return column.role != "number"
    if is_personal(column):
        return True
    if named := named_as(column):
        return named == "id"
    if np.isin(numbers, (0, 1)).all():
        return False
    if column.is_list and (is_float or column.options["input_dim"] == VARIABLE):
        return not is_float
    are_ids = repeat_as_ids(numbers)
    if column.is_list and not are_ids:
        raise column.question("holds equally many whole numbers in each row. What are they?", id="ids", number="counts")
    column.comment = "ids, by how the values repeat" if are_ids else ""
    return are_ids


def _encode_numbers(column: Column) -> None:
    """Also makes integers of the ids that pandas saved as floats because one is missing."""
    numbers = column.numbers
    is_narrow = not column.is_text and (numbers.astype(np.float32) == numbers).all()
    if column.input_type == "FLOAT" and np.abs(numbers).max(initial=0) > 2 ** (24 if is_narrow else 53):
        column.dropped = "ids that were saved as floats, which lost their last digits"
        if column.role:
            raise column.question(f"holds {column.dropped}. Save them again as integers or text.", drop="not needed")
    else:
        column.input_type = "INT64"
        _encode_tokens(column)


def _encode_tokens(column: Column) -> None:
    values = column.values.drop_null()
    counts, personal = values.value_counts().field("counts").to_numpy(), is_personal(column)
    unshared = len(counts) / len(values) if len(values) >= _ENOUGH_ROWS and not column.role else 0
    if unshared >= 0.99 and not column.is_list:
        column.dropped = "unique to a row, so a model could only memorize it"
    elif column.role == "personal" or (personal and not column.role):
        column.chain, column.comment = [_HASH], "personal, so no vocabulary lists it"
    elif unshared > 0.9:
        column.chain, column.comment = [_HASH], "few values repeat"
    else:
        if personal:
            column.warnings.append(f"{column.name} looks personal, and its vocabulary lists it. `personal` hashes it.")
        if column.input_type == "STRING" and not column.role:
            _ask_about_twins(column)
            ask_if_personal(column)
        column.chain = [{"vocabulary": {"min_count": 5}} if len(counts) > _MANY_TOKENS else "vocabulary"]


def _ask_about_twins(column: Column) -> None:
    floats = column.texts.distinct.filter(column.texts.match(r"\d+\.0"))
    whole = pc.replace_substring(floats, ".0", "")
    for twin in whole.filter(pc.is_in(whole, column.texts.distinct))[:1].cast("string").to_pylist():
        raise column.question(
            f"holds both {twin}.0 and {twin}, which would be two ids. If they are one, as when pandas saves ids as "
            "floats, save the column again as text. Or else what is it?",
            id="they are different ids",
            drop="it is not needed",
        )


def _scale(column: Column) -> None:
    numbers = column.numbers.astype(np.float64)
    if column.is_text:
        column.input_type = "FLOAT"  # A later row may hold a fraction.
    if column.options.get("input_dim", 1) > 1 or np.isin(numbers, (0, 1)).all():
        return
    has_tail = np.abs(numbers).max() > 10 and abs(((numbers - numbers.mean()) ** 3).mean()) > 1.5 * numbers.std() ** 3
    column.chain = ["log1p", "z_score"] if has_tail else ["z_score"]
