"""Finds the columns that hold several values a row, and how many."""

import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.pipelines.sources.columns.lists import SCALA_LIST
from recprep.schemas.features import VARIABLE, Field
from recprep.tools.init.column import Column, Texts
from recprep.tools.init.numbers import NUMBER
from recprep.tools.init.personal import DIGIT_GROUPS
from recprep.tools.init.times import DATE

_MANY_ROWS = 100
_PRINTED = r"""\[[^{]*\]|\{([^:]*|'[^']*'(, '[^']*')*)\}|\(([-\d'"(]|np\.).*,.*\)|(set)?\(\)|""" + SCALA_LIST
_ONLY_IN_LISTS = ("\x02", "\x03", "|")
_SEPARATORS = (*_ONLY_IN_LISTS, ";", ", ", ",", " ")
_FRACTION = r"[-+]?\d*\.\d*(e[-+]?\d+)?"
_CODE = r"\+?[\w.:-]*\d[\w.:+-]*"
"""A number, or an id such as N123."""
_ONE_VALUE = rf"{NUMBER}|\d\d?(,\d\d)+,\d\d\d|{DATE}|{DIGIT_GROUPS}"


def unpack_lists(column: Column) -> None:
    """Leaves a list's entries in `values`, and its length in `options`."""
    if column.input_type == "STRING" and not (column.is_list or column.keeps_type or column.role == "id"):
        if (options := _list_options(column)) is None:
            return
        column.options |= {"input_dim": VARIABLE} | options
        column.values = _split(column.values, options.get("separator", "|"))
    if not column.is_list:
        column.options |= {"input_dim": VARIABLE} if column.role == "list" else {}
        return
    lists = column.values
    lengths, column.values = pc.list_value_length(lists).drop_null().unique().to_pylist(), lists.flatten()
    if column.role == "list":
        is_text = column.input_type == "STRING"
        has_fractions = column.texts.share(_FRACTION) > 0.5 if is_text else (column.numbers % 1).any()
        column.role = "number" if has_fractions else "list"
    elif lengths == [1] and (column.keeps_type or column.is_label):  # A TFRecord stores even a single value as a list.
        del column.options["input_dim"]
        column.values = pc.list_element(lists, 0)
    elif len(lengths) == 1 and lengths[0] > 1:
        needed = 1 if column.is_label else 3 if column.input_type == "FLOAT" else _MANY_ROWS
        if len(lists) - lists.null_count >= needed:
            column.options["input_dim"] = lengths[0]


def _split(texts: pa.Array, separator: str) -> pa.Array:
    return conform(Entries(texts), Field("", "bytes", VARIABLE, separator=separator))[0]


def _list_options(column: Column) -> dict[str, str] | None:
    """The options of the field if its text holds lists, and otherwise None.

    >>> samples = ["a|b", "c"], ["['a']", "[]"], ["Paris, France", "Rome, Italy"]
    >>> [_list_options(Column("a", values=pa.array(texts))) for texts in samples]
    [{'separator': '|'}, {}, None]
    """
    texts = column.texts
    if texts.share(_PRINTED) == 1 and texts.match(r"\[([-\d'\"].*|)\]|\{(\d+|'.*)\}|.*,.*|" + SCALA_LIST).any():
        return {}
    cells_with = {each: pc.match_substring(texts.distinct, each).true_count for each in _SEPARATORS}
    present = [each for each in _SEPARATORS if cells_with[each]]
    for separator in present:
        if _separates(column, separator):
            return {"separator": separator}
    if column.role == "list":
        return {"separator": max(present, key=cells_with.__getitem__)} if present else {}
    return None


def _separates(column: Column, separator: str) -> bool:
    """Whether the separator parts entries. Names, sentences, dates and numbers have commas and spaces too."""
    texts = column.texts
    several = pc.match_substring(texts.distinct, separator).to_numpy(zero_copy_only=False)
    lists = _split(texts.distinct, separator)
    # An entry may stand anywhere in a list, whereas the first part of a name or a date is always the first.
    firsts = pc.list_element(lists.filter(several), 0).unique()
    elsewhere = pa.concat_arrays([pc.list_slice(lists, 1).flatten(), lists.filter(~several).flatten()])
    is_mixed = pc.is_in(firsts, elsewhere).true_count > len(firsts) / 2
    share = texts.counts[several].sum() / texts.counts.sum()
    is_common = share > 0.1  # A few cells with a separator may be mistyped.
    if separator in _ONLY_IN_LISTS:
        return is_mixed or is_common
    if texts.match(_ONE_VALUE)[several].mean() > 0.9 and texts.match(rf"{_ONE_VALUE}|[^,]*,?[^,]*").all():
        return False
    entries, lengths = Texts(lists.flatten()), pc.list_value_length(lists).to_numpy()
    if entries.share(_CODE) > 0.99:
        # One space between two codes may belong to a postcode.
        may_be_list = is_mixed or separator != " " or lengths.max() > 2 or entries.share(_FRACTION) > 0.5
        is_sure = is_common
    else:
        is_prose = separator == " " and texts.share(r".*[,.!?].*") > 0.1
        may_be_list = is_mixed and is_common and not is_prose
        is_sure = separator != " " and share > 0.5
    if not may_be_list:
        return False
    if is_sure or column.role == "list":
        return True
    if column.role or column.is_label:
        return False
    raise column.question(
        f"holds texts such as {texts.some(several)}. Is each a list, with {separator!r} between its entries?",
        list="yes",
        id="no: the whole text is one category",
        drop="the column is not needed",
    )
