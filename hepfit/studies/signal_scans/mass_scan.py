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
    """The result of `mass_scan`. Each array has an entry for each of `masses`.

    The fields that end in `errors` are Monte Carlo errors, which are 0 where no toys were used. If the data are
    blinded or missing there are only expected results, and reading an observed one is an error. `plot()` draws the
    local p-values, and `plot(show="limit")` the limits.
    """

    poi: str
    """The name of the signal strength."""
    label: str
    """What tables and figures call the mass."""
    masses: Array
    """The masses that were tested, in rising order."""
    methods: tuple[str, ...]
    """The method that gave the significance at each mass."""
    p_values: Observed[Array] = Observed()
    """The observed local p-values."""
    log10_p_values: Observed[Array] = Observed()
    """The base-10 logarithms of `p_values`."""
    significances: Observed[Array] = Observed()
    """The observed local significances, in sigma."""
    significance_errors: Observed[Array] = Observed()
    """The Monte Carlo errors of `significances`."""
    expected_significances: Array
    """The median significance at each mass, if there is a signal of strength 1 at that mass."""
    expected_significance_errors: Array
    """The Monte Carlo errors of `expected_significances`."""
    cl: float
    """The confidence level of the limits."""
    limit_methods: tuple[str, ...]
    """The method that gave the limit at each mass."""
    limits: Observed[Array | None] = Observed()
    """The observed upper limits. With `limits=False`, this and the next three fields are `None`."""
    limit_errors: Observed[Array | None] = Observed()
    """The Monte Carlo errors of `limits`."""
    expected_limits: Array | None
    """A row for each mass, with the five expected limits from -2 to +2 sigma."""
    expected_limit_errors: Array | None
    """The Monte Carlo errors of `expected_limits`."""
    look_elsewhere: Observed[LookElsewhere | None] = Observed()
    """The global significance. It is `None` with `global_toys=0`, one mass, or workspaces with different data."""
    lopsided: tuple[str, ...]
    """The lopsided systematics because of which some results are the weaker of those from toys and from formulae."""
    failed_toys: int
    """The number of toys, local and global, in which a fit failed."""
    seed: int
    """The seed of the toys."""

    @staticmethod
    def describe(methods: Iterable[str]) -> str:
        """The distinct names among these methods, as text."""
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
    """Test for a signal at each of a series of masses, and find the global significance of the largest excess.

    Each mass gets a local significance and an upper limit. The signal at a mass comes from templates, as in
    `mass_scan(ws, {mass: histogram})`; from a parameter, as in `mass_scan(ws, masses=[...])`; or from a whole
    workspace, as in `mass_scan({mass: workspace})`. A mass with no signal in the fitted bins is skipped with a
    warning, and its limits are infinite.

    Args:
        workspace: a workspace or an envelope. Or `{mass: workspace}`, between which nothing is interpolated.
        signals: `{mass: template}`. A template replaces the signal, which is every sample that the parameter of
            interest scales, and keeps its systematics. It is a histogram; with several signal channels,
            `{channel: histogram}`; and with several signal samples, `{channel: {sample: histogram}}`. It may have
            finer bins and a wider range than the workspace, as long as it has all the workspace's edges. After
            `ws.scale_luminosity`, templates are multiplied by the same factor, with a warning.
        masses: the masses to test; by default those of `signals`. Templates are interpolated to a mass between them,
            and a mass outside them is an error.
        points: test this many evenly spaced masses, from the lowest to the highest.
        parameter: the parameter to fix at each of `masses`, if there are no `signals`; by default `mass`.
        cl: the confidence level of the limits.
        limits: whether to find upper limits. Leaving them out saves most of the time at low counts.
        global_toys: how many background-only toys to fit at every mass, or 0 for no global significance. By default
            it is `toys`, or else 200 to 10,000, depending on the size of the model.
        label: what tables and figures call the mass; by default `parameter`, or the axis title of the spectrum.
        poi: the signal strength, if it is not the workspace's parameter of interest.
        method: as for `significance` and `upper_limit`. "auto" chooses afresh at each mass.
        statistic: only "profile", the default, is allowed.
        toys: how many toys to draw for each hypothesis, where toys are used.
        precision: as for `significance` and `upper_limit`. It applies to the local results only.
        rng: a seed or a numpy generator. If it is left out, a fixed seed is used.
        executor, checkpoint, progress: as for any long run. A task is one mass's significance or limit, or a block of
            global toys. The results do not depend on the number of workers.

    Example:
        >>> edges = [0, 1, 2, 3, 4, 5, 6]
        >>> data, background = ([98, 103, 99, 135, 101, 97], edges), ([100] * 6, edges)
        >>> peak = hepfit.Shape("gaussian", mass=3, sigma=0.3, events=30)
        >>> ws = hepfit.Workspace(data=data, signal=peak, background=background)
        >>> scan = hepfit.mass_scan(ws, masses=[1.5, 2.5, 3.5, 4.5], method="asymptotic", global_toys=200)
        >>> scan.look_elsewhere.mass, round(scan.look_elsewhere.local_significance, 1)
        (3.5, 3.3)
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
