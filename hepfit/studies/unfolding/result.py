"""An unfolded spectrum, and what follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError, choose, located, warn
from hepfit.inference.fits.interval import Interval
from hepfit.inference.normal import ONE_SIGMA, central_sigmas, checked_cl
from hepfit.inference.quantities import Function, propagate
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.base import DenseInverse
from hepfit.model.histogram import BinMap
from hepfit.results import Array, Result, Table, formatted, number, phrase, with_error
from hepfit.studies.unfolding.bias import BinningBias, compare
from hepfit.studies.unfolding.components import Components
from hepfit.studies.unfolding.events import MeasuredEvents
from hepfit.studies.unfolding.mixture import MixtureFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Derived(Result):
    """Functions of the fractions, with their covariance to first order."""

    values: Array
    """The value of each function."""
    errors: Array
    """The error of each value."""
    covariance: Array
    """The covariance matrix of the values."""

    def _table(self) -> Table:
        rows = []
        for index, (value, error) in enumerate(zip(self.values, self.errors, strict=True)):
            rows.append([f"[{index}]", with_error(value, error)])
        return Table("Functions of the fractions", rows)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Unfolding(Result):
    """An unfolded spectrum, as `unfold` returns it: the fraction of the true values that lies in each bin.

    `plot(label=)` draws the fractions, and upper limits for the bins that are fitted at zero.
    """

    bins: tuple[str, ...]
    """The name of each bin or category."""
    edges: Array | None
    """The edges of the bins, or `None` for categories."""
    fractions: Array
    """The fraction of the true spectrum in each bin, with hats too. The fractions sum to 1."""
    errors: Array
    """The error of each fraction. Near zero, prefer `interval`."""
    covariance: Array
    """The covariance matrix of the fractions. Components that are fitted at zero are held there for it."""
    support: Array
    """The events behind each bin, when each event's weight is shared among the bins by its likelihood in them."""
    unsupported: tuple[int, ...]
    """The indices of the bins whose support is below 1. They give a warning."""
    outside: int
    """The number of events that are measured outside the edges."""
    _fit: MixtureFit

    @property
    def components(self) -> Components:
        """The flat bins or hats of which the fitted spectrum is a sum."""
        return self._fit.components

    def _index(self, which: int | str) -> int:
        if isinstance(which, str):
            choose("bin", which, self.bins)
            return self.bins.index(which)
        if not isinstance(which, Integral) or not 0 <= which < len(self.bins):
            raise HepfitError(f"there is no bin {which!r}; give its name, or a number from 0 to {len(self.bins) - 1}")
        return int(which)

    def interval(self, which: int | str, *, cl: float = ONE_SIGMA) -> Interval:
        """Find the profile-likelihood interval of one bin's fraction.

        All other bins are fitted again, even those at zero. Near zero, this is more reliable than `errors`.

        Args:
            which: The bin's index, from 0, or its name.
            cl: The confidence level; by default one sigma (68.3%).
        """
        index = self._index(which)
        sigmas = central_sigmas(cl)
        lower = self._fit.end(index, -sigmas)
        upper = self._fit.end(index, sigmas)
        return Interval(
            name=self.bins[index],
            value=float(self.fractions[index]),
            lower=lower.position,
            upper=upper.position,
            cl=cl,
            lower_at_bound=lower.at_bound,
            upper_at_bound=upper.at_bound,
        )

    def upper_limit(self, which: int | str, *, cl: float = 0.95) -> float:
        """Find the upper limit on one bin's fraction, which is the upper end of its `interval`.

        At 95%, that is where -2 ln L has risen by 3.84, as for a CLs limit.

        Args:
            which: The bin's index, from 0, or its name.
            cl: The confidence level.
        """
        return self._fit.end(self._index(which), central_sigmas(checked_cl(cl))).position

    @cached_property
    def upper_limits(self) -> dict[int, float]:
        """The 95% upper limits of the bins that are fitted at zero, by the bin's index."""
        return {k: self.upper_limit(k) for k in np.flatnonzero(self.fractions == 0).tolist()}

    def propagate(self, function: Callable[[Array], ArrayLike]) -> Derived:
        """Give the `values`, `errors` and `covariance` of any function of the fractions, to first order.

        Args:
            function: It takes the array of fractions, and returns a number or a list of numbers.
        """

        def at(fractions: Array) -> Array:
            values = numbers(function(fractions), "the function's value")
            if not np.isfinite(values).all():
                raise HepfitError(f"the function gives {values.tolist()!r:.60}; keep it finite where a fraction is 0")
            return values

        found = propagate(Function(at), self.fractions.copy(), DenseInverse(self.covariance))
        return Derived(values=found.values, errors=found.errors, covariance=found.covariance)

    def rebin(self, by: int | Sequence[float] | Array) -> Derived:
        """Give the `values`, `errors` and `covariance` of the fractions in merged bins.

        Args:
            by: How many neighbouring bins to merge into one, or the edges to keep.
        """
        return self.propagate(BinMap.rebinning(self.components.edges, by).values)

    def score(
        self,
        measured: ArrayLike | None = None,
        error: ArrayLike | None = None,
        *,
        likelihoods: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> float:
        """Give the mean ln L of events that were kept out of the fit.

        Of two binnings, the one with the higher score on the same events predicts better.

        Args:
            measured: The measured value of each of these events.
            error: Their Gaussian errors: one for all, or one for each.
            likelihoods: A table in place of `measured` and `error`, as for `unfold`.
            grid: The true values to which the table's columns belong, as for `unfold`.
            weights: One weight for each of these events.
        """
        from scipy.special import logsumexp

        with located("the held-out events"):
            events = MeasuredEvents.read(measured, error, likelihoods, grid, weights)
            masses = self._fit.masses
            logs = events.log_likelihoods(self.components)[:, masses > 0] + np.log(masses[masses > 0])
        impossible = int(np.isneginf(logs).all(axis=1).sum())
        if impossible:
            warn(f"{impossible} held-out events lie only in bins fitted at zero, so the score is -inf; merge bins")
            return -np.inf
        return float(np.average(logsumexp(logs, axis=1), weights=events.used_weights))

    def binning_bias(self) -> BinningBias:
        """Measure the bias of flat bins, by comparing the fit with flat bins and the fit with hats.

        The result has each bin's `shift` between the two. The bins that shift by more than twice their error are
        `flagged`, and give a warning.
        """
        own = self._fit
        with located("the binning-bias check"):
            other = MixtureFit(own.events, replace(own.components, hats=not own.components.hats), own.smoothness)
        if own.components.hats:
            return compare(flat=other, hats=own).announced()
        return compare(flat=own, hats=other).announced()

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain values for JSON. `upper_limits` is a list, with `None` for bins above zero."""
        return super().to_dict() | {"upper_limits": [self.upper_limits.get(k) for k in range(len(self.bins))]}

    def _table(self) -> Table:
        rows = []
        for index, name in enumerate(self.bins):
            if index in self.upper_limits:
                fraction = phrase("< {upper_limit} (95% CL)", upper_limit=number(self.upper_limits[index], 2))
            else:
                fraction = with_error(self.fractions[index], self.errors[index])
            support = formatted(self.support[index], ".1f")
            if index in self.unsupported:
                support = phrase("{} (low)", support)
            rows.append([name, fraction, support])
        return Table("Unfolded spectrum", rows, ["bin", "fraction", "support"])
