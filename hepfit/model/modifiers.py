"""The ways in which parameters change a sample, named as in HistFactory.

Modifiers with the same name share their parameter, across samples and channels.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.functions import has_text
from hepfit.formula.parser import parse
from hepfit.formula.text import text_of
from hepfit.inputs.histograms import numbers
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.origins import Origin, inputs_of
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.options import methods_check_options
from hepfit.results import Array

POSITIVE = (0.0, math.inf)
MORPH_REACH = 5.0
POLYNOMIAL_DIP = 0.15
"""How far a morph's polynomial lies below |a| at most. So a bin that both variations raise can still fall."""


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


@methods_check_options
@dataclass(frozen=True, eq=False)
class Formula(Factor):
    """A factor such as `Formula("B * C / D")` or `Formula("1 + 0.3 * c + 2 * c^2")`.

    A name that nothing else defines becomes a free parameter that starts at 1.
    """

    whole: tree.Node | None = field(default=None, kw_only=True, repr=False)
    """The formula, where no text can hold it, as with a spline from a model file."""

    @classmethod
    def of(cls, formula: tree.Node) -> Self:
        if has_text(formula):
            return cls(text_of(formula))
        digest = hashlib.sha256(repr(formula).encode()).hexdigest()
        return cls(f"function {digest[:12]} of {', '.join(formula.names())}", whole=formula)

    @property
    def formula(self) -> tree.Node:
        return self.whole or parse(self.name)

    def attached(self, nominal: Histogram) -> Self:
        self.names()  # which refuses bad text
        return self

    def names(self) -> tuple[str, ...]:
        return self.formula.names()


@methods_check_options
@dataclass(frozen=True, eq=False)
class NormFactor(Factor):
    """A free factor on the sample."""

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 1.0, POSITIVE),)


@methods_check_options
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
class Choice(Factor):
    """The sample is there only while the parameter, a whole number, has this value. Fits try all its values."""

    value: int
    penalty: float = 0.0
    """What the sample then adds to -2 ln L."""

    @property
    def formula(self) -> tree.Node:
        return tree.call("equal", tree.name(self.name), self.value)

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 0.0),)


@dataclass(frozen=True, eq=False)
class BinFormula(Modifier):
    """A factor that differs from bin to bin: 1 + the sum of its terms, each times its coefficient in that bin."""

    terms: tuple[tree.Node, ...]
    coefficients: tuple[Array, ...]
    contents: Array
    """Those of the sample, by which the coefficients of merged bins are averaged."""

    @classmethod
    def of(cls, terms: Sequence[tree.Node], coefficients: Sequence[Array], contents: Array) -> Self:
        digest = hashlib.sha256(repr(terms).encode() + np.array(coefficients).tobytes()).hexdigest()
        return cls(f"scaling {digest[:12]}", tuple(terms), tuple(coefficients), contents)

    @property
    def formula(self) -> tree.Node:
        """Without its coefficients."""
        return self.with_coefficients([tree.constant(1)] * len(self.terms))

    def with_coefficients(self, coefficients: Sequence[tree.Node]) -> tree.Node:
        return 1 + tree.paired("add", [each * term for each, term in zip(coefficients, self.terms, strict=True)])

    def substituted(self, nodes: Mapping[str, tree.Node]) -> Self:
        return self.of([term.substituted(nodes) for term in self.terms], self.coefficients, self.contents)

    def attached(self, nominal: Histogram) -> Self:
        if not 0 < len(self.terms) == len(self.coefficients) or set(map(len, self.arrays())) != {len(nominal)}:
            raise HepfitError(f"the sample has {len(nominal)} bins, so each term needs as many coefficients")
        return self

    def arrays(self) -> tuple[Array, ...]:
        return *self.coefficients, self.contents

    def mapped(self, bins: BinMap) -> Self:
        is_empty = bins.gathered(self.contents) == 0
        if any(bins.gathered(self.contents * each)[is_empty].any() for each in self.coefficients):
            raise HepfitError(
                "its contents cancel in a merged bin, where its scaling has an effect; choose other edges"
            )
        weights = self.contents.copy()
        weights[bins.cuts[0] : bins.cuts[-1]][np.repeat(is_empty, np.diff(bins.cuts))] = 1.0
        coefficients = [bins.gathered(weights * each) / bins.gathered(weights) for each in self.coefficients]
        return self.of(self.terms, coefficients, bins.values(self.contents))

    def names(self) -> tuple[str, ...]:
        return self.formula.names()


@dataclass(frozen=True, eq=False)
class Systematic(Modifier):
    """A modifier whose parameter counts standard deviations: `hi` holds at +1 and `lo` at -1."""

    hi: Any
    lo: Any

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 0.0, constraint=Gaussian()),)


