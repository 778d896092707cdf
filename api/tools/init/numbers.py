"""Finds the text columns that hold numbers, and how the files write them."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from recprep.schemas.features import Field
from recprep.tools.init.answers import question
from recprep.tools.init.column import Column
from recprep.tools.init.ids import named_as
from recprep.tools.init.odd_cells import PLACEHOLDER, make_missing
from recprep.tools.init.personal import is_personal

_GROUP = r"([.,' ]|\xc2\xa0|\xe2\x80\xaf)"
NUMBER = rf"[-+]?((\d+|[1-9]\d?\d?({_GROUP}\d\d\d)+)([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
"""With either decimal mark."""
_SIGN = r"\s*(%|\$|\xe2\x82\xac|\xc2[\xa3\xa5]|\xc2\xa0)*\s*"  # Per cent and currencies, in UTF-8.
_THOUSAND = r"[-+]?[1-9]\d?\d?[.,]\d\d\d"
_DIGITS = r"(0|[1-9]\d{0,17})(\.0)?"
UNROUNDED = (0.0,)
"""A field that is `compared` with something is read as float64."""


def decimal_mark(columns: Sequence[Column], separator: str | None, is_json: bool) -> str | None:
    """The mark that the config must state. `1,234` alone shows none, nor does `1.234` between semicolons."""
    seen, doubts = {"."} if is_json else set(), []
    for column in columns:
        if column.role in (None, "number") and _holds_numbers(column):
            texts = column.texts
            numbers, unsure = texts.match(NUMBER), texts.match(_THOUSAND)
            for mark in ".,":
                marked = numbers & texts.match(rf"[^{mark}]*[{mark}][^.,]*")
                if (marked & ~unsure).any():
                    seen.add(mark)
                elif marked.any() and (mark == "," or separator == ";"):
                    doubts.append((column.name, texts.some(marked)[0].strip(), mark))
    if doubts and not seen:
        name, example, mark = doubts[0]
        raise question(
            f"{name!r} holds numbers such as {example}. Is that a fraction, or thousands?",
            ("--decimal", mark, "a fraction"),
            ("--decimal", ".,".replace(mark, ""), "thousands"),
        )
    if seen == {","} or ("," in seen and separator == ";"):
        return ","
    return "." if doubts and seen == {"."} else None


def settle_number(column: Column, decimal: str | None) -> None:
    """Gives text the narrowest type that reads it faithfully, if there is one."""
    if column.input_type != "STRING" or column.keeps_type:
        return
    if not len(column.texts.distinct):
        column.values = pa.nulls(len(column.values), column.values.type)
    if column.texts.share("true|false") == 1:
        column.input_type, column.values = "BOOL", column.read(Field(column.name, "bool"))[0]
    elif column.role in ("id", "list", "personal") or (not column.role and is_personal(column)):
        if column.texts.share(_DIGITS) == 1:  # As an integer, an id is the same however pandas saved it.
            column.input_type, column.values = "INT64", column.read(Field(column.name, "int64"))[0]
    elif _holds_numbers(column):
        _read_numbers(column, Field("", "int64", decimal=decimal or ".", point_stated=decimal == "."))


def _holds_numbers(column: Column) -> bool:
    if column.input_type != "STRING" or column.keeps_type:
        return False
    if column.role in ("number", "time"):
        return True
    texts = column.texts
    would_lose_digits = texts.match(r"0\d+|[2-9]\d{19}|\d{21,}|\+\d{8,}").any()
    if would_lose_digits and named_as(column) != "number":
        return False
    return texts.share(r".*\d.*") > 0 and texts.share(f"{_SIGN}({NUMBER}){_SIGN}|{PLACEHOLDER}") > 0.9


def _read_numbers(column: Column, integer: Field) -> None:
    floats, refused = column.read(replace(integer, dtype="float32", only_finite=True, compared=UNROUNDED))
    meant_as, is_whole = column.role or named_as(column), not (floats.drop_null().to_numpy() % 1).any()
    has_words = column.texts.share(f"{NUMBER}|{PLACEHOLDER}") < 1
    if meant_as == "id" and (has_words or not is_whole) and not column.is_label:
        return  # As text, every id stays itself.
    if refused:
        make_missing(column, refused, "time" if column.role == "time" else "number", f"1234{integer.decimal}5")
    whole, not_int64 = column.read(integer)
    if is_whole and not not_int64:
        column.input_type, column.values = "INT64", whole
        return
    # A program prints numbers either with a fixed count of decimals or without zeros at the end.
    padded, short = (column.texts.some(column.texts.match(form), 1) for form in (r"\d+\.[1-9]0", r"\d+\.\d"))
    if not meant_as and len(column.texts.distinct) <= 100 and padded and short:
        raise column.question(
            f"holds both {padded[0]} and {short[0]}. Is {padded[0]} the same as {padded[0][:-1]}?",
            number="yes",
            id="no, as with versions",
        )
    column.input_type, column.values = "FLOAT", floats
