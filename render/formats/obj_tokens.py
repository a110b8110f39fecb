"""Compiled pieces of the OBJ grammar. Each takes the file's bytes and a position, and returns where it stopped.

The text must end with a newline: that is what stops every loop here before the end of the array.
"""

import numpy as np
from numpy.typing import NDArray

from iebench.render.jit import kernel_part

Text = NDArray[np.uint8]

LINE_FEED, CARRIAGE_RETURN, SPACE, HASH, PLUS, COMMA, MINUS, POINT, SLASH, ZERO, NINE, BACKSLASH = b"\n\r #+,-./09\\"
LOWER_CASE = 32
_E, _I, _N = b"ein"
_POWERS_OF_TEN = 10.0 ** np.arange(309)
_FULL_MANTISSA = 10**17


@kernel_part
def byte_at(text: Text, at: int) -> int:
    return text[np.uint64(at)]  # a signed index would be checked for counting from the end


@kernel_part
def ends_line(byte: int) -> bool:
    return byte == LINE_FEED or byte == CARRIAGE_RETURN  # noqa: SIM109


@kernel_part
def ends_record(byte: int) -> bool:
    return ends_line(byte) or byte == HASH


@kernel_part
def ends_word(byte: int) -> bool:
    return byte <= SPACE or byte == HASH or byte == BACKSLASH  # noqa: SIM109


@kernel_part
def skip_blanks(text: Text, at: int) -> int:
    """Also skips the line break after a backslash, which continues a record."""
    while True:
        byte = byte_at(text, at)
        if byte <= SPACE and not ends_line(byte):
            at += 1
        elif byte == BACKSLASH:
            after = at + 1
            while byte_at(text, after) <= SPACE and not ends_line(byte_at(text, after)):
                after += 1
            if not ends_line(byte_at(text, after)):
                return at
            if byte_at(text, after) == CARRIAGE_RETURN and byte_at(text, after + 1) == LINE_FEED:
                after += 1
            at = min(after + 1, len(text) - 1)
        else:
            return at


@kernel_part
def read_integer(text: Text, at: int) -> tuple[int, int]:
    """The value, which saturates, and the position after it; the position is unchanged if there are no digits."""
    start = at
    negative = byte_at(text, at) == MINUS
    if negative or byte_at(text, at) == PLUS:
        at += 1
    first_digit, value = at, 0
    while ZERO <= byte_at(text, at) <= NINE:
        value = min(value * 10 + (byte_at(text, at) - ZERO), 2**31 - 1)
        at += 1
    return -value if negative else value, at if at > first_digit else start


@kernel_part
def read_number(text: Text, at: int) -> tuple[float, int]:
    """The value and the position after it, or -1 for a word that is not a number. A comma may stand for the point."""
    negative = byte_at(text, at) == MINUS
    if negative or byte_at(text, at) == PLUS:
        at += 1
    mantissa, exponent, digits, past_point = 0, 0, 0, False
    while True:
        byte = byte_at(text, at)
        if ZERO <= byte <= NINE:
            digits += 1
            if mantissa < _FULL_MANTISSA:
                mantissa = mantissa * 10 + (byte - ZERO)
                exponent -= past_point
            else:
                exponent += not past_point
        elif (byte == POINT or byte == COMMA) and not past_point:  # noqa: SIM109
            past_point = True
        else:
            break
        at += 1
    letter = byte_at(text, at) | LOWER_CASE
    windows_special = byte_at(text, at) == HASH and byte_at(text, at - 1) == POINT  # 1.#QNAN, -1.#IND
    if windows_special or (digits == 0 and (letter == _N or letter == _I)):  # noqa: SIM109
        while byte_at(text, at) > SPACE:
            at += 1
        return np.nan, at
    if letter == _E:
        power, after = read_integer(text, at + 1)
        if after == at + 1:
            return 0.0, -1
        exponent, at = exponent + power, after
    if digits == 0 or not ends_word(byte_at(text, at)):
        return 0.0, -1
    scale = _POWERS_OF_TEN[min(abs(exponent), 308)]
    value = mantissa / scale if exponent < 0 else mantissa * scale
    return -value if negative else value, at
