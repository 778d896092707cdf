"""JSON's grammar as kernels. Each `skip_` gives the position after what it passed, or `INVALID`."""

from recprep.pipelines.sources.text.scan import QUOTE, as_bytes, find, skip_blanks, starts_with
from recprep.transforms.core.memory import kernel, peek8, poke8

INVALID = -1
MAX_DEPTH = 62
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY, COMMA, BACKSLASH, NULL = b"{}[],\\n"
_COLON, _MINUS, _PLUS, _POINT, _ZERO, _LOWER_A, _E, _U = b":-+.0aeu"
# Python's own writer spells non-finite floats in the last three ways.
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = map(as_bytes, ("true", "false", "null", "NaN", "Infinity"))
_ESCAPES, _ESCAPED = as_bytes('"\\/bfnrt'), as_bytes('"\\/\b\f\n\r\t')


@kernel
def _hex4(at: int, end: int) -> int:
    if end - at < 4:
        return INVALID
    code = 0
    for position in range(at, at + 4):
        digit, letter = peek8(position) - _ZERO, (peek8(position) | 0x20) - _LOWER_A
        if not (0 <= digit <= 9 or 0 <= letter <= 5):
            return INVALID
        code = code * 16 + (digit if digit <= 9 else letter + 10)
    return code


@kernel
def _escape(at: int, end: int) -> tuple[int, int]:
    """The code point that the escape at `at` stands for, or `INVALID`, and the position after it."""
    if at + 1 < end and peek8(at + 1) == _U:
        code = _hex4(at + 2, end)
        if 0xD800 <= code < 0xDC00 and end - at >= 12 and peek8(at + 6) == BACKSLASH and peek8(at + 7) == _U:
            low = _hex4(at + 8, end)
            if 0xDC00 <= low < 0xE000:
                return 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00, at + 12
        return code, at + 6
    for index in range(len(_ESCAPES)):
        if at + 1 < end and peek8(at + 1) == _ESCAPES[index]:
            return _ESCAPED[index] + 0, at + 2
    return INVALID, end


@kernel
def skip_string(at: int, end: int) -> int:
    at += 1
    while at < end:
        at = find(at, end, QUOTE, BACKSLASH, BACKSLASH)
        if at < end and peek8(at) == QUOTE:
            return at + 1
        code, at = _escape(at, end)
        if code == INVALID:
            break
    return INVALID


@kernel
def string_text(at: int, end: int, mirror: int) -> tuple[int, int]:
    """The bounds of the UTF-8 text of the valid string from `at` to `end`, in the mirror if it has escapes."""
    at, end = at + 1, end - 1
    if find(at, end, BACKSLASH, BACKSLASH, BACKSLASH) == end:
        return at, end
    start = target = at + mirror
    while at < end:
        if peek8(at) != BACKSLASH:
            poke8(target, peek8(at))
            at, target = at + 1, target + 1
            continue
        code, at = _escape(at, end)
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        poke8(target, (0xFF80 >> more) | (code >> 6 * more) if more else code)
        for byte in range(1, more + 1):
            poke8(target + byte, 0x80 | (code >> 6 * (more - byte)) & 0x3F)
        target += more + 1
    return start, target


@kernel
def _skip_digits(at: int, end: int) -> int:
    start = at
    while at < end and 0 <= peek8(at) - _ZERO <= 9:
        at += 1
    return at if at > start else INVALID


@kernel
def _skip_word(at: int, end: int) -> int:
    for word in (_NULL, _TRUE, _FALSE, _NAN, _INFINITY):
        if starts_with(at, end, word):
            return at + len(word)
    return at + 1 + len(_INFINITY) if peek8(at) == _MINUS and starts_with(at + 1, end, _INFINITY) else INVALID


@kernel
def _skip_scalar(at: int, end: int) -> int:
    if peek8(at) == QUOTE:
        return skip_string(at, end)
    first = at + (peek8(at) == _MINUS)
    stop = _skip_digits(first, end)
    if stop == INVALID:
        return _skip_word(at, end)
    if peek8(first) == _ZERO and stop > first + 1:
        return INVALID
    if stop < end and peek8(stop) == _POINT:
        stop = _skip_digits(stop + 1, end)
    if INVALID < stop < end and peek8(stop) | 0x20 == _E:
        stop = _skip_digits(stop + 1 + (peek8(stop + 1) == _MINUS or peek8(stop + 1) == _PLUS), end)
    return stop


@kernel
def skip_key(at: int, end: int) -> tuple[int, int]:
    """Passes a key and its colon. Returns the key's end and the value's start, which may be `INVALID`."""
    stop = skip_string(at, end) if at < end and peek8(at) == QUOTE else INVALID
    colon = end if stop == INVALID else skip_blanks(stop, end)
    if colon == end or peek8(colon) != _COLON:
        return INVALID, INVALID
    return stop, skip_blanks(colon + 1, end)


@kernel
def _skip_nested(at: int, end: int) -> int:
    stack = 1  # Below this bit, one for each open bracket: set for an object.
    while INVALID < at < end:
        byte = peek8(at)
        if byte == OPEN_OBJECT or byte == OPEN_ARRAY:  # noqa: SIM109
            if stack >> MAX_DEPTH:
                return INVALID
            stack, at = 2 * stack + (byte == OPEN_OBJECT), skip_blanks(at + 1, end)
            if at == end or peek8(at) != byte + 2:  # Each closing bracket's code is two above its opening one's.
                at = skip_key(at, end)[1] if stack & 1 else at
                continue
        else:
            at = _skip_scalar(at, end)
            if at == INVALID:
                break
        at = skip_blanks(at, end)
        while at < end and peek8(at) == (CLOSE_OBJECT if stack & 1 else CLOSE_ARRAY):
            stack >>= 1
            if stack == 1:
                return at + 1
            at = skip_blanks(at + 1, end)
        if at == end or peek8(at) != COMMA:
            break
        at = skip_blanks(at + 1, end)
        at = skip_key(at, end)[1] if stack & 1 else at
    return INVALID


@kernel
def skip_value(at: int, end: int) -> int:
    if not INVALID < at < end:
        return INVALID
    return _skip_nested(at, end) if peek8(at) | 0x20 == OPEN_OBJECT else _skip_scalar(at, end)
