"""The counting experiment: exact p-values, significances and CLs limits of one count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.normal import BANDS, MEDIAN, checked_cl, log_tail, sigmas
from hepfit.inference.roots import crossing
from hepfit.model.histogram import finite
from hepfit.model.region import Region
from hepfit.options import checks_options
from hepfit.results import Array, Cell, Observed, Result, Table, number, phrase, with_error
from hepfit.studies.counting.background import RULES, Background, GaussianBackground, OnOffBackground
from hepfit.studies.counting.tails import Floats
from hepfit.studies.counting.yields import Count, window_count
from hepfit.studies.linearity import require_linear_signal
from hepfit.studies.sidebands.background_fit import checked_workspace
from hepfit.workspace import Workspace


def significance_of(log_p: Floats) -> float | None:
    """A plain tail probability in sigma; `None` where it is 1."""
    return sigmas(float(log_p)) if log_p < 0 else None


def in_sigma(z: float | None, p: float | None = None) -> str:
    text = "no significance" if z is None else phrase("{} sigma", number(z, 3))
    return text if p is None else phrase("{} (p = {p})", text, p=number(p, 3))


def not_negative(value: object, what: str) -> float:
    checked = finite(value, what)
    if checked < 0:
        raise HepfitError(f"{what} cannot be negative, as {checked:g} is")
    return checked


def _events(count: float | None, significance: str) -> Cell:
    return phrase("{events} events: {significance}", events=number(count), significance=significance)


def describe_background(mean: float, uncertainty: float) -> str:
    return with_error(mean, uncertainty) if uncertainty else number(mean)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Counting(Result):
    """The test of one count against its background, as `counting` returns it.

    As in `Significance`, `observed` and `expected` are in sigma. Below, n is the observed count, s the signal and b
    the background. `plot(log=False)` draws the distribution of the count without and with the signal.
    """

    method: str
    """How the background is treated: "Poisson", "Poisson, Gaussian background" or "on/off"."""
    window: Region | None
    """The window whose events were counted, or `None` if there is none."""
    signal: float | None
    """The number of signal events at a strength of 1, or `None` without a signal."""
    background: float
    """The number of background events that the test used."""
    background_uncertainty: float
    """The background's uncertainty, in events."""
    events: Observed[float] = Observed()
    """The observed count."""
    observed: Observed[float | None] = Observed()
    """The significance of the data, in sigma. It is negative for a deficit, and `None` where the p-value is 1."""
    p_value: Observed[float] = Observed()
    """The probability P(N >= n) that the background alone gives at least the observed count."""
    log10_p_value: Observed[float] = Observed()
    """The base-10 logarithm of the p-value. It stays right where `p_value` underflows to zero."""
    rule: str
    """How the count of the expected experiment was chosen: "median", "floor" or "asimov"."""
    expected_events: float | None
    """The count of the expected experiment, or `None` without a signal."""
    expected: float | None
    """The significance of the expected experiment, in sigma, or `None` without a signal."""
    expected_p_value: float | None
    """The p-value of the expected experiment, or `None` without a signal."""
    cl_sb: Observed[float] = Observed()
    """The probability P(N <= n) with signal and background."""
    cl_b: Observed[float] = Observed()
    """The probability P(N <= n) with the background alone."""
    cls: Observed[float] = Observed()
    """The ratio `cl_sb / cl_b`, at a signal strength of 1."""
    cl: float
    """The confidence level of the limits."""
    upper_limit: Observed[float] = Observed()
    """The observed CLs limit on the signal strength or, without a signal, on the number of signal events."""
    expected_limits: tuple[float, ...]
    """The five limits that are expected if there is no signal, from -2 to +2 sigma. The median is in the middle."""
    _background: Background

    def probabilities(self, counts: Iterable[float], signal: float = 0.0) -> Array:
        """Give the distribution of the count: the probability that it is above one of `counts` and at most the next.

        Args:
            counts: Rising counts. The result has one entry fewer.
            signal: The number of signal events to add to the background.
        """
        cumulative = [math.exp(self._background.at_most(n, signal)) for n in counts]
        return np.asarray(np.diff(cumulative).clip(0))

    def _table(self) -> Table:
        rows = [["background", describe_background(self.background, self.background_uncertainty)]]
        if self.signal is not None:
            expectation = in_sigma(self.expected, self.expected_p_value)
            rows.append(["signal", number(self.signal)])
            rows.append([f"expected ({self.rule})", _events(self.expected_events, expectation)])
        limit = phrase("expected {expected}", expected=number(self.expected_limits[MEDIAN], 3))
        if self.has():
            rows.append(["observed", _events(self.events, in_sigma(self.observed, self.p_value))])
            limit = phrase("{observed} ({})", limit, observed=number(self.upper_limit, 3))
        limited = "the strength" if self.signal else "signal events"
        rows.append([f"{100 * self.cl:g}% CLs limit on {limited}", limit])
        title = f"Count in {self.window}" if self.window else "Count"
        return Table(f"{title} ({self.method})", rows)


def _limit(count: Count, n: float, cl: float) -> float:
    """Where P(N <= n | s + b) / P(N <= n | b) falls to 1 - cl: the strength, or without a signal its events."""
    background = count.background
    log_size = math.log(1 - cl)
    target = float(background.at_most(n)) + log_size

    def height(signal: float) -> float:
        return target - count.at_most(n, signal)

    excess = max(n - float(background.mean), 0.0)
    guess = excess + 2 * math.sqrt(n + background.uncertainty**2) + 3  # two sigma, and the limit of an empty count
    events = crossing(height, 0.0, log_size, guess, math.inf, tolerance=1e-6).position
    return events / (count.signal or 1.0)


