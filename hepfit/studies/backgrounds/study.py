"""The choice of a background function, from the side-bands to a recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack
from warnings import catch_warnings

import numpy as np

from hepfit.errors import FitError, HepfitError, HepfitWarning
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.envelope import Envelope, envelope
from hepfit.inference.normal import ONE_SIGMA
from hepfit.inference.toys import checked_toys, seed_of
from hepfit.model.families import MASS
from hepfit.options import checks_options
from hepfit.results import Result, Table, formatted, number, phrase, with_error
from hepfit.studies.backgrounds.compare_functions import (
    LEVEL,
    POOR_FIT,
    FunctionComparison,
    FunctionFit,
    Functions,
    comparison_of,
    lowest_aic,
)
from hepfit.studies.backgrounds.recovery import Recovery, recovery
from hepfit.studies.backgrounds.spurious_signal import (
    TOLERANCE,
    SpuriousSignal,
    checked_tolerance,
    require_known_signal,
    require_plain_signal,
    spurious_signal_of,
)
from hepfit.studies.backgrounds.toy_pulls import ToyPulls
from hepfit.studies.sidebands.background_fit import backgrounds_of, checked_workspace, has_guessed_starts
from hepfit.studies.sidebands.estimate import SidebandEstimate, sideband_estimate
from hepfit.studies.signal_scans.signals import Masses, Signals
from hepfit.workspace import Workspace

FAMILIES = ("exponential_polynomial", "power_law_sum", "bernstein")
ENVELOPE = "envelope"
MASS_POINTS = 7
"""Of the spurious signal across the window, where no masses are given."""
UNDERCOVERAGE = 0.05
"""How far coverage may lie below 68.3%, beyond twice its Monte Carlo error."""
ERRORS_IN_TOLERANCE = 4
"""The tolerance should be this many times the error of a mean pull, which is 1 / sqrt(toys)."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Candidate(Result):
    """A function, or the envelope, with its worst results among the functions that generated toys."""

    name: str
    """The name of the function, or "envelope"."""
    bias: float | None = None
    """The mean pull of the signal strength that is furthest from 0, or `None` if no toys were fitted."""
    bias_error: float | None = None
    """The Monte Carlo error of `bias`."""
    generator: str | None = None
    """The function whose toys give that bias."""
    coverage: float | None = None
    """The lowest coverage of the one-sigma interval."""
    faults: tuple[str, ...] = ()
    """The reasons why the candidate is not adequate."""

    @property
    def adequate(self) -> bool:
        """Whether the candidate has no faults."""
        return not self.faults

    def cells(self) -> list[str]:
        """The bias, coverage and verdict, as cells of a table."""
        bias = number(None) if self.bias is None else with_error(self.bias, self.bias_error or 0.0)
        return [bias, number(self.coverage, 2), ", ".join(self.faults) or "adequate"]

    def _table(self) -> Table:
        return Table(self.name, [self.cells()], ("worst bias", "coverage", "verdict"))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BackgroundStudy(Result):
    """The result of `background_study`: a recommendation, the model that follows it, and the result of each step.

    `plot(show=...)` draws the "fits", the "bias" or the "spurious_signal".
    """

    recommendation: str
    """The advice, in words."""
    recommended: tuple[str, ...]
    """The name of the recommended function, or the names of those in the envelope. It is empty if none is adequate."""
    reason: str
    """Why the study gives this advice."""
    candidates: Mapping[str, Candidate]
    """The worst `bias`, the lowest `coverage` and the `faults` of each function, and of the envelope."""
    comparison: FunctionComparison
    """The fits of the functions to the side-bands."""
    estimate: SidebandEstimate | None
    """The side-band estimate with the recommended function, or with the envelope's function of lowest AIC."""
    spurious_signals: Mapping[str, SpuriousSignal]
    """The spurious signal of each function. It is empty if the workspace has no background template."""
    recovery: Recovery | None
    """The toy study of the functions that describe the side-bands, or `None` if none does."""
    tolerance: float
    """The largest spurious signal and mean pull that were allowed, in units of the signal's error."""
    seed: int
    """The seed of the toys."""
    _model: Workspace | Envelope | None

    @property
    def model(self) -> Workspace | Envelope:
        """Your workspace with the recommended function, or the envelope. It is an error if none is adequate."""
        if self._model is None:
            raise HepfitError(f"the study recommends no model: {self.reason}")
        return self._model

    def _fit_cells(self, name: str) -> list[str]:
        fit = self.comparison.functions.get(name)
        if fit is None:  # the envelope
            return ["", "", ""]
        return [number(fit.parameters), number(fit.p_value, 2), fit.window_yield]

    def _spurious_cell(self, name: str) -> str:
        spurious = self.spurious_signals.get(name)
        if spurious is None:
            return number(None)
        cell = formatted(spurious.ratio, "+z.2f")
        if spurious.passes_within_noise and not spurious.passes:
            cell = phrase("{} (noise)", cell)
        return cell

    def _table(self) -> Table:
        header = ["function", "parameters", "p(fit)", "in the window"]
        if self.spurious_signals:
            header.append("spurious")
        header += ["worst bias", "coverage", "verdict"]
        rows = []
        for name, candidate in self.candidates.items():
            row = [name, *self._fit_cells(name)]
            if self.spurious_signals:
                row.append(self._spurious_cell(name))
            rows.append(row + candidate.cells())
        return Table(f"Background study: {self.recommendation}", rows, header, [self.reason])


