"""The result of a maximum-likelihood fit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.derived import profile_of
from hepfit.inference.fits.formulas import measurable_of
from hepfit.inference.fits.goodness import GoodnessOfFit, goodness_of_fit
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.quantities import propagate
from hepfit.likelihood.base import Inverse, Likelihood, Mask, Minimum
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.options import methods_check_options
from hepfit.results import Array, Cell, Result, Table, formatted, number, phrase, plain, with_error

MOST_SHOWN = 12
MATTERS, ELSEWHERE, MOST_OTHERS = 4.0, 0.5, 5
"""Other minima are named up to this rise of -2 ln L, if they lie so many errors away, and no more than so many."""
MOST_BEND = 1.0
"""Of a formula over one sigma either way, as a share of its propagated error."""
MOST_IN_JSON = 500
"""`to_dict` leaves out the covariance of more parameters than this."""


@dataclass(frozen=True)
class Estimate:
    """One fitted parameter or formula, as `fit[name]` gives it."""

    name: str
    """The parameter's name, or the formula."""
    value: float
    """The best-fit value."""
    error: float
    """The symmetric one-sigma error. On a bound or beside a yield of zero, it is the profile interval's longer side."""
    at_bound: bool
    """Whether the fit ends on a bound of this parameter, or is stopped by a yield that has reached zero."""
    fixed: bool
    """Whether the value was held fixed. Its error is then 0."""

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """The value and its error, rounded for a table."""
        if self.fixed:
            return phrase("{} (fixed)", number(self.value))
        text = with_error(self.value, self.error)
        return phrase("{} (at a bound)", text) if self.at_bound else text


@methods_check_options
@dataclass(frozen=True)
class OtherMinimum:
    """A further minimum of -2 ln L, which fits the data as well as the best fit or a little worse."""

    twice_delta_nll: float
    """How much higher -2 ln L is here than at the best fit."""
    values: dict[str, float]
    """The values of the parameters of interest here or, if there are none, of the parameters without a constraint."""

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """The values and the rise of -2 ln L, rounded for a table."""
        values = ", ".join(f"{name} = {number(value, 3)}" for name, value in self.values.items())
        rise = formatted(self.twice_delta_nll, "z.2f")
        return phrase("{values} (-2 ln L higher by {rise})", values=values, rise=rise)

    def to_dict(self) -> dict[str, object]:
        """Both fields as plain values, ready for JSON."""
        return dict(plain(asdict(self)))