def _background_of(given: dict[str, float | None]) -> Background:
    values = {name: not_negative(value, f"`{name}`") for name, value in given.items() if value is not None}
    for name in ("background", "sideband_ratio"):
        if values.get(name) == 0:
            raise HepfitError(f"`{name}` must be positive: with no background at all, one event is infinitely rare")
    if set(values) == {"sideband_events", "sideband_ratio"}:
        return OnOffBackground(values["sideband_events"] / values["sideband_ratio"], values["sideband_ratio"])
    if set(values) - {"background_uncertainty"} != {"background"}:
        raise HepfitError(
            "a count needs a workspace, or `background` (with `background_uncertainty`, if it has one), or else "
            f"`sideband_events` with `sideband_ratio`; it was given {', '.join(values) or 'none of these'}"
        )
    mean = values["background"]
    uncertainty = values.get("background_uncertainty")
    if uncertainty:
        return GaussianBackground(mean, relative=uncertainty / mean)
    return Background(mean)


@checks_options
def counting(
    workspace: Workspace | None = None,
    *,
    observed: float | None = None,
    signal: float | None = None,
    background: float | None = None,
    background_uncertainty: float | None = None,
    sideband_events: float | None = None,
    sideband_ratio: float | None = None,
    expected: str = "median",
    cl: float = 0.95,
) -> Counting:
    """Test one count: find its p-value, its observed and expected significance, and the CLs upper limit.

    Give either numbers by name, or a workspace. From a workspace, the events in the windows of all channels are
    summed, and the background comes from a fit to the side-bands. If the window's data are blinded or missing, there
    are expected results only.

    The p-value is the probability that the background alone gives at least the observed count. A deficit therefore
    has a negative significance. Counts need not be whole.

    A workspace whose prediction is not linear in the parameter of interest, such as one with `mu = kappa^2`, is
    refused. Use `significance` and `upper_limit` for it.

    Args:
        workspace: The model and its data. With a workspace, leave out the next six arguments.
        observed: The number of events that were counted. Without it there are expected results only.
        signal: The number of signal events that the model predicts. Without it there is no expected significance,
            and the limit is on the number of signal events.
        background: The expected number of background events, which must be positive.
        background_uncertainty: The Gaussian uncertainty of `background`, in events.
        sideband_events: The count of a side-band. Give it with `sideband_ratio`, in place of `background`, for the
            exact on/off test.
        sideband_ratio: How many times more background the side-band expects than the window.
        expected: What the expected experiment counts, for a signal s and a background b. `"median"` takes the median
            of Poisson(s + b), and `"floor"` rounds s + b down. `"asimov"` takes s + b itself, and finds the
            significance from the likelihood ratio.
        cl: The confidence level of the limits.

    Example:
        >>> count = hepfit.counting(observed=12, background=10)
        >>> round(count.p_value, 4), round(count.observed, 2)
        (0.3032, 0.52)
    """
    choose("kind of expectation", expected, RULES)
    given = {
        "background": background,
        "background_uncertainty": background_uncertainty,
        "sideband_events": sideband_events,
        "sideband_ratio": sideband_ratio,
    }
    if workspace is None:
        if signal is not None:
            signal = not_negative(signal, "`signal`")
        if observed is not None:
            observed = not_negative(observed, "`observed`")
        count = Count(signal or None, _background_of(given), observed)
    elif isinstance(workspace, Workspace) and all(value is None for value in (observed, signal, *given.values())):
        workspace = checked_workspace(workspace)
        count = window_count(workspace)
        require_linear_signal(workspace.problem, "use `significance` and `upper_limit`, which take any model")
    else:
        raise HepfitError("give `counting` either a Workspace alone, or numbers by name: observed=12, background=10")
    return counting_of(count, expected, checked_cl(cl)).announced()


def counting_of(count: Count, rule: str, cl: float) -> Counting:
    background = count.background
    # The count of a band is the last whose p-value is above the band's.
    band_counts = background.threshold(np.array([log_tail(band) for band in BANDS])) - 1
    expected_events = expected = expected_p_value = None
    if count.signal:
        expectation = background.expected(count.signal, rule)
        expected_events = float(expectation.events)
        expected = significance_of(expectation.log_p)
        expected_p_value = math.exp(expectation.log_p)
    result = Counting(
        method=background.method,
        window=count.window,
        signal=count.signal,
        background=float(background.mean),
        background_uncertainty=float(background.uncertainty),
        rule=rule,
        expected_events=expected_events,
        expected=expected,
        expected_p_value=expected_p_value,
        cl=cl,
        expected_limits=tuple(_limit(count, float(n), cl) for n in band_counts),
        warnings=count.warnings,
        _background=background,
    )
    if count.events is None:
        return result

    log_p = float(background.at_least(count.events))
    log_cl_b = float(background.at_most(count.events))
    log_cl_sb = count.at_most(count.events, count.signal or 0.0)
    return replace(
        result,
        events=count.events,
        observed=significance_of(log_p),
        p_value=math.exp(log_p),
        log10_p_value=log_p / math.log(10) + 0.0,  # adding zero turns -0.0 into 0.0
        cl_sb=math.exp(log_cl_sb),
        cl_b=math.exp(log_cl_b),
        cls=math.exp(min(log_cl_sb - log_cl_b, 0.0)),
        upper_limit=_limit(count, count.events, cl),
    )
