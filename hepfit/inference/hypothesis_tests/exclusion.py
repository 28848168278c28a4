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
    """The test of one signal strength. It is excluded at 95% where `cls` is below 0.05."""

    value: float
    cls: Observed[float] = Observed()
    cls_error: Observed[float] = Observed()
    cl_sb: Observed[float] = Observed()
    cl_sb_error: Observed[float] = Observed()
    cl_b: Observed[float] = Observed()
    cl_b_error: Observed[float] = Observed()
    expected: tuple[float, ...]
    """CLs of background-only experiments, from -2 to +2 sigma."""
    expected_errors: tuple[float, ...]
    asymptotic: "Exclusion | None"
    """What the asymptotic formulae give, where another method was used."""

    @property
    def observed(self) -> float:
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
    """CLs for one signal strength, by default the nominal one, for the data and for background-only experiments.

    Options: `method`, `statistic`, `poi`; `toys` or `precision` (relative, 0.07), `rng`; `executor`,
    `checkpoint`, `progress`. By default the asymptotic formulae are used only where they hold.
    """
    return exclusion_of(Calculator(workspace, **options), value).announced()


def exclusion_of(calculator: Calculator, given: float | None) -> Exclusion:
    value = calculator.strength_of(given)
    doubt = partial(choice.doubt, calculator.hypotheses, limit=True)
    calculator = calculator.decided(doubt, lambda: Key("exclusion", value), point_count=1)
    return _exclusion(value, calculator.with_lopsided(limit=True))
