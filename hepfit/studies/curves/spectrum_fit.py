"""Binned and unbinned likelihood fits of one spectrum."""

import math
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing, located
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.goodness import ENOUGH_EVENTS, GoodnessOfFit, chi2_test, goodness_of_fit
from hepfit.inference.normal import log_tail
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.problem import Problem
from hepfit.model.channel import sideband_regions
from hepfit.model.histogram import Histogram
from hepfit.model.quadrature import FINEST
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number
from hepfit.studies.curves.mixture import Mixture
from hepfit.studies.curves.observations import Events, Observations, over_bins
from hepfit.studies.curves.spectrum_solver import Solution, solve
from hepfit.studies.curves.weighting import WeightedLikelihood


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComponentSignificance(Result):
    """The likelihood ratio of a fit to the fit without one component, by the asymptotic formula."""

    component: str
    observed: float
    """In sigma; zero for a deficit."""
    p_value: float
    log10_p_value: float
    local: bool
    """Whether the component has free parameters of its own, whose freedom the p-value does not allow for."""
    method: str = "asymptotic"

    def _table(self) -> Table:
        p = number(self.p_value, 2) if self.p_value > 1e-300 else f"10^{self.log10_p_value:.1f}"
        title = f"{'Local significance' if self.local else 'Significance'} of {self.component!r}"
        return Table(title, [["observed", f"{number(self.observed, 3)} sigma (p = {p})"]])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SpectrumFit(Fit):
    """The fit of a spectrum. Yields and fractions refer to the whole range, also in a fit of side-bands."""

    extended: bool
    weighted: bool
    range: tuple[float, float]
    outside: float
    """The events that lay outside the range, and were left out."""
    _solution: Solution
    _source: Events | Observations
    _label: str

    def expected(self, edges: Any) -> dict[str, Array]:
        """Each component's events in these bins. A plain fit is scaled to the events that it was given."""
        _, mixture, observations = self._solution
        edges = numbers(edges, "edges")
        if len(edges) < 2 or not (np.diff(edges) > 0).all() or edges[0] < self.range[0] or edges[-1] > self.range[1]:
            raise HepfitError(f"give two or more rising edges within the range, {mixture.span}, not {edges}")
        parts = mixture.parts(over_bins(edges, mixture.span, max(observations.panels, FINEST)), self.values)
        if not self.extended:
            parts *= observations.total / mixture.parts(observations.grid(mixture.span), self.values)[:, -1].sum()
        return {component.name: part for component, part in zip(mixture.components, parts, strict=True)}

    def significance(self, component: str) -> ComponentSignificance:
        """sqrt(-2 ln (L without the component / L)), with all else refitted."""
        mixture = self._solution.mixture
        names = [each.name for each in mixture.components]
        if len(names) < 2:
            raise HepfitError("a significance needs a mixture, such as {'signal': ..., 'background': ...}")
        choose("component", component, names)
        if not self.valid:
            raise FitError(f"the fit is not valid, so it has no significance: {self.reason}")
        place = names.index(component)
        sizes = mixture.sizes[place : place + 1] or mixture.sizes
        if all(self[name].fixed for name in sizes):
            raise HepfitError(f"the size of {component!r} is fixed, so it cannot be tested; free {listing(sizes)}")
        z = 0.0
        if mixture.amounts(self.values)[place] > 0:
            null = solve(mixture.without(component).starting(self.values), self._source).fit
            null._minimum.required(f"the fit without {component!r}")
            rise = max(null.twice_nll - self.twice_nll, 0.0)
            if isinstance(self.likelihood, WeightedLikelihood):
                rise /= self.likelihood.inflation(np.array([[name in sizes for name in self]], dtype=float))
            z = math.sqrt(rise)
        free = [name for name in mixture.own_parameters(component) if not mixture.known[name].constraint]
        note = (
            f"the significance of {component!r} is local: it does not allow for the freedom of {listing(free)}, and "
            "so is too high; fix them, or use `mass_scan` for a global one"
        )
        return ComponentSignificance(
            component=component,
            observed=z,
            p_value=math.exp(log_tail(z)),
            log10_p_value=log_tail(z) / math.log(10),
            local=bool(free),
            warnings=(note,) if free else (),
        ).announced()

    @property
    def _title(self) -> str:
        kind = f"{'extended ' * self.extended}{'un' * isinstance(self._source, Events)}binned fit"
        return kind.capitalize() + " of weighted events" * self.weighted

    def _table(self) -> Table:
        return replace(super()._table(), title=self._title)


