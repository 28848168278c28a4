"""The options that steps take, in a config and on the command line."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from hepfit.config.scenario import ASIMOV_KINDS
from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.formulas import measurable_of
from hepfit.inference.hypothesis_tests.calculators.calculator import METHODS, STATISTICS
from hepfit.inference.normal import checked_cl
from hepfit.inference.toys import checked_toys
from hepfit.model.shape import Shape
from hepfit.model.strengths import StrengthScale
from hepfit.studies.backgrounds.compare_functions import checked_functions
from hepfit.studies.backgrounds.recovery import MODEL_CRITERIA
from hepfit.studies.backgrounds.spurious_signal import checked_tolerance
from hepfit.studies.backgrounds.toy_pulls import PULLS
from hepfit.studies.counting.background import RULES
from hepfit.studies.counting.luminosity import TESTS
from hepfit.studies.counting.window_scan import SNAPS
from hepfit.studies.differential.spectrum import checked_regularisation
from hepfit.studies.signal_scans.mass_scan import checked_global_toys
from hepfit.workspace import Workspace


@dataclass(frozen=True)
class Option:
    """A keyword argument of a step's function. Its default is the function's."""

    name: str
    kind: Any
    """The type of its value in a config."""
    help: str
    _: KW_ONLY
    check: Callable[[Any], object] | None = None
    """Refuses a value that is bad whatever the model."""
    check_in_workspace: Callable[[Workspace, Any], object] | None = None
    """Refuses a value that does not suit the model, without fitting anything."""
    from_words: Callable[[list[str]], object] | None = None
    """Makes the value from several words of the command line, where it is no single number or word."""
    has_histograms: bool = False
    """Whether text in its value names a histogram in a file."""

    def refuse_if_bad(self, workspace: Workspace, value: object) -> None:
        if self.check:
            self.check(value)
        if self.check_in_workspace:
            self.check_in_workspace(workspace, value)


def one_of(name: str, known: Collection[str]) -> Option:
    return Option(name, str, f"One of {', '.join(known)}.", check=lambda word: choose(f"`{name}`", word, known))


def checked_seed(seed: int) -> int:
    if seed < 0:
        raise HepfitError(f"a seed cannot be negative, as {seed} is")
    return seed


def _check_parameters(workspace: Workspace, names: str | Collection[str]) -> None:
    for name in [names] if isinstance(names, str) else names:
        choose("parameter", name, workspace.parameters)


def _check_formulas(workspace: Workspace, formulas: str | list[str] | dict[str, str]) -> None:
    if isinstance(formulas, dict):
        formulas = list(formulas.values())
    for formula in [formulas] if isinstance(formulas, str) else formulas:
        if formula not in workspace.parameters:
            measurable_of(workspace.problem, formula)


def _check_tested(workspace: Workspace, value: float) -> None:
    if value < 0 and all(StrengthScale.of(each).is_plain for each in workspace.parameters.values()):
        raise HepfitError(f"the signal strength to test cannot be negative, as {value:g} is")


def _check_backgrounds(workspace: Workspace, functions: list[str]) -> None:
    for function in functions:
        workspace.with_background(function)


def _numbers(words: list[str]) -> list[float]:
    return [float(word) for word in words]


def _count_or_edges(words: list[str]) -> int | list[float]:
    return int(words[0]) if len(words) == 1 else _numbers(words)


def _held(words: list[str]) -> dict[str, float | None]:
    values = _assignments([word for word in words if "=" in word])
    return {word.partition("=")[0].strip(): None for word in words} | values


def _assignments(words: list[str]) -> dict[str, float]:
    values = {}
    for word in words:
        name, value = word.split("=")
        values[name.strip()] = float(value)
    return values


def _templates(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def _priors(words: list[str]) -> dict[str, str | list[float]]:
    return {name: _numbers(prior.split(":")) if ":" in prior else prior for name, prior in _templates(words).items()}


def _one_or_by_name(words: list[str]) -> str | list[float] | dict[str, str]:
    """A histogram in a file, one for each name, or numbers."""
    if all("=" in word for word in words):
        return _templates(words)
    return words[0] if len(words) == 1 else _numbers(words)


def _strength_or_auto(words: list[str]) -> float | str:
    (word,) = words
    return word if word == "auto" else float(word)


def _groups(words: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for word in words:
        name, pattern = word.split("=")
        groups.setdefault(name.strip(), []).append(pattern.strip())
    return groups


REBIN = Option(
    "rebin", int | list[float], "Give how many bins to merge, or the edges to keep.", from_words=_count_or_edges
)
FIXED = dict[str, float | None] | list[str]
FIX = Option(
    "fix",
    FIXED,
    "Hold parameters, groups or patterns, as NAME=VALUE or at their starts.",
    check_in_workspace=Workspace.fix,
    from_words=_held,
)
ASIMOV = Option(
    "asimov",
    str,
    "Use Asimov data: prefit or postfit.",
    check=lambda word: choose("kind of Asimov data", word, ASIMOV_KINDS),
)
STRENGTH = Option("strength", float, "The signal strength of the Asimov data; 1 by default.")
BACKGROUND_ONLY = Option("background_only", bool, "Hold the signal strength at 0.")
COMMON_OPTIONS = (REBIN, FIX, ASIMOV, STRENGTH, BACKGROUND_ONLY)
"""Every step takes these. They make the workspace that it runs on."""

FUNCTIONS = Option(
    "functions",
    str | list[str],
    "A background function to use, or several for their envelope.",
    check=checked_functions,
    from_words=list,
)
"""In the steps that take it, this too makes the model."""

# Fits and their diagnostics
POI = Option("poi", str, "The parameter of interest.", check_in_workspace=_check_parameters)
MEASURED = Option("poi", str, "The parameter of interest, or a formula.", check_in_workspace=_check_formulas)
NAME = Option(
    "name", str, "A parameter or formula; by default the one of interest.", check_in_workspace=_check_formulas
)
NAMES = Option(
    "name",
    str | list[str],
    "One parameter or formula, or two; by default the one of interest.",
    check_in_workspace=_check_formulas,
    from_words=list,
)
VALUES = Option("values", list[float] | list[list[float]], "The values to scan.", from_words=_numbers)
POINTS = Option("points", int, "How many points to scan, on each axis.")
THRESHOLD = Option("threshold", float, "The smallest correlation to show; 0.2 by default.")
BY_BIN = Option("by_bin", bool, "Show every bin.")
GROUPS = Option("groups", dict[str, list[str] | str], "Groups of parameters, as NAME=PATTERN.", from_words=_groups)
CHANNEL_GROUPS = replace(GROUPS, help="Channels that share a strength, as NAME=PATTERN.")

# Measurements
QUANTITIES = Option(
    "quantities",
    str | list[str] | dict[str, str],
    "Parameters or formulas; by default those of interest.",
    check_in_workspace=_check_formulas,
    from_words=list,
)
POINT = Option(
    "point",
    dict[str, float],
    "The point to test, as NAME=VALUE; by default the nominal signal.",
    check_in_workspace=_check_parameters,
    from_words=_assignments,
)
DIFFERENTIAL_OPTIONS = (
    Option(
        "truth",
        str | list[Any],
        "The predicted cross-section in each true bin, as file.root:name.",
        from_words=_one_or_by_name,
        has_histograms=True,
    ),
    Option(
        "response",
        str | list[Any] | dict[str, Any],
        "The response matrix, as file.root:name or as CHANNEL=file.root:name.",
        from_words=_one_or_by_name,
        has_histograms=True,
    ),
    Option(
        "regularisation",
        float | str,
        "A strength, or auto; none by default.",
        check=checked_regularisation,
        from_words=_strength_or_auto,
    ),
    Option("normalise", bool, "Divide by the total."),
)
PRIORS = Option(
    "priors",
    dict[str, str | list[float | None]],
    "Priors, as NAME=LOWER:UPPER or NAME=FORMULA.",
    check_in_workspace=_check_parameters,
    from_words=_priors,
)
DRAWS = Option("draws", int, "The draws of each chain; by default as many as it needs.")

# Tests and limits
CL = Option("cl", float, "The confidence level, such as 0.95.", check=checked_cl)
METHOD = Option("method", str, f"One of {', '.join(METHODS)}.", check=lambda name: choose("method", name, METHODS))
RNG = Option("rng", int, "The seed of pseudo-data.", check=checked_seed)
VALUE = Option(
    "value", float, "The signal strength to test; by default the nominal one.", check_in_workspace=_check_tested
)
STATISTIC = Option(
    "statistic", str, "The test statistic: profile or simple.", check=lambda name: choose("statistic", name, STATISTICS)
)
TOYS = Option("toys", int, "How many toys, for each hypothesis or function.", check=checked_toys)
PRECISION = Option("precision", float, "The precision that toys aim at, in place of their number.")
TEST = Option("test", str, "discovery (q0) or exclusion (q-tilde).")
TEST_OPTIONS = (POI, METHOD, STATISTIC, TOYS, PRECISION, RNG)

# Scans over signals
SIGNAL_OPTIONS = (
    Option(
        "signals", dict[str, Any], "The templates, as MASS=file.root:name.", from_words=_templates, has_histograms=True
    ),
    Option(
        "masses",
        list[float],
        "The masses to test; by default those of the templates, if there are any.",
        from_words=_numbers,
    ),
    Option("points", int, "Test this many evenly spaced masses, from the first to the last."),
)
MASS_OPTIONS = (
    *SIGNAL_OPTIONS,
    Option("parameter", str, "A parameter to scan, in place of templates.", check_in_workspace=_check_parameters),
    Option("limits", bool, "Whether to find upper limits; by default, yes."),
    Option("global_toys", int, "Toys for the global significance, or 0.", check=checked_global_toys),
    CL,
    POI,
    METHOD,
    TOYS,
    PRECISION,
    RNG,
)
PATCH_OPTIONS = (
    Option("patches", list[str], "Test only the patches of these names.", from_words=list),
    Option("limits", bool, "Whether to find upper limits too; by default, no."),
    CL,
    *TEST_OPTIONS,
)

# Counts
EXPECTED = one_of("expected", RULES)
BACKGROUND = Option("background", float, "The known background; by default the window's.")
WINDOW_OPTIONS = (
    Option("centre", float, "Try windows about this centre; by default both ends are free."),
    Option("widths", list[float], "The widths to try about the centre.", from_words=_numbers),
    one_of("snap", SNAPS),
    Option("channel", str, "The channel of the window."),
)
LUMINOSITY_OPTIONS = (
    Option("target", float, "The significance to reach; 5 by default."),
    Option("optimise", bool, "Choose a count's window afresh at each luminosity."),
    one_of("statistic", TESTS),
    EXPECTED,
    *WINDOW_OPTIONS,
)

# Bins
BY = replace(REBIN, name="by")
CHANNEL = Option("channel", str, "The channel, where there are several.")
BINS = Option("bins", int, "How many bins; by default the fewest that lose under 1%.")
FLOOR = Option("floor", float, "The fewest effective simulated events in a bin; 10 by default.")

# Background functions
FUNCTION = Option("function", str, "The background function, such as exponential.", check=Shape)
FAMILIES = Option("families", list[str], "The functions or families to try.", check=checked_functions, from_words=list)
LEVEL = Option("level", float, "The p-value below which a higher order is needed; 0.05 by default.")
TOLERANCE = Option("tolerance", float, "The largest bias, in sigma; 0.2 by default.", check=checked_tolerance)
SPURIOUS_OPTIONS = (*SIGNAL_OPTIONS, TOLERANCE)
RECOVERY_OPTIONS = (
    Option(
        "functions",
        list[str],
        "The background functions to compare.",
        check_in_workspace=_check_backgrounds,
        from_words=list,
    ),
    Option("truth", dict[str, Any] | str, "True parameters, as NAME=VALUE.", from_words=_assignments),
    Option("envelope", list[str] | bool, "The functions of the envelope; by default all.", from_words=list),
    one_of("criterion", MODEL_CRITERIA),
    one_of("pull", PULLS),
    POI,
    TOYS,
    RNG,
)
