"""The limit against mass: on the signal strength, a cross-section or a branching fraction, beside the theory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Literal, NamedTuple, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hepfit.errors import HepfitError, shown
from hepfit.model.histogram import finite
from hepfit.plots import style
from hepfit.plots.curves import draw_expected_bands
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry, Look
from hepfit.plots.text import checked_text, typeset, with_unit
from hepfit.results import Array, number
from hepfit.studies.signal_scans.batch import MEDIAN
from hepfit.studies.signal_scans.mass_scan import MassScan

MOST_DOTS = 60
WIDE_RANGE = 20
"""Limits that differ by more than this factor get a logarithmic axis."""
MOST_NAMED_RANGES = 2
STRIP_HEIGHT = 0.035
"""Of the strip along the mass axis that marks what is excluded, as a share of the frame."""
EXCLUDED: Look = {"facecolor": "#d5d5d5", "edgecolor": "#555555", "hatch": "\\\\\\", "linewidth": 0, "zorder": 0.5}

ByMass = float | Mapping[float, float]
"""One number for all masses, or a table."""
Uncertainty = float | Sequence[float]
"""A fraction of the value, or the fractions down and up."""


class MassOptions(TypedDict, total=False):
    """The options of a mass scan's figures. All but the first are for its limits."""

    mass_label: str
    log: bool | None
    cross_section: ByMass
    branching_fraction: ByMass
    quantity: str
    theory: ByMass | Literal[False]
    theory_uncertainty: Uncertainty | Mapping[float, Uncertainty]
    theory_label: str


class Curve(NamedTuple):
    """Positive values against mass, which follow an exponential from one to the next."""

    masses: Array
    values: Array

    def at(self, masses: Array) -> Array:
        return np.asarray(np.exp(np.interp(masses, self.masses, np.log(self.values))))


def observed_line(ax: Axes, masses: Array, values: Array) -> Line2D:
    marker = "o" if len(masses) <= MOST_DOTS else ""
    (line,) = ax.plot(masses, values, marker=marker, markersize=3.5, linewidth=1.5, color=style.INK, zorder=3)
    return line


def draw_limits(scan: MassScan, ax: Axes, labels: Labels, options: MassOptions) -> str:
    """Returns the title of the y axis."""
    if scan.expected_limits is None:
        raise HepfitError("this scan has no limits to draw; run it without limits=False")
    nominal = _nominal_signal(scan.masses, options)
    masses = nominal.masses

    def converted(strengths: Array) -> Array:
        """Also at the masses of a table that lie between the scan's, or they would part from the nominal signal."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return Curve(scan.masses, strengths).at(masses) * nominal.values

    expected = np.column_stack([converted(band) for band in scan.expected_limits.T])
    if len(masses) == 1:  # a band needs a width
        entries = draw_expected_bands(ax, masses + np.array([-0.5, 0.5]), np.repeat(expected, 2, axis=0))
    else:
        entries = draw_expected_bands(ax, masses, expected)
    limits, verdict = expected[:, MEDIAN], "Expected exclusion"
    if scan.has("limits") and scan.limits is not None:
        limits, verdict = converted(scan.limits), "Excluded"
        line = observed_line(ax, masses, limits)
        line.set_markevery(np.isin(masses, scan.masses).tolist())
        entries.insert(0, (line, "Observed"))

    theory = _theory(scan.masses, nominal, options)
    drawn = np.append(expected, limits)
    if theory and _is_physical(options):
        drawn = np.append(drawn, theory.values)
    drawn = drawn[np.isfinite(drawn) & (drawn > 0)]
    log = options.get("log")
    if log is None:
        log = len(drawn) > 0 and drawn.max() > WIDE_RANGE * drawn.min()
    ax.set_yscale("log" if log else "linear")

    # A bare signal strength of 1 that lies far above the limits would only flatten them.
    if theory and (_is_physical(options) or drawn.max(initial=0.0) > 0.5):
        entries.append(_draw_theory(ax, theory, f"{labels.parameter(scan.poi)} = 1", options))
    if theory and len(scan.masses) > 1:
        ranges = excluded_ranges(Curve(masses, limits), theory)
        entries += _mark_excluded(ax, ranges, verdict, options.get("mass_label", scan.label))
    ax.margins(y=0.1)
    if not log:
        ax.set_ylim(bottom=0)
    style.legend(ax, entries)
    return f"{number(100 * scan.cl)}% CL limit on {_quantity(labels.parameter(scan.poi), options)}"


def _is_physical(options: MassOptions) -> bool:
    """Whether the figure is more than the bare signal strength."""
    return any(name in options for name in ("cross_section", "branching_fraction", "theory", "theory_uncertainty"))


def _quantity(poi: str, options: MassOptions) -> str:
    if "quantity" in options:
        return typeset(checked_text(options["quantity"], "`quantity`"))
    if "cross_section" in options and "branching_fraction" in options:
        return r"$\sigma \times B$ [pb]"
    if "cross_section" in options:
        return r"$\sigma$ [pb]"
    if "branching_fraction" in options:
        return "$B$"
    return poi


def _nominal_signal(masses: Array, options: MassOptions) -> Curve:
    """What a signal strength of 1 stands for."""
    cross_section = _curve(options.get("cross_section", 1.0), masses, "cross_section")
    fraction = _curve(options.get("branching_fraction", 1.0), masses, "branching_fraction")
    points = np.union1d(cross_section.masses, fraction.masses)
    return Curve(points, cross_section.at(points) * fraction.at(points))


def _theory(masses: Array, nominal: Curve, options: MassOptions) -> Curve | None:
    if "theory" not in options:
        return nominal
    if options["theory"] is False:
        return None
    return _curve(options["theory"], masses, "theory")


def _mass(key: object, option: str) -> float:
    """In a config, the keys of a table are text."""
    if isinstance(key, str):
        with suppress(ValueError):
            key = float(key)
    return finite(key, f"a mass in `{option}`")


def _table(given: object, masses: Array, option: str) -> dict[float, object]:
    """By rising mass. It must reach from the first mass of the scan to the last."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(masses.tolist(), given)
    table = {_mass(mass, option): value for mass, value in given.items()}
    if not table or min(table) > masses.min() or max(table) < masses.max():
        raise HepfitError(
            f"`{option}` does not cover the scan's masses, {masses.min():g} to {masses.max():g}; "
            "give it values at or beyond both ends"
        )
    return {mass: table[mass] for mass in sorted(table)}