def _goodness(solution: Solution) -> GoodnessOfFit | None:
    """Of bins. A plain fit takes its total from the data, which costs a degree of freedom."""
    fit, mixture, bins = solution
    if not bins.binned:
        return None
    if bins.poisson and mixture.shapes:
        problem = Problem.of(bins.likelihood(mixture, free_total=not mixture.extended))
        best = replace(fit._minimum, point=problem.likelihood.point(fit.values))
        return goodness_of_fit(problem, best, 0, {})
    rows = mixture.parts(bins.grid(mixture.span), fit.values).sum(axis=0)
    used = ~np.isnan(bins.weights) & (rows[:-1] > 0)
    expected = rows[:-1][used] * (1.0 if mixture.extended else bins.total / rows[-1])
    counts, squares = bins.weights[used], bins.squares[used]
    units = np.divide(squares, counts, out=np.full(len(counts), bins.unit), where=counts * squares > 0)
    deviance = fit.twice_nll if bins.poisson else float(np.sum((counts - expected) ** 2 / (expected * units)))
    found = chi2_test(deviance, len(counts) - fit.problem.free_count - (not mixture.extended))
    if (expected / units).min() >= ENOUGH_EVENTS:
        return found
    return replace(found, warnings=("some bins expect under 5 events, so chi2 is only a guide; merge bins",))


def _result(
    mixture: Mixture, source: Events | Observations, outside: float, notes: list[str], label: str = ""
) -> SpectrumFit:
    solution = solve(mixture, source)
    if outside:
        notes = [*notes, f"{outside:.10g} events lie outside the range, {mixture.span}, and are left out"]
    own = {field.name: getattr(solution.fit, field.name) for field in fields(solution.fit)}
    own.update(warnings=(*notes, *solution.fit.warnings), _goodness=partial(_goodness, solution))
    return SpectrumFit(
        **own,
        extended=mixture.extended,
        weighted=solution.observations.weighted,
        range=mixture.span,
        outside=outside,
        _solution=solution,
        _source=source,
        _label=label,
    ).announced()


@checks_options
def unbinned_fit(
    events: Any,
    model: Any,
    *,
    range: Any = None,
    weights: Any = None,
    extended: bool = False,
    sidebands: Any = None,
    start: Any = None,
) -> SpectrumFit:
    """Fit a density to events by maximum likelihood.

    Args:
        events: one number for each event.
        model: a built-in shape's name, a formula in `x`, a `Shape`, a Python function `f(x, a, b, ...)`, or
            `{name: one of these}` for a mixture. Each is normalised over the range.
        range: the ends between which events were collected; by default those of the side-bands, or of the events.
        weights: one for each event. Errors are then the sandwich estimate.
        extended: fit yields, in place of fractions.
        sidebands: pairs of ends. Only the events in them are looked at.
        start: by name, a number or a dict of `start`, `bounds`, `fixed` and `constraint`.
    """
    source = Events.of(events, weights, range, sidebands)
    notes = []
    if range is None and not sideband_regions(sidebands):
        notes.append(f"the range is taken from the outermost events, {source.span}, which can bias a fit; give `range`")
    return _result(Mixture.of(model, source.span, bool(extended), start), source, source.outside, notes)


@checks_options
def binned_fit(histogram: Any, model: Any, *, extended: bool = False, start: Any = None) -> SpectrumFit:
    """Fit a density, integrated over each bin, to a histogram: multinomial, or Poisson if `extended`.

    `model` and `start` are as for `unbinned_fit`. Variances that differ from the contents mean weighted events.
    """
    with located("the histogram"):
        read = Histogram.read(histogram)
        bins = Observations.of_histogram(read)
    return _result(Mixture.of(model, bins.regions[0], bool(extended), start), bins, sum(read.flow), [], read.label)
