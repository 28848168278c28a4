"""What inference needs of a model: named parameters, a minimiser and, where possible, pseudo-data."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import FitError, HepfitError, choose
from hepfit.likelihood.noise import Noise
from hepfit.model.histogram import finite
from hepfit.model.parameter import Parameter
from hepfit.results import Array

Mask = NDArray[np.bool_]


class Limits(NamedTuple):
    """Where a fit may go. A held parameter stays at its start."""

    lower: Array
    upper: Array
    held: Mask

    def holding(self, *indices: int) -> "Limits":
        held = self.held.copy()
        held[list(indices)] = True
        return self._replace(held=held)

    def bounding(self, index: int, lower: float, upper: float) -> "Limits":
        limits = Limits(self.lower.copy(), self.upper.copy(), self.held)
        limits.lower[index], limits.upper[index] = lower, upper
        return limits

    def inside(self, points: Array) -> Array:
        """A copy of the points, with the parameters that are not held moved within their bounds."""
        return np.where(self.held, points, np.minimum(np.maximum(points, self.lower), self.upper))


class Inverse(Protocol):
    """The inverse of the Hessian of -ln L, with zeros for parameters that are held or pinned to a bound."""

    @property
    def variances(self) -> Array: ...

    @property
    def matrix(self) -> Array: ...

    def times(self, vector: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Minimum:
    point: Array
    twice_nll: float
    """Infinite where no allowed point exists."""
    failure: str | None = None
    walls: tuple[tuple[int, str], ...] = ()
    """Bins whose yield has reached zero: the parameter that is stopped most by each, and its name."""
    inverse: Inverse | None = None
    degenerate: tuple[int, ...] = ()
    """Parameters that the data do not determine. Like `inverse`, found only where errors are asked for."""
    branches: tuple[tuple[Array, float], ...] = ()
    """Of a problem that is the least of several: each one's minimum and its value, the best last."""

    def required(self, what: str) -> "Minimum":
        """Itself, unless the fit has failed."""
        if self.failure:
            raise FitError(f"{what} failed: {self.failure}")
        return self


class Problem(ABC):
    """A likelihood of named parameters. Data, auxiliary data included, are an argument."""

    noise: Noise
    """Of a problem that can make pseudo-data."""
    scatter_ndof: int | None = None
    """Where the data's errors are estimated from their scatter, with how many degrees of freedom."""

    def __init__(self, parameters: Iterable[Parameter], pois: Iterable[str], data: Array) -> None:
        self.parameters = tuple(parameters)
        self.names = tuple(parameter.name for parameter in self.parameters)
        self.index = {name: i for i, name in enumerate(self.names)}
        self.pois = tuple(pois)
        self.data = data
        """The observed data, NaN where there are none."""
        self.start = np.array([parameter.start for parameter in self.parameters], dtype=float)
        self.limits = Limits(
            np.array([parameter.bounds[0] for parameter in self.parameters], dtype=float),
            np.array([parameter.bounds[1] for parameter in self.parameters], dtype=float),
            np.array([parameter.fixed for parameter in self.parameters], dtype=bool),
        )
        self.unconstrained = np.array([p.constraint is None for p in self.parameters], dtype=bool)
        self.has_data = True
        self.is_complete = True
        """Whether none of the data are blinded or missing."""

    @abstractmethod
    def minimise(self, limits: Limits, start: Array, data: Array, *, errors: bool = False) -> Minimum:
        """The minimum of -2 ln L within the limits."""

    def minimise_many(self, limits: Limits, starts: Array, data: Array, origin: Array) -> tuple[Array, Array]:
        """Points and values of the minima for lines of data drawn at `origin`. A failure's value is NaN."""
        starts = np.broadcast_to(starts, (len(data), len(self.names)))
        minima = [self.minimise(limits, start, line) for start, line in zip(starts, data, strict=True)]
        values = [np.nan if m.failure and m.twice_nll < np.inf else m.twice_nll for m in minima]
        return np.array([minimum.point for minimum in minima]), np.array(values)

    def asimov(self, point: Array) -> Array:
        """The mean of the data at this point."""
        raise HepfitError("this fit's model cannot make pseudo-data; use a Workspace")

    def asimov_minimum(self, limits: Limits, point: Array, data: Array) -> Minimum:
        """The fit to the mean data of this point."""
        return Minimum(point, 0.0)

    def sample(self, point: Array, count: int, *, rng: Any) -> Array:
        """`count` lines of pseudo-data drawn at this point."""
        return self.noise.draw(self.asimov(point), count, rng)

    def informative(self) -> Mask:
        """The data that bear on a likelihood ratio: all but the auxiliary data of fixed parameters."""
        return np.ones(len(self.data), dtype=bool)

    @property
    def fingerprint(self) -> str:
        """A hash of the model and its data. A problem that cannot vouch for its content shares it with no other."""
        return uuid.uuid4().hex

    @property
    def effort(self) -> float:
        """Roughly the seconds that a toy's fit takes, from the problem's size alone."""
        return 1e-3

    def point(self, values: Mapping[str, float] | None = None) -> Array:
        """A point from values by name. Names left out keep their start."""
        if not isinstance(values, Mapping | None):
            raise HepfitError(f"values are given by name, as in {{'mu': 1.0}}, not as {values!r:.60}")
        point = self.start.copy()
        for name, value in (values or {}).items():
            choose("parameter", name, self.index)
            point[self.index[name]] = finite(value, f"the value of {name!r}")
        return point

    def free_index(self, name: str | None) -> int:
        """The index of a parameter that is to be measured or tested; by default, the one of interest."""
        if name is None and not self.pois:
            raise HepfitError("the model has no parameter of interest; give it a signal, or name a parameter")
        name = self.pois[0] if name is None else name
        choose("parameter", name, self.index)
        if self.limits.held[self.index[name]]:
            raise HepfitError(f"parameter {name!r} is fixed, so it cannot be measured or tested; free it first")
        return self.index[name]

    def require_data(self) -> None:
        if not self.has_data:
            raise HepfitError("the workspace has no data to fit; give it some, or ask for an expected result")
