"""The one place that rounds numbers for people."""

import math


def number(value: float | None, digits: int = 4) -> str:
    """A number without an error, to a few significant digits."""
    if value is None:
        return "-"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def with_error(value: float, down: float, up: float | None = None) -> str:
    """A value with its error, or its errors down and up (both positive), rounded by the PDG rule.

    An error that starts with 100 to 354 keeps two digits, one with 355 to 949 keeps one,
    and one with 950 to 999 is rounded up and keeps two.

    >>> with_error(1.10655, 0.06277, 0.06523)
    '1.11 -0.06 +0.07'
    """
    errors = [down] if up is None else [down, up]
    least = min((error for error in errors if 0 < error < math.inf), default=None)
    if least is None:
        texts = [number(x) for x in (value, *errors)]
    else:
        mantissa, exponent = f"{least:.2e}".split("e")
        decimals = (float(mantissa) < 3.55) - int(exponent)
        texts = [f"{round(x, decimals) + 0.0:.{max(decimals, 0)}f}" for x in (value, *errors)]
    if texts[1] == texts[-1]:
        return f"{texts[0]} ± {texts[1]}"
    return "{} -{} +{}".format(*texts)