@methods_check_options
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


def _coefficients_from_ends() -> Array:
    """The matrix that gives c1, ..., c6 from the value, slope and curvature of c1 a + ... + c6 a^6 at +1 and -1."""
    powers = np.arange(1.0, 7.0)
    values = [a**powers for a in (1, -1)]
    slopes = [powers * a ** (powers - 1) for a in (1, -1)]
    curvatures = [powers * (powers - 1) * a ** (powers - 2) for a in (1, -1)]
    return np.linalg.inv(np.array(values + slopes + curvatures))


_COEFFICIENTS_FROM_ENDS = _coefficients_from_ends()


def polynomial_within_one_sigma(hi: Array, lo: Array) -> Array:
    """Lines c1, ..., c6 of the polynomials that meet hi^a at +1 and lo^-a at -1, with two derivatives."""
    log_hi, log_lo = np.log(hi), np.log(lo)
    ends = np.array([hi - 1, lo - 1, hi * log_hi, -lo * log_lo, hi * log_hi**2, lo * log_lo**2])
    return np.asarray(np.einsum("ij,jk->ik", _COEFFICIENTS_FROM_ENDS, ends))


@methods_check_options
@dataclass(frozen=True, eq=False)
class LogNormal(NormSys):
    """Combine's lnN: a factor hi^a above 0 and lo^-a below, with its logarithm smoothed within half a sigma."""


@methods_check_options
@dataclass(frozen=True, eq=False)
class HistoSys(Systematic):
    """Two varied histograms, polynomial within one sigma and linear beyond (HistFactory's code 4p)."""

    origins: tuple[Origin, ...] | None = field(default=None, kw_only=True, repr=False)
    """What the two were made from; by default, what they are given as."""
    noise: Array | None = field(default=None, kw_only=True, repr=False)
    """The MC error of their differences from the nominal histogram, where it is known. No fit uses it."""

    def attached(self, nominal: Histogram) -> Self:
        if self.noise is not None and np.shape(self.noise) != nominal.values.shape:
            raise HepfitError(f"the sample has {len(nominal)} bins, so its noise needs as many numbers")
        if self.origins is not None and _are_contents(self.hi, nominal) and _are_contents(self.lo, nominal):
            return self
        (hi, hi_origins), (lo, lo_origins) = _contents(self.hi, nominal), _contents(self.lo, nominal)
        origins = hi_origins + lo_origins if self.origins is None else self.origins
        attached = object.__new__(type(self))  # quicker than `replace`, for models with very many
        vars(attached).update(vars(self), hi=hi, lo=lo, origins=origins)
        return attached

    def arrays(self) -> tuple[Array, ...]:
        return self.hi, self.lo

    def mapped(self, bins: BinMap) -> Self:
        noise = None if self.noise is None else np.sqrt(bins.variances(self.noise**2))
        return replace(self, hi=bins.values(self.hi), lo=bins.values(self.lo), noise=noise)


@methods_check_options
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
class Parabola(HistoSys):
    """Each bin follows the parabola through `lo`, its nominal content and `hi`, however far the parameter goes."""


def can_go_negative(nominal: Array, morphs: Sequence[HistoSys]) -> bool:
    """Whether these linear morphs, with no floor, could take a bin below zero within `MORPH_REACH` sigma in all."""
    falls, dips = np.zeros((2, len(nominal)))
    for morph in morphs:
        up, down = morph.hi - nominal, morph.lo - nominal
        falls += np.minimum(np.minimum(up, down), 0.0) ** 2
        smooth_range = morph.smooth_range if isinstance(morph, Morph) else 1.0
        dips += POLYNOMIAL_DIP * smooth_range * np.maximum(up + down, 0.0) / 2
    return bool(np.any(nominal < MORPH_REACH * np.sqrt(falls) + dips))


def floored_like_root(modifiers: list[Modifier], nominal: Array) -> list[Modifier]:
    """ROOT stops a morphed bin at zero. That takes a `Morph`, where a bin can get there."""
    morphs = [modifier for modifier in modifiers if isinstance(modifier, HistoSys)]
    if not morphs or not can_go_negative(nominal, morphs):
        return modifiers
    floored = []
    for modifier in modifiers:
        if isinstance(modifier, HistoSys):
            modifier = Morph(modifier.name, modifier.hi, modifier.lo, normalised=False, origins=modifier.origins)
        floored.append(modifier)
    return floored


@dataclass(frozen=True, eq=False)
class BinFactor(Modifier):
    """A modifier with one parameter a bin, `name[i]`."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """The parameter of a bin with this content and variance, or `None` if it would do nothing."""
        raise NotImplementedError


@methods_check_options
@dataclass(frozen=True, eq=False)
class ShapeFactor(BinFactor):
    """A free factor in each bin."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        return Parameter(name, 1.0, POSITIVE) if content else None


