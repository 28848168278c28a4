"""Which function draws what. A new figure is one entry here."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import matplotlib
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.inference.bayes.posterior import Posterior
from hepfit.inference.diagnostics.breakdown import Breakdown
from hepfit.inference.diagnostics.impacts import Impacts
from hepfit.inference.diagnostics.pulls import ON_ASIMOV_DATA, Correlations, Pulls
from hepfit.inference.fits.envelope import EnvelopeFit
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.scan import Scan
from hepfit.inference.hypothesis_tests.distribution import Distribution
from hepfit.inference.hypothesis_tests.limits import UpperLimit
from hepfit.inference.hypothesis_tests.significance import Significance
from hepfit.inference.measurement import Measurement
from hepfit.likelihood.compiled import CompiledLikelihood
from hepfit.model.channel import Channel
from hepfit.plots import curves, diagnostics, spectrum
from hepfit.plots.binning import draw_binning
from hepfit.plots.compatibility import draw_channel_compatibility
from hepfit.plots.counting import draw_best_window, draw_counting, draw_discovery_luminosity
from hepfit.plots.distribution import draw_distribution
from hepfit.plots.finish import finish, retitle_axes
from hepfit.plots.functions import draw_background_study, draw_comparison, draw_spurious_signal, study_views
from hepfit.plots.labels import Labels
from hepfit.plots.masses import draw_mass_scan
from hepfit.plots.measurements import draw_differential, draw_measurement
from hepfit.plots.patches import draw_patch_scan
from hepfit.plots.points import draw_points_fit
from hepfit.plots.posteriors import draw_posterior
from hepfit.plots.recovery import draw_recovery, draw_toy_pulls, recovery_views
from hepfit.plots.significance import draw_significance
from hepfit.plots.spectrum_fit import draw_spectrum_fit
from hepfit.plots.stamp import Stamp
from hepfit.plots.style import figure_options, in_proportion, in_style
from hepfit.plots.unfolding import draw_binning_bias, draw_unfolding
from hepfit.results import Result
from hepfit.studies.backgrounds.compare_functions import FunctionComparison
from hepfit.studies.backgrounds.recovery import Recovery
from hepfit.studies.backgrounds.spurious_signal import SpuriousSignal
from hepfit.studies.backgrounds.study import BackgroundStudy
from hepfit.studies.backgrounds.toy_pulls import ToyPulls
from hepfit.studies.binning import Binning
from hepfit.studies.compatibility import ChannelCompatibility
from hepfit.studies.counting.best_window import BestWindow
from hepfit.studies.counting.experiment import Counting
from hepfit.studies.counting.luminosity import DiscoveryLuminosity
from hepfit.studies.curves.efficiency import EfficiencyFit
from hepfit.studies.curves.least_squares import LeastSquaresFit
from hepfit.studies.curves.spectrum_fit import SpectrumFit
from hepfit.studies.differential.spectrum import Differential
from hepfit.studies.sidebands.estimate import SidebandEstimate
from hepfit.studies.signal_scans.mass_scan import MassScan
from hepfit.studies.signal_scans.patch_scan import PatchScan
from hepfit.studies.unfolding.bias import BinningBias
from hepfit.studies.unfolding.result import Unfolding
from hepfit.workspace import Workspace

FIGURES: dict[type, Callable[..., None]] = {
    Workspace: spectrum.draw_workspace,
    Fit: spectrum.draw_fit,
    EnvelopeFit: spectrum.draw_fit,
    LeastSquaresFit: draw_points_fit,
    EfficiencyFit: draw_points_fit,
    SpectrumFit: draw_spectrum_fit,
    SidebandEstimate: spectrum.draw_sideband_estimate,
    FunctionComparison: draw_comparison,
    SpuriousSignal: draw_spurious_signal,
    BackgroundStudy: draw_background_study,
    ChannelCompatibility: draw_channel_compatibility,
    Counting: draw_counting,
    BestWindow: draw_best_window,
    DiscoveryLuminosity: draw_discovery_luminosity,
    Binning: draw_binning,
    Pulls: diagnostics.draw_pulls,
    Impacts: diagnostics.draw_impacts,
    Correlations: diagnostics.draw_correlations,
    Breakdown: diagnostics.draw_breakdown,
    Measurement: draw_measurement,
    Differential: draw_differential,
    Posterior: draw_posterior,
    Scan: curves.draw_scan,
    Recovery: draw_recovery,
    ToyPulls: draw_toy_pulls,
    MassScan: draw_mass_scan,
    PatchScan: draw_patch_scan,
    Distribution: draw_distribution,
    Unfolding: draw_unfolding,
    BinningBias: draw_binning_bias,
    Significance: draw_significance,
    UpperLimit: curves.draw_upper_limit,
}
"""Each takes its subject, the axes, the `labels` if it draws any names, and its own options by keyword."""
MOST_PANELS = 12
"""A run draws no figure of all channels where there are more."""


def has_figure(subject: object) -> bool:
    return type(subject) in FIGURES


def further_views(subject: object) -> dict[str, dict[str, str]]:
    """The options that give figures beside the default one, by a name for each."""
    shows = []
    if isinstance(subject, BackgroundStudy):
        shows = study_views(subject)
    elif isinstance(subject, Recovery):
        shows = recovery_views(subject)
    elif isinstance(subject, MassScan) and subject.expected_limits is not None:
        shows = ["limit"]
    elif isinstance(subject, SidebandEstimate) and spectrum.has_free_scale(subject):
        shows = ["scan"]
    views = {show: {"show": show} for show in shows}
    channels = _channels(subject)
    if 1 < len(channels) <= MOST_PANELS and any(channel.bins > 1 for channel in channels):
        views["channels"] = {"channel": "*"}
    return views


def _channels(subject: object) -> Sequence[Channel]:
    """Those of a workspace, or of a fit that is drawn as a spectrum."""
    if isinstance(subject, Workspace):
        return subject.channels
    if isinstance(subject, Fit) and _function(subject) is spectrum.draw_fit:
        likelihood = subject.likelihood
        if isinstance(likelihood, CompiledLikelihood):
            return likelihood.channels
    return ()


def _function(subject: object) -> Callable[..., None]:
    if not has_figure(subject):
        kinds = ", ".join(kind.__name__ for kind in FIGURES)
        raise HepfitError(f"{type(subject).__name__} has no figure; these have one: {kinds}")
    return FIGURES[type(subject)]


def options_of(subject: object) -> list[str]:
    """The names of the options that this subject's figure takes: its own, and those of all figures."""
    names: list[str] = []
    for function in (_function(subject), draw):
        for option in inspect.signature(function).parameters.values():
            if option.kind is option.KEYWORD_ONLY:
                names.append(option.name)
            elif option.kind is option.VAR_KEYWORD:
                for typed_dict in get_args(option.annotation):
                    names.extend(typed_dict.__annotations__)
    return names


