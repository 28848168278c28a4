"""Feldman-Cousins intervals: a Neyman construction, ordered by the profile-likelihood ratio."""

import math
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Tails, TestOptions
from hepfit.inference.hypothesis_tests.calculators.locating import Target, locate
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.hypothesis_tests.tested import shared_fields
from hepfit.inference.normal import ONE_SIGMA, central_sigmas, excess_sigmas
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options

PRECISION = 0.04
GRID = 60
KIND = "two_sided"


def _height(cl: float, tails: Tails, observed: float | None) -> list[float]:
    return [excess_sigmas(tails.log_tail(0, observed or 0.0, above=True), cl)]


def _outermost(calculator: Calculator, cl: float, centre: float, far: float) -> float:
    """The last value that is accepted on the way to `far`. With counts, acceptance can have gaps."""

    def accepted(value: float) -> bool:
        return bool(calculator.measure((KIND, value), partial(_height, cl)).values[0] < 0)

    grid = np.linspace(far, centre, GRID).tolist()
    first = next((i for i, value in enumerate(grid[:-1]) if accepted(value)), GRID - 1)
    inner, outer = grid[first], grid[max(first - 1, 0)]
    for _ in range(10 if first else 0):
        middle = 0.5 * (inner + outer)
        inner, outer = (middle, outer) if accepted(middle) else (inner, middle)
    return float(inner)


@checks_options
def feldman_cousins(
    workspace: ProblemSource, name: str | None = None, *, cl: float = ONE_SIGMA, **options: Unpack[TestOptions]
) -> Interval:
    """An interval that covers at any count and next to a bound, where it turns into a limit by itself.

    A parameter of interest lies in [0, inf), and any other within its bounds. The rest are profiled, and toys
    are drawn at their fitted values. The method is exact where it can be, and else toys: `toys` at each
    point, or a `precision` (0.04 of each end's distance from the best fit).
    """
    calculator = Calculator(workspace, **(options | {"poi": name or options.get("poi")}))
    if calculator.method == "asymptotic" or calculator.statistic == "simple":
        raise HepfitError("Feldman-Cousins intervals use the profile statistic, exactly or with toys; see `interval`")
    poi, problem = calculator.hypotheses.poi, calculator.hypotheses.problem
    calculator.hypotheses = Hypotheses(workspace, poi, own_bounds=poi not in problem.pois)
    if not problem.is_complete:
        raise HepfitError("there is no observed interval: the workspace is blinded or has no data")
    profile = calculator.hypotheses.observed
    near, far = interval_of(profile, cl), [end.position for end in profile.ends(central_sigmas(cl) + 1.5)]
    if not math.isfinite(far[1] - far[0]):
        raise HepfitError(f"the data do not limit {poi!r}; give it bounds")
    calculator = calculator.decided(lambda: "this model has no exact distribution", lambda: (KIND, far[1]), 30)
    ends, errors, precise = [near.value, near.value], [0.0, 0.0], True
    for side, guess in enumerate((near.lower, near.upper)):
        if guess != near.value and calculator.method == "exact":
            ends[side] = _outermost(calculator, cl, near.value, far[side])
        elif guess != near.value:
            calculator.announce(40_000)
            target = Target(guess, near.value, -central_sigmas(cl), calculator.precision or PRECISION)
            bounds = (min(near.value, far[side]), max(near.value, far[side]))
            found, met = locate(calculator, KIND, partial(_height, cl), [target], relative=False, bounds=bounds)
            ends[side], errors[side], precise = float(found.values[0]), float(found.errors[0]), precise and met
    fields = shared_fields(calculator, lambda _: None, precise=precise)
    return replace(
        near,
        lower=ends[0],
        upper=ends[1],
        lower_at_bound=bool(ends[0] == profile.bounds.lower[profile.index]),
        upper_at_bound=bool(ends[1] == profile.bounds.upper[profile.index]),
        method=f"Feldman-Cousins, {calculator.method}",
        sampling={"lower_error": errors[0], "upper_error": errors[1]}
        | {k: fields[k] for k in ("toys", "failed_toys", "seed")}
        if fields["toys"]
        else None,
        warnings=fields["warnings"],
    ).announced()
