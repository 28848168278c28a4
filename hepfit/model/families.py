"""The built-in shapes. Each is a formula in `x`, up to a factor, so a new one is one function here."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hepfit.errors import HepfitError
from hepfit.formula.parser import parse
from hepfit.formula.tree import Node, call, constant, name
from hepfit.model.landmarks import X
from hepfit.model.parameter import Parameter
from hepfit.model.region import Region

MASS = "mass"
TAIL_SIDE = "alpha"
"""The parameter of a Crystal Ball whose sign gives the side of its tail. A fit keeps the sign that it starts with."""
MOST_ORDER = 12
STEEPEST = 60.0
"""How many factors of e a term of a sum may fall over the range. A steeper one would fit the first bin alone."""
Built = tuple[Node, list[Parameter]]


@dataclass(frozen=True)
class Family:
    build: Callable[[int, Region], Built]
    """The formula and its parameters, for an order and a range."""
    orders: range = range(0)
    """Empty for a family without orders."""
    default_order: int = 0
    searched: bool = False
    """Whether a fit needs a search for its start, since it has local minima."""


def _positive(text: str, start: float, least: float = 0.0) -> Parameter:
    return Parameter(text, start, (least, math.inf))


def _chebyshev_sum(order: int, span: Region) -> Built:
    """c1 T1(t) + ... + cn Tn(t), with t from -1 to 1 over the range."""
    t = (2 * X - (span.lower + span.upper)) * (1 / (span.upper - span.lower))
    total = constant(0)
    for k in range(1, order + 1):
        square, polynomial = t * t, constant(2 ** (k - 1))
        for j in range(1, k // 2 + 1):  # Horner's rule in t^2
            polynomial = polynomial * square + (-1) ** j * 2 ** (k - 2 * j) * k * math.comb(k - j, j) / (2 * (k - j))
        total += name(f"c{k}") * (polynomial * t if k % 2 else polynomial)
    return total, [Parameter(f"c{k}", 0.0) for k in range(1, order + 1)]


def _chebyshev(order: int, span: Region) -> Built:
    total, parameters = _chebyshev_sum(order, span)
    return 1 + total, parameters


def _exponential_polynomial(order: int, span: Region) -> Built:
    total, parameters = _chebyshev_sum(order, span)
    return call("exp", total), parameters


def _bernstein(order: int, span: Region) -> Built:
    """The coefficients are each term's share of the events; the first has what the others leave."""
    t = (X - span.lower) * (1 / (span.upper - span.lower))
    first, *terms = (
        math.comb(order, k) * call("power", t, k) * call("power", 1 - t, order - k) for k in range(order + 1)
    )
    formula = sum((name(f"c{k}") * (term - first) for k, term in enumerate(terms, start=1)), first)
    return formula, [Parameter(f"c{k}", 1 / (order + 1)) for k in range(1, order + 1)]


def _falling(text: str, distance: Node, scale: float, order: int) -> Built:
    """exp(-p1 d) + c2 exp(-p2 d) + ..., with no negative term."""
    names = [text] if order == 1 else [f"{text}{k}" for k in range(1, order + 1)]
    first, *terms = (call("exp", -name(each) * distance) for each in names)
    formula = sum((name(f"c{k}") * term for k, term in enumerate(terms, start=2)), first)
    steepest = math.inf if order == 1 else STEEPEST * scale
    slopes = [Parameter(each, scale * 2.5**k, (-steepest, steepest)) for k, each in enumerate(names)]
    return formula, slopes + [Parameter(f"c{k}", 0.5, (0.0, 1e5)) for k in range(2, order + 1)]


def _exponentials(order: int, span: Region) -> Built:
    return _falling("slope", X - span.lower, 1 / (span.upper - span.lower), order)


def _log_ratio(span: Region) -> Node:
    if span.lower <= 0:
        raise HepfitError(f"this shape needs a positive axis, not {span}; use fit_range, or another shape")
    return call("log", X / span.lower)


