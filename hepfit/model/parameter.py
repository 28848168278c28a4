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
    """A Gaussian constraint: an auxiliary measurement of a parameter, made outside the data that are fitted.

    Args:
        observed: the measured value.
        width: its error, which must be positive.

    Example:
        >>> known = {"mu": {"constraint": hepfit.Gaussian(1.0, 0.1)}}
        >>> ws = hepfit.Workspace(data=[62], signal=[10], background=[50], parameters=known)
        >>> round(hepfit.fit(ws)["mu"].error, 2)
        0.1
    """

    observed: float = 0.0
    """The measured value."""
    width: float = 1.0
    """The error of the measurement."""

    def __post_init__(self) -> None:
        finite(self.observed, "an auxiliary measurement")
        if finite(self.width, "a constraint's width") <= 0:
            raise HepfitError(f"a constraint's width must be positive, not {self.width}; or fix the parameter")

    @property
    def centre(self) -> float:
        """The value of the parameter that the constraint favours."""
        return self.observed

    @property
    def widths(self) -> tuple[float, float]:
        """The errors below and above the centre, which are equal."""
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
    """A constraint with asymmetric errors: a Gaussian that has one width below the measured value and another above.

    Args:
        observed: the measured value.
        below: the error downwards, as a positive number.
        above: the error upwards.

    Example:
        >>> hepfit.SplitGaussian(1.0, below=0.1, above=0.3).widths
        (0.1, 0.3)
    """

    observed: float
    """The measured value."""
    below: float
    """The error downwards, as a positive number."""
    above: float
    """The error upwards."""

    def __post_init__(self) -> None:
        finite(self.observed, "an auxiliary measurement")
        if min(finite(width, "a constraint's width") for width in self.widths) <= 0:
            raise HepfitError(f"both widths of {self} must be positive; leave out the sign of the lower one")

    @property
    def centre(self) -> float:
        """The value of the parameter that the constraint favours."""
        return self.observed

    @property
    def width(self) -> float:
        """The mean of the two errors."""
        return (self.below + self.above) / 2

    @property
    def widths(self) -> tuple[float, float]:
        """The errors below and above the centre."""
        return self.below, self.above


@methods_check_options
@dataclass(frozen=True, slots=True)
class Poisson:
    """A Poisson constraint: an auxiliary count whose mean is proportional to the parameter.

    Args:
        observed: the count. It need not be whole, but it cannot be negative.
        scale: the mean of the count when the parameter is 1. It must be positive.

    Example:
        >>> constraint = hepfit.Poisson(observed=25, scale=25)
        >>> constraint.centre, constraint.width
        (1.0, 0.2)
    """

    observed: float
    """The auxiliary count."""
    scale: float
    """The mean of the count when the parameter is 1."""

    def __post_init__(self) -> None:
        if finite(self.observed, "an auxiliary count") < 0 or finite(self.scale, "its scale") <= 0:
            raise HepfitError(f"{self} needs a count that is not negative and a positive scale")

    @property
    def centre(self) -> float:
        """The value of the parameter that the constraint favours, `observed / scale`."""
        return self.observed / self.scale

    @property
    def width(self) -> float:
        """The error on the parameter, `sqrt(observed) / scale`.

        So that a count of zero has an error too, the count is taken to be at least 1, or `scale` if that is less.
        """
        least_count = min(self.scale, 1.0)
        return math.sqrt(max(self.observed, least_count)) / self.scale

    @property
    def widths(self) -> tuple[float, float]:
        """The errors below and above the centre, which are both `width`."""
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
    """A parameter of a model, with its settings.

    You need not make one: modifiers make them, and `Workspace.parameters` lists them. To change the settings, use
    `Workspace(parameters=...)` or `Workspace.configure`.

    Args:
        name: the parameter's name.
        start: the value at which a fit starts, or at which the parameter is held if it is fixed.
        bounds: the lowest and the highest value that it may take.
        fixed: whether fits hold it constant.
        constraint: a `Gaussian`, a `SplitGaussian` or a `Poisson`; or `None` for a free parameter.
        background: for a parameter of interest, its value under the background-only hypothesis.
        signal: for a parameter of interest, its value under the signal hypothesis.

    Example:
        >>> lumi = hepfit.Workspace(background=[50], systematics={"lumi": 0.02}).parameters["lumi"]
        >>> lumi.start, lumi.constraint
        (0.0, Gaussian(observed=0.0, width=1.0))
    """

    name: str
    """The parameter's name."""
    start: float = 1.0
    """The value at which a fit starts, or at which the parameter is held if it is fixed."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The lowest and the highest value that it may take."""
    fixed: bool = False
    """Whether fits hold it constant."""
    constraint: Constraint | None = None
    """The auxiliary measurement that constrains it, or `None`."""
    background: float = 0.0
    """For a parameter of interest, its value under the background-only hypothesis."""
    signal: float = 1.0
    """For a parameter of interest, its value under the signal hypothesis."""

    def changed(self, changes: dict[str, Any]) -> "Parameter":
        """Return the parameter with other settings.

        Args:
            changes: `{setting: value}`. A bound of `None` is no bound, and equal bounds fix the parameter. Unless you
                give a start too, the present one moves inside new bounds.
        """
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