class Covariance:
    """A covariance matrix, indexed by names or positions: `covariance["mu", "alpha"]`.

    `numpy.asarray` gives the matrix, in the order of `names`. Parameters that are fixed, or
    pressed against a bound, are held: their lines are zero.
    """

    def __init__(self, index: Mapping[str, int], matrix: Array) -> None:
        self._index, self.names, self.matrix, self.shape = index, tuple(index), matrix, matrix.shape

    def _position(self, key: Any) -> Any:
        if isinstance(key, str):
            choose("parameter", key, self._index)
            return self._index[key]
        return key

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return dict(zip(self.names, self.matrix[self._position(key)].tolist(), strict=True))
        return self.matrix[tuple(map(self._position, key)) if isinstance(key, tuple) else key]

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Covariance of {listing(self.names)}:\n{self.matrix}"

    def correlation(self) -> "Covariance":
        errors = np.sqrt(self.matrix.diagonal())
        errors = np.where(errors > 0, errors, 1.0)
        return Covariance(self._index, self.matrix / errors / errors[:, None])

    def to_dict(self) -> dict[str, Any]:
        return {"names": list(self.names), "matrix": self.matrix.tolist()}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result, ProblemSource):
    """The result of `fit`: the best-fit parameters, their errors and the goodness of fit.

    `fit[name]` is the `Estimate` of a parameter, or of a formula such as `"mu * alpha"`. Its error is symmetric and
    comes from the exact Hessian, the matrix of second derivatives at the minimum. `fit.interval(name)` gives the
    profile interval, whose two sides can differ. A loop over a fit gives the names of its parameters.
    """

    twice_nll: float
    """The value of -2 ln L at the minimum. For binned data it is the deviance plus the constraint terms."""
    at_bound: bool
    """Whether the fit ends on a parameter's bound, or where a bin's yield reaches zero. It is still valid then."""
    reason: str | None
    """Why the fit is not valid, or `None` if it is."""
    other_minima: tuple[OtherMinimum, ...]
    """Up to five other minima within two sigma of this one that put a parameter of interest elsewhere."""
    _problem: Problem
    _solved: Problem
    _minimum: Minimum
    _on_bound: Mask
    _goodness: Callable[[], GoodnessOfFit | None]
    is_of_workspace: ClassVar[bool] = True
    """False for a kind of fit with its own errors and goodness of fit, which a refit of its problem would not give."""

    @property
    def problem(self) -> Problem:
        """The model, data and bounds that were given. A call that is passed this fit works on them."""
        return self._problem

    @property
    def solved(self) -> Problem:
        """The problem that `point` and `covariance` belong to.

        It differs from `problem` in two cases: for an envelope it is the best model, and where a parameter acts only
        on bins without data, it holds that parameter fixed.
        """
        return self._solved

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that was maximised."""
        return self._solved.likelihood

    def fitted_values(self) -> dict[str, float]:
        """The same as `values`, except that a fit which is not valid raises `HepfitError`."""
        if not self.valid:
            raise HepfitError("the fit is not valid, so its values mean nothing; see its warnings")
        return self.values

    def with_problem(self, problem: Problem) -> Self:
        """A copy that stands for another problem, which must have the same solution. It is for hepfit's own use."""
        return replace(self, _problem=problem, _solved=problem)

    def fields(self) -> dict[str, Any]:
        """All fields by name, from which hepfit builds the more special kinds of fit."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def point(self) -> Array:
        """The best-fit values as an array, in the order of `values`."""
        return self._minimum.point

    @property
    def values(self) -> dict[str, float]:
        """The best-fit value of each parameter, by name."""
        return dict(zip(self._solved.names, self.point.tolist(), strict=True))

    @property
    def parameters(self) -> dict[str, Estimate]:
        """The `Estimate` of each parameter, by name."""
        return {name: self[name] for name in self}

    def __iter__(self) -> Iterator[str]:
        return iter(self._solved.names)

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._solved.index:
            return self._of_formula(name)
        index = self._solved.index[name]
        at_bound, fixed = bool(self._on_bound[index]), bool(self._solved.bounds.held[index])
        return Estimate(name, float(self.point[index]), 0.0 if fixed else self._error(name, index), at_bound, fixed)

    def _of_formula(self, name: str) -> Estimate:
        """Its error is propagated, unless the formula is far from straight within one sigma or meets a bound."""
        if not isinstance(name, str):
            choose("parameter", name, self._solved.index)
        measurable, point = measurable_of(self._solved, name), self.point
        value, found = measurable.at(point), propagate(measurable, point, self.inverse)
        (error,), (shift,) = found.errors.tolist(), found.shifts
        if not measurable.parameters and not measurable.yields:
            return Estimate(name, value, 0.0, at_bound=False, fixed=True)
        at_bound = bool(self._on_bound[slice(None) if measurable.yields else measurable.parameters].any())
        if not at_bound and 0 < error < math.inf:
            bend = sum(measurable.at(point + side * shift / error) - value for side in (-1, 1))
            if abs(bend) < MOST_BEND * error:
                return Estimate(name, value, error, at_bound=False, fixed=False)
        return Estimate(name, value, self._longer_side(name), at_bound and not measurable.yields, fixed=False)

    def _longer_side(self, name: str) -> float:
        errors = self.interval(name).errors
        return max((error for error in errors if 0 < error < math.inf), default=max(errors))

    def _error(self, name: str, index: int) -> float:
        minimum = self._minimum
        if minimum.inverse is None or index in minimum.degenerate:
            return math.inf
        is_free_factor = self._solved.unconstrained[index] and name not in self.likelihood.bin_modifiers
        if self._on_bound[index] or (minimum.walls and is_free_factor):
            return self._longer_side(name)  # the Hessian holds what is at zero, and so understates this
        return math.sqrt(minimum.inverse.variances[index])

    @cached_property
    def _intervals(self) -> dict[str, Interval]:
        return {}

    def interval(self, name: str) -> Interval:
        """The one-sigma profile-likelihood interval of a parameter, or of a formula of parameters."""
        if name not in self._intervals:
            best = self._minimum.required("the fit")
            self._intervals[name] = interval_of(profile_of(self._solved, name, best))
        return self._intervals[name]

    @property
    def inverse(self) -> Inverse:
        """The inverse Hessian in hepfit's internal form. `covariance` gives it with the parameters' names."""
        if not self.valid or self._minimum.inverse is None:
            raise FitError(f"the fit has no covariance: {self.reason}")
        return self._minimum.inverse

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance matrix. A fit that is not valid has none, and raises `FitError`.

        Read one entry as `covariance["mu", "alpha"]`, or the whole matrix with `numpy.asarray`, in the order of its
        `names`. Its `correlation()` gives the correlations. The row of a parameter that is fixed, or pressed against a
        bound, is zero.
        """
        return Covariance(self._solved.index, self.inverse.matrix)

    @cached_property
    def goodness_of_fit(self) -> Any:
        """The `GoodnessOfFit`, computed when first read. It is `None` where there is none, as for unbinned data."""
        self._minimum.required("the fit")
        return self._goodness()

    def _measured(self) -> list[str]:
        """The parameters of interest that have an interval."""
        return [
            poi for poi in self._solved.pois if self.valid and not self._solved.bounds.held[self._solved.index[poi]]
        ]

    def to_dict(self) -> dict[str, Any]:
        """The fit as plain values, ready for JSON. The covariance is left out if there are over 500 parameters."""
        return super().to_dict() | {
            "parameters": {name: plain(asdict(self[name])) for name in self},
            "intervals": {poi: self.interval(poi).to_dict() for poi in self._measured()},
            "covariance": self.covariance.to_dict() if self.valid and len(self.point) <= MOST_IN_JSON else None,
            "goodness_of_fit": plain(self.goodness_of_fit) if self.valid else None,
        }

    def cell_of(self, name: str) -> Cell:
        """A parameter as tables show it. A parameter of interest shows its profile interval, unless on a bound."""
        estimate = self[name]
        if name in self._measured() and not estimate.at_bound:
            return self.interval(name).cell()
        if name in self._solved.likelihood.discrete:
            return phrase("{} (chosen)", number(estimate.value))
        return estimate.cell()

    def _table(self) -> Table:
        """The parameters of interest come first, then the other free factors. Of many, only those are shown."""
        problem = self._solved
        pois = [name for name in self if name in problem.pois]
        free = [name for name in self if name not in pois and problem.unconstrained[problem.index[name]]]
        constrained = [name for name in self if name not in pois and not problem.unconstrained[problem.index[name]]]
        unused = {problem.names[index] for index in problem.likelihood.unused(self.point)}
        free = [name for name in free if name not in unused]
        rows = [[name, self.cell_of(name)] for name in (*pois, *free, *constrained)]
        count = len(rows)
        shown = count if count <= MOST_SHOWN else min(len(pois) + len(free), MOST_SHOWN)
        rows += [["other minimum", other.cell()] for other in self.other_minima]
        if self.valid and self.goodness_of_fit:
            rows.append(["goodness of fit", self.goodness_of_fit.cell()])
        return Table("Fit", rows, shown={*range(shown), *range(count, len(rows))})


