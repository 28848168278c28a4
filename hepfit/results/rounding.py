"""The one place that rounds numbers for people."""

import math


def number(value: float | None, digits: int = 4) -> str:
    """A number without an error, to a few significant digits."""
    if value is None:
        return "-"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:z.{digits}g}"


def with_error(value: float, down: float, up: float | None = None) -> str:
    """A value with its error, or its errors down and up (both positive), rounded by the PDG rule.

    An error that starts with 100 to 354 keeps two digits, one with 355 to 949 keeps one,
    and one with 950 to 999 is rounded up and keeps two.

    >>> with_error(1.10655, 0.06277, 0.06523)
    '1.11 -0.06 +0.07'
    """
    if up is None:
        up = down
    usable = [error for error in (down, up) if 0 < error < math.inf]
    if usable:
        decimals = _decimals(min(usable))
        centre, lower, upper = (f"{round(x, decimals):z.{max(decimals, 0)}f}" for x in (value, down, up))
    else:
        centre, lower, upper = number(value), number(down), number(up)
    if lower == upper:
        return f"{centre} ± {lower}"
    return f"{centre} -{lower} +{upper}"


def _decimals(error: float) -> int:
    """The decimal places that the PDG rule keeps. They are negative where it rounds to tens or more."""
    mantissa, exponent = f"{error:.2e}".split("e")
    digits = 2 if float(mantissa) < 3.55 else 1
    return digits - 1 - int(exponent)