class _TemplateTests(NamedTuple):
    """The functions' fits to the background template."""

    results: dict[str, SpuriousSignal]
    failures: dict[str, str]
    """The message of each function whose fit failed."""

    def faults(self, name: str) -> list[str]:
        if name in self.failures:
            return ["template fit fails"]
        if name in self.results and not self.results[name].passes_within_noise:
            return ["spurious signal"]
        return []

    def warnings(self) -> list[str]:
        """The template's noise is much the same for every function, so it is warned of once."""
        for result in self.results.values():
            if result.warnings:
                return [*self.failures.values(), result.warnings[0]]
        return list(self.failures.values())


class _Recommendation(NamedTuple):
    functions: list[FunctionFit]
    """One, those of the envelope, or none."""
    advice: str
    reason: str


def _judged(name: str, pulls: Mapping[str, ToyPulls | None], tolerance: float, faults: list[str]) -> Candidate:
    """`pulls` are by generating function, and `faults` are those found before."""
    found = {generator: each for generator, each in pulls.items() if each is not None}
    if len(found) < len(pulls):
        return Candidate(name=name, faults=(*faults, "toy fits fail"))
    generator = max(found, key=lambda generator: abs(found[generator].mean))
    most_biased = found[generator]
    least_covering = min(found.values(), key=lambda each: each.coverage)
    if abs(most_biased.mean) > tolerance:
        faults = [*faults, "biased"]
    elif least_covering.coverage + 2 * least_covering.coverage_error < ONE_SIGMA - UNDERCOVERAGE:
        faults = [*faults, "undercovers"]
    return Candidate(
        name=name,
        bias=most_biased.mean,
        bias_error=most_biased.mean_error,
        generator=generator,
        coverage=least_covering.coverage,
        faults=tuple(faults),
    )


def _sideband_fault(fit: FunctionFit) -> str:
    """Why a function is not taken to describe the side-bands."""
    if not fit.valid:
        return fit.status
    if fit.p_value is None:
        return "untestable"
    return "poor fit"


def _candidates(
    fits: Sequence[FunctionFit], on_template: _TemplateTests, bias: Recovery | None, tolerance: float
) -> dict[str, Candidate]:
    candidates = {}
    for fit in fits:
        faults = on_template.faults(fit.name)
        if bias is not None and fit.fits:
            pulls = {source: bias.pulls.get(source, {}).get(fit.name) for source in bias.models}
            candidates[fit.name] = _judged(fit.name, pulls, tolerance, faults)
        else:
            candidates[fit.name] = Candidate(name=fit.name, faults=(_sideband_fault(fit), *faults))
    if bias is not None and bias.envelope_models:
        faults = []
        if all(on_template.faults(name) for name in bias.envelope_models):
            faults.append("no member fits the template")
        pulls = {source: bias.envelope.get(source) for source in bias.models}
        candidates[ENVELOPE] = _judged(ENVELOPE, pulls, tolerance, faults)
    return candidates


