"""The ways in which parameters change a sample, named as in HistFactory.

Modifiers with the same name share their parameter, across samples and channels.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.parser import parse
from hepfit.inputs.histograms import numbers
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.results import Array

POSITIVE = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Modifier:
    name: str

    def attached(self, nominal: Histogram) -> Self:
        """Checked against its sample's histogram, with all its inputs read."""
        return self

    def arrays(self) -> tuple[Array, ...]:
        """The numbers that it holds for each bin."""
        return ()

    def mapped(self, bins: BinMap) -> Self:
        """For merged, cut or scaled bins."""
        return self

    def parameters(self) -> tuple[Parameter, ...]:
        """Its parameters, unless it has one a bin."""
        return ()

    def names(self) -> tuple[str, ...]:
        """The names by which it refers to parameters."""
        return (self.name,)


@dataclass(frozen=True, eq=False)
class Factor(Modifier):
    """A modifier that multiplies the whole sample by a formula of parameters."""

    @property
    def formula(self) -> tree.Node:
        return tree.name(self.name)


@dataclass(frozen=True, eq=False)
class Formula(Factor):
    """A factor such as `Formula("B * C / D")` or `Formula("1 + 0.3 * c + 2 * c^2")`.

    A name that nothing else defines becomes a free parameter that starts at 1.
    """

    @property
    def formula(self) -> tree.Node:
        return parse(self.name)

    def attached(self, nominal: Histogram) -> Self:
        parse(self.name)
        return self

    def names(self) -> tuple[str, ...]:
        return self.formula.names()


@dataclass(frozen=True, eq=False)
class NormFactor(Factor):
    """A free factor on the sample."""

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 1.0, POSITIVE),)


@dataclass(frozen=True, eq=False)
class Lumi(Factor):
    """A factor with a Gaussian constraint of this relative uncertainty."""

    name: str = "lumi"
    uncertainty: float | None = None

    def parameters(self) -> tuple[Parameter, ...]:
        if self.uncertainty is None:
            raise HepfitError("the luminosity needs its relative uncertainty, as in Lumi(uncertainty=0.02)")
        return (Parameter(self.name, 1.0, POSITIVE, constraint=Gaussian(1.0, self.uncertainty)),)


@dataclass(frozen=True, eq=False)
class Systematic(Modifier):
    """A modifier whose parameter counts standard deviations: `hi` holds at +1 and `lo` at -1."""

    hi: Any
    lo: Any

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 0.0, constraint=Gaussian()),)


@dataclass(frozen=True, eq=False)
class NormSys(Systematic):
    """A factor, polynomial within one sigma and exponential beyond (HistFactory's code 4)."""

    def attached(self, nominal: Histogram) -> Self:
        if finite(self.hi, "hi") <= 0 or finite(self.lo, "lo") <= 0:
            raise HepfitError(
                f"the factors hi = {self.hi:g} and lo = {self.lo:g} are interpolated in their logarithm and must "
                "be positive; put a floor such as 0.01 on them, or use a histosys, which is linear"
            )
        return self


@dataclass(frozen=True, eq=False)
class LogNormal(NormSys):
    """Combine's lnN: a factor hi^a above 0 and lo^-a below, with its logarithm smoothed within half a sigma."""


@dataclass(frozen=True, eq=False)
class HistoSys(Systematic):
    """Two varied histograms, polynomial within one sigma and linear beyond (HistFactory's code 4p)."""

    def attached(self, nominal: Histogram) -> Self:
        attached = object.__new__(type(self))
        vars(attached).update(vars(self), hi=_contents(self.hi, nominal), lo=_contents(self.lo, nominal))
        return attached

    def arrays(self) -> tuple[Array, ...]:
        return self.hi, self.lo

    def mapped(self, bins: BinMap) -> Self:
        return replace(self, hi=bins.values(self.hi), lo=bins.values(self.lo))


@dataclass(frozen=True, eq=False)
class Morph(HistoSys):
    """Combine's shape and shapeN: a `HistoSys` under which no bin of the sample goes negative.

    All morphs of a sample are of one kind. Their variations should have the nominal total; a change in it is a
    `LogNormal` of the same name.
    """

    logarithmic: bool = False
    """Whether it interpolates the logarithms of the contents, as shapeN does."""
    smooth_range: float = 1.0
    """Within how many sigma it is a polynomial."""
    normalised: bool = True
    """Whether the morphed sample is scaled back to its nominal total."""


@dataclass(frozen=True, eq=False)
class BinFactor(Modifier):
    """A modifier with one parameter a bin, `name[i]`."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """The parameter of a bin with this content and variance, or `None` if it would do nothing."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ShapeFactor(BinFactor):
    """A free factor in each bin."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        return Parameter(name, 1.0, POSITIVE) if content else None


@dataclass(frozen=True, eq=False)
class BinErrors(BinFactor):
    """A constrained factor in each bin. `errors` are absolute; left out, they are the histogram's own."""

    errors: Any = None

    def attached(self, nominal: Histogram) -> Self:
        if self.errors is not None:
            return type(self)(self.name, _contents(self.errors, nominal))
        if nominal.variances is None:
            raise HepfitError(
                f"the variances of {nominal.source or 'the histogram'} are unknown (it is scaled or weighted, "
                "and holds no sum of squared weights); give `errors`, or fill it with Sumw2"
            )
        return type(self)(self.name, numbers(np.sqrt(nominal.variances), "errors"))

    def arrays(self) -> tuple[Array, ...]:
        return (self.errors,)

    def mapped(self, bins: BinMap) -> Self:
        return replace(self, errors=np.sqrt(bins.variances(self.errors**2)))


@dataclass(frozen=True, eq=False)
class StatError(BinErrors):
    """MC statistics: a Gaussian factor a bin, common to the channel's samples that carry this name."""

    name: str = "gamma"

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        if not content or not variance:
            return None
        return Parameter(name, 1.0, POSITIVE, constraint=Gaussian(1.0, math.sqrt(variance) / abs(content)))


@dataclass(frozen=True, eq=False)
class BinShift(BinErrors):
    """Combine's autoMCStats: a unit Gaussian a bin, which adds to the bin's total.

    One sigma is the root of the summed squares of the errors of the channel's samples that carry this name, each
    scaled by the factors on its whole sample.
    """

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        return Parameter(name, 0.0, constraint=Gaussian()) if variance else None


@dataclass(frozen=True, eq=False)
class ShapeSys(BinErrors):
    """A factor a bin on one sample, constrained by a Poisson count of (content / error)^2."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        if not content or not variance:
            return None
        count = content**2 / variance
        return Parameter(name, 1.0, POSITIVE, constraint=Poisson(count, count))


def _contents(source: Any, nominal: Histogram) -> Array:
    """One number for each of the sample's bins, from bare numbers or from a histogram."""
    if isinstance(source, np.ndarray) or (type(source) is list and set(map(type, source)) <= {float, int}):
        values = numbers(source, "its contents")
        if len(values) != len(nominal.values):
            raise HepfitError(f"it has {len(values)} bins where the sample has {len(nominal)}; give one for each")
        return values
    histogram = Histogram.read(source)
    histogram.require_edges(nominal.edges)
    return histogram.values
