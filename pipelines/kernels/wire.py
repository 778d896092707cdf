"""The protobuf wire format. A reader gives a position past `end` when its input is malformed."""

from recprep.transforms.core.memory import kernel, leading_zeros, peek8, poke8, poke32, shift_right

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
"""The field numbers of a `tf.train.Feature`'s kinds."""


@kernel
def read_varint(at: int, end: int) -> tuple[int, int]:
    """Returns the value and the position after it."""
    value = shift = 0
    while at < end and shift < 70:
        byte = peek8(at)
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, end + 1


@kernel
def read_field(at: int, end: int) -> tuple[int, int, int]:
    """Returns the field's tag (8 × number + wire type) and the bounds of its content."""
    if end - at >= 2 and peek8(at) & 0x87 == DELIMITED and peek8(at) >= 8 and peek8(at + 1) < 0x80:
        return peek8(at), at + 2, at + 2 + peek8(at + 1)
    tag, at = read_varint(at, end)
    wire_type = tag & 7
    if tag >= 8:
        if wire_type == DELIMITED:
            size, at = read_varint(at, end)
            if 0 <= size <= end - at:
                return tag, at, at + size
        elif wire_type == VARINT:
            return tag, at, read_varint(at, end)[1]
        elif wire_type in (FIXED32, FIXED64):
            return tag, at, at + (4 if wire_type == FIXED32 else 8)
    return 0, end + 1, end + 1


@kernel
def varint_size(value: int) -> int:
    return (640 - 9 * leading_zeros(value | 1)) >> 6


@kernel
def write_varint(at: int, value: int) -> int:
    """May overwrite up to three bytes past the returned position."""
    if 0 <= value < 1 << 28:  # Without a branch on the size, which ids make unpredictable.
        size = varint_size(value)
        spread = value & 0x7F | value << 1 & 0x7F00 | value << 2 & 0x7F0000 | value << 3 & 0x7F000000
        poke32(at, spread | 0x808080 >> 8 * (4 - size))
        return at + size
    while value & ~0x7F:
        poke8(at, value | 0x80)
        value = shift_right(value, 7)
        at += 1
    poke8(at, value)
    return at + 1


@kernel
def delimited_size(size: int) -> int:
    """The bytes that a field with `size` bytes of content takes."""
    return 1 + varint_size(size) + size


@kernel
def write_delimited(at: int, number: int, size: int) -> int:
    """Writes what comes before a field's content."""
    poke8(at, 8 * number + DELIMITED)
    return write_varint(at + 1, size)
