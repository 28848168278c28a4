"""The fit of the components' masses, as an extended fit with non-negative yields."""

import math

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
from hepfit.studies.unfolding.events import Events

SINGULAR = 1e-11
"""A curvature this far below the greatest is none."""
NO_PULL = 1e-4
"""No mass at zero can lower -2 ln L by more than its pull."""
FULL_PULL = 1e4
"""A tether this many events beyond a fraction's range holds it at the end of that range."""


class Mixture:
    """The likelihood's rows are the events, the penalty, the total, and Gaussian tethers.

    A stiff tether keeps the total at 1, whatever the penalty or a profile would gain by shrinking it.
    Each bin's fraction has one more, which has no datum except while that bin is profiled.
    Weights are scaled to sum to the effective number of events, so that their unit does not matter.
    """

    def __init__(self, events: Events, components: Components, smoothness: float) -> None:
        from hepfit.likelihood.compiled import CompiledLikelihood

        self.events, self.components, self.smoothness = events, components, smoothness
        logs, count = events.log_likelihoods(components), components.count
        weights = events.weights[events.weights > 0] / events.weights.max()
        weights = weights * weights.sum() / (weights @ weights)
        self.size, self.effective_size = len(weights), float(weights.sum())
        penalty = math.sqrt(smoothness) * components.roughness() if smoothness else np.empty((0, count))
        ones, step = np.ones((1, count)), 1 / self.effective_size
        blocks = [  # lines, data, cost, scale
            (np.exp(logs - logs.max(axis=1, keepdims=True)), weights, Cost.EVENT, 1.0),
            (penalty, 0.0, Cost.GAUSSIAN, 1.0),
            (ones, self.effective_size, Cost.LINEAR, 1.0),
            (ones, 1.0, Cost.GAUSSIAN, 0.1 * step),
            (components.shares, np.nan, Cost.GAUSSIAN, step),
        ]
        lines = np.concatenate([block[0] for block in blocks])
        data, costs, scales = (
            np.concatenate([np.full(len(block[0]), np.asarray(block[i])) for block in blocks]) for i in (1, 2, 3)
        )
        samples = [Sample(f"{k}", column, [NormFactor(f"fraction[{k}]")]) for k, column in enumerate(lines.T)]
        model = Model([Channel("events", samples)], [], {f"fraction[{k}]": {"start": 1 / count} for k in range(count)})
        owner = CompiledLikelihood(model)
        self.likelihood = owner.binned.with_costs(np.ones(len(data), dtype=bool), costs, scales)
        self._bounds, self._data = owner.bounds, data
        self._untethered = data.copy()
        self._untethered[-count - 1] = np.nan
        self.masses, self._least = self._fit(data, owner.start)
        self.fractions: Array = components.shares @ self.masses

        squared = self._untethered.copy()
        squared[: self.size] **= 2
        response = components.shares @ self._inverse_hessian()
        covariance = response @ self._hessian(squared) @ response.T
        self.covariance: Array = 0.5 * (covariance + covariance.T)
        self._naive_variances: Array = (response @ components.shares.T).diagonal()

    def _fit(self, data: Array, start: Array) -> tuple[Array, float]:
        """The masses at the minimum, and -2 ln L there without the tethers."""
        minimum = self.likelihood.minimise(self._bounds, start, data)
        if minimum.failure:
            minimum = self._release_one_by_one(data, minimum.point)
        masses = minimum.point / minimum.point.sum()
        return masses, self.likelihood.value_and_gradient(masses, self._untethered)[0]

    def _release_one_by_one(self, data: Array, reached: Array) -> Minimum:
        """With bins much finer than the errors the Hessian is singular, but most masses belong at zero.

        So hold all at zero but the largest, and release the one that pulls most until none pulls.
        """
        likelihood, free = self.likelihood, np.zeros(len(reached), dtype=bool)
        least = 0.01 * likelihood.predict(reached)[: self.size]
        for k in np.argsort(-reached):
            free[k] = True
            if (likelihood.predict(reached * free)[: self.size] > least).all():
                break
        point = reached * free
        for _ in range(10 * len(point)):
            minimum = likelihood.minimise(self._bounds._replace(held=~free), point, data)
            if minimum.failure:
                break
            point, free = minimum.point, minimum.point > 0
            slopes = likelihood.value_and_gradient(point, data)[1]
            pulls = np.where(free, 0.0, slopes @ point / point.sum() - slopes)
            if pulls.max() < NO_PULL:
                return minimum
            free[pulls.argmax()] = True
        raise FitError("the unfolding found no minimum; use fewer bins, or give some `smoothness`")

    def _hessian(self, data: Array) -> Array:
        return 0.5 * self.likelihood.hessian(self.masses, data, exact=False)

    def _inverse_hessian(self) -> Array:
        """Among the moves that keep the sum, and leave at zero the masses that are there."""
        free = np.flatnonzero(self.masses > 0)
        hessian = self._hessian(self._untethered)[np.ix_(free, free)]
        scales = 1 / np.sqrt(np.maximum(hessian.diagonal(), self.effective_size))
        moves = scales[:, None] * np.linalg.svd(scales[None])[2][1:].T
        values, vectors = np.linalg.eigh(moves.T @ hessian @ moves)
        moves = moves @ vectors
        if (flat := values < SINGULAR * values.max(initial=1.0)).any():
            traded = free[np.abs(moves[:, flat] / scales[:, None]).max(axis=1) > 1e-3]
            raise FitError(
                f"the events cannot tell {listing(self.components.names[k] for k in traded)} apart; "
                "merge these bins, or give some `smoothness`"
            )
        inverse = np.zeros((len(self.masses),) * 2)
        inverse[np.ix_(free, free)] = moves / values @ moves.T
        return inverse

    def end(self, index: int, sigmas: float) -> Crossing:
        """Where a fraction's profile has risen by sigmas^2: above the best fit, or below for negative `sigmas`.

        Wherever the fraction's tether is put, the fit lands on the profile; so the search moves the tether.
        With weights the rise is scaled to the sandwich variance.
        """
        shares, best = self.components.shares[index], float(self.fractions[index])
        bound = float(shares.max() if sigmas > 0 else shares.min())
        if best == bound:
            return Crossing(bound, True)
        variance, naive = self.covariance[index, index], self._naive_variances[index]
        goal = abs(sigmas) * (math.sqrt(variance / naive) if naive > 0 else 1.0)
        data, masses, event = self._data.copy(), self.masses, 1 / self.effective_size

        def excess(tether: float) -> float:
            nonlocal masses
            data[index - len(shares)] = tether
            masses, height = self._fit(data, self.masses)
            return math.sqrt(max(height - self._least, 0.0)) - goal

        guess = best + sigmas * (math.sqrt(variance) + event)
        found = crossing(excess, best, -goal, guess, bound + math.copysign(FULL_PULL * event, sigmas))
        if found.at_bound:
            return Crossing(bound, True)
        excess(found.position)
        return Crossing(float(shares @ masses), False)
