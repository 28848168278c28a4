"""Statistics for particle-physics searches: side-bands, fits, significances and limits."""

# ruff: noqa: E402
import gc

_thresholds = gc.get_threshold()
gc.set_threshold(200_000)  # imports make many objects and no garbage; looking for it takes a tenth of their time

from hepfit import examples as examples
from hepfit.errors import FitError, HepfitError, HepfitWarning
from hepfit.files import load
from hepfit.formats.hepdata import save_hepdata
from hepfit.formats.json_models import patch_scan
from hepfit.formats.results import load_results
from hepfit.formats.saving import save
from hepfit.formats.spectra import save_spectra
from hepfit.inference.bayes.posterior import CredibleInterval, Posterior, posterior
from hepfit.inference.diagnostics.breakdown import Breakdown, breakdown
from hepfit.inference.diagnostics.compare_fits import FitComparison, compare_fits
from hepfit.inference.diagnostics.goodness_tests import GoodnessTests, goodness_tests
from hepfit.inference.diagnostics.impacts import Impacts, impacts
from hepfit.inference.diagnostics.pulls import Correlations, Pulls, correlations, pulls
from hepfit.inference.fits.envelope import Envelope, EnvelopeFit, envelope
from hepfit.inference.fits.fit import Estimate, Fit, OtherMinimum
from hepfit.inference.fits.fitting import fit
from hepfit.inference.fits.goodness import GoodnessOfFit
from hepfit.inference.fits.interval import Interval
from hepfit.inference.fits.scan import Scan, scan
from hepfit.inference.hypothesis_tests.compatibility import Compatibility, compatibility
from hepfit.inference.hypothesis_tests.distribution import Distribution, distribution
from hepfit.inference.hypothesis_tests.exclusion import Exclusion, exclusion
from hepfit.inference.hypothesis_tests.feldman_cousins import feldman_cousins
from hepfit.inference.hypothesis_tests.likelihood_ratio import LikelihoodRatio, likelihood_ratio
from hepfit.inference.hypothesis_tests.limits import UpperLimit, upper_limit
from hepfit.inference.hypothesis_tests.significance import Significance, significance
from hepfit.inference.intervals import interval
from hepfit.inference.measurement import MeasuredValue, Measurement, measure
from hepfit.inputs.events import Events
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
from hepfit.results import Result
from hepfit.studies.backgrounds.compare_functions import FunctionComparison, compare_functions
from hepfit.studies.backgrounds.recovery import Recovery, recovery
from hepfit.studies.backgrounds.spurious_signal import SpuriousSignal, spurious_signal
from hepfit.studies.backgrounds.study import BackgroundStudy, background_study
from hepfit.studies.binning import Binning, best_binning, binning
from hepfit.studies.check import Check, check
from hepfit.studies.compatibility import ChannelCompatibility, channel_compatibility
from hepfit.studies.counting.best_window import BestWindow, best_window
from hepfit.studies.counting.experiment import Counting, counting
from hepfit.studies.counting.luminosity import DiscoveryLuminosity, discovery_luminosity
from hepfit.studies.counting.poisson_interval import poisson_interval
from hepfit.studies.curves.efficiency import EfficiencyFit, efficiency_fit
from hepfit.studies.curves.least_squares import LeastSquaresFit, least_squares
from hepfit.studies.curves.spectrum_fit import SpectrumFit, binned_fit, unbinned_fit
from hepfit.studies.curves.sweights import sweights
from hepfit.studies.differential.spectrum import Differential, differential
from hepfit.studies.sidebands.abcd import ABCD, abcd
from hepfit.studies.sidebands.estimate import SidebandEstimate, sideband_estimate
from hepfit.studies.signal_scans.look_elsewhere import LookElsewhere
from hepfit.studies.signal_scans.mass_scan import MassScan, mass_scan
from hepfit.studies.signal_scans.patch_scan import PatchScan
from hepfit.studies.unfolding.result import Unfolding
from hepfit.studies.unfolding.unfold import unfold
from hepfit.studies.yield_tables import Yields, yields
from hepfit.workspace import Workspace

if not gc.get_freeze_count():
    gc.freeze()
    gc.unfreeze()  # which files them as long-lived, without a look at each
gc.set_threshold(*_thresholds)

__all__ = [
    "ABCD",
    "BackgroundStudy",
    "BestWindow",
    "BinShift",
    "Binning",
    "Breakdown",
    "Channel",
    "ChannelCompatibility",
    "Check",
    "Compatibility",
    "Correlations",
    "Counting",
    "CredibleInterval",
    "Differential",
    "DiscoveryLuminosity",
    "Distribution",
    "EfficiencyFit",
    "Envelope",
    "EnvelopeFit",
    "Estimate",
    "Events",
    "Exclusion",
    "Fit",
    "FitComparison",
    "FitError",
    "Formula",
    "FunctionComparison",
    "Gaussian",
    "GoodnessOfFit",
    "GoodnessTests",
    "HepfitError",
    "HepfitWarning",
    "HistoSys",
    "Histogram",
    "Impacts",
    "Interval",
    "LeastSquaresFit",
    "LikelihoodRatio",
    "LogNormal",
    "LookElsewhere",
    "Lumi",
    "MassScan",
    "MeasuredValue",
    "Measurement",
    "Morph",
    "NormFactor",
    "NormSys",
    "OtherMinimum",
    "Parameter",
    "PatchScan",
    "Poisson",
    "Posterior",
    "Pulls",
    "Recovery",
    "Result",
    "Sample",
    "Scan",
    "Shape",
    "ShapeFactor",
    "ShapeSys",
    "SidebandEstimate",
    "Significance",
    "SpectrumFit",
    "SplitGaussian",
    "SpuriousSignal",
    "StatError",
    "Unfolding",
    "UpperLimit",
    "Workspace",
    "Yields",
    "abcd",
    "background_study",
    "best_binning",
    "best_window",
    "binned_fit",
    "binning",
    "breakdown",
    "channel_compatibility",
    "check",
    "compare_fits",
    "compare_functions",
    "compatibility",
    "correlations",
    "counting",
    "differential",
    "discovery_luminosity",
    "distribution",
    "efficiency_fit",
    "envelope",
    "exclusion",
    "feldman_cousins",
    "fit",
    "goodness_tests",
    "impacts",
    "interval",
    "least_squares",
    "likelihood_ratio",
    "load",
    "load_results",
    "mass_scan",
    "measure",
    "patch_scan",
    "poisson_interval",
    "posterior",
    "pulls",
    "recovery",
    "save",
    "save_hepdata",
    "save_spectra",
    "scan",
    "sideband_estimate",
    "significance",
    "spurious_signal",
    "sweights",
    "unbinned_fit",
    "unfold",
    "upper_limit",
    "yields",
]
