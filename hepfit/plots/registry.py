"""Which function draws what. A new figure is one entry here."""

import inspect
from collections.abc import Callable

from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.inference.diagnostics.breakdown import Breakdown
from hepfit.inference.diagnostics.impacts import Impacts
from hepfit.inference.diagnostics.pulls import Correlations, Pulls
from hepfit.inference.fits.envelope import EnvelopeFit
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.scan import Scan
from hepfit.inference.hypothesis_tests.distribution import Distribution
from hepfit.inference.hypothesis_tests.limits import UpperLimit
from hepfit.plots import curves, diagnostics, spectrum
from hepfit.plots.binning import draw_binning
from hepfit.plots.bins import SpectrumOptions
from hepfit.plots.compatibility import draw_channel_compatibility
from hepfit.plots.counting import draw_best_window, draw_counting, draw_discovery_luminosity
from hepfit.plots.distribution import draw_distribution
from hepfit.plots.functions import draw_background_study, draw_comparison, draw_spurious_signal, study_views
from hepfit.plots.masses import draw_mass_scan
from hepfit.plots.patches import draw_patch_scan
from hepfit.plots.points import draw_points_fit
from hepfit.plots.recovery import draw_recovery, recovery_views
from hepfit.plots.spectrum_fit import draw_spectrum_fit
from hepfit.plots.style import experiment, figure_options, in_proportion
from hepfit.plots.unfolding import draw_binning_bias, draw_unfolding
from hepfit.studies.backgrounds.compare_functions import FunctionComparison
from hepfit.studies.backgrounds.recovery import Recovery
from hepfit.studies.backgrounds.spurious_signal import SpuriousSignal
from hepfit.studies.backgrounds.study import BackgroundStudy
from hepfit.studies.binning import Binning
from hepfit.studies.compatibility import ChannelCompatibility
from hepfit.studies.counting.best_window import BestWindow
from hepfit.studies.counting.experiment import Counting
from hepfit.studies.counting.luminosity import DiscoveryLuminosity
from hepfit.studies.curves.efficiency import EfficiencyFit
from hepfit.studies.curves.least_squares import LeastSquaresFit
from hepfit.studies.curves.spectrum_fit import SpectrumFit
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
    Scan: curves.draw_scan,
    Recovery: draw_recovery,
    MassScan: draw_mass_scan,
    PatchScan: draw_patch_scan,
    Distribution: draw_distribution,
    Unfolding: draw_unfolding,
    BinningBias: draw_binning_bias,
    UpperLimit: curves.draw_upper_limit,
}
"""Each takes its subject, the axes, and its options by keyword."""


def has_figure(subject: object) -> bool:
    return type(subject) in FIGURES


def further_views(subject: object) -> list[str]:
    """The values of `show` that give figures beside the default one."""
    if isinstance(subject, BackgroundStudy):
        return study_views(subject)
    if isinstance(subject, Recovery):
        return recovery_views(subject)
    if isinstance(subject, MassScan) and subject.expected_limits is not None:
        return ["limit"]
    return []


def _function(subject: object) -> Callable[..., None]:
    if not has_figure(subject):
        kinds = ", ".join(kind.__name__ for kind in FIGURES)
        raise HepfitError(f"{type(subject).__name__} has no figure; these have one: {kinds}")
    return FIGURES[type(subject)]


def options_of(subject: object) -> list[str]:
    """The names of the options that this subject's figure takes."""
    _subject, _ax, *options = inspect.signature(_function(subject)).parameters.values()
    names: list[str] = []
    for option in options:
        if option.kind is option.VAR_KEYWORD:
            names.extend(SpectrumOptions.__annotations__)
        else:
            names.append(option.name)
    return [*names, "style"]


def draw(subject: object, ax: Axes | None = None, *, style: str | None = None, **options: object) -> Axes:
    """Draw a workspace or a result on `ax`, or in a new pyplot figure, and return the axes."""
    function = _function(subject)
    for name in options:
        choose("option of this figure", name, ["ax", *options_of(subject)])
    if not isinstance(ax, Axes | None):
        raise HepfitError(f"`ax` must be matplotlib axes, not {ax!r:.60}")
    with experiment(style, ax):
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.figure(**figure_options()).add_subplot()
        with in_proportion(ax):
            function(subject, ax, **options)
    return ax
