"""The choice of a background function, from the side-bands to a recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack
from warnings import catch_warnings

from hepfit.errors import FitError, HepfitError, HepfitWarning
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.envelope import Envelope, envelope
from hepfit.inference.normal import ONE_SIGMA
from hepfit.inference.toys import checked_toys, seed_of
from hepfit.model.families import MASS
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, with_error
from hepfit.studies.backgrounds.compare_functions import (
    LEVEL,
    POOR_FIT,
    FunctionComparison,
    FunctionFit,
    Functions,
    comparison_of,
)
from hepfit.studies.backgrounds.recovery import Recovery, recovery
from hepfit.studies.backgrounds.spurious_signal import (
    TOLERANCE,
    SpuriousSignal,
    checked_tolerance,
    require_known_signal,
    spurious_signal_of,
)
from hepfit.studies.backgrounds.toy_pulls import Pulls
from hepfit.studies.sidebands.background_fit import backgrounds_of, checked_workspace
from hepfit.studies.sidebands.estimate import SidebandEstimate, sideband_estimate
from hepfit.workspace import Workspace

FAMILIES = ("exponential_polynomial", "power_law_sum", "bernstein")
ENVELOPE = "envelope"
MASS_POINTS = 7
"""Of the spurious signal across the window, where no masses are given."""
UNDERCOVERAGE = 0.05
"""How far coverage may lie below 68.3%, beyond twice its Monte Carlo error."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Candidate(Result):
    """A function, or the envelope, with its worst results over the functions that generated toys."""

    name: str
    bias: float | None = None
    """The mean pull of the signal strength that is furthest from 0."""
    bias_error: float | None = None
    generator: str | None = None
    """Whose toys give that bias."""
    coverage: float | None = None
    faults: tuple[str, ...] = ()

    @property
    def adequate(self) -> bool:
        return not self.faults

    def cells(self) -> list[str]:
        bias = "-" if self.bias is None else with_error(self.bias, self.bias_error or 0.0)
        return [bias, number(self.coverage, 2), ", ".join(self.faults) or "adequate"]

    def _table(self) -> Table:
        return Table(self.name, [self.cells()], ("worst bias", "coverage", "verdict"))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BackgroundStudy(Result):
    """Every step of the choice, and its outcome. `model` is ready for fits, tests and scans."""

    recommendation: str
    recommended: tuple[str, ...]
    """One function, those of the envelope, or none."""
    reason: str
    candidates: Mapping[str, Candidate]
    comparison: FunctionComparison
    estimate: SidebandEstimate | None
    """With the recommended function, or the envelope's best on the side-bands."""
    spurious_signals: Mapping[str, SpuriousSignal]
    """Empty without a background template."""
    recovery: Recovery | None
    """The bias study, among the functions that describe the side-bands."""
    tolerance: float
    seed: int
    _model: Workspace | Envelope | None

    @property
    def model(self) -> Workspace | Envelope:
        """The given workspace with the recommended background, or its envelope."""
        if self._model is None:
            raise HepfitError(f"the study recommends no model: {self.reason}")
        return self._model

    def _table(self) -> Table:
        rows = []
        for name, candidate in self.candidates.items():
            fit, spurious = self.comparison.functions.get(name), self.spurious_signals.get(name)
            fitted = [number(fit.parameters), number(fit.p_value, 2), fit.window_yield] if fit else ["", "", ""]
            noisy = bool(spurious and spurious.passes_within_noise and not spurious.passes)
            found = [f"{spurious.ratio:+z.2f}" + " (noise)" * noisy if spurious else "-"] * bool(self.spurious_signals)
            rows.append([name, *fitted, *found, *candidate.cells()])
        header = ["function", "parameters", "p(fit)", "in the window", *["spurious"] * bool(self.spurious_signals)]
        title = f"Background study: {self.recommendation}"
        return Table(title, rows, [*header, "worst bias", "coverage", "verdict"], [self.reason])


def _judged(name: str, pulls: Mapping[str, Pulls | None], tolerance: float, faults: list[str]) -> Candidate:
    """`pulls` are by generating function."""
    found = {generator: each for generator, each in pulls.items() if each}
    if len(found) < len(pulls):
        return Candidate(name=name, faults=(*faults, "toy fits fail"))
    generator = max(found, key=lambda generator: abs(found[generator].mean))
    worst, least = found[generator], min(found.values(), key=lambda each: each.coverage)
    if abs(worst.mean) > tolerance:
        faults = [*faults, "biased"]
    elif least.coverage + 2 * least.coverage_error < ONE_SIGMA - UNDERCOVERAGE:
        faults = [*faults, "undercovers"]
    return Candidate(
        name=name,
        bias=worst.mean,
        bias_error=worst.mean_error,
        generator=generator,
        coverage=least.coverage,
        faults=tuple(faults),
    )


def _candidates(
    fits: Sequence[FunctionFit], faults: Mapping[str, list[str]], toys: Recovery | None, tolerance: float
) -> dict[str, Candidate]:
    found = {}
    for fit in fits:
        if toys and fit.fits:
            pulls = {source: toys.pulls.get(source, {}).get(fit.name) for source in toys.models}
            found[fit.name] = _judged(fit.name, pulls, tolerance, faults[fit.name])
        else:
            fault = fit.status if not fit.valid else "untestable" if fit.p_value is None else "poor fit"
            found[fit.name] = Candidate(name=fit.name, faults=(fault, *faults[fit.name]))
    if toys and toys.envelope_models:
        shared = ["no member fits the template"] * all(faults[name] for name in toys.envelope_models)
        pulls = {source: toys.envelope.get(source) for source in toys.models}
        found[ENVELOPE] = _judged(ENVELOPE, pulls, tolerance, shared)
    return found


