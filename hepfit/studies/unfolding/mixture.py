"""The fit of the components' masses, as an extended fit with non-negative yields."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepfit.errors import FitError, listing
from hepfit.inference.roots import Crossing, crossing
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.layout import Cost
from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.model.modifiers import NormFactor
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.studies.unfolding.components import Components
from hepfit.studies.unfolding.events import MeasuredEvents

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

SINGULAR = 1e-11
"""A curvature this far below the greatest is none."""
INVOLVED = 1e-3
"""A mass takes part in a move without curvature if it has more than this share of it."""
NO_PULL = 1e-4
"""No mass at zero can lower -2 ln L by more than its pull."""
FULL_PULL = 1e4
"""A tether this many events beyond a fraction's range holds it at the end of that range."""
TOTAL_WIDTH = 0.1
"""The width of the total's tether, in events."""
LEAST_SHARE = 0.01
"""The masses that are free at first give every event this share of the likelihood that all of them gave it."""
RELEASES_PER_MASS = 10


class _Terms(NamedTuple):
    """Some terms of the likelihood. Each compares a linear function of the masses with a datum."""

    coefficients: Array
    """A line for each term, and a column for each component."""
    data: Array | float
    cost: Cost
    width: float = 1.0
    """Of a Gaussian cost."""


def _linear_likelihood(coefficients: Array) -> "CompiledLikelihood":
    """A model with a bin for each term, and for each component a sample that its mass multiplies."""
    from hepfit.likelihood.compiled import CompiledLikelihood

    count = coefficients.shape[1]
    samples, settings = [], {}
    for k in range(count):
        name = f"fraction[{k}]"
        samples.append(Sample(str(k), coefficients[:, k], [NormFactor(name)]))
        settings[name] = {"start": 1 / count}
    return CompiledLikelihood(Model([Channel("events", samples)], [], settings), data={})


