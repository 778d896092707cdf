"""Arithmetic that the readers share. Its integers are int64."""

from recprep.transforms.core.maths import Array, Maths

_LOW = 0xFFFFFFFF


def hashed(xp: Maths, *numbers: Array) -> Array:
    """32 random bits for each combination of numbers below 2**62."""
    bits = numbers[0] & _LOW
    for number in numbers[1:]:
        bits = (bits * 0x2545F491 + number) & _LOW
    for shift, factor in (16, 0x21F0AAAD), (15, 0x735A2D97):
        bits = (bits ^ xp.right_shift(bits, shift)) * factor & _LOW
    return bits ^ xp.right_shift(bits, 15)


def scaled(values: Array, numerator: Array, denominator: Array) -> Array:
    """`values * numerator // denominator`, with no overflow for numbers up to 2**41."""
    high, low, shifted = values // 2**20, values % 2**20, numerator * 2**20
    return high * (shifted // denominator) + (high * (shifted % denominator) + low * numerator) // denominator


def clip(xp: Maths, values: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(values, low), high)
