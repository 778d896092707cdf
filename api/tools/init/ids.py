"""Whether whole numbers name things or measure them."""

import re

import numpy as np

from recprep.tools.init.column import Column

KEY = r"[uigp]?ids?|.{3,}(?<!pa)(?<!val)(?<!liqu)ids?|[gu]uid|.*code|.*number|key|idx|index|zip|no|nr|ver|version"
USERS = r"user|customer|client|visitor|member|reviewer|buyer"
PEOPLE = rf"{USERS}|person|owner|employee|patient|guest|passenger|driver|student|sender|recipient|profile"
ITEMS = r"item|prod|product|article|movie|song|video|book|ad|sku|ean|isbn|asin"
THINGS = (
    rf"{ITEMS}|session|shop|store|brand|publisher|title|cate?|category|genres?|tags?|country|state|region|city|device|site|"
    r"channel|segment|type|class|group|section|department|colou?r|status|gender|occupation|pos|position|hour|weekday|"
    r"dow|day|month"
)
_QUANTITIES = re.compile(
    r"is|has|n|num|count|cnt|total|sum|avg|mean|qty|quantity|amount|price|cost|cents|revenue|income|salary|balance|age|year|"
    r"rating|score|rate|percent|pct|size|length|width|height|weight|distance|duration|views|clicks|bytes|"
    r"ms|seconds|secs|minutes|hours|p?days|months|years"
)
_EXACT_IN_FLOAT32 = 2**24
_FEW = 32


def named_as(column: Column) -> str | None:
    """The role that a column's name suggests.

    >>> [named_as(Column(name)) for name in ("price_code", "user_age", "visitorid", "customer", "user_mood", "paid")]
    ['id', 'number', 'id', 'id', None, None]
    """
    words = [word for word in column.words if word not in ("list", "seq")] or [""]
    if re.fullmatch(KEY, words[-1]) or re.fullmatch(r"[cC]\d+", column.name):
        return "id"
    if any(map(_QUANTITIES.fullmatch, words)):
        return "number"
    is_entity = re.fullmatch(f"{USERS}|{THINGS}|account|artist|author|seller", words[-1])
    return "id" if is_entity or "id" in words or "ids" in words else None


def repeat_as_ids(numbers: np.ndarray) -> bool:
    """A quantity's values are about as common as their neighbours, and thin out towards an end. Ids do not.

    >>> draw = np.random.default_rng(0)
    >>> repeat_as_ids(draw.poisson(40, 5000)), repeat_as_ids(draw.choice([10115, 20095, 80331], 5000))
    (False, True)
    """
    values, counts = np.unique(numbers.astype(np.float64), return_counts=True)
    if np.median(np.abs(values)) > _EXACT_IN_FLOAT32:
        return True
    if len(values) == len(numbers):
        return len(values) >= _FEW and values[-1] - values[0] < 2 * len(values)  # A counter.
    if values[0] < -1:
        return False
    roots, adjacent = np.sqrt(counts), np.diff(values) == 1  # The root of a count varies by about 0.5 by chance.
    peaks = roots - np.maximum(np.append(0, roots[:-1] * adjacent), np.append(roots[1:] * adjacent, 0)) > 1.5
    if values[0] == 0:
        peaks[0] = False  # Many a count is mostly zero.
    if len(values) > _FEW:
        peaks &= values % 5 != 0  # People round their quantities.
    if peaks.sum() >= max(2, np.count_nonzero(counts > 1) / 10):
        return True
    even = (values - values[0] + 1) / (values[-1] - values[0] + 1)
    is_flat = np.abs(counts.cumsum() / len(numbers) - even).max() < 0.1
    return bool(is_flat and len(numbers) >= 1.5 * len(values) and (values[0] <= 1 or len(values) > 100))