def _other_minima(problem: Problem, best: Minimum) -> tuple[OtherMinimum, ...]:
    if not best.others or best.inverse is None or best.reaches is None:
        return ()
    free = [name for name, is_free in zip(problem.names, problem.unconstrained, strict=True) if is_free]
    names = problem.pois or [name for name in free if name not in problem.likelihood.bin_modifiers]
    indices = [problem.index[name] for name in names]
    errors = np.fmax(np.sqrt(best.inverse.variances), best.reaches)[indices]
    places, found = [best.point[indices]], []
    for other in best.others:
        rise, place = other.twice_nll - best.twice_nll, other.point[indices]
        if rise < MATTERS and all(np.any(np.abs(place - known) > ELSEWHERE * errors) for known in places):
            places.append(place)
            found.append(OtherMinimum(max(rise, 0.0), dict(zip(names, place.tolist(), strict=True))))
    return tuple(found[:MOST_OTHERS])


def fit_of(problem: Problem, seed: int = 0, **run: Unpack[RunOptions]) -> Fit:
    """The fit of exactly this problem, without issuing its warnings."""
    minimum, bounds = problem.minimise(errors=True), problem.bounds
    point, reason = minimum.point, minimum.failure
    if minimum.degenerate:
        reason = (
            f"the data do not determine {listing(problem.names[i] for i in minimum.degenerate)}: they have no "
            "effect, or can be traded for each other; fix one, or add a constraint or a region that measures it"
        )
    if reason is None and minimum.inverse is not None and np.isnan(minimum.inverse.variances).any():
        reason = "its errors are undefined where it ends; give the parameters starts or bounds"
    warnings = [f"the fit is not valid: {reason}"] if reason else []
    on_bound = ((point <= bounds.lower) | (point >= bounds.upper)) & ~bounds.held
    at_bound = bool(on_bound.any())
    if at_bound:
        ends = listing(f"{problem.names[i]} = {point[i]:g}" for i in np.flatnonzero(on_bound))
        warnings.append(f"the fit ends on a bound: {ends}")
    for index, place in minimum.walls:
        on_bound[index] = at_bound = True
        warnings.append(f"the fit ends where the yield of {place} reaches zero, which stops {problem.names[index]!r}")
    return Fit(
        valid=reason is None,
        warnings=tuple(warnings),
        twice_nll=minimum.twice_nll,
        at_bound=at_bound,
        reason=reason,
        other_minima=() if reason else _other_minima(problem, minimum),
        _problem=problem,
        _solved=problem,
        _minimum=minimum,
        _on_bound=on_bound,
        _goodness=partial(goodness_of_fit, problem, minimum, seed, run),
    )