def _caveats(subject: object) -> list[str]:
    """What a figure must say of its subject, whatever its options."""
    caveats = []
    if isinstance(subject, Result):
        if not subject.valid:
            caveats.append("NOT VALID")
        if any(warning.startswith(ON_ASIMOV_DATA) for warning in subject.warnings):
            caveats.append("Asimov data")
    return caveats


def draw(
    subject: object,
    ax: Axes | None = None,
    *,
    style: str | None = None,
    experiment: str | None = None,
    status: str | None = None,
    energy: float | None = None,
    luminosity: float | None = None,
    simulated: bool = False,
    note: str | None = None,
    titles: bool = False,
    samples: Mapping[str, Mapping[str, str]] | None = None,
    channels: Mapping[str, str] | None = None,
    parameters: Mapping[str, str] | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
    **options: object,
) -> Axes:
    """Draw a workspace or a result on `ax`, or in a new pyplot figure, and return the axes."""
    function = _function(subject)
    for name in options:
        choose("option of this figure", name, ["ax", *options_of(subject)])
    if not isinstance(ax, Axes | None):
        raise HepfitError(f"`ax` must be matplotlib axes, not {ax!r:.60}")
    options = {name: value for name, value in options.items() if value is not None}
    stamp = Stamp(experiment or "", status or "", energy, luminosity, simulated, note or "")
    labels = Labels.of(samples, channels, parameters)
    if "labels" in inspect.signature(function).parameters:
        options["labels"] = labels

    if ax is None:
        from matplotlib import pyplot

        # This loads a notebook's back end, whose settings the contexts below would undo.
        pyplot.draw_if_interactive()  # type: ignore[no-untyped-call]

    # LaTeX would run whatever commands a label holds.
    with in_style(style or stamp.style, ax), matplotlib.rc_context({"text.usetex": False, "text.parse_math": True}):
        if ax is None:
            ax = pyplot.figure(**figure_options()).add_subplot()
        not_ours = set(ax.figure.axes)
        with in_proportion(ax):
            function(subject, ax, **options)
        others = [panel for panel in ax.figure.axes if panel not in not_ours]
        retitle_axes(ax, others, x_label, y_label)
        finish(ax, others, stamp, _caveats(subject), titles)
    return ax
