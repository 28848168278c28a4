"""The significance of an excess."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Unpack

from hepfit.errors import FitError, HepfitError
from hepfit.inference.hypothesis_tests.calculators import choice
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.exact import MOST_OUTCOMES, likely_data
from hepfit.inference.hypothesis_tests.calculators.experiments import MEDIAN_SIGNAL, background_has_vanished
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL, Tails
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses, q0
from hepfit.inference.hypothesis_tests.tested import LOWEST_SIGMAS, Tested, measured, shared_fields
from hepfit.inference.hypothesis_tests.weaker import WEAKER_COST, weaker_significance
from hepfit.inference.normal import log_tail, sigmas
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import Observed, Table, number, phrase
from hepfit.results.rounding import p_value_cell

PRECISION = 0.05
USUAL_TOYS = 1000
"""About what that precision takes."""
BEYOND_TOYS = 5.0
"""Above this many sigma, "auto" takes the asymptotic value in place of toys."""
BEYOND_ANY_TOYS = 100.0
"""Above this many, an expected significance is never taken from toys."""
KEY = Key("discovery", 1.0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Significance(Tested):
    """The result of `significance`: how unlikely the data would be if there were only background."""

    observed: Observed[float | None] = Observed()
    """The significance of the data, in sigma. It is `None` where the p-value is 1."""
    observed_error: Observed[float] = Observed()
    """The Monte Carlo error of `observed`, or 0 without toys."""
    expected: float | None
    """The significance expected with the nominal signal, in sigma. It is `None` where its p-value is 1."""
    expected_error: float
    """The Monte Carlo error of `expected`, or 0 without toys."""
    p_value: Observed[float] = Observed()
    """The probability that the background alone gives data at least as signal-like as those observed."""
    p_value_error: Observed[float] = Observed()
    """The Monte Carlo error of `p_value`, or 0 without toys."""
    log10_p_value: Observed[float] = Observed()
    """The base-10 logarithm of the p-value, which stays finite where `p_value` is too small for a float."""
    asymptotic: "Significance | None"
    """What the asymptotic formulae give, or `None` if this result is itself asymptotic."""
    _expects_asimov: bool
    """Whether the mean data stand in for the median experiment."""

    def _table(self) -> Table:
        rows = []
        if self.has():
            p = p_value_cell(self.p_value, self.log10_p_value)
            if self.statistic == "profile" and self.observed == 0:
                p = phrase("{}, the most that q0 gives", p)
            rows.append(["observed", phrase("{} sigma (p = {p})", measured(self.observed, self.observed_error), p=p)])
        basis = ", ".join(["Asimov" if self._expects_asimov else "median", *self._basis()])
        rows.append(
            ["expected", phrase("{} sigma ({basis})", measured(self.expected, self.expected_error), basis=basis)]
        )
        if self.asymptotic:
            text = phrase("expected {expected}", expected=number(self.asymptotic.expected, 3))
            if self.has():
                text = phrase("observed {observed}, {}", text, observed=number(self.asymptotic.observed, 3))
            rows.append(["asymptotic", text])
        return Table("Significance", rows)


class _Sigmas(NamedTuple):
    """A significance, which is -inf where the p-value is 1, and its Monte Carlo error."""

    value: float
    error: float = 0.0

    @property
    def reported(self) -> float | None:
        return None if self.value == -math.inf else self.value


class _Significances(NamedTuple):
    expected: _Sigmas
    observed: _Sigmas | None
    precise: bool = True


def _by_profile_formulae(hypotheses: Hypotheses) -> _Significances:
    expected = _Sigmas(math.sqrt(q0(hypotheses.asimov(1.0))))
    if not hypotheses.has_observed:
        return _Significances(expected, None)
    return _Significances(expected, _Sigmas(math.sqrt(q0(hypotheses.observed))))


def _median_and_observed(statistic: str, tails: Tails, observed: float | None) -> list[float]:
    """The significance of the median experiment with a signal, and then that of the data if there are any."""

    def significance_at(value: float) -> float:
        z = sigmas(tails.log_tail(BACKGROUND, value, above=False))
        if statistic == "profile":
            return max(z, 0.0)
        return z if z > LOWEST_SIGMAS else -math.inf

    median = significance_at(tails.quantile(SIGNAL, 0.5, above=False))
    if observed is None:
        return [median]
    return [median, significance_at(observed)]


def _from_distributions(calculator: Calculator, key: Key) -> _Significances:
    goal = calculator.precision or PRECISION
    goals = [goal if key == KEY else math.inf]
    if calculator.hypotheses.has_observed:
        goals.append(goal)
    calculator.announce(calculator.toys or USUAL_TOYS, key)
    found, precise = calculator.refined(key, partial(_median_and_observed, calculator.statistic), goals)
    each = [_Sigmas(float(value), float(error)) for value, error in zip(found.values, found.errors, strict=True)]
    if not calculator.hypotheses.has_observed:
        (expected,) = each
        return _Significances(expected, None, precise)
    expected, observed = each
    return _Significances(expected, observed, precise)


def _tests_asimov_data(calculator: Calculator) -> bool:
    """Whether the expected significance is that of Asimov data, since the median of toys would mislead."""
    if calculator.statistic == "simple":
        return False
    return bool(calculator.lopsided) or background_has_vanished(calculator.hypotheses)


def _with_asimov_test(calculator: Calculator) -> _Significances:
    hypotheses = calculator.hypotheses
    by_formulae = _by_profile_formulae(hypotheses)
    goal = calculator.precision or PRECISION
    calculator.announce(WEAKER_COST * (calculator.toys or USUAL_TOYS), KEY)
    claim = weaker_significance(calculator.expecting(MEDIAN_SIGNAL), KEY, by_formulae.expected.value, goal)
    expected = _Sigmas(claim.value, claim.error)
    if by_formulae.observed is None:
        return _Significances(expected, None, claim.precise)
    at_most = by_formulae.observed.value if calculator.lopsided else math.inf
    observed = weaker_significance(calculator, KEY, at_most, goal)
    return _Significances(expected, _Sigmas(observed.value, observed.error), claim.precise and observed.precise)


def _without_expected_test(calculator: Calculator, key: Key) -> _Significances:
    """With the expected significance of the formulae."""
    by_formulae = _by_profile_formulae(calculator.hypotheses)
    if by_formulae.observed is None:
        return by_formulae
    if not calculator.lopsided:
        return _from_distributions(calculator, key)._replace(expected=by_formulae.expected)
    claim = weaker_significance(calculator, key, by_formulae.observed.value, calculator.precision or PRECISION)
    return _Significances(by_formulae.expected, _Sigmas(claim.value, claim.error), claim.precise)


def _significance(key: Key, calculator: Calculator) -> Significance:
    """With another key than the nominal signal's, only the data are tested."""
    hypotheses = calculator.hypotheses
    if hypotheses.has_observed and q0(hypotheses.observed) == math.inf:
        raise FitError(f"the background alone cannot give these data: {hypotheses.observed.at(0.0).failure}")
    by_formulae = None
    if calculator.method != "asymptotic":
        by_formulae = _significance(KEY, calculator.using("asymptotic"))

    expects_asimov = calculator.method == "asymptotic"
    if calculator.uses_profile_formulae:
        found = _by_profile_formulae(hypotheses)
    elif key != KEY:
        found = _without_expected_test(calculator, key)
        expects_asimov = True
    elif _tests_asimov_data(calculator):
        found = _with_asimov_test(calculator)
        expects_asimov = True
    else:
        found = _from_distributions(calculator, key)

    if calculator.parameter.signal == calculator.parameter.background:
        found = found._replace(expected=_Sigmas(0.0))
    fields = shared_fields(calculator, precise=found.precise)
    if key != KEY:
        reasons = [calculator.reason, "the expected value, above 5 sigma, is asymptotic"]
        fields["reason"] = "; ".join(filter(None, reasons))
    result = Significance(
        expected=found.expected.reported,
        expected_error=found.expected.error,
        asymptotic=by_formulae,
        _expects_asimov=expects_asimov,
        _compute=partial(_significance, key),
        **fields,
    )
    if found.observed is None:
        return result
    z, error = found.observed
    return replace(
        result,
        observed=found.observed.reported,
        observed_error=error,
        p_value=math.exp(log_tail(z)),
        p_value_error=error * math.exp(-z * z / 2) / math.sqrt(2 * math.pi),
        log10_p_value=log_tail(z) / math.log(10),
    )


