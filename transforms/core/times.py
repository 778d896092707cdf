"""An integer field may serve as a time, in milliseconds. One in another unit would silently give nonsense."""

from collections.abc import Mapping

from recprep.schemas.errors import ConfigError
from recprep.schemas.times import NEVER, RECENT_SECONDS
from recprep.transforms.core.column import Column, require
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Marks, either
from recprep.transforms.core.step import Operand, Operands

_MICROSECONDS_FROM = 10**14
_COMPACT_TIMES = 1970 * 10**10, 2100 * 10**10  # Like 20240131120000.
_ADVICE = "declare it in `input_fields` with `input_type: TIME`, and its `unit` (s, us, ns) or `format`"


def require_time(key: str, name: str, columns: Mapping[str, Column]) -> Column:
    column = require(key, name, columns, single=True)
    if column.type.dtype != "int64":
        raise ConfigError(f"{key}: {name!r} is {column.type.dtype}, but must be a time; {_ADVICE}")
    return column


def lacks_time(times: Operand) -> Array:
    return either(times.absent, times.values == NEVER)


def require_milliseconds(operands: Operands, times: Operand, dated: bool = False, beside: str = "") -> Marks:
    """Fails the job on an integer that is plainly not milliseconds, and returns where there is one.

    A `TIME` was checked as it was read, and the largest int64 may stand for "never". Times that are only compared with
    each other may count from any moment, but `dated` ones must count from 1970. The error names the times that these
    stand `beside`.
    """
    values = times.values
    if times.type.clock:
        return None
    wrong = (values >= (1 if dated else RECENT_SECONDS[0])) & (values < RECENT_SECONDS[1])
    wrong |= (values >= _COMPACT_TIMES[0]) & (values < _COMPACT_TIMES[1])
    wrong |= (values >= _MICROSECONDS_FROM) & (values < NEVER)
    others = f", so it cannot be compared with {beside}" if beside else ""
    escaped = others.replace("{", "{{").replace("}", "}}")
    operands.reject(times, wrong, "time unit", f"{{}} is not a time in milliseconds{escaped}; {_ADVICE}", fatal=True)
    return times.stack.among_present(wrong)
