"""CLs for one signal strength."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from hepfit.inference.hypothesis_tests.calculators import choice
from hepfit.inference.hypothesis_tests.calculators.asymptotic import Levels
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import Measured
from hepfit.inference.hypothesis_tests.cls import BAND_GOALS, ClsNumbers, deficit_warnings, flat_log_cls, log_cls_at
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.hypothesis_tests.weaker import WEAKER_COST, Claim, calculators_of_bands, in_order, weaker_levels
from hepfit.inference.normal import MEDIAN
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Observed, Table, number, phrase

PRECISION = 0.07
"""The relative precision of CLs that moves a limit by about 2%."""
USUAL_TOYS = 1200
"""About what that precision takes."""
FAR_LOG_CLS = -4.0
"""Below this ln CLs, far beyond any threshold of interest, the goal is relative to the logarithm."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Exclusion(Tested):
    """The result of `exclusion`: the test of one signal strength, which is excluded at 95% if `cls` is below 0.05."""

    value: float
    """The signal strength that was tested."""
    cls: Observed[float] = Observed()
    """The observed CLs, which is `cl_sb / cl_b`."""
    cls_error: Observed[float] = Observed()
    """The Monte Carlo error of `cls`, or 0 without toys."""
    cl_sb: Observed[float] = Observed()
    """CLs+b: the probability, with the signal, of data at least as background-like as those observed."""
    cl_sb_error: Observed[float] = Observed()
    """The Monte Carlo error of `cl_sb`, or 0 without toys."""
    cl_b: Observed[float] = Observed()
    """CLb: the probability, without the signal, of data at least as background-like as those observed."""
    cl_b_error: Observed[float] = Observed()
    """The Monte Carlo error of `cl_b`, or 0 without toys."""
    expected: tuple[float, ...]
    """The CLs expected without a signal, at -2, -1, 0, +1 and +2 sigma. `expected[2]` is the median."""
    expected_errors: tuple[float, ...]
    """The Monte Carlo error of each of `expected`, or 0 without toys."""
    asymptotic: "Exclusion | None"
    """What the asymptotic formulae give, or `None` if this result is itself asymptotic."""

    @property
    def observed(self) -> float:
        """The same as `cls`, under the name that the other tests use."""
        return self.cls

    def _question(self) -> tuple[object, ...]:
        return (self.value,)

    def _table(self) -> Table:
        rows, calculator = [], self._calculator
        if self.has("cls"):
            parts = {"CLs+b": measured(self.cl_sb, self.cl_sb_error), "CLb": measured(self.cl_b, self.cl_b_error)}
            remark = "CLs+b {CLs+b}, CLb {CLb}"
            strength = calculator.strength_of(self.value)
            if self.statistic == "profile" and calculator.hypotheses.observed.estimate > strength:
                remark += "; q-tilde is 0, as the best fit is higher"
            rows.append(["CLs", phrase("{}  (" + remark + ")", measured(self.cls, self.cls_error), **parts)])
        rows.append(["expected CLs", self._describe_bands(self.expected, self.expected_errors)])
        if self.asymptotic:
            text = phrase("expected {expected}", expected=number(self.asymptotic.expected[MEDIAN], 3))
            if self.has("cls"):
                text = phrase("CLs {CLs}, {}", text, CLs=number(self.asymptotic.cls, 3))
            rows.append(["asymptotic", text])
        return Table(f"Test of {self.poi} = {self.value:g}", rows)


def _goals(calculator: Calculator, value: float) -> ClsNumbers:
    """What twice the errors of the logarithms should come down to. CLs+b and CLb have no goal of their own."""
    rough = log_cls_at(calculator.using("asymptotic"), value)
    precision = calculator.precision or PRECISION

    def goal(factor: float, log_cls: float) -> float:
        return factor * precision * max(log_cls / FAR_LOG_CLS, 1)

    expected = [goal(factor, log_cls) for factor, log_cls in zip(BAND_GOALS, rough.expected, strict=True)]
    if rough.observed is None:
        return ClsNumbers(expected, None)
    return ClsNumbers(expected, Levels(cls=goal(1, rough.observed.cls), cl_sb=math.inf, cl_b=math.inf))


def _from_logarithms(logs: Iterable[float], log_errors: Iterable[float]) -> tuple[ClsNumbers, ClsNumbers]:
    """The values, and their errors."""
    values = []
    errors = []
    for log, log_error in zip(logs, log_errors, strict=True):
        value = math.exp(log)
        values.append(value)
        errors.append(value * log_error if value else 0.0)
    return ClsNumbers.from_flat(values), ClsNumbers.from_flat(errors)


