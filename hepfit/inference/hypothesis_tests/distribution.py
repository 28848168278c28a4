"""The distribution of a test statistic under the background and under a signal."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar, Unpack

from hepfit.errors import HepfitError, choose
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL, Measured, Tails
from hepfit.inference.hypothesis_tests.cls import log_levels
from hepfit.inference.hypothesis_tests.tested import LOWEST_SIGMAS, Tested, measured, shared_fields
from hepfit.inference.normal import BANDS, log_tail, sigmas
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Table, plain

TOYS = 10_000

Shown = TypeVar("Shown", float, Array)


class _Reading(NamedTuple):
    """The numbers of an `Experiment`, or their errors."""

    statistic: float
    p_value: float
    significance: float
    cl_sb: float
    cl_b: float
    cls: float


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

    def to_dict(self) -> dict[str, object]:
        return dict(plain(asdict(self)))

    def cells(self) -> list[str]:
        errors = _Reading(**self.errors)
        return [
            measured(self.statistic, errors.statistic),
            measured(self.p_value, errors.p_value),
            measured(self.significance, errors.significance),
            measured(self.cl_sb, errors.cl_sb),
            measured(self.cls, errors.cls),
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Distribution(Tested):
    """The result of `distribution`: a test statistic's distributions without and with a signal.

    `data`, `median_background` and `median_signal` each place one experiment in the two distributions. Each has the
    fields `statistic`, `p_value` (1-CLb), `significance`, `cl_sb`, `cl_b` and `cls`, and `errors`, a dict of their
    Monte Carlo errors. `plot()` draws the distributions.
    """

    value: float
    """The signal strength of the hypothesis with a signal."""
    test: str
    """The question that the statistic is for: `"discovery"` or `"exclusion"`."""
    name: str
    """The name of the statistic: `"q0"`, `"q_tilde"` or `"simple"`."""
    data: Observed[Experiment] = Observed()
    """The statistic and the p-values of the observed data."""
    median_background: Experiment
    """The statistic and the p-values of the median experiment without a signal."""
    median_signal: Experiment
    """The statistic and the p-values of the median experiment with the signal."""
    bands: tuple[float, ...]
    """The statistic's five quantiles without a signal, from -2 to +2 sigma."""
    _values: Array
    _probabilities: Array

    @property
    def values(self) -> Array:
        """The statistic of every toy or, with the exact method, of every outcome."""
        return self._values

    @property
    def probabilities(self) -> Array:
        """The probability of each of `values`, in two rows: without the signal, and with it."""
        return self._probabilities

    def _question(self) -> tuple[object, ...]:
        return self.test, self.value

    def _table(self) -> Table:
        rows = [["median background", *self.median_background.cells()], ["median signal", *self.median_signal.cells()]]
        if self.has("data"):
            rows.append(["data", *self.data.cells()])
        header = ["", "-2 ln Q" if self.name == "simple" else self.name, "1-CLb", "sigma", "CLs+b", "CLs"]
        return Table(f"Distribution for {self.poi} = {self.value:g}", rows, header)


def _as_shown(name: str, statistic: Shown) -> Shown:
    """A calculator works with -q0, which like the other statistics is large for background-like data."""
    sign = -1.0 if name == "q0" else 1.0
    return sign * statistic + 0.0  # adding zero turns -0.0 into 0.0


def _reading(name: str, tails: Tails, statistic: float) -> _Reading:
    log_p = tails.log_tail(BACKGROUND, statistic, above=False)
    if name != "simple":  # a profile statistic does not tell one deficit from another
        log_p = min(log_p, math.log(0.5))
    logs = log_levels(tails, statistic)
    return _Reading(
        statistic=_as_shown(name, statistic),
        p_value=math.exp(log_p),
        significance=sigmas(log_p),
        cl_sb=math.exp(logs.cl_sb),
        cl_b=math.exp(logs.cl_b),
        cls=math.exp(logs.cls),
    )


