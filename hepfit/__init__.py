"""Statistics for particle-physics searches: side-bands, fits, significances and limits."""

from hepfit.errors import FitError, HepfitError, HepfitWarning
from hepfit.files import load
from hepfit.formats.results import load_results
from hepfit.formats.saving import save
from hepfit.inference.diagnostics.breakdown import breakdown
from hepfit.inference.diagnostics.impacts import impacts
from hepfit.inference.diagnostics.pulls import correlations, pulls
from hepfit.inference.fits.envelope import envelope
from hepfit.inference.fits.fitting import fit
from hepfit.inference.fits.interval import interval
from hepfit.inference.fits.scan import scan
from hepfit.inference.hypothesis_tests.distribution import distribution
from hepfit.inference.hypothesis_tests.exclusion import exclusion
from hepfit.inference.hypothesis_tests.feldman_cousins import feldman_cousins
from hepfit.inference.hypothesis_tests.likelihood_ratio import likelihood_ratio
from hepfit.inference.hypothesis_tests.limits import upper_limit
from hepfit.inference.hypothesis_tests.significance import significance
from hepfit.inputs.events import Events
from hepfit.json_files import patch_scan
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import (
    BinShift,
    Formula,
    HistoSys,
    LogNormal,
    Lumi,
    Morph,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepfit.model.parameter import Gaussian, Parameter, Poisson, SplitGaussian
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.studies.backgrounds.compare_functions import compare_functions
from hepfit.studies.backgrounds.recovery import recovery
from hepfit.studies.backgrounds.spurious_signal import spurious_signal
from hepfit.studies.backgrounds.study import background_study
from hepfit.studies.binning import best_binning, binning
from hepfit.studies.check import check
from hepfit.studies.compatibility import channel_compatibility
from hepfit.studies.counting.best_window import best_window
from hepfit.studies.counting.experiment import counting
from hepfit.studies.counting.luminosity import discovery_luminosity
from hepfit.studies.counting.poisson_interval import poisson_interval
from hepfit.studies.curves.efficiency import efficiency_fit
from hepfit.studies.curves.least_squares import least_squares
from hepfit.studies.curves.spectrum_fit import binned_fit, unbinned_fit
from hepfit.studies.sidebands.abcd import abcd
from hepfit.studies.sidebands.estimate import sideband_estimate
from hepfit.studies.signal_scans.mass_scan import mass_scan
from hepfit.studies.unfolding.unfold import unfold
from hepfit.studies.yield_tables import yields
from hepfit.workspace import Workspace

__all__ = [
    "BinShift",
    "Channel",
    "Events",
    "FitError",
    "Formula",
    "Gaussian",
    "HepfitError",
    "HepfitWarning",
    "HistoSys",
    "Histogram",
    "LogNormal",
    "Lumi",
    "Morph",
    "NormFactor",
    "NormSys",
    "Parameter",
    "Poisson",
    "Sample",
    "Shape",
    "ShapeFactor",
    "ShapeSys",
    "SplitGaussian",
    "StatError",
    "Workspace",
    "abcd",
    "background_study",
    "best_binning",
    "best_window",
    "binned_fit",
    "binning",
    "breakdown",
    "channel_compatibility",
    "check",
    "compare_functions",
    "correlations",
    "counting",
    "discovery_luminosity",
    "distribution",
    "efficiency_fit",
    "envelope",
    "exclusion",
    "feldman_cousins",
    "fit",
    "impacts",
    "interval",
    "least_squares",
    "likelihood_ratio",
    "load",
    "load_results",
    "mass_scan",
    "patch_scan",
    "poisson_interval",
    "pulls",
    "recovery",
    "save",
    "scan",
    "sideband_estimate",
    "significance",
    "spurious_signal",
    "unbinned_fit",
    "unfold",
    "upper_limit",
    "yields",
]
