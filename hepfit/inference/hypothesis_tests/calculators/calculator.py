"""The options of a test, and the toys and exact distributions that it has worked out so far."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self, Unpack

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.hypothesis_tests.calculators import choice, points
from hepfit.inference.hypothesis_tests.calculators.asymptotic import Gaussians
from hepfit.inference.hypothesis_tests.calculators.evidence import evidence_of
from hepfit.inference.hypothesis_tests.calculators.exact import exact_outcomes, likely_data
from hepfit.inference.hypothesis_tests.calculators.experiments import ExpectedExperiment
from hepfit.inference.hypothesis_tests.calculators.outcomes import Measured, Outcomes, Quantities
from hepfit.inference.hypothesis_tests.calculators.points import TestPoint
from hepfit.inference.hypothesis_tests.calculators.sampling import (
    DATA_ALONE,
    DATA_AND_MEDIAN,
    Focus,
    Sampler,
    sample,
    toy_outcomes,
)
from hepfit.inference.hypothesis_tests.calculators.statistic import Linear
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.toys import Seed, checked_toys, seed_of
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.model.histogram import finite
from hepfit.model.strengths import StrengthScale

METHODS = ("auto", "asymptotic", "exact", "toys")
STATISTICS = ("profile", "simple")
FIRST_TOYS, FIRST_QUICK_TOYS = 200, 600
"""A search for a precision starts with so many toys a hypothesis, and adds multiples of that."""
QUICK_FIT = 2e-5
"""In seconds. With quicker fits, a round of the search costs more than the toys that it could do without."""
MOST_REFINING_TOYS = 200_000
MOST_AUTO_OUTCOMES = 60_000
"""How many outcomes "auto" will fit, at all its test points together, before it prefers toys."""


class Key(NamedTuple):
    """What names a test point."""

    kind: str
    """One of `points.KINDS`."""
    value: float


class TestOptions(RunOptions, total=False):
    """What `significance`, `exclusion`, `upper_limit` and `distribution` take; see `Calculator`."""

    poi: str | None
    method: str
    statistic: str
    toys: int | None
    precision: float | None
    rng: Seed


class Calculator:
    """One workspace's tests.

    Args:
        poi: the parameter to test, in place of the workspace's.
        method: "auto", "asymptotic", "exact" or "toys".
        statistic: "profile" (q0, q-tilde), or "simple": -2 ln L(mu) / L(0) with all other parameters
            held at their fit at 0.
        toys: how many for each hypothesis, where toys are used.
        precision: else, what twice the Monte Carlo error should come down to.
        rng: a seed or a numpy generator. Left out, the seed is a fixed one.
        executor, checkpoint, progress: how toys are run; see `Run`.
    """

    def __init__(
        self,
        workspace: ProblemSource,
        *,
        poi: str | None = None,
        method: str = "auto",
        statistic: str = "profile",
        toys: int | None = None,
        precision: float | None = None,
        rng: Seed = None,
        **run: Unpack[RunOptions],
    ) -> None:
        choose("method", method, METHODS)
        choose("statistic", statistic, STATISTICS)
        if toys is not None and precision is not None:
            raise HepfitError("give either `toys` or `precision`, not both")
        if precision is not None and not 0 < finite(precision, "precision") < 1:
            raise HepfitError(f"precision must lie between 0 and 1, not at {precision:g}; write 0.02 for 2%")
        problem = problem_of(workspace)
        self.parameter = problem.parameters[problem.free_index(poi)]
        self.scale = StrengthScale.of(self.parameter)
        """From the signal strengths that it tests to the parameter's own values."""
        self.hypotheses = Hypotheses.of_strength(problem, poi)
        self.hypotheses.require_one_signal(insisted=method != "auto")
        self.method = method
        self.statistic = statistic
        self.precision = precision
        self.toys = None if toys is None else checked_toys(toys)
        self.focus = DATA_AND_MEDIAN if toys is None else None
        """Toys that aim at a precision come from ranked sets. A number of them that is given are plain ones."""
        self.first_toys = FIRST_QUICK_TOYS if problem.effort < QUICK_FIT else FIRST_TOYS
        self.seed = seed_of(rng)
        self.run = Run(**run)
        self.reason: str | None = None
        """Why "auto" chose as it did, where that is not plain."""
        self.lopsided: tuple[str, ...] = ()
        """The systematics for which "auto" claims the weaker of toys and formulae."""
        self._forget_tests()

    def strength_of(self, value: float | None) -> float:
        """Of a value that is to be tested; by default the signal's."""
        if value is None:
            return 1.0
        strength = self.scale.strength(finite(value, "the value to test"))
        if strength < 0 and self.scale.is_plain:
            raise HepfitError(f"the signal strength to test cannot be negative, as {value:g} is")
        if strength < 0:
            raise HepfitError(
                f"{self.parameter.name} = {value:g} does not lie on the signal's side of {self.scale.background:g}; "
                "choose a signal on that side, with `with_poi`"
            )
        return strength + 0.0

    def _forget_tests(self) -> None:
        self.counts: dict[Key, dict[int, int]] = {}
        """The toys in use: for each test point and seed, how many a hypothesis."""
        self.foci: dict[Key, Focus] = {}
        """For the test points that serve one experiment."""
        self.failed: dict[Key, int] = {}
        self._points: dict[Key, TestPoint] = {}
        self._samplers: dict[tuple[Key, int], Sampler] = {}
        self._latest_exact: dict[Key, Outcomes] = {}
        self._expected: dict[ExpectedExperiment, Self] = {}

    @property
    def uses_profile_formulae(self) -> bool:
        """Whether results follow from fits of the data and of Asimov data alone."""
        return self.method == "asymptotic" and self.statistic == "profile"

    @property
    def chose_toys(self) -> bool:
        """Whether toys are what "auto" has chosen, and not the user."""
        return self.method == "toys" and self.reason is not None

    def using(self, method: str) -> Self:
        """A copy with another method, which shares the work done so far."""
        other = copy.copy(self)
        other.method = method
        other.lopsided = self.lopsided if method == "toys" else ()
        other.failed = dict(self.failed)
        other.counts = copy.deepcopy(self.counts)
        other._expected = {experiment: each.using(method) for experiment, each in self._expected.items()}
        return other

    def expecting(self, experiment: ExpectedExperiment) -> Self:
        """The calculator, with the same options, that takes an expected experiment for the data."""
        if experiment not in self._expected:
            other = copy.copy(self)
            other.hypotheses = experiment.hypotheses(self.hypotheses)
            other._forget_tests()
            other.focus = self.focus and DATA_ALONE
            self._expected[experiment] = other
        return self._expected[experiment]

    @property
    def total_toys(self) -> int:
        """For each hypothesis, at all test points and of all expected experiments."""
        return sum(self.count(key) for key in self.counts) + sum(each.total_toys for each in self._expected.values())

    @property
    def total_failed(self) -> int:
        return sum(self.failed.values()) + sum(each.total_failed for each in self._expected.values())

    def with_more_toys(self, toys: int) -> Self:
        toys = checked_toys(toys)
        other = self.using(self.method)
        other.toys = (self.toys or 0) + toys
        for key in other.counts:
            other._add_toys(key, toys)
        other._expected = {experiment: each.with_more_toys(toys) for experiment, each in self._expected.items()}
        return other

    def _add_toys(self, key: Key, toys: int) -> None:
        by_seed = self.counts.setdefault(key, {})
        by_seed[self.seed] = by_seed.get(self.seed, 0) + toys

    def _subject(self) -> tuple[str, str, str]:
        return self.hypotheses.problem.fingerprint, self.hypotheses.poi, self.statistic

    def _seeds(self) -> set[int]:
        seeds: set[int] = set()
        for by_seed in self.counts.values():
            seeds.update(by_seed)
        for each in self._expected.values():
            seeds.update(each._seeds())
        return seeds

    def merged(self, other: Self) -> Self:
        if self._subject() != other._subject():
            raise HepfitError("these results are of different models, data or statistics, and cannot be merged")
        if self.lopsided != other.lopsided:
            raise HepfitError(
                "one of these results is the weaker of toys and formulae and the other is of toys alone, "
                "so they cannot be merged; give both the same `method`"
            )
        shared = self._seeds() & other._seeds()
        if shared:
            raise HepfitError(
                f"these results share the toys of seed {min(shared)} and cannot be merged; "
                "give each its own `rng`, or use add_toys"
            )
        merged = self.using(self.method)
        merged.toys = self.toys or self.first_toys
        merged._samplers = other._samplers | self._samplers
        for key, by_seed in other.counts.items():
            merged.counts.setdefault(key, {}).update(by_seed)
        for experiment, each in other._expected.items():
            merged._expected[experiment] = self.expecting(experiment).merged(each)
        return merged

    def point(self, key: Key) -> TestPoint:
        if key not in self._points:
            build = points.simple if self.statistic == "simple" else points.KINDS[key.kind]
            self._points[key] = build(self.hypotheses, key.value)
        return self._points[key]

    def decided(self, doubt: Callable[[], str | None], hardest: Callable[[], Key], point_count: int) -> Self:
        """With "auto" resolved, for a job of about this many test points, of which `hardest` has the most outcomes.

        `doubt` says why the asymptotic formulae do not hold, if so. Both cost fits, and are called only if needed.
        """
        if self.method != "auto":
            return self
        if self.statistic == "simple":
            return self.using("exact")
        reason = doubt()
        if reason is None:
            return self.using("asymptotic")
        likely = likely_data(self.hypotheses.problem, self.point(hardest()), MOST_AUTO_OUTCOMES // point_count)
        chosen = self.using("toys" if likely is None else "exact")
        chosen.reason = reason
        return chosen

    def with_lopsided(self, *, limit: bool) -> Self:
        """Where "auto" has chosen toys, with the systematics that call for the weaker of toys and formulae."""
        if not self.chose_toys:
            return self
        other = self.using(self.method)
        other.lopsided = choice.lopsided(self.hypotheses, evidence_of(self.hypotheses), limit=limit)
        if other.lopsided:
            other.focus = self.focus and DATA_ALONE
        return other

    def announce(self, toys: float, typical: Key) -> None:
        """Where "auto" has chosen toys, say so, given about how many each hypothesis will need."""
        if self.chose_toys and not self.total_toys and self.run.is_heard:
            self.run.announce(f"using toys, since {self.reason}", toys * self.timed_toy(typical))

    def timed_toy(self, key: Key) -> float:
        """The seconds of one for each hypothesis. It is drawn apart, so that no later fit starts from one of these."""
        apart = Hypotheses(self.hypotheses.problem, self.hypotheses.poi)
        build = points.simple if self.statistic == "simple" else points.KINDS[key.kind]
        return Sampler(apart, build(apart, key.value), self.seed, self.focus).timed_toy()

    def count(self, key: Key) -> int:
        return sum(self.counts.get(key, {}).values())

    def draw(self, wanted: Mapping[Key, int]) -> None:
        """Bring test points up to these numbers of toys a hypothesis."""
        for key, toys in wanted.items():
            missing = toys - self.count(key)
            if missing > 0:
                self._add_toys(key, missing)

        # Each fit of a profile starts from the earlier ones, so the last digits depend on the order of the points.
        needed = {}
        for key, by_seed in self.counts.items():
            for seed, toys in by_seed.items():
                needed[self._sampler(key, seed)] = toys
        sample(needed, self.run)

    def _sampler(self, key: Key, seed: int) -> Sampler:
        if (key, seed) not in self._samplers:
            self._samplers[key, seed] = Sampler(
                self.hypotheses, self.point(key), seed, self.focus and self.foci.get(key, self.focus)
            )
        return self._samplers[key, seed]

    def outcomes(self, key: Key) -> Outcomes:
        """A test point's exact distribution, or that of its toys so far."""
        point = self.point(key)
        if self.method == "exact":
            if key not in self._latest_exact:
                self._latest_exact.clear()
                self._latest_exact[key] = exact_outcomes(self.hypotheses.problem, point, self.run)
            return self._latest_exact[key]
        samplers = [self._sampler(key, seed) for seed in self.counts[key]]
        lines = [sampler.lines(self.counts[key][sampler.seed]) for sampler in samplers]
        extreme = -math.inf if key.kind == "discovery" else math.inf
        outcomes, self.failed[key] = toy_outcomes(np.concatenate(lines), extreme, point.observed, samplers[0].tie)
        return outcomes

    def measure(self, key: Key, quantities: Quantities) -> Measured:
        point = self.point(key)
        if self.method == "asymptotic" and isinstance(point.statistic, Linear):
            tails = Gaussians(point, point.statistic, self.hypotheses.problem.likelihood.noise)
            values = np.array(quantities(tails, point.observed))
            return Measured(values, np.zeros(len(values)))
        return self.outcomes(key).estimate(quantities)

    def refined(self, key: Key, quantities: Quantities, goals: Sequence[float]) -> tuple[Measured, bool]:
        """With the toys asked for, or with enough that twice each error is within its goal; and whether it is."""
        toys = self.toys or 2 * self.first_toys  # for an error that can be trusted with one point
        while True:
            if self.method == "toys":
                self.draw({key: toys})
            measured = self.measure(key, quantities)
            shortfall = float(np.max(2 * measured.errors / goals))
            if self.toys or shortfall <= 1:
                return measured, True
            if self.count(key) >= MOST_REFINING_TOYS:
                return measured, False
            toys = self.more_toys(self.count(key), shortfall)

    def more_toys(self, toys: int, shortfall: float) -> int:
        """How many toys bring an error down by this factor: a round number, and at most 4 times as many at once."""
        growth = min(shortfall, 2.0) ** 2  # an error falls as the root of their number
        growth_with_margin = min(1.1 * growth, 4.0)
        return self.first_toys * math.ceil(toys * growth_with_margin / self.first_toys)
