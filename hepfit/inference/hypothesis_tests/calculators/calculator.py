"""The options of a test, and the toys and exact distributions that it has worked out so far."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Unpack

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.hypothesis_tests.calculators import trials
from hepfit.inference.hypothesis_tests.calculators.asymptotic import Gaussians
from hepfit.inference.hypothesis_tests.calculators.exact import exact_outcomes, likely_data
from hepfit.inference.hypothesis_tests.calculators.outcomes import Outcomes
from hepfit.inference.hypothesis_tests.calculators.sampling import Sampler, sample, toy_outcomes
from hepfit.inference.hypothesis_tests.calculators.trials import Linear, Trial
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.toys import checked_toys, seed_of
from hepfit.likelihood.problem import ProblemSource
from hepfit.model.histogram import finite
from hepfit.results import Array

METHODS = ("auto", "asymptotic", "exact", "toys")
STATISTICS = ("profile", "simple")
FIRST_TOYS = 1000
"""A search for a precision starts with this many toys a hypothesis, and stops at 200 times as many."""

Key = tuple[str, float]
"""A kind of trial, and its signal strength."""


class Tails(Protocol):
    def log_tail(self, hypothesis: int, value: float, *, above: bool) -> float: ...

    def quantile(self, hypothesis: int, probability: float, *, above: bool) -> float: ...


Quantities = Callable[[Tails, float | None], Sequence[float]]
"""Numbers read off a distribution and the observed statistic."""


class Measured(NamedTuple):
    values: Array
    errors: Array


class TestOptions(RunOptions, total=False):
    """What `significance`, `exclusion`, `upper_limit` and `distribution` take; see `Calculator`."""

    poi: str | None
    method: str
    statistic: str
    toys: int | None
    precision: float | None
    rng: Any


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
        rng: Any = None,
        **run: Unpack[RunOptions],
    ) -> None:
        choose("method", method, METHODS)
        choose("statistic", statistic, STATISTICS)
        if toys is not None and precision is not None:
            raise HepfitError("give either `toys` or `precision`, not both")
        if precision is not None and not 0 < finite(precision, "precision") < 1:
            raise HepfitError(f"precision must lie between 0 and 1, not at {precision:g}; write 0.02 for 2%")
        self.hypotheses = Hypotheses(workspace, poi)
        self.hypotheses.require_one_signal(insisted=method != "auto")
        self.method, self.statistic, self.precision = method, statistic, precision
        self.toys = None if toys is None else checked_toys(toys)
        self.seed, self.run = seed_of(rng), Run(**run)
        self.reason: str | None = None
        """Why "auto" chose as it did, where that is not plain."""
        self.counts: dict[Key, dict[int, int]] = {}
        """The toys in use: for each trial and seed, how many a hypothesis."""
        self.failed: dict[Key, int] = {}
        self._trials: dict[Key, Trial] = {}
        self._samplers: dict[tuple[Key, int], Sampler] = {}
        self._exact: dict[Key, tuple[Outcomes, float | None]] = {}

    def using(self, method: str) -> "Calculator":
        """A copy with another method, which shares the work done so far."""
        other = copy.copy(self)
        other.method, other.failed = method, dict(self.failed)
        other.counts = {key: dict(counts) for key, counts in self.counts.items()}
        return other

    def with_more_toys(self, toys: int) -> "Calculator":
        other, toys = self.using(self.method), checked_toys(toys)
        other.toys = (self.toys or 0) + toys
        for counts in other.counts.values():
            counts[self.seed] = counts.get(self.seed, 0) + toys
        return other

    def merged(self, other: "Calculator") -> "Calculator":
        ours, theirs = ((c.hypotheses.problem.fingerprint, c.hypotheses.poi, c.statistic) for c in (self, other))
        if ours != theirs:
            raise HepfitError("these results are of different models, data or statistics, and cannot be merged")
        if shared := set().union(*self.counts.values()) & set().union(*other.counts.values()):
            raise HepfitError(
                f"these results share the toys of seed {min(shared)} and cannot be merged; "
                "give each its own `rng`, or use add_toys"
            )
        merged = self.using(self.method)
        merged.toys, merged._samplers = self.toys or FIRST_TOYS, other._samplers | self._samplers
        for key, counts in other.counts.items():
            merged.counts.setdefault(key, {}).update(counts)
        return merged

    def trial(self, key: Key) -> Trial:
        if key not in self._trials:
            build = trials.simple if self.statistic == "simple" else trials.KINDS[key[0]]
            self._trials[key] = build(self.hypotheses, key[1])
        return self._trials[key]

    def decided(self, doubt: Callable[[], str | None], hardest: Callable[[], Key], points: int) -> "Calculator":
        """With "auto" resolved, for a job of about this many trials, of which `hardest` has the most outcomes."""
        if self.method != "auto":
            return self
        if self.statistic == "simple":
            return self.using("exact")
        if not (reason := doubt()):
            return self.using("asymptotic")
        listed = likely_data(self.hypotheses.problem, self.trial(hardest()), 60_000 // points)
        chosen = self.using("toys" if listed is None else "exact")
        chosen.reason = reason
        return chosen

    def announce(self, toys: float) -> None:
        """Where "auto" has chosen toys, say so, given about how many each hypothesis will need."""
        if self.method == "toys" and self.reason and not self.counts:
            self.run.announce(f"using toys, since {self.reason}", 4 * toys * self.hypotheses.problem.effort)

    def count(self, key: Key) -> int:
        return sum(self.counts.get(key, {}).values())

    def draw(self, wanted: Mapping[Key, int]) -> None:
        """Bring trials up to these numbers of toys a hypothesis."""
        for key, toys in wanted.items():
            if (missing := toys - self.count(key)) > 0:
                counts = self.counts.setdefault(key, {})
                counts[self.seed] = counts.get(self.seed, 0) + missing
        needed = {(key, seed): toys for key, counts in self.counts.items() for seed, toys in counts.items()}
        for key, seed in needed.keys() - self._samplers.keys():
            self._samplers[key, seed] = Sampler(self.hypotheses.problem, self.trial(key), seed)
        sample({self._samplers[place]: toys for place, toys in needed.items()}, self.run)

    def outcomes(self, key: Key) -> tuple[Outcomes, float | None]:
        """A trial's exact distribution, or that of its toys so far, with the observed statistic."""
        if self.method == "exact":
            if key not in self._exact:
                self._exact.clear()
                self._exact[key] = exact_outcomes(self.hypotheses.problem, self.trial(key), self.run)
            return self._exact[key]
        lines = np.concatenate([self._samplers[key, seed].lines(toys) for seed, toys in self.counts[key].items()])
        outcomes, self.failed[key] = toy_outcomes(lines, -math.inf if key[0] == "discovery" else math.inf)
        return outcomes, self.trial(key).observed

    def measure(self, key: Key, quantities: Quantities) -> Measured:
        trial = self.trial(key)
        if self.method == "asymptotic" and isinstance(trial.statistic, Linear):
            values = np.array(quantities(Gaussians(trial, trial.statistic), trial.observed))
            return Measured(values, np.zeros(len(values)))
        outcomes, observed = self.outcomes(key)
        return Measured(*outcomes.estimate(lambda part: quantities(part, observed)))

    def refined(self, key: Key, quantities: Quantities, goals: Iterable[float]) -> tuple[Measured, bool]:
        """With the toys asked for, or with enough that twice each error is within its goal; and whether it is."""
        toys, goals = self.toys or FIRST_TOYS, np.array(list(goals))
        while True:
            if self.method == "toys":
                self.draw({key: toys})
            measured = self.measure(key, quantities)
            shortfall = float((2 * measured.errors / goals).max())
            if self.toys or shortfall <= 1 or self.count(key) >= 200 * FIRST_TOYS:
                return measured, bool(self.toys) or shortfall <= 1
            toys = more_toys(self.count(key), shortfall)


def more_toys(toys: int, shortfall: float) -> int:
    """How many toys bring an error down by this factor: a round number, and at most 4 times as many at once."""
    return FIRST_TOYS * math.ceil(toys * min(1.1 * min(shortfall, 2.0) ** 2, 4.0) / FIRST_TOYS)