def _power_laws(order: int, span: Region) -> Built:
    return _falling("index", _log_ratio(span), 1 / math.log(span.upper / span.lower) if span.lower > 0 else 1, order)


def _dijet(order: int, span: Region) -> Built:
    """(1 - z)^p1 z^-(p2 + p3 ln z + ...), with z = x / sqrt_s, over its value at the lower end."""
    _log_ratio(span)
    z, start = X / name("sqrt_s"), span.lower / name("sqrt_s")
    exponent = name("p1") * call("log", (1 - z) / (1 - start))
    for k in range(1, order):
        exponent -= name(f"p{k + 1}") * (call("power", call("log", z), k) - call("power", call("log", start), k))
    parameters = [Parameter(f"p{k}", 0.0) for k in range(1, order + 1)]
    return call("exp", exponent), [*parameters, Parameter("sqrt_s", 13000.0, (span.upper, math.inf), fixed=True)]


def _tail(distance: str, alpha: str, n: str, core: str) -> str:
    """Crystal Ball: beyond alpha sigma, the power law that continues the core smoothly."""
    return (
        f"({distance} > {alpha} ? exp(-{alpha}^2 / 2 - {n} * log(1 + {alpha} / {n} * ({distance} - {alpha}))) : {core})"
    )


_BELOW, _ABOVE = "((mass - x) / sigma)", "((x - mass) / sigma)"
_CORE = f"exp(-0.5 * {_ABOVE}^2)"


def _peak(text: str, order: int, span: Region) -> Built:
    formula, length = parse(text), span.upper - span.lower
    widths = {each: _positive(each, length / 30, length * 1e-6) for each in ("sigma", "width")}
    known = {MASS: Parameter(MASS, span.lower + length / 2, span), **widths}
    names = sorted(set(formula.names()) - {"x"}, key=lambda each: (each != MASS, each not in known, each))
    return formula, [known.get(each) or _positive(each, 1.5 if "alpha" in each else 5.0, 0.01) for each in names]


PEAKS = {
    "gaussian": _CORE,
    "crystal_ball": _tail(f"(alpha < 0 ? {_ABOVE} : {_BELOW})", "abs(alpha)", "n", _CORE),
    "double_crystal_ball": _tail(_BELOW, "alpha_low", "n_low", _tail(_ABOVE, "alpha_high", "n_high", _CORE)),
    "breit_wigner": "1 / ((x - mass)^2 + width^2 / 4)",
    "voigt": "faddeeva((x - mass) / (sqrt(2) * sigma), width / (sqrt(8) * sigma))",
}
FAMILIES = {
    "constant": Family(lambda _, span: _chebyshev(0, span)),
    "linear": Family(lambda _, span: _chebyshev(1, span)),
    "exponential": Family(lambda _, span: _exponentials(1, span)),
    "power_law": Family(lambda _, span: _power_laws(1, span)),
    "exponential_polynomial": Family(_exponential_polynomial, range(1, MOST_ORDER + 1), 2),
    "exponential_sum": Family(_exponentials, range(1, 6), 2, searched=True),
    "power_law_sum": Family(_power_laws, range(1, 6), 2, searched=True),
    "bernstein": Family(_bernstein, range(MOST_ORDER + 1), 3),
    "chebyshev": Family(_chebyshev, range(MOST_ORDER + 1), 3),
    "dijet": Family(_dijet, range(1, 6), 2),
    **{key: Family(partial(_peak, text), searched=True) for key, text in PEAKS.items()},
}


def split_order(function: str) -> tuple[str, int | None]:
    """A name such as "bernstein4" as its family and order. Anything else comes back as it is."""
    match = re.fullmatch(r"([a-z_ -]*[a-z])[_ :-]?([0-9]{1,3})?", function.strip().lower())
    family = re.sub("[ -]", "_", match[1]) if match else ""
    return (family, int(match[2]) if match[2] else None) if match and family in FAMILIES else (function, None)
