"""A scan over signal hypotheses: local p-values and limits against mass, and the global significance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.inference.fits.envelope import Envelope
from hepfit.inference.hypothesis_tests.calculators.calculator import TestOptions
from hepfit.inference.hypothesis_tests.tested import band_cells
from hepfit.inference.normal import checked_cl
from hepfit.inference.toys import checked_toys
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Result, Table, formatted, number, phrase
from hepfit.results.cell import label_cell
from hepfit.studies.signal_scans.batch import MEDIAN, SignalBatch, lopsided_notes
from hepfit.studies.signal_scans.look_elsewhere import LookElsewhere, look_elsewhere
from hepfit.studies.signal_scans.signals import Masses, Signals, models_by_mass
from hepfit.workspace import Workspace

MOST_ROWS = 12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MassScan(Result):
    """Arrays have an entry for each mass. Fields that end in `errors` are Monte Carlo errors, 0 without toys."""

    poi: str
    label: str
    """What is scanned."""
    masses: Array
    methods: tuple[str, ...]
    p_values: Observed[Array] = Observed()
    log10_p_values: Observed[Array] = Observed()
    significances: Observed[Array] = Observed()
    significance_errors: Observed[Array] = Observed()
    expected_significances: Array
    """The medians for a signal strength of 1 at each mass."""
    expected_significance_errors: Array
    cl: float
    limit_methods: tuple[str, ...]
    limits: Observed[Array | None] = Observed()
    """`None`, like the other limits, with `limits=False`."""
    limit_errors: Observed[Array | None] = Observed()
    expected_limits: Array | None
    """A line for each mass, from -2 to +2 sigma."""
    expected_limit_errors: Array | None
    look_elsewhere: Observed[LookElsewhere | None] = Observed()
    """`None` with `global_toys=0`, for a single mass, or where the hypotheses have different data."""
    lopsided: tuple[str, ...]
    """The systematics for which some of these results are the weaker of toys and formulae."""
    failed_toys: int
    seed: int

    @staticmethod
    def describe(methods: Iterable[str]) -> str:
        return ", ".join(sorted(set(methods)))

    def _cells(self, index: int) -> dict[str, str]:
        """The row of one mass, by heading."""
        has_data = self.has("p_values")
        cells: dict[str, str] = {}
        if has_data:
            cells["p0"] = number(self.p_values[index], 2)
            cells["sigma"] = number(self.significances[index], 3)
        cells["expected"] = number(self.expected_significances[index], 3)
        if has_data and self.limits is not None:
            cells[f"{100 * self.cl:g}% limit"] = number(self.limits[index], 3)
        if self.expected_limits is not None:
            expected = self.expected_limits[index]
            cells["expected limit"] = phrase("{}", number(expected[MEDIAN], 3), **band_cells(expected))
        return cells

    def _table(self) -> Table:
        rows = [[formatted(mass, "g"), *self._cells(index).values()] for index, mass in enumerate(self.masses)]
        count = len(rows)
        shown = {*range(0, count, math.ceil(count / MOST_ROWS)), count - 1}
        title = f"Scan of {count} hypotheses ({self.describe(self.methods + self.limit_methods)})"
        subtitles = []
        if self.has("p_values"):
            shown.add(int(np.argmax(self.significances)))
            if self.look_elsewhere is not None:
                subtitles = [phrase("{what}: {}", text, what=what) for what, text in self.look_elsewhere.rows()]
        header = [label_cell(self.label), *self._cells(0)]
        return Table(title, rows, header, notes=lopsided_notes(self.lopsided), shown=shown, subtitles=subtitles)


def checked_global_toys(toys: object) -> int:
    return 0 if toys == 0 else checked_toys(toys)


def _label(model: Workspace | Envelope) -> str:
    """The axis title of the spectrum, if all channels have the same."""
    labels = {channel.label for channel in model.channels}
    if len(labels) > 1:
        return "mass"
    return labels.pop() or "mass"


def _projection_notes(workspace: object, signals: Signals | None) -> list[str]:
    if not signals or not isinstance(workspace, Workspace | Envelope):
        return []
    if any(isinstance(signal, Workspace) for signal in signals.values()):
        return []
    factors = sorted({channel.luminosity_scale for channel in workspace.channels} - {1.0})
    if not factors:
        return []
    listed = " or ".join(f"{factor:g}" for factor in factors)
    return [
        f"the templates are multiplied by {listed}, as `scale_luminosity` multiplied the workspace; give them unscaled"
    ]


def _with_global(scan: MassScan, batch: SignalBatch, toys: int | None) -> MassScan:
    problems = batch.problems
    if not problems.share_data:
        note = "the hypotheses have different data, so no toy serves them all and there is no global significance"
        return replace(scan, warnings=(*scan.warnings, note))
    log_p_values = scan.log10_p_values * math.log(10)
    found = look_elsewhere(problems, scan.poi, scan.masses, log_p_values, toys, scan.seed, batch.calculator.run)
    notes = found.warnings
    peak = int(np.searchsorted(scan.masses, found.mass))
    if batch.tests[peak]["lopsided"]:
        found = found.no_stronger_than_formulae()
    if scan.methods[peak] != "asymptotic" and found.by_toys is None:
        notes += ("Gross-Vitells rests on the asymptotic formulae, which the peak does not use; raise global_toys",)
    failed = scan.failed_toys + found.failed_toys
    return replace(scan, look_elsewhere=found, failed_toys=failed, warnings=scan.warnings + notes)


@checks_options
def mass_scan(
    workspace: Workspace | Envelope | Signals | None = None,
    signals: Signals | None = None,
    masses: Masses | None = None,
    *,
    points: int | None = None,
    parameter: str | None = None,
    cl: float = 0.95,
    limits: bool = True,
    global_toys: int | None = None,
    label: str | None = None,
    **options: Unpack[TestOptions],
) -> MassScan:
    """Local significances and limits for each signal hypothesis, and the global significance of the largest excess.

    Args:
        signals: `{mass: histogram}`, which replace the workspace's signal and keep its systematics; with
            several channels `{mass: {channel: histogram}}`. Or `{mass: Workspace}`, with no `workspace`.
        masses: where to test; by default, at the signals' own. Between them templates are interpolated.
        points: test at this many evenly spaced masses, from the first to the last.
        parameter: in place of `signals`, a parameter to hold at each of the `masses`; by default `mass`.
        limits: whether to find upper limits, at the confidence level `cl`.
        global_toys: how many background-only toys to fit at every mass, or 0 for no global significance.
            By default `toys`, or else 200 to 10,000 by the size of the model.
        label: what tables and figures call the mass; by default the `parameter`, or the spectrum's axis title.

    Other options are those of `significance` and `upper_limit`, with the profile statistic.
    """
    cl = checked_cl(cl)
    if global_toys is not None:
        with located("global_toys"):
            global_toys = checked_global_toys(global_toys)
    models = models_by_mass(workspace, signals, masses, points, parameter, options.get("poi"))
    by_place = {f"{parameter or 'mass'} {mass:.12g}": model for mass, model in models.items()}
    batch = SignalBatch(by_place, **options)
    if batch.calculator.statistic != "profile":
        raise HepfitError("a mass scan compares its hypotheses by the profile statistic; leave `statistic` out")
    batch.run("significance", cl, limits=limits)
    scan = MassScan(
        label=label or parameter or _label(next(iter(models.values()))),
        masses=np.array(list(models)),
        p_values=batch.observed(batch.tests, "p_value"),
        log10_p_values=batch.observed(batch.tests, "log10_p_value"),
        significances=batch.observed(batch.tests, "observed"),
        significance_errors=batch.observed(batch.tests, "observed_error"),
        expected_significances=batch.expected(batch.tests, "expected"),
        expected_significance_errors=batch.expected(batch.tests, "expected_error"),
        cl=cl,
        look_elsewhere=None if batch.has_data else NO_DATA,
        warnings=(*_projection_notes(workspace, signals), *batch.warnings()),
        **batch.shared_fields(),
    )
    if batch.has_data and len(models) > 1 and global_toys != 0:
        scan = _with_global(scan, batch, global_toys or batch.calculator.toys)
    return scan.announced()
