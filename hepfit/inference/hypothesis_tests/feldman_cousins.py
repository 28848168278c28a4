"""Feldman-Cousins intervals: a Neyman construction, ordered by the profile-likelihood ratio."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.choice import ENOUGH_EVENTS
from hepfit.inference.hypothesis_tests.calculators.evidence import evidence_of
from hepfit.inference.hypothesis_tests.calculators.locating import Target, locate
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, Tails
from hepfit.inference.hypothesis_tests.calculators.sampling import DATA_ALONE
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.hypothesis_tests.tested import shared_fields
from hepfit.inference.normal import ONE_SIGMA, central_sigmas, excess_sigmas
from hepfit.inference.roots import bisect
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options

PRECISION = 0.04
FIRST_TOYS = 1000
USUAL_TOYS = 40_000
"""About what that precision takes, at all points together."""
FIRST_POINTS, DEPTH_ERROR = (0.85, 1.0, 1.15), 2.0
"""The p-value's curve is far from straight, so its slope at an end comes from points near there, at these multiples
of the profile interval's length, and hardly from the best fit."""
MARGIN = 1.5
"""The ends are looked for up to this many sigma beyond those of the profile interval."""
GRID = 60
HALVINGS = 10
"""An exact end is looked for on a grid, and then between two of its points."""
TOY_GRID, TOY_HALVINGS = 10, 5
"""The same for an end from toys that lies at a jump."""
TOYS_TO_CONFIRM, SURELY = (4000, 16_000, 64_000), 2.5
TESTS_OF_END = ((0.5, TOYS_TO_CONFIRM[:1]), (2, TOYS_TO_CONFIRM), (6, TOYS_TO_CONFIRM))
"""A jump shows in a test, so many wanted errors from the end, that goes wrong by `SURELY` errors of its own.

Very near the end only a jump could give a clear answer, and that needs few toys.
"""
EXACT_POINTS = 30
"""About how many values an exact search tests."""
KIND = "two_sided"


class _End(NamedTuple):
    position: float
    error: float = 0.0
    precise: bool = True


def _height(cl: float, tails: Tails, observed: float | None) -> list[float]:
    """It is negative where the value under test is accepted."""
    assert observed is not None
    return [excess_sigmas(tails.log_tail(BACKGROUND, observed, above=True), cl)]


def _last_accepted(is_accepted: Callable[[float], bool], inner: float, far: float, grid: int, halvings: int) -> float:
    """On the way from an accepted value to `far`. With counts, acceptance can have gaps."""
    if is_accepted(far):
        return far
    outer = far
    for value in np.linspace(far, inner, grid)[1:-1].tolist():
        if is_accepted(value):
            inner = value
            break
        outer = value
    return float(bisect(lambda value: is_accepted(float(value)), outer, inner, halvings))


def _exact_end(calculator: Calculator, cl: float, best: float, far: float) -> _End:
    def is_accepted(value: float) -> bool:
        return bool(calculator.measure(Key(KIND, value), partial(_height, cl)).values[0] < 0)

    return _End(_last_accepted(is_accepted, best, far, GRID, HALVINGS))


def _key_within(value: float, best: float, far: float) -> Key:
    """It is rounded, since it names a stream of toys."""
    return Key(KIND, float(f"{np.clip(value, min(best, far), max(best, far)):.7g}"))


def _end_from_toys(calculator: Calculator, cl: float, best: float, guess: float, far: float) -> _End:
    target = Target(guess, best, -central_sigmas(cl), calculator.precision or PRECISION, depth_error=DEPTH_ERROR)
    bounds = (min(best, far), max(best, far))
    own = calculator.using(calculator.method)
    own.counts = {}  # the toys of the other end are not to count against this one's budget
    first_keys = [_key_within(best + share * (guess - best), best, far) for share in FIRST_POINTS]
    own.draw(dict.fromkeys(first_keys, own.toys or own.first_toys))
    found, precise = locate(own, KIND, partial(_height, cl), [target], relative=False, bounds=bounds)
    end = _confirmed(own, cl, _End(found.values.item(), found.errors.item(), precise), best, far)
    calculator.counts |= own.counts
    calculator.failed |= own.failed
    return end


def _confirmed(calculator: Calculator, cl: float, end: _End, best: float, far: float) -> _End:
    """With few events the p-value has jumps, which a line through points misses. The end is then bracketed."""

    def sigmas_beyond(value: float, expected_sign: float = 0.0, lots: Sequence[int] = TOYS_TO_CONFIRM) -> float:
        """How significantly the value is rejected, with more toys while that is in doubt and not as expected."""
        key = _key_within(value, best, far)
        for toys in [calculator.toys] if calculator.toys else lots:
            calculator.draw({key: toys})
            (height,), (error,) = calculator.measure(key, partial(_height, cl))
            sigmas = float(height / max(error, 1e-6) if math.isfinite(height) else height)
            if abs(sigmas) > SURELY or sigmas * expected_sign > 1:
                break
        return sigmas

    def last_accepted(inner: float, outer: float) -> _End:
        position = _last_accepted(lambda value: sigmas_beyond(value) < 0, inner, outer, TOY_GRID, TOY_HALVINGS)
        return _End(position, max(min(end.error, abs(goal)), abs(outer - inner) / TOY_GRID / 2**TOY_HALVINGS))

    if end.position in (best, far) or not math.isfinite(end.error):
        return end
    goal = 0.5 * (calculator.precision or PRECISION) * (end.position - best)
    for distance, lots in TESTS_OF_END:
        inner, outer = end.position - distance * goal, end.position + distance * goal
        if abs(outer - best) < abs(far - best) and sigmas_beyond(outer, +1, lots) < -SURELY:
            return last_accepted(outer, far)
        if sigmas_beyond(inner, -1, lots) > SURELY:
            return last_accepted(best, inner)
    return end


