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
    """Its name. Modifiers of the same name share their parameter, across samples and channels."""

    def attached(self, nominal: Histogram) -> Self:
        """Return it with all its inputs read, and checked against its sample's histogram `nominal`."""
        return self

    def arrays(self) -> tuple[Array, ...]:
        """Return the numbers that it holds for each bin."""
        return ()

    def mapped(self, bins: BinMap) -> Self:
        """Return it for bins that are merged, cut or scaled as `bins` says."""
        return self

    def parameters(self) -> tuple[Parameter, ...]:
        """Return its parameters with their default settings. A modifier with one for each bin returns none."""
        return ()

    def names(self) -> tuple[str, ...]:
        """Return the names by which it refers to parameters."""
        return (self.name,)


@dataclass(frozen=True, eq=False)
class Factor(Modifier):
    """A modifier that multiplies the whole sample by a formula of parameters."""

    @property
    def formula(self) -> tree.Node:
        """The factor, as a parsed formula of the parameters."""
        return tree.name(self.name)


@methods_check_options
@dataclass(frozen=True, eq=False)
class Formula(Factor):
    """A modifier that multiplies a sample by a formula of parameters.

    A name in the formula that nothing else defines becomes a free parameter that starts at 1.

    Args:
        name: the formula, such as `"B * C / D"` or `"1 + 0.3 * c + 2 * c^2"`.
        whole: the parsed formula, where no text can express it. The readers of model files set this.

    Example:
        >>> top = hepfit.Sample("top", [100], [hepfit.Formula("1 + 2 * c^2")])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"c": 0.5})["sr"]
        array([150.])
    """

    whole: tree.Node | None = field(default=None, kw_only=True, repr=False)
    """The formula, where no text can hold it, as with a spline from a model file."""

    @classmethod
    def of(cls, formula: tree.Node) -> Self:
        """Make the modifier from a parsed `formula`."""
        if has_text(formula):
            return cls(text_of(formula))
        digest = hashlib.sha256(repr(formula).encode()).hexdigest()
        return cls(f"function {digest[:12]} of {', '.join(formula.names())}", whole=formula)

    @property
    def formula(self) -> tree.Node:
        """The factor, as a parsed formula of the parameters."""
        return self.whole or parse(self.name)

    def attached(self, nominal: Histogram) -> Self:
        """Return it after checking that its text is a formula."""
        self.names()  # which refuses bad text
        return self

    def names(self) -> tuple[str, ...]:
        """Return the names of the parameters in the formula."""
        return self.formula.names()


@methods_check_options
@dataclass(frozen=True, eq=False)
class NormFactor(Factor):
    """A modifier that multiplies a sample by a free parameter, such as a signal strength.

    The parameter starts at 1 and has no constraint. It cannot go below 0, unless it is a parameter of interest.

    Args:
        name: the name of the parameter.

    Example:
        >>> top = hepfit.Sample("top", [100], [hepfit.NormFactor("k")])
        >>> round(hepfit.fit(hepfit.Workspace([hepfit.Channel("cr", [top], data=[120])]))["k"].value, 2)
        1.2
    """

    def parameters(self) -> tuple[Parameter, ...]:
        """Return its one parameter, with the default settings."""
        return (Parameter(self.name, 1.0, POSITIVE),)


@methods_check_options
@dataclass(frozen=True, eq=False)
class Lumi(Factor):
    """A modifier that multiplies a sample by a factor with a Gaussian constraint about 1, as HistFactory's luminosity.

    Args:
        name: the name of the parameter, which is the factor itself.
        uncertainty: the relative uncertainty, which is the width of the constraint. It must be given.

    Example:
        >>> top = hepfit.Sample("top", [100], [hepfit.Lumi(uncertainty=0.02)])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).parameters["lumi"].constraint
        Gaussian(observed=1.0, width=0.02)
    """

    name: str = "lumi"
    """The name of the parameter."""
    uncertainty: float | None = None
    """The relative uncertainty of the luminosity."""

    def parameters(self) -> tuple[Parameter, ...]:
        """Return its one parameter, with the Gaussian constraint."""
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
    """The factor, or the varied histogram, at +1 sigma."""
    lo: Any
    """The factor, or the varied histogram, at -1 sigma."""

    def parameters(self) -> tuple[Parameter, ...]:
        """Return its one parameter, which starts at 0 and has a unit Gaussian constraint."""
        return (Parameter(self.name, 0.0, constraint=Gaussian()),)