@checks_options
def significance(workspace: ProblemSource, **options: Unpack[TestOptions]) -> Significance:
    """Find the significance of an excess in the data, and the one expected with the nominal signal.

    The significance is the p-value of the background-only hypothesis, expressed in standard deviations of a Gaussian.
    With the default statistic a deficit gives 0 sigma. A blinded workspace, or one without data, gives only the
    expected significance.

    Args:
        workspace: the model, with or without data. An envelope or a fit is accepted too.
        poi: the parameter to test. By default it is the workspace's parameter of interest.
        method: `"asymptotic"`, `"exact"`, `"toys"` or `"auto"` (the default). That uses the asymptotic formulae where
            they hold, and above 5 sigma where there is no exact method.
        statistic: `"profile"` (the default) for q0, or `"simple"`, which does not fit the other parameters again.
        toys: the number of toys for each hypothesis, where toys are used.
        precision: in place of `toys`, what twice the Monte Carlo error should come down to. The default is 0.05 sigma.
        rng: a seed or a numpy generator for the toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[20], background=[100])
        >>> result = hepfit.significance(ws, method="asymptotic")
        >>> round(result.observed, 2), round(result.expected, 2)
        (2.87, 1.94)
    """
    return significance_of(Calculator(workspace, **options)).announced()


