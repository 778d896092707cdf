"""Whether a column tells who somebody is, so that no vocabulary may list its values."""

import re

import numpy as np

from recprep.tools.init.column import Column
from recprep.tools.init.ids import KEY, PEOPLE, THINGS

_PERSONAL_NAME = re.compile(
    r".*\b(e? ?mail|(tele|cell|mobile)?phone|tel|msisdn|ip|address|street|ssn|iban|passport|password|imei|surname|"
    rf"(first|last|full|given|family|{PEOPLE}) ?name|(mobile|card) (number|no|nr))( (address|addr|number|no|nr))?"
    r"|mobile|name"
)
_ACCOUNT = r"\d{3}-\d\d-\d{4}|(\d{4}[ -]){3}\d{4}|[a-z]{2}\d\d( \d{4}){4}[ \d]*"
_PHONE = r"\+\d[\d ()./-]{6,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|\(?0\d{1,5}\)?[ ./-]+(\d[ ./-]?){7,12}"
DIGIT_GROUPS = f"{_ACCOUNT}|{_PHONE}"
_ADDRESS = (
    r".*[^\s@](@|%(25)?40)[^\s@]+\.[a-z]{2,}.*|"
    r"(::ffff:)?(\d{1,3}\.){3}\d{1,3}([:/]\d+)?|\[?([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}(\](:\d+)?)?|"
    r"([a-z][a-z\d+.-]*://|www\.)\S+|\S*/\S*\?\S+=\S*"  # A URL may hold a token, a password or an address.
)
_CAPITALIZED = r"(?-i:[A-Z\xc3-\xd0])[a-z\x80-\xff'.-]*"  # The bytes above ASCII are UTF-8's other letters.
_FULL_NAME = rf"{_CAPITALIZED}(,? ([a-z]{{2,3}} )?{_CAPITALIZED}){{1,3}}"
_WORDS = r"[^\d ]+( [^\d ]+){1,4}"
_FEWEST_PEOPLE = 5


def is_personal(column: Column) -> bool:
    """Whether its name says so, unless it has only a few values as a flag does, or its text leaves no doubt."""
    if _PERSONAL_NAME.fullmatch(" ".join(column.words)) and len(column.values.drop_null().unique()) > 2:
        return column.is_text or bool(np.median(column.numbers) > 1e6)
    if column.input_type != "STRING":
        return False
    if column.texts.share(_ADDRESS if re.fullmatch(THINGS, _subject(column)) else f"{_ADDRESS}|{DIGIT_GROUPS}") > 0.05:
        return True
    return bool(re.fullmatch(PEOPLE, _subject(column))) and column.texts.share(_WORDS) > 0.5


def ask_if_personal(column: Column) -> None:
    """`Anna Schmidt` looks like `Dark Blue`, and a phone number like an article's, so the values cannot tell."""
    subject = _subject(column)
    if column.input_type != "STRING" or len(column.texts.distinct) < _FEWEST_PEOPLE or re.fullmatch(THINGS, subject):
        return
    if column.name.lower().endswith(("name", "names")) or column.texts.share(_FULL_NAME) > 0.5:
        what = "people's names"
    elif column.texts.share(r"0\d{8,13}|[a-z]{2}\d{18,}") > 0.5 and not re.fullmatch(KEY, subject):
        what = "phone or account numbers"
    else:
        return
    raise column.question(
        f"holds texts such as {column.texts.some(column.texts.counts > 0)}. Are they {what}?",
        personal="yes: hash them",
        id="no: a vocabulary may list them",
    )


def _subject(column: Column) -> str:
    """The word that says what the values stand for.

    >>> [_subject(Column(name)) for name in ("user_city_name", "article_no", "name")]
    ['city', 'article', '']
    """
    words = [word for word in column.words if word not in ("name", "names", "no", "nr", "number", "list", "seq")]
    return words[-1] if words else ""