def _recommend(
    candidates: Mapping[str, Candidate], fitting: Sequence[FunctionFit], tolerance: float, has_template: bool
) -> _Recommendation:
    """`fitting` are the functions that describe the side-bands."""

    def its_bias(name: str) -> str:
        return (
            f"bias is at most {abs(candidates[name].bias or 0.0):.2f} sigma (tolerance {tolerance:g}) "
            "in toys of every function that describes the side-bands"
        )

    if not fitting:
        reason = f"no function describes the side-bands (p >= {POOR_FIT}); try other families"
        return _Recommendation([], "none is adequate", reason)

    adequate = [fit for fit in fitting if candidates[fit.name].adequate]
    if adequate:
        fit = min(adequate, key=lambda fit: (fit.parameters, fit.aic))
        reason = f"{fit.name} is the simplest adequate function: it describes the side-bands (p = {fit.p_value:.2g}), "
        if has_template:
            reason += "has no spurious signal beyond the tolerance and the template's noise, "
        reason += f"and its {its_bias(fit.name)}"
        return _Recommendation([fit], f"use {fit.name}", reason)

    if ENVELOPE in candidates and candidates[ENVELOPE].adequate:
        members = ", ".join(fit.name for fit in fitting)
        reason = f"no function is adequate alone, but their envelope's {its_bias(ENVELOPE)}"
        return _Recommendation(list(fitting), f"use the envelope of {members}", reason)

    faults = "; ".join(f"{name}: {', '.join(each.faults)}" for name, each in candidates.items() if each.faults)
    reason = f"each has a fault ({faults}); add higher orders or other families, or narrow the range"
    return _Recommendation([], "none is adequate", reason)


def _model_with(workspace: Workspace, functions: Sequence[FunctionFit]) -> Workspace | Envelope | None:
    if not functions:
        return None
    if len(functions) == 1:
        return workspace.with_background(functions[0].shape)
    return envelope({str(fit.shape): workspace.with_background(fit.shape) for fit in functions})


def _template_tests(
    blind: Workspace,
    fits: Sequence[FunctionFit],
    masses: Masses | None,
    signals: Signals | None,
    points: int | None,
    tolerance: float,
) -> _TemplateTests:
    """The spurious signal of each function that could be fitted to the side-bands."""
    tests = _TemplateTests(results={}, failures={})
    for fit in fits:
        if not fit.valid:
            continue
        try:
            tests.results[fit.name] = spurious_signal_of(blind, fit.shape, masses, signals, points, tolerance)
        except FitError as error:
            tests.failures[fit.name] = str(error)
    return tests


def _weak_test_warnings(fitting: Sequence[FunctionFit], toys: int, tolerance: float) -> list[str]:
    """Toys test the functions that describe the side-bands against each other. There may be too few of either."""
    warnings = []
    if len(fitting) == 1:
        warnings.append(f"only {fitting[0].name} describes the side-bands, so no other truth tests it; add families")
    needed = round((ERRORS_IN_TOLERANCE / tolerance) ** 2)
    if fitting and toys < needed:
        warnings.append(
            f"{toys} toys leave the verdicts to chance at a tolerance of {tolerance:g}; use {needed} or more"
        )
    return warnings


