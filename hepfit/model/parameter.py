"""Parameters and the auxiliary measurements that constrain them."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hepfit.errors import HepfitError
from hepfit.model.histogram import finite
from hepfit.options import methods_check_options


@methods_check_options
@dataclass(frozen=True, slots=True)
class Gaussian:
    """An auxiliary measurement `observed` of the parameter, with the error `width`."""

    observed: float = 0.0
    width: float = 1.0

    def __post_init__(self) -> None:
        finite(self.observed, "an auxiliary measurement")
        if finite(self.width, "a constraint's width") <= 0:
            raise HepfitError(f"a constraint's width must be positive, not {self.width}; or fix the parameter")

    @property
    def centre(self) -> float:
        return self.observed

    @property
    def widths(self) -> tuple[float, float]:
        """One sigma below the centre, and above it."""
        return self.width, self.width


@dataclass(frozen=True, slots=True, kw_only=True)
class CorrelatedGaussian(Gaussian):
    """One of several auxiliary measurements with correlated errors, which `Workspace.correlate` makes.

    The correlation of two of one `group` is the scalar product of their `loadings`. So it needs no names, and holds
    whichever of them are renamed or pruned.
    """

    group: str
    loadings: tuple[float, ...] = field(repr=False)


@methods_check_options
@dataclass(frozen=True, slots=True)
class SplitGaussian:
    """An auxiliary measurement `observed` of the parameter, with the errors -`below` and +`above`."""

    observed: float
    below: float
    above: float

    def __post_init__(self) -> None:
        finite(self.observed, "an auxiliary measurement")
        if min(finite(width, "a constraint's width") for width in self.widths) <= 0:
            raise HepfitError(f"both widths of {self} must be positive; leave out the sign of the lower one")

    @property
    def centre(self) -> float:
        return self.observed

    @property
    def width(self) -> float:
        """The mean of the two."""
        return (self.below + self.above) / 2

    @property
    def widths(self) -> tuple[float, float]:
        return self.below, self.above


@methods_check_options
@dataclass(frozen=True, slots=True)
class Poisson:
    """An auxiliary count `observed`, whose mean is `scale` times the parameter."""

    observed: float
    scale: float

    def __post_init__(self) -> None:
        if finite(self.observed, "an auxiliary count") < 0 or finite(self.scale, "its scale") <= 0:
            raise HepfitError(f"{self} needs a count that is not negative and a positive scale")

    @property
    def centre(self) -> float:
        return self.observed / self.scale

    @property
    def width(self) -> float:
        """A count of zero has an error too: that of one event, or of the mean at a value of 1 if that is less."""
        least_count = min(self.scale, 1.0)
        return math.sqrt(max(self.observed, least_count)) / self.scale

    @property
    def widths(self) -> tuple[float, float]:
        return self.width, self.width


Constraint = Gaussian | SplitGaussian | Poisson


def width_at(constraint: Constraint, value: float) -> float:
    """The constraint's width on the side of its centre where this value lies."""
    below, above = constraint.widths
    return below if value < constraint.centre else above


class AssumedBounds(NamedTuple):
    """Bounds whose lower end is a file format's default. Fits keep it, and `impacts` and `breakdown` lift it."""

    lower: float
    upper: float


@methods_check_options
@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter of a model. Modifiers make them; `Workspace(parameters=...)` changes their fields."""

    name: str
    start: float = 1.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    fixed: bool = False
    constraint: Constraint | None = None
    background: float = 0.0
    signal: float = 1.0
    """As a parameter of interest, its values under the two hypotheses."""

    def changed(self, changes: dict[str, Any]) -> "Parameter":
        """With other fields. A bound of `None` is no bound; a default start moves inside new bounds."""
        bounds = changes.get("bounds", self.bounds)
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise HepfitError(f"bounds must be a pair (lower, upper), not {bounds!r}")
        lower, upper = (
            open_end if end is None or end == open_end else finite(end, "a bound")
            for end, open_end in zip(bounds, (-math.inf, math.inf), strict=True)
        )
        if lower > upper:
            raise HepfitError(f"bounds [{lower:g}, {upper:g}] must have the lower one first")
        fixed = bool(changes.get("fixed", self.fixed))
        start = finite(changes.get("start", min(max(self.start, lower), upper)), "the start")
        if not fixed and not lower <= start <= upper:
            raise HepfitError(f"the start {start:g} is outside the bounds [{lower:g}, {upper:g}]; move either")
        constraint = changes.get("constraint", self.constraint)
        if isinstance(constraint, dict) and constraint.keys() == {"observed", "width"}:
            constraint = Gaussian(**constraint)
        if not isinstance(constraint, Constraint | None):
            raise HepfitError(
                f"a constraint is a Gaussian, a SplitGaussian, a Poisson or None, not {constraint!r}; "
                "a Gaussian may be written {observed: 0, width: 1}"
            )
        checked = AssumedBounds(lower, upper) if isinstance(bounds, AssumedBounds) else (lower, upper)
        background = finite(changes.get("background", self.background), "the background's value")
        signal = finite(changes.get("signal", self.signal), "the signal's value")
        return Parameter(self.name, start, checked, fixed or lower == upper, constraint, background, signal)
