"""The steps of an analysis and their options.

The config's `steps` and the commands are both made from this table: a new step or option is one entry here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hepfit.errors import HepfitError, choose
from hepfit.inference.diagnostics.breakdown import BREAKDOWN_METHODS, breakdown
from hepfit.inference.diagnostics.impacts import IMPACT_METHODS, impacts
from hepfit.inference.diagnostics.pulls import correlations, pulls
from hepfit.inference.fits.fitting import fit
from hepfit.inference.fits.interval import interval
from hepfit.inference.fits.scan import scan
from hepfit.inference.hypothesis_tests.calculators.calculator import METHODS, STATISTICS
from hepfit.inference.hypothesis_tests.distribution import distribution
from hepfit.inference.hypothesis_tests.exclusion import checked_strength, exclusion
from hepfit.inference.hypothesis_tests.feldman_cousins import feldman_cousins
from hepfit.inference.hypothesis_tests.limits import upper_limit
from hepfit.inference.hypothesis_tests.significance import significance
from hepfit.inference.normal import checked_cl
from hepfit.inference.toys import checked_toys
from hepfit.model.shape import Shape
from hepfit.results import Result
from hepfit.studies.backgrounds.compare_functions import REGIONS, checked_functions, compare_functions
from hepfit.studies.backgrounds.recovery import MODEL_CRITERIA, background_recovery
from hepfit.studies.backgrounds.spurious_signal import checked_tolerance, spurious_signal
from hepfit.studies.backgrounds.study import background_study
from hepfit.studies.backgrounds.toy_pulls import PULLS
from hepfit.studies.binning import best_binning, binning
from hepfit.studies.compatibility import channel_compatibility
from hepfit.studies.counting.background import RULES
from hepfit.studies.counting.best_window import CRITERIA, best_window
from hepfit.studies.counting.experiment import counting
from hepfit.studies.counting.luminosity import TESTS, discovery_luminosity
from hepfit.studies.counting.poisson_interval import CONSTRUCTIONS, poisson_interval
from hepfit.studies.counting.window_scan import SNAPS
from hepfit.studies.sidebands.estimate import sideband_estimate
from hepfit.studies.signal_scans.mass_scan import checked_global_toys, mass_scan
from hepfit.studies.yield_tables import yields
from hepfit.workspace import Workspace


@dataclass(frozen=True)
class Option:
    """A keyword argument of a step's function. Its default is the function's."""

    name: str
    kind: Any
    """The type of its value in a config."""
    help: str
    check: Callable[[Workspace, Any], object] | None = None
    """Refuses a bad value without fitting anything."""
    from_words: Callable[[list[str]], Any] | None = None
    """Makes the value from several words of the command line, where it is no single number or word."""


@dataclass(frozen=True)
class Step:
    run: Callable[..., Result]
    help: str
    options: tuple[Option, ...] = ()
    by_default: Callable[[Workspace], bool] = lambda workspace: False
    """Whether it runs on this workspace when a config lists no steps."""
    long: bool = False
    """Whether it takes `executor`, `checkpoint` and `progress`."""


def _parameters(workspace: Workspace, names: str | list[str]) -> None:
    for name in [names] if isinstance(names, str) else names:
        choose("parameter", name, workspace.parameters)


def checked_seed(seed: int) -> int:
    if seed < 0:
        raise HepfitError(f"a seed cannot be negative, as {seed} is")
    return seed


def _numbers(words: list[str]) -> list[float]:
    return [float(word) for word in words]


def _bins(words: list[str]) -> int | list[float]:
    return int(words[0]) if len(words) == 1 else _numbers(words)


def _assignments(words: list[str]) -> dict[str, float]:
    return {name.strip(): float(value) for name, value in (word.split("=") for word in words)}


def _templates(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def _groups(words: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, pattern in (word.split("=") for word in words):
        groups.setdefault(name.strip(), []).append(pattern.strip())
    return groups


def _functions(workspace: Workspace, functions: list[str]) -> None:
    for function in functions:
        workspace.with_background(function)


def _has_data(workspace: Workspace) -> bool:
    return not workspace.blinded and any(channel.data is not None for channel in workspace.channels)


def _can_test(workspace: Workspace) -> bool:
    return workspace.poi is not None and not workspace.parameters[workspace.poi].fixed


def _worth_diagnosing(workspace: Workspace) -> bool:
    """Whether there are data and constrained parameters, and four refits for each take no more than seconds."""
    free = [parameter for parameter in workspace.parameters.values() if not parameter.fixed]
    small = len(free) <= 300 and sum(channel.bins for channel in workspace.channels) <= 2000
    return small and _has_data(workspace) and any(parameter.constraint for parameter in free)


def _has_regions(workspace: Workspace) -> bool:
    channels = workspace.channels
    return any(c.window for c in channels) and any(c.sidebands and c.data is not None for c in channels)


REBIN = Option("rebin", int | list[float], "Give how many bins to merge, or the edges to keep.", from_words=_bins)
FIX = Option("fix", dict[str, float], "Hold parameters, as NAME=VALUE.", Workspace.fix, _assignments)
COMMON_OPTIONS = (REBIN, FIX)
"""Every step takes these. They make the workspace that it runs on."""

FUNCTIONS = Option(
    "functions",
    str | list[str],
    "A background function to use, or several for their envelope.",
    lambda _, functions: checked_functions(functions),
    list,
)
"""In the steps that take it, this too makes the model."""

POI = Option("poi", str, "The parameter of interest.", _parameters)
NAME = Option("name", str, "The parameter; by default the one of interest.", _parameters)
NAMES = Option("name", str | list[str], "One parameter, or two; by default the one of interest.", _parameters, list)
CL = Option("cl", float, "The confidence level, such as 0.95.", lambda _, cl: checked_cl(cl))
METHOD = Option("method", str, f"One of {', '.join(METHODS)}.", lambda _, name: choose("method", name, METHODS))
RNG = Option("rng", int, "The seed of pseudo-data.", lambda _, seed: checked_seed(seed))
VALUES = Option("values", list[float] | list[list[float]], "The values to scan.", from_words=_numbers)
POINTS = Option("points", int, "How many points to scan, on each axis.")
VALUE = Option("value", float, "The signal strength to test; 1 by default.", lambda _, x: checked_strength(x))
STATISTIC = Option("statistic", str, "profile or simple.", lambda _, name: choose("statistic", name, STATISTICS))
TOYS = Option("toys", int, "How many toys for each hypothesis.", lambda _, toys: checked_toys(toys))
PRECISION = Option("precision", float, "The precision that toys aim at, in place of their number.")
TEST = Option("test", str, "discovery (q0) or exclusion (q-tilde).")
TEST_OPTIONS = (POI, METHOD, STATISTIC, TOYS, PRECISION, RNG)
MASS_OPTIONS = (
    Option("signals", dict[str, Any], "The templates, as MASS=file.root:name.", from_words=_templates),
    Option("masses", list[float], "The masses to test; by default the templates' own.", from_words=_numbers),
    Option("points", int, "Test this many evenly spaced masses, from the first to the last."),
    Option("parameter", str, "A parameter to scan, in place of templates.", _parameters),
    Option("limits", bool, "Whether to find upper limits; by default, yes."),
    Option("global_toys", int, "Toys for the global significance, or 0.", lambda _, n: checked_global_toys(n)),
    *(CL, POI, METHOD, TOYS, PRECISION, RNG),
)


def _one_of(name: str, known: Any) -> Option:
    return Option(name, str, f"One of {', '.join(known)}.", lambda _, word: choose(f"`{name}`", word, known))


EXPECTED = _one_of("expected", RULES)
WINDOW_OPTIONS = (
    Option("centre", float, "Try windows about this centre; by default both ends are free."),
    Option("widths", list[float], "The widths to try about the centre.", from_words=_numbers),
    _one_of("snap", SNAPS),
    Option("channel", str, "The channel of the window."),
)
LUMINOSITY_OPTIONS = (
    Option("target", float, "The significance to reach; 5 by default."),
    Option("optimise", bool, "Choose a count's window afresh at each luminosity."),
    *(_one_of("statistic", TESTS), EXPECTED, *WINDOW_OPTIONS),
)
BACKGROUND = Option("background", float, "The known background; by default the window's.")
RECOVERY_OPTIONS = (
    Option("functions", list[str], "The background functions to compare.", _functions, list),
    Option("truth", dict[str, Any] | str, "True parameters, as NAME=VALUE.", from_words=_assignments),
    Option("envelope", list[str] | bool, "The functions of the envelope; by default all.", from_words=list),
    *(_one_of("criterion", MODEL_CRITERIA), _one_of("pull", PULLS), POI, TOYS, RNG),
)
GROUPS = Option("groups", dict[str, list[str] | str], "Groups of parameters, as NAME=PATTERN.", from_words=_groups)
CHANNEL = Option("channel", str, "The channel, where there are several.")
BINS = Option("bins", int, "How many bins; by default the fewest that lose under 1%.")
FLOOR = Option("floor", float, "The fewest effective simulated events in a bin; 10 by default.")
FUNCTION = Option("function", str, "The background function, such as exponential.", lambda _, name: Shape(name))
FAMILIES = Option("families", list[str], "The functions or families to try.", FUNCTIONS.check, list)
TOLERANCE = Option("tolerance", float, "The largest bias, in sigma; 0.2 by default.", lambda _, x: checked_tolerance(x))
SPURIOUS_OPTIONS = (*(option for option in MASS_OPTIONS if option.name in ("signals", "masses", "points")), TOLERANCE)
LEVEL = Option("level", float, "The p-value below which a higher order is needed; 0.05 by default.")

STEPS = {
    "sideband_estimate": Step(sideband_estimate, "Estimate the window's background.", (FUNCTION,), _has_regions),
    "compare_functions": Step(
        compare_functions, "Compare background functions.", (FAMILIES, _one_of("region", REGIONS), LEVEL, RNG)
    ),
    "spurious_signal": Step(spurious_signal, "Find a function's spurious signal.", (FUNCTION, *SPURIOUS_OPTIONS)),
    "background_study": Step(
        background_study, "Recommend a background function.", (FAMILIES, TOYS, *SPURIOUS_OPTIONS, RNG), long=True
    ),
    "binning": Step(binning, "Find what merging bins costs.", (replace(REBIN, name="by"), CHANNEL)),
    "best_binning": Step(best_binning, "Find the best edges.", (BINS, FLOOR, CHANNEL)),
    "pulls": Step(pulls, "Find the parameters' pulls and constraints.", (), _worth_diagnosing),
    "correlations": Step(
        correlations, "Find the largest correlations.", (Option("threshold", float, "0.2 by default."),)
    ),
    "impacts": Step(
        impacts,
        "Rank the nuisance parameters.",
        (POI, _one_of("method", IMPACT_METHODS)),
        lambda w: _worth_diagnosing(w) and _can_test(w),
        long=True,
    ),
    "breakdown": Step(
        breakdown, "Split the error by its sources.", (GROUPS, POI, _one_of("method", BREAKDOWN_METHODS))
    ),
    "yields": Step(
        yields, "Tabulate pre- and post-fit yields.", (Option("by_bin", bool, "Show every bin."),), _worth_diagnosing
    ),
    "channel_compatibility": Step(
        channel_compatibility,
        "Compare the channels' signal strengths.",
        (POI, replace(GROUPS, help="Channels that share a strength, as NAME=PATTERN.")),
    ),
    "counting": Step(counting, "Test the count in the window.", (EXPECTED, CL)),
    "best_window": Step(best_window, "Find the best window.", (_one_of("by", CRITERIA), *WINDOW_OPTIONS, TOYS, RNG)),
    "discovery_luminosity": Step(discovery_luminosity, "Find the luminosity for a discovery.", LUMINOSITY_OPTIONS),
    "poisson_interval": Step(
        poisson_interval, "Find the window's signal interval.", (CL, _one_of("method", CONSTRUCTIONS), BACKGROUND)
    ),
    "fit": Step(fit, "Fit all parameters to the data.", (FUNCTIONS, RNG), _has_data, long=True),
    "interval": Step(interval, "Find a profile-likelihood interval.", (NAME, CL, FUNCTIONS)),
    "scan": Step(
        scan,
        "Scan the profile likelihood.",
        (NAMES, VALUES, POINTS, FUNCTIONS),
        lambda w: _has_data(w) and _can_test(w),
        long=True,
    ),
    "significance": Step(
        significance, "Find the observed and expected significance.", (*TEST_OPTIONS, FUNCTIONS), _can_test, long=True
    ),
    "exclusion": Step(exclusion, "Find CLs for one signal strength.", (VALUE, *TEST_OPTIONS, FUNCTIONS), long=True),
    "distribution": Step(
        distribution, "Find a test statistic's distributions.", (VALUE, TEST, *TEST_OPTIONS), long=True
    ),
    "feldman_cousins": Step(
        feldman_cousins, "Find a Feldman-Cousins interval.", (NAME, CL, METHOD, TOYS, PRECISION, RNG), long=True
    ),
    "upper_limit": Step(
        upper_limit, "Find the CLs upper limit and its bands.", (CL, *TEST_OPTIONS, FUNCTIONS), _can_test, long=True
    ),
    "recovery": Step(background_recovery, "Test background functions on toys.", RECOVERY_OPTIONS, long=True),
    "mass_scan": Step(mass_scan, "Find p-values and limits against mass.", (*MASS_OPTIONS, FUNCTIONS), long=True),
}