@checks_options
def background_study(
    workspace: Workspace,
    families: Functions = FAMILIES,
    *,
    toys: int = 1000,
    masses: Masses | None = None,
    signals: Signals | None = None,
    points: int | None = None,
    tolerance: float = TOLERANCE,
    rng: int | np.random.Generator | None = None,
    **run: Unpack[RunOptions],
) -> BackgroundStudy:
    """Choose a background function: compare several on the side-bands, test each for bias, and recommend one.

    The study works on a blinded copy, so the data in the window play no part. A function is adequate if it describes
    the side-bands, finds no signal in the background template (if there is one), and measures the signal strength
    without bias in signal-free toys of every function that describes the side-bands. If no single function is
    adequate, the study recommends their envelope, or nothing.

    The toys test only the workspace's own signal, at a strength of 0, and a free mass is held at the centre of the
    window. For other masses or an injected signal, use `recovery`.

    Args:
        workspace: a model with data, a window, side-bands and a signal that is proportional to its strength.
        families: the functions to try, as in `compare_functions`. A family without an order enters at the order that
            the data need.
        toys: how many toys to draw from each function.
        masses: where to test for a spurious signal. By default a signal shape is tested at seven masses across the
            window.
        signals: signal templates for that test, as `{mass: histogram}`.
        points: test this many evenly spaced masses, from the lowest to the highest.
        tolerance: the largest spurious signal and mean pull that are allowed, in units of the signal's error.
        rng: a seed or a numpy generator. If it is left out, a fixed seed is used.
        executor, checkpoint, progress: as for any long run.

    Example:
        >>> data = [1000, 607, 368, 223, 135, 82], [1, 2, 3, 4, 5, 6, 7]
        >>> peak = hepfit.Shape("gaussian", mass=4, sigma=0.5, events=50)
        >>> ws = hepfit.Workspace(data=data, signal=peak, window=(3, 5), sidebands=[(1, 3), (5, 7)])
        >>> hepfit.background_study(ws, ["exponential", "power_law"], toys=400).recommendation
        'use exponential'
    """
    toys = checked_toys(toys)
    seed = seed_of(rng)
    tolerance = checked_tolerance(tolerance)
    workspace = checked_workspace(workspace)
    window = next((channel.window for channel in workspace.channels if channel.window), None)
    if window is None or workspace.poi is None:
        raise HepfitError("a background study tests the bias of a signal in a window; give `signal=` and `window=`")
    blind = workspace.blind()
    if MASS in blind.parameters:
        if not blind.parameters[MASS].fixed:
            blind = blind.fix({MASS: (window.lower + window.upper) / 2})
        if masses is None and signals is None:
            masses = [window.lower, window.upper]
            points = points or MASS_POINTS
    require_known_signal(blind)
    require_plain_signal(blind)

    comparison = comparison_of(blind, families, "sidebands", LEVEL, seed)
    fits = [comparison[name] for name in comparison.chosen]
    fitting = [fit for fit in fits if fit.fits]

    backgrounds = backgrounds_of(blind)
    has_template = bool(backgrounds) and not has_guessed_starts(backgrounds)
    on_template = _template_tests(blind, fits if has_template else [], masses, signals, points, tolerance)
    warnings = on_template.warnings()

    bias = estimate = None
    with catch_warnings(action="ignore", category=HepfitWarning):  # the study issues them with its own
        if fitting:
            models = {fit.name: blind.with_background(fit.shape) for fit in fitting}
            bias = recovery(models, toys=toys, rng=seed, **run)
            warnings += bias.warnings
        candidates = _candidates(fits, on_template, bias, tolerance)
        recommendation = _recommend(candidates, fitting, tolerance, has_template)
        if recommendation.functions:
            estimate = sideband_estimate(blind, lowest_aic(recommendation.functions).shape)
            warnings += estimate.warnings

    warnings += _weak_test_warnings(fitting, toys, tolerance)
    if not recommendation.functions:
        warnings.append("no background function is adequate")
    return BackgroundStudy(
        valid=bias is None or bias.valid,
        warnings=tuple(warnings),
        recommendation=recommendation.advice,
        recommended=tuple(fit.name for fit in recommendation.functions),
        reason=recommendation.reason,
        candidates=candidates,
        comparison=comparison,
        estimate=estimate,
        spurious_signals=on_template.results,
        recovery=bias,
        tolerance=tolerance,
        seed=seed,
        _model=_model_with(workspace, recommendation.functions),
    ).announced()
