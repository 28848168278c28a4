"""The fits that every test of a signal strength rests on."""

import math
from functools import cached_property

import numpy as np

from hepfit.errors import HepfitError, listing, warn
from hepfit.inference.fits.profile import LOWER_MINIMUM, Profile
from hepfit.likelihood.coarse import can_be_coarse, coarse_twin
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.model.parameter import AssumedBounds
from hepfit.results import Array

LEAST_SIGMAS = 0.1
"""A signal that never differs from the background by this much cannot be tested."""
ROUGHLY = 0.05
ABSURD_SIGMAS, ABSURD_FACTOR = 1000.0, 10.0


class Hypotheses:
    """A problem with its parameter of interest in [0, inf): the data's profile, and the Asimov profiles."""

    def __init__(self, workspace: ProblemSource, poi: str | None, *, own_bounds: bool = False) -> None:
        problem = problem_of(workspace)
        if problem.scatter_ndof is not None:
            raise HepfitError(
                "this fit's errors come from the scatter of its points, which a test does not allow for; "
                "use `interval`, or give the errors"
            )
        self.problem = problem
        self.index = problem.free_index(poi)
        self.poi = problem.names[self.index]
        self.is_curved = self.poi in problem.likelihood.curved
        self.highest = math.inf
        """The end of its range. Only a curved parameter keeps its own, as an angle must."""
        is_stated = not isinstance(problem.parameters[self.index].bounds, AssumedBounds)
        if self.is_curved and is_stated and problem.bounds.upper[self.index] > 0:
            self.highest = float(problem.bounds.upper[self.index])
        self._bounded = problem if own_bounds else problem.bounding(self.index, 0.0, self.highest)
        self.bounds = self._bounded.bounds
        self.observed = Profile(self._bounded, self.index)
        self.has_observed = problem.is_complete

    @classmethod
    def of_strength(cls, workspace: ProblemSource, poi: str | None) -> "Hypotheses":
        """With the parameter counted so that it is 0 for the background and 1 for the signal."""
        problem = problem_of(workspace)
        return cls(problem.as_strength(problem.free_index(poi)), poi)

    @property
    def has_nuisance_parameters(self) -> bool:
        return bool(np.count_nonzero(~self.bounds.held) > 1)

    @property
    def fits_a_deficit(self) -> bool:
        """Whether the best fit is above zero and yet may predict less than the background, as with interference."""
        return self.is_curved and q0(self.observed) > LOWER_MINIMUM

    def _signal_parameters(self) -> list[str]:
        """The free parameters without a constraint that act only where there is a signal, such as its mass."""
        problem = self.problem
        free = set(np.flatnonzero(problem.unconstrained & ~self.bounds.held).tolist())
        free.discard(self.index)
        if not free:
            return []
        without_signal = problem.start_with(self.index, 0.0)
        idle = free.intersection(problem.likelihood.idle(without_signal, ~problem.left_out))
        if idle:
            with_signal = problem.start_with(self.index, problem.start[self.index] or 1.0)
            idle -= set(problem.likelihood.idle(with_signal, ~problem.left_out))
        return [problem.names[i] for i in sorted(idle)]

    def require_one_signal(self, *, insisted: bool) -> None:
        """Refuse to test a signal that is free to move; or only warn, where the user has chosen a method."""
        names = self._signal_parameters()
        if not names:
            return
        message = (
            f"the signal has {listing(names)} free, with no effect at {self.poi} = 0, so the asymptotic formulae "
            f"do not hold; hold it with `fix`, or test each value with `mass_scan`"
        )
        if not insisted:
            raise HepfitError(message)
        warn(message)

    def truth(self, value: float) -> Array:
        """The point that stands for a signal strength: the fit to the data there, or with no data the start."""
        if not self.problem.has_data:
            return self.problem.start_with(self.index, value)
        if value and self._is_absurd(value):
            point = self.truth(0.0).copy()
            point[self.index] = value
            return point
        fit = self.observed.at(value)
        if fit.twice_nll == math.inf:  # events where this hypothesis predicts none say nothing of the other parameters
            impossible = (self.problem.asimov(fit.point).bins == 0) & (self.problem.counts > 0)
            data = self.problem.data.only(~impossible)
            fit = self._bounded.holding(self.index).with_data(data).minimise(fit.point)
        return fit.required(f"the fit at {self.poi} = {value:.6g}").point

    def _is_absurd(self, value: float) -> bool:
        """Whether the data lie so far below this signal that a fit there would only wreck the other parameters."""
        problem = self.problem
        reach = problem.likelihood.reach(self.index, problem.start_with(self.index, 0.0), problem.data)
        return value > ABSURD_SIGMAS * reach and value > ABSURD_FACTOR * self.observed.estimate

    def asimov(self, value: float) -> Profile:
        """The profile on the mean data of a signal strength."""
        point = self.truth(value)
        data = self.problem.asimov(point)
        best = self.problem.likelihood.asimov_minimum(self.bounds, point, data)
        return Profile(self._bounded.with_data(data), self.index, best)

    @cached_property
    def background(self) -> Profile:
        return self.asimov(0.0)

    @cached_property
    def twin(self) -> Problem | None:
        """The problem with coarse cells, whose toys are quicker, if it has one."""
        if not can_be_coarse(self.problem):
            return None
        background = self.truth(0.0)
        with_signal = background.copy()
        with_signal[self.index] = 2 * self.problem.likelihood.reach(
            self.index, background, self.problem.asimov(background)
        )
        if self.has_observed:
            with_signal[self.index] = max(with_signal[self.index], self.observed.estimate)
        return coarse_twin(self.problem, background, with_signal)

    @cached_property
    def resolution(self) -> float:
        """The signal strength at which the expected background lies two sigma away, or fewer if it never does."""
        background = self.background
        guess = self.problem.likelihood.reach(self.index, background.best.point, background.problem.data)
        for sigmas in (2.0, 1.0, LEAST_SIGMAS):
            found = background.first_crossing(sigmas, 0.0, sigmas * guess, ROUGHLY)
            if 0 < found.position < math.inf:
                return found.position
        raise HepfitError(
            f"the expected data say nothing about {self.poi!r}: its signal is empty, or free parameters can "
            "absorb it entirely; check the signal, or constrain or fix those parameters"
        )

    def why_unlimited(self) -> str:
        if self.highest < math.inf:
            return f"the upper bound of {self.poi!r}, {self.highest:g}, is not excluded; raise it if you can"
        return "other parameters can absorb the signal, however large; constrain or fix them"

    def nothing_excluded(self) -> HepfitError:
        return HepfitError(f"{self.poi!r} has no upper limit: {self.why_unlimited()}")


def q0(profile: Profile) -> float:
    """-2 ln L(0) / L(best), and 0 for a deficit."""
    rise = profile.rise(0.0)  # first, since this fit may come upon a better estimate
    return rise if profile.estimate > 0 else 0.0


def q_mu(profile: Profile, value: float) -> float:
    """-2 ln L(value) / L(best), and 0 where the best fit is higher. With the bound at 0, this is q-tilde."""
    if profile.estimate >= value:
        return 0.0
    rise = profile.rise(value)  # this fit may come upon a better estimate
    return rise if profile.estimate < value else 0.0