def _curve(given: object, masses: Array, option: str) -> Curve:
    """At the scan's masses, and at those of the table that lie between them."""
    table = _table(given, masses, option)
    values = np.array([finite(value, f"a value of `{option}`") for value in table.values()])
    if (values <= 0).any():
        raise HepfitError(f"`{option}` has the value {values.min():g}; give values above 0")
    whole = Curve(np.array(list(table)), values)
    points = np.union1d(masses, np.clip(whole.masses, masses.min(), masses.max()))
    return Curve(points, whole.at(points))


def _down_and_up(given: object) -> tuple[float, float]:
    sides = list(given) if isinstance(given, list | tuple | np.ndarray) else [given, given]
    fractions = [finite(side, "`theory_uncertainty`") for side in sides]
    if len(fractions) != 2 or min(fractions) < 0 or fractions[0] >= 1:
        raise HepfitError(
            f"`theory_uncertainty` is a fraction below 1 or a pair (down, up) without signs, not {shown(given)}; "
            "write 0.1 for 10%"
        )
    return fractions[0], fractions[1]


def _draw_theory(ax: Axes, theory: Curve, nominal_label: str, options: MassOptions) -> LegendEntry:
    """The line, and its band if it has an uncertainty."""
    label = nominal_label
    if "theory" in options or "theory_uncertainty" in options:
        label = "Theory"
    elif _is_physical(options):
        label = "Nominal signal"
    label = typeset(checked_text(options.get("theory_label", ""), "`theory_label`")) or label
    masses, values = theory
    if len(masses) == 1:
        masses, values = masses + np.array([-0.5, 0.5]), np.repeat(values, 2)
    (line,) = ax.plot(masses, values, color=style.SIGNAL, linewidth=1.5)
    if "theory_uncertainty" not in options:
        return line, label
    table = _table(options["theory_uncertainty"], theory.masses, "theory_uncertainty")
    down, up = np.array([_down_and_up(each) for each in table.values()]).T
    lower = values * (1 - np.interp(masses, list(table), down))
    upper = values * (1 + np.interp(masses, list(table), up))
    band = ax.fill_between(masses, lower, upper, color=style.SIGNAL, alpha=0.3, linewidth=0)
    return (band, line), label


def excluded_ranges(limit: Curve, theory: Curve) -> list[tuple[float, float]]:
    """Where the limit lies below the theory. Next to a mass that has no finite limit, nothing is excluded."""
    masses = np.union1d(limit.masses, theory.masses)
    with np.errstate(divide="ignore", invalid="ignore"):
        margins = np.log(theory.at(masses) / limit.at(masses))
    ranges: list[tuple[float, float]] = []
    for (left, right), (first, second) in zip(pairwise(masses), pairwise(margins), strict=True):
        if not np.isfinite([first, second]).all() or max(first, second) <= 0:
            continue
        lower, upper = left, right
        if min(first, second) < 0:
            crossing = left + (right - left) * first / (first - second)
            lower, upper = (left, crossing) if first > 0 else (crossing, right)
        if ranges and ranges[-1][1] == lower:
            lower, _ = ranges.pop()
        ranges.append((float(lower), float(upper)))
    return ranges


def _mark_excluded(ax: Axes, ranges: Sequence[tuple[float, float]], verdict: str, title: str) -> list[LegendEntry]:
    if not ranges:
        return []
    shades = [ax.axvspan(lower, upper, ymax=STRIP_HEIGHT, **EXCLUDED) for lower, upper in ranges]
    if len(ranges) <= MOST_NAMED_RANGES:
        left, right = ax.dataLim.intervalx
        spans = [_rounded_inwards(lower, upper, right - left) for lower, upper in ranges]
        verdict += ":\n" + with_unit(", ".join(spans), title)
    return [(shades[0], verdict)]


def _rounded_inwards(lower: float, upper: float, axis_length: float) -> str:
    """It claims no mass that is not excluded. Its ends are interpolated, and so get few digits."""
    precision = min(axis_length / 100, (upper - lower) / 10)
    step = 10.0 ** np.floor(np.log10(precision))
    slack = 1e-9 * step
    return f"{step * np.ceil((lower - slack) / step):zg}\N{EN DASH}{step * np.floor((upper + slack) / step):zg}"
