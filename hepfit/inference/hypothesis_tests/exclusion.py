"""CLs for one signal strength."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.hypothesis_tests.calculators import asymptotic, choice
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Tails, TestOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.normal import BANDS, log_tail
from hepfit.likelihood.problem import ProblemSource
from hepfit.model.histogram import finite
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Observed, Table, number

POOR_BACKGROUND = 1e-3
PRECISION = 0.07
"""The relative precision of CLs that moves a limit by about 2%."""
BAND_GOALS = (5, 5, 1, 5, 5)
"""The outer bands are aimed at five times less precisely than the median and the data."""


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

    def _table(self) -> Table:
        rows = [["expected CLs", describe_bands(self.expected, self.expected_errors)]]
        if self.has("cls"):
            parts = f"CLs+b {measured(self.cl_sb, self.cl_sb_error)}, CLb {measured(self.cl_b, self.cl_b_error)}"
            rows.insert(0, ["CLs", f"{measured(self.cls, self.cls_error)}  ({parts})"])
        if other := self.asymptotic:
            observed = f"CLs {number(other.cls, 3)}, " if other.has("cls") else ""
            rows.append(["asymptotic", f"{observed}expected {number(other.expected[2], 3)}"])
        return Table(f"Test of {self.poi} = {self.value:g}", rows)


def describe_bands(values: tuple[float, ...], errors: tuple[float, ...]) -> str:
    low2, low1, _, high1, high2 = (number(value, 3) for value in values)
    return f"{measured(values[2], errors[2])}  (68%: {low1} to {high1}; 95%: {low2} to {high2})"


def log_cls(tails: Tails, observed: float | None) -> list[float]:
    """ln CLs of the five bands; then, with data, their ln CLs, ln CLs+b and ln CLb."""
    thresholds = [tails.quantile(BACKGROUND, math.exp(log_tail(-band)), above=True) for band in BANDS]
    pairs = [
        [tails.log_tail(hypothesis, x, above=True) for hypothesis in (SIGNAL, BACKGROUND)]
        for x in (*thresholds, observed)
        if x is not None
    ]
    ratios = [min(log_sb - log_b, 0.0) if log_b > -math.inf else 0.0 for log_sb, log_b in pairs]
    return ratios + pairs[-1] * (observed is not None)


def log_cls_at(calculator: Calculator, value: float) -> list[float]:
    """The same list, by a method without toys."""
    hypotheses = calculator.hypotheses
    if calculator.method != "asymptotic" or calculator.statistic != "profile":
        return list(calculator.measure(("exclusion", value), log_cls).values.tolist()) if value else [0.0] * 8
    values = asymptotic.expected_log_cls(hypotheses, value)
    if hypotheses.has_observed:
        log_sb, log_b = asymptotic.observed_tails(hypotheses, value)
        values += [log_sb - log_b, log_sb, log_b]
    return values


def deficit_warnings(calculator: Calculator, value: float) -> tuple[str, ...]:
    hypotheses = calculator.hypotheses
    log_cl_b = asymptotic.observed_tails(hypotheses, value)[1] if hypotheses.has_observed else 0.0
    if log_cl_b > math.log(POOR_BACKGROUND):
        return ()
    return (
        f"the background fits badly: the data lie far below it (log10 CLb is about {log_cl_b / math.log(10):.1f}); "
        "check the background model before quoting this",
    )


def _exclusion(value: float, calculator: Calculator) -> Exclusion:
    precise, errors = True, np.zeros(8)
    if calculator.method == "toys" and value:
        # Far beyond any threshold of interest, a factor on CLs matters less.
        rough = np.array(log_cls_at(calculator.using("asymptotic"), value))
        goals = np.array([*BAND_GOALS, 1, math.inf, math.inf])[: len(rough)] * (calculator.precision or PRECISION)
        calculator.announce(calculator.toys or 4000)
        (logs, errors), precise = calculator.refined(("exclusion", value), log_cls, goals * np.maximum(-rough / 4, 1))
    else:
        logs = np.array(log_cls_at(calculator, value))
    values = np.exp(logs).tolist()
    spreads = [value * error if value else 0.0 for value, error in zip(values, errors.tolist(), strict=False)]
    observed: dict[str, Any] = {
        name + suffix: numbers[i] if calculator.hypotheses.has_observed else NO_DATA
        for i, name in enumerate(("cls", "cl_sb", "cl_b"), start=5)
        for suffix, numbers in (("", values), ("_error", spreads))
    }
    return Exclusion(
        value=value,
        **observed,
        expected=tuple(values[:5]),
        expected_errors=tuple(spreads[:5]),
        asymptotic=None if calculator.method == "asymptotic" else _exclusion(value, calculator.using("asymptotic")),
        **shared_fields(calculator, partial(_exclusion, value), *deficit_warnings(calculator, value), precise=precise),
    )


def checked_strength(value: float) -> float:
    if finite(value, "the signal strength to test") < 0:
        raise HepfitError(f"the signal strength to test cannot be negative, as {value:g} is")
    return float(value)


@checks_options
def exclusion(workspace: ProblemSource, value: float = 1.0, **options: Unpack[TestOptions]) -> Exclusion:
    """CLs for one signal strength, for the data and for background-only experiments.

    Options: `method`, `statistic`, `poi`; `toys` or `precision` (relative, 0.07), `rng`; `executor`,
    `checkpoint`, `progress`. By default the asymptotic formulae are used only where they hold.
    """
    return exclusion_of(Calculator(workspace, **options), checked_strength(value)).announced()


def exclusion_of(calculator: Calculator, value: float) -> Exclusion:
    calculator = calculator.decided(
        partial(choice.doubt, calculator.hypotheses, limit=True), lambda: ("exclusion", value), 1
    )
    return _exclusion(value, calculator)