def _weaker_logs(calculator: Calculator, value: float) -> tuple[Measured, bool]:
    """As a flat `ClsNumbers`, and whether they have the precision aimed at."""
    by_formulae = log_cls_at(calculator.using("asymptotic"), value)
    goals = _goals(calculator, value)
    bands = []
    for band, log_cls, goal in zip(calculators_of_bands(calculator), by_formulae.expected, goals.expected, strict=True):
        found, precise = weaker_levels(band, value, Levels(log_cls, cl_sb=0.0, cl_b=0.0), goal)  # only CLs is read
        bands.append(Claim(Levels(*found.values).cls, Levels(*found.errors).cls, precise))
    bands = in_order(bands)
    logs = [band.value for band in bands]
    errors = [band.error for band in bands]
    all_precise = all(band.precise for band in bands)
    if by_formulae.observed and goals.observed:
        found, precise = weaker_levels(calculator, value, by_formulae.observed, goals.observed.cls)
        logs.extend(found.values)
        errors.extend(found.errors)
        all_precise = all_precise and precise
    return Measured(np.array(logs), np.array(errors)), all_precise


def _logs_from_toys(calculator: Calculator, value: float) -> tuple[Measured, bool]:
    toys = calculator.toys or USUAL_TOYS
    if calculator.lopsided:
        calculator.announce(WEAKER_COST * toys, Key("exclusion", value))
        return _weaker_logs(calculator, value)
    goals = _goals(calculator, value)
    calculator.announce(toys, Key("exclusion", value))
    return calculator.refined(Key("exclusion", value), flat_log_cls, goals.flat())


def _exclusion(value: float, calculator: Calculator) -> Exclusion:
    if calculator.method == "toys" and value > 0:
        logs, precise = _logs_from_toys(calculator, value)
        values, errors = _from_logarithms(logs.values, logs.errors)
    else:
        exact_logs = log_cls_at(calculator, value).flat()
        values, errors = _from_logarithms(exact_logs, [0.0] * len(exact_logs))
        precise = True

    by_formulae = None
    if calculator.method != "asymptotic":
        by_formulae = _exclusion(value, calculator.using("asymptotic"))
    missing = Levels(NO_DATA, NO_DATA, NO_DATA)
    observed = values.observed or missing
    observed_errors = errors.observed or missing
    return Exclusion(
        value=calculator.scale.value(value),
        cls=observed.cls,
        cls_error=observed_errors.cls,
        cl_sb=observed.cl_sb,
        cl_sb_error=observed_errors.cl_sb,
        cl_b=observed.cl_b,
        cl_b_error=observed_errors.cl_b,
        expected=tuple(values.expected),
        expected_errors=tuple(errors.expected),
        asymptotic=by_formulae,
        _compute=partial(_exclusion, value),
        **shared_fields(calculator, deficit_warnings(calculator.hypotheses, value), precise=precise),
    )


@checks_options
def exclusion(workspace: ProblemSource, value: float | None = None, **options: Unpack[TestOptions]) -> Exclusion:
    """Test whether the data exclude one signal strength, by the CLs method.

    The signal is excluded at 95% confidence if CLs is below 0.05. The result also has the CLs that experiments without
    a signal would expect. To find the strength at which CLs reaches 0.05, use `upper_limit`.

    Args:
        workspace: the model, with or without data. An envelope or a fit is accepted too.
        value: the signal strength to test. By default it is the nominal one.
        poi: the parameter to test. By default it is the workspace's parameter of interest.
        method: `"asymptotic"`, `"exact"`, `"toys"` or `"auto"` (the default), which uses the asymptotic formulae only
            where they hold.
        statistic: `"profile"` (the default) for q-tilde, or `"simple"`, which does not fit the other parameters again.
        toys: the number of toys for each hypothesis, where toys are used.
        precision: in place of `toys`, what twice the Monte Carlo error should come down to, as a share of CLs. The
            default is 0.07. The four outer expected values get five times that.
        rng: a seed or a numpy generator for the toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[100], signal=[25], background=[100])
        >>> round(hepfit.exclusion(ws, method="asymptotic").cls, 3)
        0.02
    """
    return exclusion_of(Calculator(workspace, **options), value).announced()


def exclusion_of(calculator: Calculator, given: float | None) -> Exclusion:
    value = calculator.strength_of(given)
    doubt = partial(choice.doubt, calculator.hypotheses, limit=True)
    calculator = calculator.decided(doubt, lambda: Key("exclusion", value), point_count=1)
    return _exclusion(value, calculator.with_lopsided(limit=True))