def _may_jump(hypotheses: Hypotheses) -> bool:
    """Whether single events may matter. That is known only of a signal strength."""
    return hypotheses.poi not in hypotheses.problem.pois or evidence_of(hypotheses).events < ENOUGH_EVENTS


def _end(calculator: Calculator, cl: float, best: float, guess: float, far: float) -> _End:
    """The end between the best fit and `far`. `guess` is that of the profile interval."""
    if guess == best:  # at a bound
        return _End(best)
    if calculator.method == "exact":
        return _exact_end(calculator, cl, best, far)
    return _end_from_toys(calculator, cl, best, guess, far)


@checks_options
def feldman_cousins(
    workspace: ProblemSource, name: str | None = None, *, cl: float = ONE_SIGMA, **options: Unpack[TestOptions]
) -> Interval:
    """Find a Feldman-Cousins interval, which covers at any count and next to a bound.

    Where the data show no signal, the interval starts at zero and so is an upper limit. A parameter of interest lies
    in [0, inf), and any other parameter within its bounds. The remaining parameters are profiled, and toys are drawn at
    their fitted values, so with such parameters the coverage is approximate.

    Args:
        workspace: the model with all its data. An envelope or a fit is accepted too.
        name: the parameter. By default it is the parameter of interest.
        cl: the confidence level. The default is one sigma, 68.27%.
        poi: another way to give `name`.
        method: `"exact"`, `"toys"` or `"auto"` (the default), which is exact where it can be.
        statistic: only `"profile"`, the default, is accepted.
        toys: the number of toys at each value tested, where toys are used.
        precision: in place of `toys`, what twice the Monte Carlo error of an end should come down to, as a share of its
            distance from the best fit. The default is 0.04.
        rng: a seed or a numpy generator for the toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[0], signal=[1], background=[0.5])
        >>> result = hepfit.feldman_cousins(ws, cl=0.9)
        >>> round(result.lower, 2), round(result.upper, 2)
        (0.0, 1.94)
    """
    if name:
        options["poi"] = name
    calculator = Calculator(workspace, **options)
    if calculator.method == "asymptotic" or calculator.statistic == "simple":
        raise HepfitError("Feldman-Cousins intervals use the profile statistic, exactly or with toys; see `interval`")
    poi, problem = calculator.hypotheses.poi, calculator.hypotheses.problem
    calculator.hypotheses = Hypotheses(workspace, poi, own_bounds=poi not in problem.pois)
    return unified_interval(calculator, cl).announced()


def unified_interval(calculator: Calculator, cl: float) -> Interval:
    """Within the bounds of the calculator's hypotheses, and without issuing its warnings."""
    poi, problem = calculator.hypotheses.poi, calculator.hypotheses.problem
    if not problem.is_complete:
        raise HepfitError("there is no observed interval: the workspace is blinded or has no data")

    profile = calculator.hypotheses.observed
    rough = interval_of(profile, cl)
    lowest, highest = (end.position for end in profile.ends(central_sigmas(cl) + MARGIN))
    if not math.isfinite(highest - lowest):
        raise HepfitError(f"the data do not limit {poi!r}; give it bounds")
    calculator = calculator.decided(
        lambda: "this model has no exact distribution", lambda: Key(KIND, highest), EXACT_POINTS
    )
    calculator.first_toys = FIRST_TOYS
    if calculator.method == "toys" and _may_jump(calculator.hypotheses):
        calculator.focus = None  # plain toys show jumps more surely than ranked ones
    calculator.focus = calculator.focus and DATA_ALONE
    calculator.announce(USUAL_TOYS, Key(KIND, rough.upper))
    lower = _end(calculator, cl, rough.value, rough.lower, lowest)
    upper = _end(calculator, cl, rough.value, rough.upper, highest)

    fields = shared_fields(calculator, precise=lower.precise and upper.precise)
    sampling = None
    if fields["toys"]:
        sampling = {
            "lower_error": lower.error,
            "upper_error": upper.error,
            "toys": fields["toys"],
            "failed_toys": fields["failed_toys"],
            "seed": fields["seed"],
        }
    return replace(
        rough,
        lower=lower.position,
        upper=upper.position,
        lower_at_bound=bool(lower.position == profile.bounds.lower[profile.index]),
        upper_at_bound=bool(upper.position == profile.bounds.upper[profile.index]),
        method=f"Feldman-Cousins, {calculator.method}",
        sampling=sampling,
        _gaps=(),
        warnings=fields["warnings"],
    )
