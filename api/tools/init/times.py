"""Finds the columns that hold times, and their unit or format."""

import itertools
import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.dates import parse_formatted, parse_times
from recprep.schemas.inputs import InputField
from recprep.schemas.times import PER_SECOND, is_recent
from recprep.tools.init.answers import question
from recprep.tools.init.column import Column
from recprep.tools.init.ids import named_as
from recprep.tools.init.odd_cells import make_missing
from recprep.tools.init.personal import is_personal

_NAME = re.compile(r"ts|dt|ds|at|epoch|.*time|.*stamp|.*date|hour|day|created|updated")
DATE = r"(\d{1,4}[-/.]\d\d?[-/.]|\d\d?[- ][a-z]{3,9}[- ]|([a-z]{3,9}|\d\d?) \d\d?, )\d{2,4}([T ,].*)?"
_CODES = {"d": ["%d"], "m": ["%m", "%b", "%B"], "y": ["%Y", "%y"]}
_CLOCKS = ("", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_PACKED = {6: ["%y%m%d"], 8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M"], 14: ["%Y%m%d%H%M%S"]}
_YEAR = 31_557_600
_NEARLY_ALL = 0.95  # Logs have a few zeros and other stand-ins among their times.
_TRIED = 5000


def settle_text_time(column: Column, date_order: str | None) -> None:
    """Makes a column of dates a `TIME`."""
    if column.input_type != "STRING" or column.role not in (None, "time") or column.texts.share(DATE) <= 0.5:
        return
    dates = column.texts.distinct.filter(column.texts.match(DATE))
    days = pc.replace_substring_regex(dates, r"[T ]\d\d?:.*", "").dictionary_encode().indices
    dates = dates.take(np.unique(days, return_index=True)[1])  # One of each day is enough to tell the order.
    if parse_times(dates).null_count < len(dates) / 2:
        _declare(column)
    elif pattern := _format(column.name, dates, date_order):
        _declare(column, format=pattern)


def _format(name: str, dates: pa.Array, date_order: str | None) -> str | None:
    """The format that reads the most dates. The stated order wins if it reads over half of them."""
    examples = [text.decode(errors="replace").strip() for text in dates[:20].to_pylist()]
    orders = {pattern: order for text in examples for pattern, order in _readings(text).items()}
    misses = {pattern: parse_formatted(dates, pattern, "UTC").null_count for pattern in orders}
    stated = [pattern for pattern in orders if orders[pattern] == date_order and misses[pattern] < len(dates) / 2]
    fewest = min((misses[pattern] for pattern in stated or orders), default=0)
    best = {orders[pattern]: pattern for pattern in stated or orders if misses[pattern] == fewest}
    shared = [text for text in examples if all(_parse(text, pattern) for pattern in best.values())]
    if len(best) < 2 or not shared:
        return next(iter(best.values()), None)
    example = max(shared, key=lambda text: len({_parse(text, pattern) for pattern in best.values()}))
    raise question(
        f"The dates of {name!r}, such as {example!r}, fit more than one order. Which is it?",
        *(("--date-order", order, f"{_parse(example, best[order]):%d %B %Y}") for order in best),
        ("--as", f"{name}=id", "they are no dates"),
        ("--as", f"{name}=drop", "the column is not needed"),
    )


def _readings(text: str) -> dict[str, str]:
    """Each format that reads a date, and its order.

    >>> _readings("09 13, 2009"), _readings("24.12.23 8:00")
    ({'%m %d, %Y': 'mdy'}, {'%d.%m.%y %H:%M': 'dmy'})
    """
    if not (match := re.match(r"[^\W_]+(\W+)[^\W_]+(\W+)\d+(T|,? +|$)", text)):
        return {}
    readings = {}
    for order in ("dmy", "mdy", "ymd"):
        for first, second, third, clock in itertools.product(*(_CODES[part] for part in order), _CLOCKS):
            pattern = f"{first}{match[1]}{second}{match[2]}{third}{match[3]}{clock}"
            # Nobody writes a short year first before a point or a month's name.
            if not pattern.startswith(("%y.", "%y-%b", "%y %b", "%y-%B", "%y %B")) and _parse(text, pattern):
                readings[pattern] = order
    return readings


def _declare(column: Column, **options: str) -> None:
    """Leaves the times in `values`, as milliseconds. A guess that some value contradicts drops the column."""
    times, refused = column.read(InputField.parse({"input_name": "time", "input_type": "TIME", **options}).fields()[0])
    if refused and not column.role:
        column.dropped = "times, but not all in one form; with the role `time`, the odd ones count as missing"
        return
    if refused:
        make_missing(column, refused, "time", "the others")
    column.input_type, column.values = "TIME", times
    column.options |= options


def _parse(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(text, pattern)
    except ValueError:
        return None


def settle_number_time(column: Column) -> None:
    """Makes a column a `TIME` if its numbers count from 1970, or pack a date's digits as 20240131 does."""
    if column.input_type == "TIME" or column.role not in (None, "time") or column.is_label:
        return
    if column.input_type == "BOOL" and column.role:
        raise column.question("holds true and false, which are no times.", number="a flag", drop="not needed")
    is_named = bool(column.role) or any(map(_NAME.fullmatch, column.words))
    may_be = column.input_type in ("INT64", "FLOAT") and (is_named or not (named_as(column) or is_personal(column)))
    if options := _clock(column.numbers, is_named) if may_be else {}:
        _declare(column, **options)
    elif column.role:
        _declare(column, unit="ms")
        column.warnings.append(f"{column.name} is taken for milliseconds since some start. If not, correct its unit.")
    elif may_be and _are_spreadsheet_days(column.numbers):
        raise column.question(
            f"holds numbers such as {column.numbers[0]}. Are they dates, as a spreadsheet counts its days?",
            drop="yes; to use them, save them as dates",
            number="no, a quantity",
            id="no, ids",
        )


def _are_spreadsheet_days(numbers: np.ndarray) -> bool:
    return len(numbers) > 0 and bool(((numbers > 36_526) & (numbers < 51_136)).all())  # From 2000 to 2039.


def _clock(numbers: np.ndarray, is_named: bool) -> dict[str, str]:
    """The `format` or the `unit` in which the numbers are times of these decades, if there is one."""
    numbers = numbers[numbers > 0]
    if not len(numbers):
        return {}
    distinct, (low, high) = np.unique(numbers), np.quantile(numbers, [1 - _NEARLY_ALL, _NEARLY_ALL])
    for pattern in _PACKED.get(len(str(int(distinct[-1]))), ()) if (distinct % 1 == 0).all() else ():
        digits = pa.array(distinct[:: -(-len(distinct) // _TRIED)].astype(np.int64)).cast(pa.string()).cast(pa.binary())
        if is_named or (pattern.startswith("%Y") and len(distinct) > 5):
            times = parse_formatted(digits, pattern, "UTC")
            if not times.null_count and (np.abs(times.to_numpy() / 1000 / _YEAR) < 70).all():
                return {"format": pattern}
    for unit, ticks in PER_SECOND.items():
        could_be_a_log = high / ticks < 70 * _YEAR and (high - low) / ticks < 25 * _YEAR
        could_be_a_log &= unit != "ns" or not (distinct % 1000).any()  # Snowflake ids lie in the same range.
        if is_recent(low, unit) and is_recent(high, unit) and (is_named or could_be_a_log):
            return {"unit": unit}
    return {}