@dataclass(frozen=True, eq=False)
class NamedFactors(BinFactor):
    """A factor in each bin, with the name that a model file gave it. The file's constraints are settings."""

    bin_names: tuple[str, ...]

    def attached(self, nominal: Histogram) -> Self:
        if len(self.bin_names) != len(nominal):
            raise HepfitError(f"the sample has {len(nominal)} bins, so it needs as many parameters")
        return self

    def mapped(self, bins: BinMap) -> Self:
        if bins.merges:
            raise HepfitError(f"{self.name!r} has a parameter with its own constraint in each bin; merge no bins")
        return replace(self, bin_names=self.bin_names[bins.cuts[0] : bins.cuts[-1]])

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        return Parameter(name, 1.0, POSITIVE)


@dataclass(frozen=True, eq=False)
class BinErrors(BinFactor):
    """A constrained factor in each bin. `errors` are absolute; left out, they are the histogram's own."""

    errors: Any = None
    sigmas: float | None = field(default=None, kw_only=True)
    """How many standard deviations its parameters may move; by default, any number."""

    def attached(self, nominal: Histogram) -> Self:
        if self.sigmas is not None and finite(self.sigmas, "sigmas") <= 0:
            raise HepfitError(f"sigmas must be positive, not {self.sigmas}")
        if self.errors is not None:
            return replace(self, errors=_contents(self.errors, nominal)[0])
        if nominal.variances is None:
            raise HepfitError(
                f"the variances of {nominal.source or 'the histogram'} are unknown (it is scaled or weighted, "
                "and holds no sum of squared weights); give `errors`, or fill it with Sumw2"
            )
        return replace(self, errors=numbers(np.sqrt(nominal.variances), "errors"))

    def arrays(self) -> tuple[Array, ...]:
        return (self.errors,)

    def mapped(self, bins: BinMap) -> Self:
        return replace(self, errors=np.sqrt(bins.variances(self.errors**2)))


@methods_check_options
@dataclass(frozen=True, eq=False)
class StatError(BinErrors):
    """MC statistics: a Gaussian factor a bin, common to the channel's samples that carry this name."""

    name: str = "gamma"

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        if not content or not variance:
            return None
        width = math.sqrt(variance) / abs(content)
        reach = width * (self.sigmas or math.inf)
        return Parameter(name, 1.0, (max(1 - reach, 0.0), 1 + reach), constraint=Gaussian(1.0, width))


@methods_check_options
@dataclass(frozen=True, eq=False)
class BinShift(BinErrors):
    """Combine's autoMCStats: a unit Gaussian a bin, which adds to the bin's total.

    One sigma is the root of the summed squares of the errors of the channel's samples that carry this name, each
    scaled by the factors on its whole sample.
    """

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        reach = self.sigmas or math.inf
        return Parameter(name, 0.0, (-reach, reach), constraint=Gaussian()) if variance else None


@methods_check_options
@dataclass(frozen=True, eq=False)
class ShapeSys(BinErrors):
    """A factor a bin on one sample, constrained by a Poisson count of (content / error)^2."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        if not content or not variance:
            return None
        count = content**2 / variance
        bounds = _poisson_bounds(count, self.sigmas) if self.sigmas else POSITIVE
        return Parameter(name, 1.0, bounds, constraint=Poisson(count, count))


def _poisson_bounds(count: float, sigmas: float) -> tuple[float, float]:
    """The central interval for the mean of a Poisson count, as factors on that count."""
    from scipy import special

    tail = float(special.ndtr(-sigmas))
    return float(special.gammaincinv(count, tail) / count), float(special.gammainccinv(count + 1, tail) / count)


def _are_contents(source: Any, nominal: Histogram) -> bool:
    """Whether it is what `_contents` would make of it: an array that nobody can change, with a number for each bin."""
    is_private = type(source) is np.ndarray and source.base is None and not source.flags.writeable
    return is_private and source.dtype == np.float64 and source.shape == nominal.values.shape


def _contents(source: Any, nominal: Histogram) -> tuple[Array, tuple[Origin, ...]]:
    """One number for each of the sample's bins, from bare numbers or from a histogram, and what they came from."""
    if isinstance(source, np.ndarray) or (type(source) is list and set(map(type, source)) <= {float, int}):
        values = numbers(source, "its contents")
        if len(values) != len(nominal.values):
            raise HepfitError(f"it has {len(values)} bins where the sample has {len(nominal)}; give one for each")
        return values, inputs_of(source)
    histogram = Histogram.read(source)
    histogram.require_edges(nominal.edges)
    return histogram.values, histogram.origins