def _is_signal_too_large(calculator: Calculator) -> bool:
    """Whether the distribution under the nominal signal is beyond this method."""
    if calculator.method == "asymptotic" or calculator.statistic == "simple":
        return False
    hypotheses = calculator.hypotheses
    expected = math.sqrt(q0(hypotheses.asimov(1.0)))
    if not BEYOND_TOYS < expected < math.inf:
        return False
    if calculator.method == "exact":
        return likely_data(hypotheses.problem, calculator.point(KEY), MOST_OUTCOMES) is None
    return expected > BEYOND_ANY_TOYS or (calculator.chose_toys and not calculator.lopsided)


def significance_of(asked: Calculator) -> Significance:
    def doubt() -> str | None:
        try:
            return choice.doubt(asked.hypotheses, limit=False)
        except FitError:
            raise
        except HepfitError:  # no signal is visible at any strength, so every method gives 0 sigma
            return None

    def decided(key: Key) -> Calculator:
        return asked.decided(doubt, lambda: key, point_count=1).with_lopsided(limit=False)

    key, calculator = KEY, decided(KEY)
    if _is_signal_too_large(calculator):  # the data's p-value does not depend on it, so a smaller one will do
        key = Key("discovery", float(f"{calculator.hypotheses.resolution:.2g}"))
        calculator = decided(key)
    elif calculator.method == "exact" and calculator.reason and background_has_vanished(calculator.hypotheses):
        # The expected experiment has that background, and so more outcomes than the data.
        expected = calculator.using("auto").expecting(MEDIAN_SIGNAL)
        calculator = calculator.using(expected.decided(doubt, lambda: KEY, point_count=1).method)
    if calculator.chose_toys and not calculator.lopsided:
        asymptotic = calculator.using("asymptotic")
        asymptotic.reason = (
            f"above 5 sigma, with no exact method, this is the asymptotic value, though {calculator.reason}"
        )
        result = _significance(KEY, asymptotic)
        deciding = result.observed if result.has() else result.expected
        if deciding is not None and deciding > BEYOND_TOYS:
            return result
    return _significance(key, calculator)