class MixtureFit:
    """The best masses of the components, the fractions that they give, and their covariance.

    The likelihood's terms are the events, the penalty, the total, and Gaussian tethers. A stiff tether keeps the total
    at 1, whatever the penalty or a profile would gain by shrinking it. Each bin's fraction has one more, which has no
    datum except while that bin is profiled.
    """

    def __init__(self, events: MeasuredEvents, components: Components, smoothness: float) -> None:
        self.events = events
        self.components = components
        self.smoothness = smoothness
        # Weights are scaled to sum to the effective number of events, so that their unit does not matter.
        weights = events.used_weights / events.weights.max()
        weights = weights * weights.sum() / (weights @ weights)
        self.event_count = len(weights)
        self.effective_events = float(weights.sum())

        coefficients, data, costs, widths = [], [], [], []
        for terms in self._terms(weights):
            count = len(terms.coefficients)
            coefficients.append(terms.coefficients)
            data.append(np.full(count, terms.data))
            costs.append(np.full(count, int(terms.cost)))
            widths.append(np.full(count, terms.width))
        self._data = np.concatenate(data)
        compiled = _linear_likelihood(np.concatenate(coefficients))
        del coefficients, terms
        every_term = np.ones(len(self._data), dtype=bool)
        self.likelihood = compiled.binned.with_costs(every_term, np.concatenate(costs), np.concatenate(widths))
        compiled.binned = self.likelihood  # which frees the tables of the first
        self._bounds = compiled.bounds

        self._first_fraction_tether = len(self._data) - components.count
        total_tether = self._first_fraction_tether - 1
        self._untethered = self._data.copy()
        self._untethered[total_tether] = np.nan

        self.masses = self._best_masses(self._data, compiled.start)
        self._least = self._twice_nll(self.masses)
        self.fractions: Array = components.shares @ self.masses

        # The sandwich H^-1 J H^-1, in which J is the Hessian with squared weights. Without weights it is H^-1.
        squared_weights = self._untethered.copy()
        squared_weights[: self.event_count] **= 2
        response = components.shares @ self._inverse_hessian()
        covariance = response @ self._hessian(squared_weights) @ response.T
        self.covariance: Array = 0.5 * (covariance + covariance.T)
        self._naive_variances: Array = (response @ components.shares.T).diagonal()

    def _terms(self, weights: Array) -> list[_Terms]:
        """The events come first, and the tethers last."""
        components = self.components
        logs = self.events.log_likelihoods(components)
        logs -= logs.max(axis=1, keepdims=True)
        relative_likelihoods = np.exp(logs, out=logs)
        terms = [_Terms(relative_likelihoods, weights, Cost.EVENT)]
        if self.smoothness:
            terms.append(_Terms(math.sqrt(self.smoothness) * components.roughness(), 0.0, Cost.GAUSSIAN))
        total = np.ones((1, components.count))
        one_event = 1 / self.effective_events
        terms.append(_Terms(total, self.effective_events, Cost.LINEAR))
        terms.append(_Terms(total, 1.0, Cost.GAUSSIAN, width=TOTAL_WIDTH * one_event))
        terms.append(_Terms(components.shares, np.nan, Cost.GAUSSIAN, width=one_event))
        return terms

    def _twice_nll(self, masses: Array) -> float:
        """Without the tethers."""
        value, _ = self.likelihood.value_and_gradient(masses, self._untethered)
        return value

    def _event_likelihoods(self, masses: Array) -> Array:
        return self.likelihood.predict(masses)[: self.event_count]

    def _best_masses(self, data: Array, start: Array) -> Array:
        minimum = self.likelihood.minimise(self._bounds, start, data)
        if minimum.failure:
            minimum = self._release_one_by_one(data, minimum.point)
        masses: Array = minimum.point / minimum.point.sum()
        return masses

    def _release_one_by_one(self, data: Array, reached: Array) -> Minimum:
        """With bins much finer than the errors the Hessian is singular, but most masses belong at zero.

        So hold all at zero but the largest, and release the one that pulls most until none pulls.
        """
        enough = LEAST_SHARE * self._event_likelihoods(reached)
        free = np.zeros(len(reached), dtype=bool)
        for k in np.argsort(-reached):
            free[k] = True
            point = np.where(free, reached, 0.0)
            if (self._event_likelihoods(point) > enough).all():
                break

        for _ in range(RELEASES_PER_MASS * len(point)):
            minimum = self.likelihood.minimise(self._bounds._replace(held=~free), point, data)
            if minimum.failure:
                break
            point = minimum.point
            free = point > 0
            _, slopes = self.likelihood.value_and_gradient(point, data)
            mean_slope = slopes @ point / point.sum()
            pulls = np.where(free, 0.0, mean_slope - slopes)
            if pulls.max() < NO_PULL:
                return minimum
            free[pulls.argmax()] = True
        raise FitError("the unfolding found no minimum; use fewer bins, or give some `smoothness`")

    def _hessian(self, data: Array) -> Array:
        """Of -ln L, at the best masses."""
        return 0.5 * self.likelihood.hessian(self.masses, data, exact=False)

    def _inverse_hessian(self) -> Array:
        """Among the moves that keep the sum, and leave at zero the masses that are there."""
        free = np.flatnonzero(self.masses > 0)
        hessian = self._hessian(self._untethered)[np.ix_(free, free)]
        scales = 1 / np.sqrt(np.maximum(hessian.diagonal(), self.effective_events))
        # In units of the scales, a move keeps the sum if it is orthogonal to them.
        orthogonal = np.linalg.svd(scales[None]).Vh[1:]
        moves = scales[:, None] * orthogonal.T
        curvatures, directions = np.linalg.eigh(moves.T @ hessian @ moves)
        moves = moves @ directions

        is_flat = curvatures < SINGULAR * curvatures.max(initial=1.0)
        if is_flat.any():
            flat_moves = moves[:, is_flat] / scales[:, None]
            involved = free[np.abs(flat_moves).max(axis=1) > INVOLVED]
            raise FitError(
                f"the events cannot tell {listing(self.components.names[k] for k in involved)} apart; "
                "merge these bins, or give some `smoothness`"
            )
        inverse = np.zeros((len(self.masses), len(self.masses)))
        inverse[np.ix_(free, free)] = (moves / curvatures) @ moves.T
        return inverse

    def end(self, index: int, sigmas: float) -> Crossing:
        """Where a fraction's profile has risen by sigmas^2: above the best fit, or below for negative `sigmas`.

        Wherever the fraction's tether is put, the fit lands on the profile; so the search moves the tether.
        With weights the rise is scaled to the sandwich variance.
        """
        shares = self.components.shares[index]
        best = float(self.fractions[index])
        bound = float(shares.max() if sigmas > 0 else shares.min())
        if best == bound:
            return Crossing(bound, at_bound=True)
        variance = self.covariance[index, index]
        goal = abs(sigmas)
        if self._naive_variances[index] > 0:
            goal *= math.sqrt(variance / self._naive_variances[index])

        def masses_at(tether: float) -> Array:
            data = self._data.copy()
            data[self._first_fraction_tether + index] = tether
            return self._best_masses(data, self.masses)

        def excess(tether: float) -> float:
            rise = self._twice_nll(masses_at(tether)) - self._least
            return math.sqrt(max(rise, 0.0)) - goal

        one_event = 1 / self.effective_events
        guess = best + sigmas * (math.sqrt(variance) + one_event)
        furthest = bound + math.copysign(FULL_PULL * one_event, sigmas)
        found = crossing(excess, best, -goal, guess, furthest)
        if found.at_bound:
            return Crossing(bound, at_bound=True)
        return Crossing(float(shares @ masses_at(found.position)), at_bound=False)
