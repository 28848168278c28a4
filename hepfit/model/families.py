"""The built-in shapes. Each is a formula in `x`, up to a factor, so a new one is one function here."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hepfit.errors import HepfitError
from hepfit.formula.tree import Node, call, name
from hepfit.model import areas, lineshapes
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
    has_threshold: bool = False
    area: Callable[[Node, Node], Node] | None = None
    """Its integral between two places, where that has a closed form."""
    features: tuple[str, ...] = ()
    """Formulas for the places at which it has a peak, a kink or a step, in rising order."""


def _positive(text: str, start: float, least: float = 0.0) -> Parameter:
    return Parameter(text, start, (least, math.inf))


def _chebyshev_sum(order: int, span: Region) -> Built:
    """c1 T1(t) + ... + cn Tn(t), with t from -1 to 1 over the range."""
    t = (2 * X - (span.lower + span.upper)) * (1 / (span.upper - span.lower))
    parameters = [Parameter(f"c{k}", 0.0) for k in range(1, order + 1)]
    return lineshapes.chebyshev_sum(t, [name(parameter.name) for parameter in parameters]), parameters


def _chebyshev(order: int, span: Region) -> Built:
    total, parameters = _chebyshev_sum(order, span)
    return 1 + total, parameters


def _exponential_polynomial(order: int, span: Region) -> Built:
    total, parameters = _chebyshev_sum(order, span)
    return call("exp", total), parameters


def _bernstein(order: int, span: Region) -> Built:
    """The coefficients are each term's share of the events; the first has what the others leave."""
    t = (X - span.lower) * (1 / (span.upper - span.lower))
    first, *terms = lineshapes.bernstein_terms(t, order)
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


def _peak(lineshape: Callable[..., Node], names: tuple[str, ...], order: int, span: Region) -> Built:
    """`names` are the arguments of the lineshape, after x and the mass."""
    length = span.upper - span.lower
    parameters = [Parameter(MASS, span.lower + length / 2, span)]
    for each in sorted(names, key=lambda each: (not each.startswith(WIDTHS), each)):
        if each.startswith(WIDTHS):
            parameters.append(_positive(each, length / 30, length * 1e-6))
        elif each == "gamma":
            parameters.append(Parameter(each, 0.0))
        else:
            parameters.append(_positive(each, 5.0 if each.startswith("n") else 1.5, 0.01))
    return lineshape(X, name(MASS), *map(_argument, names)), parameters


def _argument(text: str) -> Node:
    """A width that is derived from others may turn negative, which would mirror the tails."""
    return call("abs", name(text)) if text.startswith(WIDTHS) else name(text)


def _argus(order: int, span: Region) -> Built:
    end = Parameter("end", span.upper, (span.lower, math.inf))
    parameters = [end, Parameter("slope", -1.0), Parameter("power", 0.5, (0.0, math.inf), fixed=True)]
    return lineshapes.argus(X, *(name(parameter.name) for parameter in parameters)), parameters


def _decay(order: int, span: Region) -> Built:
    length = span.upper - span.lower
    parameters = [_positive("lifetime", length / 8, length * 1e-6), _positive("sigma", length / 30, length * 1e-6)]
    formula = lineshapes.smeared_decay(X - name("bias"), name("lifetime"), _argument("sigma"))
    return formula, [*parameters, Parameter("bias", 0.0, fixed=True)]


def _area_of_decay(lower: Node, upper: Node) -> Node:
    return areas.smeared_decay(lower - name("bias"), upper - name("bias"), name("lifetime"), _argument("sigma"))


def _peak_family(
    lineshape: Callable[..., Node],
    names: tuple[str, ...],
    area: Callable[..., Node] | None = None,
    features: tuple[str, ...] = (MASS,),
) -> Family:
    def own_area(lower: Node, upper: Node) -> Node:
        assert area is not None
        return area(lower, upper, name(MASS), *map(_argument, names))

    return Family(partial(_peak, lineshape, names), searched=True, area=area and own_area, features=features)


WIDTHS = ("sigma", "width")
PEAKS = {
    "gaussian": _peak_family(lineshapes.gaussian, ("sigma",), areas.gaussian),
    "bifurcated_gaussian": _peak_family(
        lineshapes.bifurcated_gaussian, ("sigma_low", "sigma_high"), areas.bifurcated_gaussian
    ),
    "crystal_ball": _peak_family(
        lineshapes.crystal_ball,
        ("sigma", "alpha", "n"),
        areas.crystal_ball,
        features=("mass - max(alpha, 0) * sigma", MASS, "mass - min(alpha, 0) * sigma"),
    ),
    "double_crystal_ball": _peak_family(
        lineshapes.double_crystal_ball,
        ("sigma", "alpha_low", "n_low", "alpha_high", "n_high"),
        areas.double_crystal_ball,
        features=("mass - alpha_low * sigma", MASS, "mass + alpha_high * sigma"),
    ),
    "breit_wigner": _peak_family(lineshapes.breit_wigner, ("width",), areas.breit_wigner),
    "voigt": _peak_family(lineshapes.voigt, ("sigma", "width")),
    "johnson": _peak_family(lineshapes.johnson, ("width", "gamma", "delta")),
    "landau": _peak_family(lineshapes.landau, ("width",)),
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
    "argus": Family(_argus, searched=True, has_threshold=True, features=("end",)),
    "decay": Family(_decay, searched=True, area=_area_of_decay, features=("bias",)),
    **PEAKS,
}


def split_order(function: str) -> tuple[str, int | None]:
    """A name such as "bernstein4" as its family and order. Anything else comes back as it is."""
    match = re.fullmatch(r"([a-z_ -]*[a-z])[_ :-]?([0-9]{1,3})?", function.strip().lower())
    family = re.sub("[ -]", "_", match[1]) if match else ""
    return (family, int(match[2]) if match[2] else None) if match and family in FAMILIES else (function, None)