def _recommend(
    candidates: Mapping[str, Candidate], fitting: Sequence[FunctionFit], tolerance: float, templated: bool
) -> tuple[list[FunctionFit], str, str]:
    """The functions to use, the advice in words, and its reason."""
    limit = f"(tolerance {tolerance:g}) in toys of every function that describes the side-bands"
    if adequate := [fit for fit in fitting if candidates[fit.name].adequate]:
        fit = min(adequate, key=lambda fit: (fit.parameters, fit.aic))
        reason = (
            f"{fit.name} is the simplest adequate function: it describes the side-bands (p = {fit.p_value:.2g}), "
            + "has no spurious signal beyond the tolerance and the template's noise, " * templated
            + f"and its bias is at most {abs(candidates[fit.name].bias or 0.0):.2f} sigma {limit}"
        )
        return [fit], f"use {fit.name}", reason
    if not fitting:
        return [], "none is adequate", f"no function describes the side-bands (p >= {POOR_FIT}); try other families"
    faults = "; ".join(f"{name}: {', '.join(each.faults)}" for name, each in candidates.items() if each.faults)
    if ENVELOPE in candidates and candidates[ENVELOPE].adequate:
        bias = abs(candidates[ENVELOPE].bias or 0.0)
        reason = f"no function is adequate alone, but their envelope's bias is at most {bias:.2f} sigma {limit}"
        return list(fitting), f"use the envelope of {', '.join(fit.name for fit in fitting)}", reason
    return (
        [],
        "none is adequate",
        f"each has a fault ({faults}); add higher orders or other families, or narrow the range",
    )


@checks_options
def background_study(
    workspace: Workspace,
    families: Functions = FAMILIES,
    *,
    toys: int = 1000,
    masses: Sequence[float] | Array | None = None,
    signals: Mapping[Any, Any] | None = None,
    points: int | None = None,
    tolerance: float = TOLERANCE,
    rng: Any = None,
    **run: Unpack[RunOptions],
) -> BackgroundStudy:
    """Compare functions on the side-bands, test each for bias, and recommend one, their envelope, or none.

    It works on a blinded copy, so the window's data have no part in it. A function is adequate if it describes the
    side-bands, finds no signal in the background template (if there is one), and measures the signal strength
    without bias in signal-free toys of every function that describes the side-bands.

    Args:
        families: as in `compare_functions`. A family without an order enters at the order that the data need.
        toys: how many to draw from each function. They test the workspace's own signal; a free mass is held at
            the centre of the window.
        masses, signals, points: as in `spurious_signal`. By default a signal shape is moved across the window.
        tolerance: the largest spurious signal and mean pull, in units of the signal's error.
    """
    toys, seed, tolerance = checked_toys(toys), seed_of(rng), checked_tolerance(tolerance)
    workspace = checked_workspace(workspace)
    window = next((channel.window for channel in workspace.channels if channel.window), None)
    if window is None or workspace.poi is None:
        raise HepfitError("a background study tests the bias of a signal in a window; give `signal=` and `window=`")
    blind = workspace.blind()
    if MASS in blind.parameters:
        if not blind.parameters[MASS].fixed:
            blind = blind.fix({MASS: (window.lower + window.upper) / 2})
        if masses is None and signals is None:
            masses, points = [window.lower, window.upper], points or MASS_POINTS
    require_known_signal(blind)
    comparison = comparison_of(blind, families, "sidebands", LEVEL, seed)
    fits = [comparison[name] for name in comparison.chosen]
    fitting = [fit for fit in fits if fit.fits]

    backgrounds = backgrounds_of(blind)
    templated = bool(backgrounds) and not any(sample.shape and sample.shape.guessed for sample in backgrounds)
    spurious, notes = {}, []
    faults: dict[str, list[str]] = {fit.name: [] for fit in fits}
    for fit in (fit for fit in fits if fit.valid and templated):
        try:
            spurious[fit.name] = found = spurious_signal_of(blind, fit.shape, masses, signals, points, tolerance)
            faults[fit.name] += ["spurious signal"] * (not found.passes_within_noise)
        except FitError as error:
            faults[fit.name].append("template fit fails")
            notes.append(str(error))
    notes += [note for found in spurious.values() for note in found.warnings][:1]

    with catch_warnings(action="ignore", category=HepfitWarning):
        models = {fit.name: blind.with_background(fit.shape) for fit in fitting}
        bias = recovery(models, toys=toys, rng=seed, **run) if models else None
        candidates = _candidates(fits, faults, bias, tolerance)
        used, advice, reason = _recommend(candidates, fitting, tolerance, templated)
        estimate = sideband_estimate(blind, min(used, key=lambda fit: fit.aic or 0.0).shape) if used else None
    notes += [*(bias.warnings if bias else ()), *(estimate.warnings if estimate else ())]
    if len(fitting) == 1:
        notes.append(f"only {fitting[0].name} describes the side-bands, so no other truth tests it; add families")
    if bias and toys < (needed := round((4 / tolerance) ** 2)):
        notes.append(f"{toys} toys leave the verdicts to chance at a tolerance of {tolerance:g}; use {needed} or more")
    model: Workspace | Envelope | None = None
    if used:
        shapes = [fit.shape for fit in used]
        model = envelope(workspace, shapes) if len(used) > 1 else workspace.with_background(shapes[0])
    return BackgroundStudy(
        valid=bias is None or bias.valid,
        warnings=(*notes, *["no background function is adequate"] * (not used)),
        recommendation=advice,
        recommended=tuple(fit.name for fit in used),
        reason=reason,
        candidates=candidates,
        comparison=comparison,
        estimate=estimate,
        spurious_signals=spurious,
        recovery=bias,
        tolerance=tolerance,
        seed=seed,
        _model=model,
    ).announced()