@methods_check_options
@dataclass(frozen=True, eq=False)
class NormSys(Systematic):
    """A systematic uncertainty on the normalisation of a sample.

    Its parameter counts standard deviations, and has a unit Gaussian constraint. The factor on the sample is a
    polynomial within one sigma and exponential beyond, so it stays positive. This is HistFactory's interpolation
    code 4.

    Args:
        name: the name of the parameter.
        hi: the factor at +1 sigma. It must be positive.
        lo: the factor at -1 sigma. It must be positive.

    Example:
        >>> top = hepfit.Sample("top", [100], [hepfit.NormSys("theory", hi=1.1, lo=0.9)])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"theory": 2})["sr"].round(1)
        array([121.])
    """

    def attached(self, nominal: Histogram) -> Self:
        """Return it after checking that both factors are positive."""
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
    """A systematic uncertainty on the normalisation of a sample, interpolated as Combine's `lnN` is.

    Its parameter `a` has a unit Gaussian constraint. The factor is `hi^a` above 0 and `lo^-a` below. Within half a
    sigma of 0, its logarithm passes smoothly from one to the other.

    Args:
        name: the name of the parameter.
        hi: the factor at +1 sigma. It must be positive.
        lo: the factor at -1 sigma. It must be positive.

    Example:
        >>> top = hepfit.Sample("top", [100], [hepfit.LogNormal("theory", hi=1.25, lo=0.8)])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"theory": -2})["sr"].round(1)
        array([64.])
    """


@methods_check_options
@dataclass(frozen=True, eq=False)
class HistoSys(Systematic):
    """A systematic uncertainty that morphs a sample between two varied histograms.

    Its parameter counts standard deviations, and has a unit Gaussian constraint. Each bin follows a polynomial within
    one sigma and a straight line beyond. This is HistFactory's interpolation code 4p.

    Args:
        name: the name of the parameter.
        hi: the sample's histogram at +1 sigma, or its bare contents.
        lo: the same at -1 sigma.
        origins: the inputs that the two were made from. hepfit sets this itself.
        noise: the MC error of their differences from the nominal histogram in each bin, if it is known.

    Example:
        >>> top = hepfit.Sample("top", [60, 40], [hepfit.HistoSys("jes", hi=[55, 45], lo=[65, 35])])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"jes": 2})["sr"]
        array([50., 50.])
    """

    origins: tuple[Origin, ...] | None = field(default=None, kw_only=True, repr=False)
    """The inputs that `hi` and `lo` were made from, by which blinding recognises a copy of the data."""
    noise: Array | None = field(default=None, kw_only=True, repr=False)
    """The MC error of their differences from the nominal histogram, where it is known. No fit uses it."""

    def attached(self, nominal: Histogram) -> Self:
        """Return it with `hi` and `lo` read, and checked against the bins of `nominal`."""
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
        """Return the contents of `hi` and `lo`."""
        return self.hi, self.lo

    def mapped(self, bins: BinMap) -> Self:
        """Return it for bins that are merged, cut or scaled as `bins` says."""
        noise = None if self.noise is None else np.sqrt(bins.variances(self.noise**2))
        return replace(self, hi=bins.values(self.hi), lo=bins.values(self.lo), noise=noise)


