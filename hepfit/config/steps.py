"""The steps of an analysis.

The config's `steps` and the commands are both made from this table: a new step is one entry here.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from hepfit.config.step_options import (
    BACKGROUND,
    BINS,
    BY,
    BY_BIN,
    CHANNEL,
    CHANNEL_GROUPS,
    CL,
    COMMON_OPTIONS,
    DIFFERENTIAL_OPTIONS,
    DRAWS,
    EXPECTED,
    FAMILIES,
    FLOOR,
    FUNCTION,
    FUNCTIONS,
    GROUPS,
    LEVEL,
    LUMINOSITY_OPTIONS,
    MASS_OPTIONS,
    MEASURED,
    METHOD,
    NAME,
    NAMES,
    POI,
    POINT,
    POINTS,
    PRECISION,
    PRIORS,
    QUANTITIES,
    RECOVERY_OPTIONS,
    RNG,
    SPURIOUS_OPTIONS,
    TEST,
    TEST_OPTIONS,
    THRESHOLD,
    TOYS,
    VALUE,
    VALUES,
    WINDOW_OPTIONS,
    Option,
    one_of,
)
from hepfit.inference.bayes.posterior import posterior
from hepfit.inference.diagnostics.breakdown import BREAKDOWN_METHODS, breakdown
from hepfit.inference.diagnostics.goodness_tests import goodness_tests
from hepfit.inference.diagnostics.impacts import IMPACT_METHODS, impacts
from hepfit.inference.diagnostics.pulls import correlations, pulls
from hepfit.inference.fits.fitting import fit
from hepfit.inference.fits.scan import scan
from hepfit.inference.hypothesis_tests.compatibility import COMPATIBILITY_METHODS, compatibility
from hepfit.inference.hypothesis_tests.distribution import distribution
from hepfit.inference.hypothesis_tests.exclusion import exclusion
from hepfit.inference.hypothesis_tests.feldman_cousins import feldman_cousins
from hepfit.inference.hypothesis_tests.limits import upper_limit
from hepfit.inference.hypothesis_tests.significance import significance
from hepfit.inference.intervals import INTERVAL_METHODS, interval
from hepfit.inference.measurement import measure
from hepfit.results import Result
from hepfit.studies.backgrounds.compare_functions import REGIONS, compare_functions
from hepfit.studies.backgrounds.recovery import background_recovery
from hepfit.studies.backgrounds.spurious_signal import spurious_signal
from hepfit.studies.backgrounds.study import background_study
from hepfit.studies.binning import best_binning, binning
from hepfit.studies.compatibility import channel_compatibility
from hepfit.studies.counting.best_window import CRITERIA, best_window
from hepfit.studies.counting.experiment import counting
from hepfit.studies.counting.luminosity import discovery_luminosity
from hepfit.studies.counting.poisson_interval import CONSTRUCTIONS, poisson_interval
from hepfit.studies.differential.spectrum import differential
from hepfit.studies.sidebands.estimate import sideband_estimate
from hepfit.studies.signal_scans.mass_scan import mass_scan
from hepfit.studies.yield_tables import yields
from hepfit.workspace import Workspace

MOST_PARAMETERS_TO_DIAGNOSE = 300
MOST_BINS_TO_DIAGNOSE = 2000
"""Up to these sizes, four refits for each parameter take no more than seconds."""


def _never(workspace: Workspace) -> bool:
    return False


@dataclass(frozen=True)
class Step:
    run: Callable[..., Result]
    help: str
    options: tuple[Option, ...] = ()
    _: KW_ONLY
    by_default: Callable[[Workspace], bool] = _never
    """Whether it runs on this workspace when a config lists no steps."""
    long: bool = False
    """Whether it takes `executor`, `checkpoint` and `progress`."""

    @property
    def all_options(self) -> dict[str, Option]:
        """Its own and those of every step, by name."""
        return {option.name: option for option in (*self.options, *COMMON_OPTIONS)}


def _has_data(workspace: Workspace) -> bool:
    return not workspace.blinded and any(channel.data is not None for channel in workspace.channels)


def _can_test(workspace: Workspace) -> bool:
    return workspace.poi is not None and not workspace.parameters[workspace.poi].fixed


def free_pois(workspace: Workspace) -> list[str]:
    return [name for name in workspace.pois if not workspace.parameters[name].fixed]


def _has_several_pois(workspace: Workspace) -> bool:
    return _has_data(workspace) and len(free_pois(workspace)) > 1 and _is_small(workspace)


def _can_measure(workspace: Workspace) -> bool:
    return _has_data(workspace) and _can_test(workspace)


def _is_small(workspace: Workspace) -> bool:
    free = sum(not parameter.fixed for parameter in workspace.parameters.values())
    bins = sum(channel.bins for channel in workspace.channels)
    return free <= MOST_PARAMETERS_TO_DIAGNOSE and bins <= MOST_BINS_TO_DIAGNOSE


def _worth_diagnosing(workspace: Workspace) -> bool:
    has_constraints = any(each.constraint and not each.fixed for each in workspace.parameters.values())
    return _has_data(workspace) and has_constraints and _is_small(workspace)


def _worth_ranking(workspace: Workspace) -> bool:
    return _worth_diagnosing(workspace) and _can_test(workspace)


def _has_regions(workspace: Workspace) -> bool:
    has_window = any(channel.window for channel in workspace.channels)
    has_sideband_data = any(channel.sidebands and channel.data is not None for channel in workspace.channels)
    return has_window and has_sideband_data


STEPS = {
    "sideband_estimate": Step(
        sideband_estimate, "Estimate the window's background.", (FUNCTION,), by_default=_has_regions
    ),
    "compare_functions": Step(
        compare_functions, "Compare background functions.", (FAMILIES, one_of("region", REGIONS), LEVEL, RNG)
    ),
    "spurious_signal": Step(spurious_signal, "Find a function's spurious signal.", (FUNCTION, *SPURIOUS_OPTIONS)),
    "background_study": Step(
        background_study, "Recommend a background function.", (FAMILIES, TOYS, *SPURIOUS_OPTIONS, RNG), long=True
    ),
    "binning": Step(binning, "Find what merging bins costs.", (BY, CHANNEL)),
    "best_binning": Step(best_binning, "Find the best edges.", (BINS, FLOOR, CHANNEL)),
    "pulls": Step(pulls, "Find the parameters' pulls and constraints.", by_default=_worth_diagnosing),
    "correlations": Step(correlations, "Find the largest correlations.", (THRESHOLD,)),
    "impacts": Step(
        impacts,
        "Rank the nuisance parameters.",
        (MEASURED, one_of("method", IMPACT_METHODS)),
        by_default=_worth_ranking,
        long=True,
    ),
    "breakdown": Step(
        breakdown, "Split the error by its sources.", (GROUPS, MEASURED, one_of("method", BREAKDOWN_METHODS))
    ),
    "yields": Step(yields, "Tabulate pre- and post-fit yields.", (BY_BIN,), by_default=_worth_diagnosing),
    "goodness_tests": Step(goodness_tests, "Test the goodness of fit in three ways.", (TOYS, RNG), long=True),
    "channel_compatibility": Step(
        channel_compatibility,
        "Compare the channels' signal strengths.",
        (POI, CHANNEL_GROUPS),
    ),
    "counting": Step(counting, "Test the count in the window.", (EXPECTED, CL)),
    "best_window": Step(best_window, "Find the best window.", (one_of("by", CRITERIA), *WINDOW_OPTIONS, TOYS, RNG)),
    "discovery_luminosity": Step(discovery_luminosity, "Find the luminosity for a discovery.", LUMINOSITY_OPTIONS),
    "poisson_interval": Step(
        poisson_interval, "Find the window's signal interval.", (CL, one_of("method", CONSTRUCTIONS), BACKGROUND)
    ),
    "fit": Step(fit, "Fit all parameters to the data.", (FUNCTIONS, RNG), by_default=_has_data, long=True),
    "measure": Step(measure, "Measure several parameters or formulas.", (QUANTITIES,), by_default=_has_several_pois),
    "compatibility": Step(
        compatibility,
        "Test a point, such as the Standard Model.",
        (POINT, one_of("method", COMPATIBILITY_METHODS), TOYS, RNG),
        by_default=_has_several_pois,
        long=True,
    ),
    "differential": Step(differential, "Measure a differential cross-section.", DIFFERENTIAL_OPTIONS),
    "posterior": Step(posterior, "Find credible intervals and limits.", (PRIORS, DRAWS, RNG)),
    "interval": Step(
        interval,
        "Find a confidence interval.",
        (NAME, CL, one_of("method", INTERVAL_METHODS), RNG, FUNCTIONS),
        long=True,
    ),
    "scan": Step(
        scan,
        "Scan the profile likelihood.",
        (NAMES, VALUES, POINTS, FUNCTIONS),
        by_default=_can_measure,
        long=True,
    ),
    "significance": Step(
        significance,
        "Find the observed and expected significance.",
        (*TEST_OPTIONS, FUNCTIONS),
        by_default=_can_test,
        long=True,
    ),
    "exclusion": Step(exclusion, "Find CLs for one signal strength.", (VALUE, *TEST_OPTIONS, FUNCTIONS), long=True),
    "distribution": Step(
        distribution, "Find a test statistic's distributions.", (VALUE, TEST, *TEST_OPTIONS), long=True
    ),
    "feldman_cousins": Step(
        feldman_cousins, "Find a Feldman-Cousins interval.", (NAME, CL, METHOD, TOYS, PRECISION, RNG), long=True
    ),
    "upper_limit": Step(
        upper_limit,
        "Find the CLs upper limit and its bands.",
        (CL, *TEST_OPTIONS, FUNCTIONS),
        by_default=_can_test,
        long=True,
    ),
    "recovery": Step(background_recovery, "Test background functions on toys.", RECOVERY_OPTIONS, long=True),
    "mass_scan": Step(mass_scan, "Find p-values and limits against mass.", (*MASS_OPTIONS, FUNCTIONS), long=True),
}