def _readings(name: str, tails: Tails, observed: float | None) -> list[float]:
    """Of the median background, the median signal and the data, if there are any, in one list."""
    statistics = [tails.quantile(BACKGROUND, 0.5, above=True), tails.quantile(SIGNAL, 0.5, above=False)]
    if observed is not None:
        statistics.append(observed)
    numbers: list[float] = []
    for statistic in statistics:
        numbers += _reading(name, tails, statistic)
    return numbers


def _experiments(readings: Measured) -> list[Experiment]:
    all_values = readings.values.reshape(-1, len(_Reading._fields)).tolist()
    all_errors = readings.errors.reshape(-1, len(_Reading._fields)).tolist()
    experiments = []
    for values, errors in zip(all_values, all_errors, strict=True):
        reading = _Reading(*values)
        experiment = Experiment(**reading._asdict(), errors=_Reading(*errors)._asdict())
        if not reading.significance > LOWEST_SIGMAS:
            experiment = replace(experiment, significance=None)
        experiments.append(experiment)
    return experiments


def _toys(calculator: Calculator) -> int:
    if calculator.toys:
        return calculator.toys
    if calculator.precision:
        return round(calculator.precision**-2)  # twice the error of any probability is then within it
    return TOYS


def _distribution(key: Key, calculator: Calculator) -> Distribution:
    name = calculator.point(key).name
    if calculator.method == "toys":
        calculator.draw({key: _toys(calculator)})
    outcomes = calculator.outcomes(key)
    median_background, median_signal, *data = _experiments(outcomes.estimate(partial(_readings, name)))
    bands = []
    for band in BANDS:
        quantile = outcomes.quantile(BACKGROUND, math.exp(log_tail(-band)), above=False)
        bands.append(_as_shown(name, quantile))
    return Distribution(
        value=calculator.scale.value(key.value),
        test=key.kind,
        name=name,
        median_background=median_background,
        median_signal=median_signal,
        data=data[0] if data else NO_DATA,
        bands=tuple(sorted(bands)),
        _values=_as_shown(name, outcomes.values),
        _probabilities=outcomes.weights / outcomes.weights.sum(axis=1, keepdims=True),
        _compute=partial(_distribution, key),
        **shared_fields(calculator),
    )


@checks_options
def distribution(
    workspace: ProblemSource, value: float | None = None, *, test: str = "discovery", **options: Unpack[TestOptions]
) -> Distribution:
    """Find how a test statistic is distributed without a signal and with one, and where the data lie.

    All numbers of the result come from one statistic. So its significance is that of `significance` with
    `test="discovery"`, and its CLs is that of `exclusion` with `test="exclusion"`.

    Args:
        workspace: the model, with or without data. An envelope or a fit is accepted too.
        value: the signal strength of the hypothesis with a signal. By default it is the nominal one.
        test: `"discovery"` for the statistic q0, or `"exclusion"` for q-tilde. The simple ratio serves both.
        poi: the parameter to test. By default it is the workspace's parameter of interest.
        method: `"exact"`, `"toys"` or `"auto"` (the default), which is exact where it can be.
        statistic: `"profile"` (the default), or `"simple"`, which does not fit the other parameters again.
        toys: the number of toys for each hypothesis, by default 10,000. They are always plain toys, not ranked ones.
        precision: in place of `toys`, what twice the Monte Carlo error of any probability should come down to.
        rng: a seed or a numpy generator for the toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[9], signal=[4], background=[3])
        >>> result = hepfit.distribution(ws)
        >>> round(result.data.p_value, 4), round(result.median_signal.significance, 2)
        (0.0038, 1.83)
    """
    choose("test", test, ("discovery", "exclusion"))
    calculator = Calculator(workspace, **options)
    key = Key(test, calculator.strength_of(value))
    if key.value == 0:
        raise HepfitError("a signal strength of 0 is the background itself; give a positive one")
    if calculator.method == "asymptotic":
        raise HepfitError("a distribution is exact or from toys; leave `method` out")
    calculator = calculator.decided(lambda: "a distribution is asked for", lambda: key, point_count=1)
    calculator.focus = None  # all of it is wanted, and the number of toys is set
    calculator.announce(calculator.toys or TOYS, key)
    calculator.reason = None
    return _distribution(key, calculator).announced()