@methods_check_options
@dataclass(frozen=True, eq=False)
class Morph(HistoSys):
    """A `HistoSys` under which no bin of the sample goes negative, as for Combine's `shape` and `shapeN`.

    All morphs of one sample must be of the same kind. Their varied histograms should have the nominal total. To change
    the total as well, add a `LogNormal` of the same name.

    Args:
        name: the name of the parameter.
        hi: the sample's histogram at +1 sigma, or its bare contents.
        lo: the same at -1 sigma.
        logarithmic: whether to interpolate the logarithms of the contents, as `shapeN` does.
        smooth_range: within how many sigma of 0 the interpolation is a polynomial.
        normalised: whether to scale the morphed sample back to its nominal total.
        origins: as for `HistoSys`.
        noise: as for `HistoSys`.

    Example:
        >>> top = hepfit.Sample("top", [90, 10], [hepfit.Morph("jes", hi=[95, 5], lo=[85, 15])])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"jes": 3})["sr"].round(1)
        array([100., 0.])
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
    """A modifier that multiplies each bin of a sample by a free parameter of its own.

    Use it for a background whose shape the data of another channel determine. A bin without a yield has no parameter.

    Args:
        name: the name of the modifier. The parameter of bin `i` is `name[i]`.

    Example:
        >>> fakes = hepfit.Sample("fakes", [1, 1], [hepfit.ShapeFactor("f")])
        >>> list(hepfit.Workspace([hepfit.Channel("cr", [fakes])]).parameters)
        ['f[0]', 'f[1]']
    """

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """Return the free parameter of a bin, or `None` if the bin is empty."""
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
    """The absolute error of each bin."""
    sigmas: float | None = field(default=None, kw_only=True)
    """How many standard deviations its parameters may move; by default, any number."""

    def attached(self, nominal: Histogram) -> Self:
        """Return it with its errors read, or taken from the variances of `nominal`."""
        if self.sigmas is not None and finite(self.sigmas, "sigmas") <= 0:
            raise HepfitError(f"sigmas must be positive, not {self.sigmas}")
        if self.errors is not None:
            return replace(self, errors=_contents(self.errors, nominal)[0])
        if nominal.variances is None:
            raise HepfitError(
                f"the variances of {nominal.source or 'the histogram'} are unknown (it is a plain list, or is "
                "scaled or weighted and holds no sum of squared weights); give its variances, or fill it with Sumw2"
            )
        return replace(self, errors=numbers(np.sqrt(nominal.variances), "errors"))

    def arrays(self) -> tuple[Array, ...]:
        """Return its errors."""
        return (self.errors,)

    def mapped(self, bins: BinMap) -> Self:
        """Return it for bins that are merged, cut or scaled as `bins` says. Errors add in quadrature."""
        return replace(self, errors=np.sqrt(bins.variances(self.errors**2)))


@methods_check_options
@dataclass(frozen=True, eq=False)
class StatError(BinErrors):
    """The uncertainty from the limited number of simulated events, as a factor in each bin with a Gaussian constraint.

    The samples of a channel that carry the same name share the factors. The width of a bin's constraint is their total
    error divided by their total yield. A bin without a yield or without an error has no parameter.

    Args:
        name: the name of the modifier. Its parameters are `name[i]`. If several channels use the name, the numbers run
            on through the channels, in the order of their names.
        errors: the absolute error of each bin. By default the roots of the histogram's variances.
        sigmas: how many standard deviations the parameters may move. By default there is no such limit.

    Example:
        >>> top = hepfit.Sample("top", [200], [hepfit.StatError(errors=[6])])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).parameters["gamma[0]"].constraint
        Gaussian(observed=1.0, width=0.03)
    """

    name: str = "gamma"
    """The name of the modifier. Its parameters are `name[i]`."""

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """Return the parameter of a bin with this total content and variance, or `None` if either is 0."""
        if not content or not variance:
            return None
        width = math.sqrt(variance) / abs(content)
        reach = width * (self.sigmas or math.inf)
        return Parameter(name, 1.0, (max(1 - reach, 0.0), 1 + reach), constraint=Gaussian(1.0, width))


@methods_check_options
@dataclass(frozen=True, eq=False)
class BinShift(BinErrors):
    """The uncertainty from the limited number of simulated events, as a shift of each bin, like Combine's autoMCStats.

    Each bin has a parameter with a unit Gaussian constraint, which adds to the bin's total. One sigma is the sum in
    quadrature of the errors of the channel's samples that carry this name. Each of those errors is first scaled by the
    factors on its whole sample.

    Args:
        name: the name of the modifier. Its parameters are `name[i]`.
        errors: the absolute error of each bin. By default the roots of the histogram's variances.
        sigmas: how many standard deviations the parameters may move. By default there is no such limit.

    Example:
        >>> top = hepfit.Sample("top", [200], [hepfit.BinShift("stat", errors=[6])])
        >>> hepfit.Workspace([hepfit.Channel("sr", [top])]).likelihood.expected({"stat[0]": 1})["sr"]
        array([206.])
    """

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """Return the parameter of a bin, or `None` if its variance is 0."""
        reach = self.sigmas or math.inf
        return Parameter(name, 0.0, (-reach, reach), constraint=Gaussian()) if variance else None


@methods_check_options
@dataclass(frozen=True, eq=False)
class ShapeSys(BinErrors):
    """An uncertainty on each bin of one sample, as a factor with a Poisson constraint.

    The bins are independent. Each is constrained as if by a count of `(content / error)^2` events. A bin without a
    yield or without an error has no parameter.

    Args:
        name: the name of the modifier. The parameter of bin `i` is `name[i]`.
        errors: the absolute error of each bin. By default the roots of the histogram's variances.
        sigmas: how many standard deviations the parameters may move. By default there is no such limit.

    Example:
        >>> fakes = hepfit.Sample("fakes", [20], [hepfit.ShapeSys("stat", errors=[4])])
        >>> hepfit.Workspace([hepfit.Channel("sr", [fakes])]).parameters["stat[0]"].constraint
        Poisson(observed=25.0, scale=25.0)
    """

    def bin_parameter(self, name: str, content: float, variance: float) -> Parameter | None:
        """Return the parameter of a bin with this content and variance, or `None` if either is 0."""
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
