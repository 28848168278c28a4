"""CLs and upper limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference import asymptotic
from hepfit.inference.hypotheses import Hypotheses
from hepfit.inference.normal import checked_cl
from hepfit.model.histogram import finite
from hepfit.results import NO_DATA, Array, Observed, Result, Table, number

POOR_BACKGROUND = 1e-3


def _bands(values: tuple[float, ...]) -> str:
    low2, low1, median, high1, high2 = (number(value, 3) for value in values)
    return f"{median}  (68%: {low1} to {high1}; 95%: {low2} to {high2})"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Exclusion(Result):
    """The test of one signal strength. It is excluded at 95% where `cls` is below 0.05."""

    poi: str
    value: float
    method: str
    cls: Observed[float] = Observed()
    cl_sb: Observed[float] = Observed()
    cl_b: Observed[float] = Observed()
    expected: tuple[float, ...]
    """CLs of background-only experiments, from -2 to +2 sigma."""

    @property
    def observed(self) -> float:
        return self.cls

    def _table(self) -> Table:
        rows = [["expected CLs", _bands(self.expected)]]
        if self.has("cls"):
            rows.insert(
                0,
                [
                    "CLs",
                    f"{number(self.cls, 3)}  (CLs+b {number(self.cl_sb, 3)}, CLb {number(self.cl_b, 3)})",
                ],
            )
        return Table(f"Test of {self.poi} = {self.value:g} ({self.method})", rows)


class Curve(NamedTuple):
    """CLs against the signal strength."""

    values: Array
    observed: Array | None
    expected: Array
    """A line for each value, from -2 to +2 sigma."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class UpperLimit(Result):
    """The signal strength at which CLs falls to 1 - cl."""

    poi: str
    cl: float
    method: str
    observed: Observed[float] = Observed()
    expected: tuple[float, ...]
    """The limits of background-only experiments, from -2 to +2 sigma."""
    _curve: Callable[[], Curve]

    @cached_property
    def curve(self) -> Curve:
        return self._curve()

    def _table(self) -> Table:
        rows = [["observed", number(self.observed, 3)]] if self.has() else []
        rows.append(["expected", _bands(self.expected)])
        return Table(f"{100 * self.cl:g}% CLs upper limit on {self.poi} ({self.method})", rows)


def _deficit_warnings(log_cl_b: float) -> tuple[str, ...]:
    if log_cl_b > math.log(POOR_BACKGROUND):
        return ()
    return (
        f"the background fits badly: the data lie far below it (log10 CLb = {log_cl_b / math.log(10):.1f}); "
        "check the background model before quoting this",
    )


def _exclusion(hypotheses: Hypotheses, value: float) -> Exclusion:
    tails = asymptotic.observed_tails(hypotheses, value) if hypotheses.has_observed else None
    return Exclusion(
        poi=hypotheses.poi,
        value=value,
        method="asymptotic",
        cls=math.exp(tails[0] - tails[1]) if tails else NO_DATA,
        cl_sb=math.exp(tails[0]) if tails else NO_DATA,
        cl_b=math.exp(tails[1]) if tails else NO_DATA,
        expected=tuple(map(math.exp, asymptotic.expected_log_cls(hypotheses, value))),
        warnings=_deficit_warnings(tails[1]) if tails else (),
    )


def exclusion(workspace: Any, value: float = 1.0, *, poi: str | None = None, method: str = "auto") -> Exclusion:
    """CLs for one signal strength, from q-tilde."""
    choose("method", method, ("auto", "asymptotic"))
    if finite(value, "the signal strength to test") < 0:
        raise HepfitError(f"the signal strength to test cannot be negative, as {value:g} is")
    return _exclusion(Hypotheses(workspace, poi), float(value)).announced()


def _curve(hypotheses: Hypotheses, reach: float) -> Curve:
    values = np.linspace(0, 1.15 * reach, 41)
    tests = [_exclusion(hypotheses, value) for value in values.tolist()]
    observed = np.array([test.cls for test in tests]) if hypotheses.has_observed else None
    return Curve(values, observed, np.array([test.expected for test in tests]))


def upper_limit(workspace: Any, cl: float = 0.95, *, poi: str | None = None, method: str = "auto") -> UpperLimit:
    """The CLs upper limit on the signal strength, with its expected bands. It finds its own range."""
    choose("method", method, ("auto", "asymptotic"))
    hypotheses = Hypotheses(workspace, poi)
    expected = asymptotic.expected_limits(hypotheses, checked_cl(cl))
    observed = asymptotic.observed_limit(hypotheses, cl, expected[2]) if hypotheses.has_observed else None
    return UpperLimit(
        poi=hypotheses.poi,
        cl=cl,
        method="asymptotic",
        observed=NO_DATA if observed is None else observed,
        expected=tuple(expected),
        warnings=() if observed is None else _exclusion(hypotheses, observed).warnings,
        _curve=partial(_curve, hypotheses, max(expected[-1], observed or 0.0)),
    ).announced()
