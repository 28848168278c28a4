"""The one place that rounds numbers for people."""

import math

from hepfit.results.cell import OWN, Cell, Number

ERROR_DIGITS = 2
MOST_EXTRA_DIGITS = 2
"""That the larger of two errors gets, so that the smaller one shows."""
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-3, 1e6
"""Beyond these, a number with an error is written with a power of ten."""
SMALLEST_P_VALUE = 1e-300


def number(value: float | None, digits: int = 4) -> Cell:
    """A number without an error, to a few significant digits."""
    if value is not None and 10**digits <= abs(value) < 1e9:
        return formatted(value, ".0f")
    return formatted(value, f"z.{digits}g")


def formatted(value: float | None, specification: str) -> Cell:
    """A number without an error, in one of Python's formats, such as "+.2f"."""
    if value is None:
        return Cell("-", "--", {OWN: Number()})
    text = format(value, specification)
    return Cell(text, f"${_in_maths(text)}$", {OWN: Number(value)})


def with_error(value: float, down: float, up: float | None = None) -> Cell:
    """A value with its error, or with its errors down and up (both positive). The smaller error keeps two digits.

    >>> with_error(1.2812, 0.5405, 0.6533)
    '1.28 +0.65 -0.54'
    >>> with_error(1.2812e-7, 0.5405e-7)
    '(1.28 ± 0.54)e-07'
    """
    if up is None:
        up = down
    usable = [error for error in (down, up) if 0 < error < math.inf]
    power = 0
    if usable and math.isfinite(value):
        decimals = min(_decimals(min(usable)), _decimals(max(usable)) + MOST_EXTRA_DIGITS)
        power = _power_of_ten(round(max(abs(value), *usable), decimals), decimals)
        centre, lower, upper = (_digits(x, decimals, power) for x in (value, down, up))
    else:
        centre, lower, upper = (str(number(x)) for x in (value, down, up))

    if lower == upper:
        text = f"{centre} ± {upper}"
        maths = rf"{_in_maths(centre)} \pm {_in_maths(upper)}"
    else:
        text = f"{centre} +{upper} -{lower}"
        maths = "{" + _in_maths(centre) + "}^{+" + _in_maths(upper) + "}_{-" + _in_maths(lower) + "}"
    if power:
        text = f"({text})e{power:+03d}"
        maths = f"({maths}){_times_ten_to(power)}"
    return Cell(text, f"${maths}$", {OWN: Number(value, up, down)})


def p_value_cell(p_value: float, log10_p_value: float) -> Cell:
    """One that is too small for a float is given by its logarithm."""
    if p_value > SMALLEST_P_VALUE:
        return number(p_value, 2)
    power = f"{log10_p_value:.1f}"
    return Cell(f"10^{power}", "$10^{" + power + "}$", {"log10": Number(log10_p_value)})


def _exponent(value: float, digits: int) -> int:
    """Of the leading digit, once the value is rounded to so many."""
    _, exponent = f"{value:.{digits - 1}e}".split("e")
    return int(exponent)


def _decimals(error: float) -> int:
    """The decimal places that show its digits. They are negative where it rounds to tens or more."""
    return ERROR_DIGITS - 1 - _exponent(error, ERROR_DIGITS)


def _power_of_ten(size: float, decimals: int) -> int:
    """The one to take out where there would be many leading zeros, or trailing ones that mean nothing; else 0."""
    if size < SMALLEST_PLAIN or (size >= LARGEST_PLAIN and decimals < 0):
        return _exponent(size, digits=15)
    return 0


def _digits(value: float, decimals: int, power: int) -> str:
    """Of the value rounded to these decimal places, in units of ten to the power."""
    shown_decimals = max(decimals + power, 0)
    return f"{round(value, decimals) / 10.0**power:z.{shown_decimals}f}"


def _times_ten_to(power: int) -> str:
    return r" \times 10^{" + str(power) + "}"


def _in_maths(text: str) -> str:
    """A number as Python writes it, for LaTeX's math mode."""
    mantissa, _, power = text.partition("e")
    maths = mantissa.replace("inf", r"\infty").replace(",", "{,}").replace("%", r"\%")
    if power:
        maths += _times_ten_to(int(power))
    return maths
