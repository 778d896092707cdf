"""The numbers and texts of a `TIME` field as milliseconds, and what became of each."""

import numpy as np
import pyarrow.compute as pc

from recprep.pipelines.sources.columns import numerals
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.dates import parse_formatted, parse_times
from recprep.pipelines.sources.columns.numerals import EMPTY, FINE, NOT_A_NUMBER, NOT_A_TIME, WRONG_UNIT
from recprep.schemas.times import LAST_SECOND, NEVER, PER_SECOND, Clock, is_compact_date, is_recent, milliseconds
from recprep.transforms.core.memory import address

_SPREADSHEET_DAYS = 36_526, 51_136  # The years 2000 to 2039, as a spreadsheet stores dates.
_MISSING = b"(?i)^\\s*(%s)\\s*$" % b"|".join(numerals.MISSING_WORDS).replace(b"\\", b"\\\\")


def times_of_text(cells: Cells, clock: Clock, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    if clock.format:
        times, states = np.zeros(len(cells), np.int64), np.where(cells.missing(), EMPTY, NOT_A_NUMBER).astype(np.uint8)
    else:
        plain = numerals.with_decimal_point(cells, decimal)
        numbers, states = np.empty(len(cells), np.int64), np.empty(len(cells), np.uint8)
        numerals.parse_ints(address(plain.buffer), plain.spans, numbers, states)
        times = times_of_numbers(numbers, states, clock)
    if len(rest := np.flatnonzero(states == NOT_A_NUMBER)):
        texts = cells.take(rest).to_arrow()
        dates = (
            parse_formatted(texts, clock.format, clock.timezone) if clock.format else parse_times(texts, clock.timezone)
        )
        times[rest], states[rest] = dates.fill_null(0).to_numpy(), np.where(dates.is_valid(), FINE, NOT_A_NUMBER)
    if len(rest := np.flatnonzero(states == NOT_A_NUMBER)) and not clock.format:
        doubles = numerals.parse_doubles(plain.take(rest).to_arrow())
        outcomes = np.where(doubles.is_valid(), FINE, NOT_A_NUMBER).astype(np.uint8)
        times[rest] = times_of_numbers(doubles.fill_null(0).to_numpy(), outcomes, clock)
        states[rest] = outcomes
    if len(rest := np.flatnonzero(states == NOT_A_NUMBER)):
        missing = pc.match_substring_regex(cells.take(rest).to_arrow(), _MISSING).fill_null(True)
        states[rest] = np.where(missing, EMPTY, NOT_A_TIME)
    return times, states


def times_of_numbers(numbers: np.ndarray, states: np.ndarray, clock: Clock) -> np.ndarray:
    """Rounds down to milliseconds, and marks in `states` the numbers that are missing or plainly in another unit."""
    ticks = PER_SECOND[clock.unit]
    if numbers.dtype.kind == "f":
        states[(states == FINE) & ~np.isfinite(numbers)] = EMPTY
        numbers = np.where(states == FINE, numbers, 0).astype(np.float64, copy=False)
        # By way of whole microseconds, since the double nearest to a time may lie just below its millisecond.
        times = np.rint(numbers.clip(-1e22, 1e22) * (1e6 / ticks)).clip(-9e18, 9e18).astype(np.int64) // 1000
    else:
        numbers = numbers.astype(np.int64, copy=False)
        times = milliseconds(numbers, clock.unit)
    fine = states == FINE
    if not (fine & ~is_recent(numbers, clock.unit)).any() and numbers.max(initial=0) < NEVER:
        return times
    never = numbers == NEVER
    states[fine & ~never & _in_another_unit(numbers, clock)] = WRONG_UNIT
    return np.where(never, NEVER, times)


def _in_another_unit(numbers: np.ndarray, clock: Clock) -> np.ndarray:
    ticks = PER_SECOND[clock.unit]
    wrong = np.abs(numbers / ticks) > LAST_SECOND
    if clock.unit_stated:  # A coarser unit reads as early 1970. So may a date of birth, but at some zone's midnight.
        for unit in (unit for unit, coarser in PER_SECOND.items() if coarser < ticks):
            wrong |= is_recent(numbers, unit) & (numbers % (15 * 60 * ticks) != 0)
        return wrong
    # A round number is more likely a count of milliseconds from some start than a spreadsheet's day.
    dates = is_compact_date(numbers) | is_compact_date(numbers // 10**4) | is_compact_date(numbers // 10**6)
    days = (numbers >= _SPREADSHEET_DAYS[0]) & (numbers < _SPREADSHEET_DAYS[1]) & (numbers % 100 != 0)
    return wrong | is_recent(numbers, "s") | dates | days
