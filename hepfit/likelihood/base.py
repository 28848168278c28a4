"""What inference needs of every likelihood: named parameters, a minimiser and, where possible, pseudo-data."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import FitError, HepfitError, choose
from hepfit.likelihood.sampling import SamplingDistribution
from hepfit.model.cells import Cells
from hepfit.model.correlations import correlated_groups
from hepfit.model.dataset import Dataset
from hepfit.model.dataset import Mask as Mask
from hepfit.model.histogram import finite
from hepfit.model.parameter import Parameter
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood


class Bounds(NamedTuple):
    """Where a fit may go. A held parameter stays at its start. In a batch, each line may have limits of its own."""

    lower: Array
    upper: Array
    held: Mask

    def holding(self, *indices: int) -> "Bounds":
        held = self.held.copy()
        held[list(indices)] = True
        return self._replace(held=held)

    def bounding(self, index: int, lower: float, upper: float) -> "Bounds":
        bounds = Bounds(self.lower.copy(), self.upper.copy(), self.held)
        bounds.lower[index], bounds.upper[index] = lower, upper
        return bounds

    def lines(self, chosen: int | NDArray[np.intp] | Mask) -> "Bounds":
        if self.lower.ndim == 1:
            return self
        return Bounds(self.lower[chosen], self.upper[chosen], self.held)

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
class DenseInverse:
    matrix: Array
    axes: Array | None = None
    """Lines whose squares add up to the matrix. Where parameters are very correlated, they keep more digits."""

    @property
    def variances(self) -> Array:
        return self.matrix.diagonal()

    def times(self, vector: Array) -> Array:
        return self.matrix @ vector


@dataclass(frozen=True, eq=False)
class Minimum:
    point: Array
    twice_nll: float
    """Infinite where no allowed point exists."""
    failure: str | None = None
    is_at_wall: bool = False
    """Of a failure: whether it has stalled where the yield of an empty bin reaches zero."""
    walls: tuple[tuple[int, str], ...] = ()
    """Bins whose yield has reached zero: the parameter that is stopped most by each, and its name."""
    inverse: Inverse | None = None
    degenerate: tuple[int, ...] = ()
    """Parameters that the data do not determine. Like `inverse`, found only where errors are asked for."""
    reaches: Array | None = None
    """Likewise. How far each parameter alone can move before -ln L changes by about 1; also on a bound."""
    others: tuple["Minimum", ...] = ()
    """The higher minima that were met, lowest first. Of an envelope, those of its other models."""
    is_alone: bool = True
    """Whether the likelihood gave no sign of another valley."""
    even_slopes: Array | None = None
    """See `kernels.evaluation.even_parts`."""
    dips: Array | None = None
    """Where its systematics may have another valley; see `kernels.evaluation.dips`."""

    @property
    def height(self) -> float:
        """Its -2 ln L, or NaN if the fit has failed though allowed points exist."""
        return np.nan if self.failure and self.twice_nll < np.inf else self.twice_nll

    def required(self, what: str) -> "Minimum":
        """Itself, unless the fit has failed."""
        if self.failure:
            raise FitError(f"{what} failed: {self.failure}")
        return self


class Likelihood(ABC):
    """A likelihood of named parameters. The data are an argument.

    `observed`, `start` and `bounds` are what its model declares. Inference reads those of a `Problem` instead.
    """

    noise: SamplingDistribution
    """Of a likelihood that can make pseudo-data."""

    def __init__(self, parameters: Iterable[Parameter], pois: Iterable[str], observed: Dataset) -> None:
        self.parameters = tuple(parameters)
        self.names = tuple(parameter.name for parameter in self.parameters)
        self.index = {name: i for i, name in enumerate(self.names)}
        self.pois = tuple(pois)
        self.observed = observed
        self.bins = observed.size
        self.masked: Mask = np.zeros(self.bins, dtype=bool)
        """The bins that are predicted but never fitted."""
        self.start = np.array([parameter.start for parameter in self.parameters], dtype=float)
        self.bounds = Bounds(
            np.array([parameter.bounds[0] for parameter in self.parameters], dtype=float),
            np.array([parameter.bounds[1] for parameter in self.parameters], dtype=float),
            np.array([parameter.fixed for parameter in self.parameters], dtype=bool),
        )
        self.unconstrained = np.array([p.constraint is None for p in self.parameters], dtype=bool)
        self.correlated = correlated_groups(self.parameters)
        self.bin_modifiers: Mapping[str, str] = {}
        """For each parameter that belongs to a bin, the name of its modifier."""
        self.discrete: list[str] = []
        """The parameters that choose among functions. A descent holds them, and a fit tries their values."""
        self.curved: set[str] = set()
        """The parameters that some sample's size is not linear in."""

    @abstractmethod
    def minimise(self, bounds: Bounds, start: Array, data: Dataset, *, errors: bool = False) -> Minimum:
        """The minimum of -2 ln L within the bounds."""

    def minimise_near(self, bounds: Bounds, start: Array, data: Dataset, known: Array) -> Minimum:
        """The same, where a minimum with about the same curvature is known."""
        return self.minimise(bounds, start, data)

    def minimise_many(self, bounds: Bounds, starts: Array, data: Dataset, origin: Array) -> tuple[Array, Array]:
        """Points and values of the minima for a batch of data drawn at `origin`. A failure's value is NaN."""
        starts = np.broadcast_to(starts, (len(data), len(self.names)))
        minima = [self.minimise(bounds, start, data[line]) for line, start in enumerate(starts)]
        return np.array([minimum.point for minimum in minima]), np.array([minimum.height for minimum in minima])

    def of_channels(self) -> "CompiledLikelihood":
        """The likelihood that predicts its bins, for a call that needs channels and samples."""
        raise HepfitError(
            "this needs the channels and samples of one model; give a workspace or its fit, or of an envelope, "
            "one of its `workspaces`"
        )

    def parts(self, point: Array) -> list[tuple["CompiledLikelihood", Array]]:
        """The likelihoods of channels that it is made of, each with its share of this point."""
        return []

    def on_cells(self, cells: Mapping[str, Cells]) -> "Likelihood":
        """Without data, and with these cells for the bins of some unbinned channels."""
        return self

    def as_strength(self, name: str) -> "Likelihood":
        """With a parameter of interest counted so that it is 0 for the background and 1 for the signal."""
        raise HepfitError(f"{name!r} can be tested in this fit only with its background at 0 and its signal at 1")

    def minimise_each_holding(
        self, bounds: Bounds, held: NDArray[np.intp], starts: Array, data: Dataset, origin: Array
    ) -> tuple[Array, Array]:
        """As `minimise_many`, but of one data set, and each fit holds one more parameter of its own."""
        points, heights = np.empty_like(starts), np.empty(len(starts))
        for index in np.unique(held).tolist():
            lines = held == index
            own_data = data.repeated(int(lines.sum()))
            points[lines], heights[lines] = self.minimise_many(bounds.holding(index), starts[lines], own_data, origin)
        return points, heights

    def auxiliary_slopes(self, index: int) -> Array | None:
        """If a parameter's constraint is correlated: how the mean of its auxiliary datum follows all parameters."""
        for group in self.correlated:
            for line in group.whitening[group.parameters == index]:
                return np.bincount(group.parameters, line, len(self.names)).astype(float)
        return None

    def mean(self, point: Array) -> Array:
        """Of each bin and auxiliary datum, at this point."""
        raise HepfitError("this fit's model cannot make pseudo-data; use a Workspace")

    def asimov_minimum(self, bounds: Bounds, point: Array, data: Dataset) -> Minimum:
        """The fit to the mean data of this point."""
        return Minimum(point, 0.0)

    def ridges(self, index: int, bounds: Bounds, point: Array, data: Dataset) -> list[float]:
        """Values of a parameter at which its profile may peak between two valleys."""
        return []

    def reach(self, index: int, point: Array, data: Dataset) -> float:
        """Roughly how far a parameter alone can rise from this point for one sigma, in whatever unit it has."""
        return 0.1 * max(abs(point[index]), 1.0)

    def idle(self, point: Array, bins: Mask) -> list[int]:
        """The parameters without a constraint that are known to have no effect on these bins, at this point."""
        return []

    def unused(self, point: Array) -> list[int]:
        """The parameters of the functions that discrete parameters do not choose at this point."""
        return []

    def as_chosen(self) -> "Likelihood":
        """The same, with its discrete parameters held, and without their penalties."""
        return self

    @property
    def fingerprint(self) -> str:
        """A hash of the model and its data. A likelihood that cannot vouch for its content shares it with no other."""
        return uuid.uuid4().hex

    @property
    def effort(self) -> float:
        """Roughly the seconds that a toy's fit takes, from the model's size alone."""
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
