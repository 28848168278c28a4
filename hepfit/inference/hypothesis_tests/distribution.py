"""The distribution of a test statistic under the background and under a signal."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Tails, TestOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL
from hepfit.inference.hypothesis_tests.exclusion import checked_strength
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.normal import BANDS, log_tail, sigmas
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Table, plain

TOYS = 10_000


@dataclass(frozen=True)
class Experiment:
    """One value of the statistic, and how it sits in the two distributions."""

    statistic: float
    p_value: float
    """1 - CLb: the background's probability of an outcome at least as signal-like."""
    significance: float | None
    cl_sb: float
    cl_b: float
    cls: float
    errors: dict[str, float]
    """The Monte Carlo error of each of these."""

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(asdict(self)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Distribution(Tested):
    value: float
    """The signal strength."""
    test: str
    name: str
    """Of the statistic: "q0", "q_tilde" or "simple"."""
    data: Observed[Experiment] = Observed()
    median_background: Experiment
    median_signal: Experiment
    bands: tuple[float, ...]
    """The statistic's quantiles under the background, from -2 to +2 sigma."""
    _values: Array
    _probabilities: Array

    @property
    def values(self) -> Array:
        """Every outcome's or toy's statistic."""
        return self._values

    @property
    def probabilities(self) -> Array:
        """Their probabilities: a line for the background, and one for the signal."""
        return self._probabilities

    def _table(self) -> Table:
        experiments = {"median background": self.median_background, "median signal": self.median_signal}
        fields = ("statistic", "p_value", "significance", "cl_sb", "cls")
        rows = [
            [name, *(measured(getattr(experiment, field), experiment.errors[field]) for field in fields)]
            for name, experiment in (experiments | ({"data": self.data} if self.has("data") else {})).items()
        ]
        header = ["", "-2 ln Q" if self.name == "simple" else self.name, "1-CLb", "sigma", "CLs+b", "CLs"]
        return Table(f"Distribution for {self.poi} = {self.value:g}", rows, header)


def _distribution(test: str, value: float, calculator: Calculator) -> Distribution:
    key, name = (test, value), calculator.trial((test, value)).name
    sign = -1.0 if name == "q0" else 1.0

    def quantities(tails: Tails, observed: float | None) -> list[float]:
        values = []
        for x in (tails.quantile(BACKGROUND, 0.5, above=True), tails.quantile(SIGNAL, 0.5, above=False), observed):
            if x is not None:
                log_p = min(tails.log_tail(BACKGROUND, x, above=False), 0.0 if name == "simple" else math.log(0.5))
                log_sb, log_b = (tails.log_tail(hypothesis, x, above=True) for hypothesis in (SIGNAL, BACKGROUND))
                log_cls = min(log_sb - log_b, 0.0) if log_b > -math.inf else 0.0
                values += [sign * x + 0.0, math.exp(log_p), sigmas(log_p), *map(math.exp, (log_sb, log_b, log_cls))]
        return values

    if calculator.method == "toys":
        calculator.draw({key: calculator.toys or (round(calculator.precision**-2) if calculator.precision else TOYS)})
    fields = ("statistic", "p_value", "significance", "cl_sb", "cl_b", "cls")
    experiments = []
    for values, errors in np.reshape(calculator.measure(key, quantities), (2, -1, 6)).transpose(1, 0, 2).tolist():
        x, p, z, cl_sb, cl_b, cls = values
        experiments.append(
            Experiment(x, p, z if z > -7.5 else None, cl_sb, cl_b, cls, dict(zip(fields, errors, strict=True)))
        )
    outcomes = calculator.outcomes(key)[0]
    quantiles = [sign * outcomes.quantile(BACKGROUND, math.exp(log_tail(-band)), above=False) + 0.0 for band in BANDS]
    return Distribution(
        value=value,
        test=test,
        name=name,
        median_background=experiments[0],
        median_signal=experiments[1],
        data=experiments[2] if len(experiments) > 2 else NO_DATA,
        bands=tuple(sorted(quantiles)),
        _values=sign * outcomes.values + 0.0,
        _probabilities=outcomes.weights / outcomes.weights.sum(axis=1, keepdims=True),
        **shared_fields(calculator, partial(_distribution, test, value)),
    )


@checks_options
def distribution(
    workspace: ProblemSource, value: float = 1.0, *, test: str = "discovery", **options: Unpack[TestOptions]
) -> Distribution:
    """A statistic's distributions under the background and under the signal strength `value`.

    The profile statistic is q0 for `test="discovery"` and q-tilde for `"exclusion"`; the simple ratio serves both.
    The method is exact where it can be, and else 10,000 toys. Other options are those of `significance`.
    """
    choose("test", test, ("discovery", "exclusion"))
    calculator = Calculator(workspace, **options)
    if not checked_strength(value):
        raise HepfitError("a signal strength of 0 is the background itself; give a positive one")
    if calculator.method == "asymptotic":
        raise HepfitError("a distribution is exact or from toys; leave `method` out")
    calculator = calculator.decided(lambda: "a distribution is asked for", lambda: (test, float(value)), 1)
    calculator.announce(calculator.toys or TOYS)
    calculator.reason = None
    return _distribution(test, float(value), calculator).announced()
