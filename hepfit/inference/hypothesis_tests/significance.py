"""The significance of an excess."""

import math
from dataclasses import dataclass
from typing import Unpack

from hepfit.errors import FitError, HepfitError
from hepfit.inference.hypothesis_tests.calculators import choice
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Tails, TestOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL
from hepfit.inference.hypothesis_tests.hypotheses import q0
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.normal import log_tail, sigmas
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Observed, Table, number

PRECISION = 0.05
BEYOND_TOYS = 5.0
KEY = ("discovery", 1.0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Significance(Tested):
    """How unlikely the data, and the median experiment with a signal, are under the background alone."""

    observed: Observed[float | None] = Observed()
    """In sigma; `None` where the p-value is 1."""
    observed_error: Observed[float] = Observed()
    expected: float | None
    expected_error: float
    p_value: Observed[float] = Observed()
    p_value_error: Observed[float] = Observed()
    log10_p_value: Observed[float] = Observed()
    asymptotic: "Significance | None"
    """What the asymptotic formulae give, where another method was used."""

    def _table(self) -> Table:
        rows = [["expected", f"{measured(self.expected, self.expected_error)} sigma"]]
        if self.has():
            p = number(self.p_value, 2) if self.p_value > 1e-300 else f"10^{self.log10_p_value:.1f}"
            rows.insert(0, ["observed", f"{measured(self.observed, self.observed_error)} sigma (p = {p})"])
        if other := self.asymptotic:
            observed = f"observed {number(other.observed, 3)}, " if other.has() else ""
            rows.append(["asymptotic", f"{observed}expected {number(other.expected, 3)}"])
        return Table("Significance", rows)


def _significance(calculator: Calculator) -> Significance:
    hypotheses, profiled = calculator.hypotheses, calculator.statistic == "profile"
    asymptotic = None if calculator.method == "asymptotic" else _significance(calculator.using("asymptotic"))
    if hypotheses.has_observed and q0(hypotheses.observed) == math.inf:
        raise FitError(f"the background alone cannot give these data: {hypotheses.observed.at(0.0).failure}")

    def significances(tails: Tails, observed: float | None) -> list[float]:
        median = tails.quantile(SIGNAL, 0.5, above=False)
        values = [sigmas(tails.log_tail(BACKGROUND, x, above=False)) for x in (median, observed) if x is not None]
        return [max(z, 0.0) if profiled else z if z > -7.5 else -math.inf for z in values]

    if profiled and not asymptotic:
        profiles = [hypotheses.asimov(1.0), *[hypotheses.observed] * hypotheses.has_observed]
        values, errors, precise = [math.sqrt(q0(profile)) for profile in profiles], [0.0, 0.0], True
    else:
        goal = calculator.precision or PRECISION
        beyond = bool(asymptotic and profiled and calculator.reason and (asymptotic.expected or 0) > BEYOND_TOYS)
        beyond &= calculator.method == "toys"
        calculator.announce(calculator.toys or 5000)
        result, precise = calculator.refined(
            KEY, significances, [math.inf if beyond else goal, goal][: 1 + hypotheses.has_observed]
        )
        values, errors = result.values.tolist(), result.errors.tolist()
        if beyond and asymptotic and asymptotic.expected:
            values[0], errors[0] = asymptotic.expected, 0.0
            calculator.reason = (
                f"{(calculator.reason or '').partition(';')[0]}; the expected value, above 5 sigma, is asymptotic"
            )

    z, error = values[-1], errors[-1]
    observed = {
        "observed": None if z == -math.inf else z,
        "observed_error": error,
        "p_value": math.exp(log_tail(z)),
        "p_value_error": error * math.exp(-z * z / 2) / math.sqrt(2 * math.pi),
        "log10_p_value": log_tail(z) / math.log(10),
    }
    return Significance(
        **(observed if hypotheses.has_observed else dict.fromkeys(observed, NO_DATA)),
        expected=None if values[0] == -math.inf else values[0],
        expected_error=errors[0],
        asymptotic=asymptotic,
        **shared_fields(calculator, _significance, precise=precise),
    )


@checks_options
def significance(workspace: ProblemSource, **options: Unpack[TestOptions]) -> Significance:
    """The observed significance, and the median one for a signal strength of 1.

    Options: `method`, `statistic`, `poi`; `toys` or `precision` (in sigma, 0.05), `rng`; `executor`,
    `checkpoint`, `progress`. By default the asymptotic formulae are used only where they hold, and above
    5 sigma where there is no exact method.
    """
    return significance_of(Calculator(workspace, **options)).announced()


def significance_of(calculator: Calculator) -> Significance:
    def doubt() -> str | None:
        try:
            return choice.doubt(calculator.hypotheses, limit=False)
        except FitError:
            raise
        except HepfitError:  # no signal is visible at any strength, so every method gives 0 sigma
            return None

    calculator = calculator.decided(doubt, lambda: KEY, 1)
    if calculator.method == "toys" and calculator.reason:
        asymptotic = calculator.using("asymptotic")
        asymptotic.reason = (
            f"above 5 sigma, with no exact method, this is the asymptotic value, though {calculator.reason}"
        )
        result = _significance(asymptotic)
        if ((result.observed if result.has() else result.expected) or 0) > BEYOND_TOYS:
            return result
    return _significance(calculator)
