"""Binned and unbinned likelihood fits of one spectrum."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing, located
from hepfit.formula.functions import evaluate
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.inference.fits.goodness import ENOUGH_EVENTS, GoodnessOfFit, chi2_test, goodness_of_fit, poisson_test
from hepfit.inference.normal import log_tail
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.collapse import Collapse
from hepfit.likelihood.problem import Problem
from hepfit.model.channel import sideband_regions
from hepfit.model.placed_shape import Anchor
from hepfit.model.shape import EVENTS
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase
from hepfit.results.rounding import p_value_cell
from hepfit.studies.curves.spectrum_data import SpectrumData
from hepfit.studies.curves.spectrum_form import SpectrumForm
from hepfit.studies.curves.subtracted_goodness import subtracted_goodness

MANY_EVENTS, NEAR = 100_000, 2.0
"""So many events are not fitted again from starts that lie within so many sigma of the first fit."""
CLEARLY_LOWER = 1e-3
"""The fit from the user's starts is kept, unless another's -2 ln L is lower by this."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComponentSignificance(Result):
    """The likelihood ratio of a fit to the fit without one component, by the asymptotic formula."""

    component: str
    """The name of the component that was tested."""
    observed: float
    """The significance, in sigma. It is zero for a deficit."""
    p_value: float
    """The p-value that belongs to this significance."""
    log10_p_value: float
    """The base-10 logarithm of the p-value."""
    local: bool
    """Whether the component has free parameters of its own, whose freedom the p-value does not allow for."""
    method: str = "asymptotic"
    """How the p-value was found, which is always "asymptotic"."""

    def _table(self) -> Table:
        p = p_value_cell(self.p_value, self.log10_p_value)
        title = f"{'Local significance' if self.local else 'Significance'} of {self.component!r}"
        return Table(title, [["observed", phrase("{} sigma (p = {p})", number(self.observed, 3), p=p)]])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SpectrumFit(Fit):
    """The fit of one spectrum, as `unbinned_fit` and `binned_fit` return it.

    It is a `Fit`, so `fit[name]`, `covariance`, `hepfit.interval`, `hepfit.scan` and `hepfit.yields` work. Only a
    binned fit has a `goodness_of_fit`. Yields and fractions refer to the whole range, also in a fit of side-bands.

    `plot(bins=, log=, label=)` draws the data, the fit and the pulls. `bins` is the number of bins in which unbinned
    events are shown, and `label` is the title of the axis. The error bars are Garwood's asymmetric intervals or, for
    weighted events, the root of the summed squared weights.
    """

    is_of_workspace = False

    extended: bool
    """Whether each component has a yield, in place of a fraction."""
    weighted: bool
    """Whether the events have weights."""
    range: tuple[float, float]
    """The ends of the range over which the densities are normalised."""
    outside: float
    """The number of events that lay outside the range, and were left out."""
    _form: SpectrumForm

    def expected(self, edges: Any) -> dict[str, Array]:
        """Give each component's fitted number of events in some bins, by the component's name.

        A fit that is not extended is scaled to the events that it was given.

        Args:
            edges: Two or more rising edges within the range. They may lie between the side-bands.
        """
        edges, form, values = numbers(edges, "edges"), self._form, self.values
        if len(edges) < 2 or not (np.diff(edges) > 0).all() or edges[0] < self.range[0] or edges[-1] > self.range[1]:
            raise HepfitError(f"give two or more rising edges within the range, {form.data.span}, not {edges}")
        total = 1.0 if self.extended else values.get(EVENTS, form.data.total)
        expected = {}
        for name, shape in form.shapes.items():
            shares = replace(shape.starting(values), edges=edges, anchor=Anchor(self.range)).fractions()
            expected[name] = total * evaluate(form.size_of(name), values) * shares
        return expected

    def significance(self, component: str) -> ComponentSignificance:
        """Find the significance of one component, by fitting again without it.

        The result has `observed`, which is sqrt(-2 ln (L without the component / L)), and its `p_value` by the
        asymptotic formula. If the component has a free position or shape, `local` is true and a warning says so.
        `mass_scan` gives a global significance.

        Args:
            component: The component's name in the model, such as `"signal"`.
        """
        form = self._form
        if len(form.shapes) < 2:
            raise HepfitError("a significance needs a mixture, such as {'signal': ..., 'background': ...}")
        choose("component", component, form.shapes)
        if not self.valid:
            raise FitError(f"the fit is not valid, so it has no significance: {self.reason}")
        size = form.size_of(component)
        if all(self[name].fixed for name in size.names()):
            raise HepfitError(
                f"the size of {component!r} is fixed, so it cannot be tested; free {listing(size.names())}"
            )
        z = math.sqrt(self._rise_without(component)) if evaluate(size, self.values) > 0 else 0.0
        free = [parameter.name for parameter in form.own_parameters(component) if not parameter.constraint]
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

    def _rise_without(self, component: str) -> float:
        from hepfit.likelihood.weighted import WeightedLikelihood

        null = _best_fit(self._form.without(component), self.values)._minimum.required(f"the fit without {component!r}")
        rise = max(null.twice_nll - self._minimum.twice_nll, 0.0)
        if isinstance(self.likelihood, WeightedLikelihood):
            tested = self._form.size_of(component).names()
            rise /= self.likelihood.inflation(np.array([[name in tested for name in self]], dtype=float))
        return rise

    @property
    def _title(self) -> str:
        title = "unbinned fit" if self._form.data.is_unbinned else "binned fit"
        if self.extended:
            title = f"extended {title}"
        if self.weighted:
            title = f"{title} of weighted events"
        return title.capitalize()

    def _table(self) -> Table:
        return replace(super()._table(), title=self._title)


def _problem(form: SpectrumForm, starts: Mapping[str, float], *, free_total: bool = False) -> Problem:
    problem = form.workspace(starts, free_total=free_total).problem
    return problem.only(~np.isnan(problem.counts))


def _is_near(fit: Fit, starts: Mapping[str, float]) -> bool:
    """Whether these starts lie in the valley that this fit has found."""
    if not fit.valid:
        return False
    distances = np.abs([starts.get(name, value) - value for name, value in fit.values.items()])
    return bool(np.all((distances <= NEAR * np.sqrt(fit.inverse.variances)) | fit.problem.bounds.held))


def _best_fit(form: SpectrumForm, given: Mapping[str, float]) -> Fit:
    """From the user's starts, completed by these and from the data; and from what the data alone suggest."""
    suggested = form.suggested_starts()
    completed = form.left_open(suggested) | dict(given)
    fits: list[Fit] = []
    refusals = []
    for starts in [completed] if completed == suggested else [completed, suggested]:
        if fits and len(form.data.histogram.events or ()) > MANY_EVENTS and _is_near(fits[0], starts):
            break
        try:
            fits.append(fit_of(_problem(form, starts)))
        except HepfitError as error:  # undefined at these starts
            refusals.append(error)
    if not fits:
        raise refusals[0]
    regular = [fit for fit in fits if not isinstance(fit._minimum, Collapse)]
    if regular:  # a collapsed peak is lower than any true one
        fits = regular
    heights = [fit.twice_nll + CLEARLY_LOWER * rank + (0.0 if fit.valid else 1.0) for rank, fit in enumerate(fits)]
    return fits[int(np.argmin(heights))]


def _with_absent_shapes_held(form: SpectrumForm, fit: Fit) -> Fit:
    """The data say nothing of the shape of a component that is fitted at zero."""
    absent = [name for name in form.shapes if evaluate(form.size_of(name), fit.values) == 0]
    idle = [parameter.name for name in absent for parameter in form.own_parameters(name) if not parameter.constraint]
    if not idle or not fit._minimum.degenerate:
        return fit
    fit = fit_of(fit.problem.starting(fit.point).holding(*(fit.problem.index[name] for name in idle)))
    note = f"a component is fitted at zero, so the data say nothing of {listing(idle)}, which the fit holds"
    return replace(fit, warnings=(*fit.warnings, note))


def _with_sandwich_errors(fit: Fit) -> Fit:
    from hepfit.likelihood.weighted import WeightedLikelihood

    problem = fit.problem
    weighted = WeightedLikelihood(problem.of_channels(), problem.data, problem.bounds, fit._minimum)
    found = fit_of(replace(problem, likelihood=weighted, start=fit.point))
    return replace(found, warnings=tuple(dict.fromkeys([*found.warnings, *fit.warnings])))


def _goodness(form: SpectrumForm, fit: Fit) -> GoodnessOfFit | None:
    """Of bins. A plain fit takes its total from the data, which costs a degree of freedom."""
    data = form.data
    if data.is_unbinned:
        return None
    if data.is_subtracted:
        return subtracted_goodness(data, fit)
    problem = _problem(form, fit.values, free_total=True)
    likelihood = problem.of_channels()
    is_count = not data.is_weighted
    if is_count and likelihood.binned.has_derivatives:
        return goodness_of_fit(problem, replace(fit._minimum, point=problem.start), 0, {})

    # Toys would be too slow for a Python function, and those of weighted events are unknown.
    expected = likelihood.predict(problem.start)
    used = data.seen & (expected > 0)
    weights = likelihood.noise.widths[: len(used)][used]
    ndof = int(used.sum()) - problem.free_count
    if is_count:
        found = poisson_test(fit._minimum.twice_nll, ndof, expected[used] / weights)
    else:
        counts, variances = problem.counts[used], data.variances[used]
        np.divide(variances, counts, out=weights, where=counts * variances > 0)  # each bin's own mean weight
        found = chi2_test(float(np.sum((counts - expected[used]) ** 2 / (expected[used] * weights))), ndof)
    if (expected[used] / weights).min() >= ENOUGH_EVENTS:
        return found
    return replace(found, warnings=("some bins expect under 5 events, so chi2 is only a guide; merge bins",))


def _spectrum_fit(form: SpectrumForm, notes: list[str]) -> SpectrumFit:
    data = form.data
    fit = _with_absent_shapes_held(form, _best_fit(form, {}))
    if fit.valid and data.is_weighted:
        fit = _with_sandwich_errors(fit)
    elif fit.valid:  # so that intervals and scans find this minimum again
        fit = fit.with_problem(fit.problem.starting(fit.point))
    if data.outside:
        notes.append(f"{data.outside:.10g} events lie outside the range, {data.span}, and are left out")
    last = list(form.shapes)[-1]
    if not form.extended and evaluate(form.size_of(last), fit.values) < 0:
        notes.append(f"the fraction of {last!r} is negative")
    twice_nll = fit.twice_nll
    if data.is_unbinned and not form.extended:  # that of the density alone, without the terms of the total
        twice_nll -= 2 * data.total * (1 - math.log(data.total)) / data.mean_weight
    fit = replace(fit, twice_nll=twice_nll, warnings=(*notes, *fit.warnings), _goodness=partial(_goodness, form, fit))
    return SpectrumFit(
        **fit.fields(),
        extended=form.extended,
        weighted=data.is_weighted,
        range=data.span,
        outside=data.outside,
        _form=form,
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
    """Fit a density to a list of events by maximum likelihood.

    Every density is normalised over the range. In a mixture, the parameters of a built-in shape get the component's
    name as a prefix, as in `signal_mass`. Events and weights that numpy masks are left out.

    Yields and fractions refer to the whole range, and stop at zero. Where the data leave the total uncertain, as
    side-bands, masked bins and subtracted spectra do, a fit that is not extended has it as the parameter `events`.

    Args:
        events: One number for each event.
        model: A built-in shape, by name or as a `Shape`; a formula in `x`, such as `"exp(-x / tau)"`; a Python
            function `f(x, a, b, ...)` of an array `x`, which iminuit minimises, and whose default values are starts;
            or, for a mixture, a dict of any of these by name.
        range: The ends between which events were collected. Events outside are left out, with a warning, and counted
            in the result's `outside`. The default is the outer ends of the side-bands or, with a warning, the
            outermost events.
        weights: One weight for each event, which may be negative. The errors then allow for the weights.
        extended: If true, each component has a yield, such as `signal_events`, or `events` if it is the only one.
            Otherwise each but the last has a fraction, such as `signal_fraction`, and the last has the rest.
        sidebands: Pairs of ends. Only the events between them are looked at, and the result's `expected` predicts any
            other part of the range.
        start: Settings by parameter name: a starting value, or a dict of `start`, `bounds`, `fixed` and `constraint`.

    Example:
        >>> import numpy as np
        >>> masses = np.random.default_rng(1).normal(125, 2, 500)
        >>> fit = hepfit.unbinned_fit(masses, "gaussian", range=(110, 140))
        >>> round(fit["mass"].value, 1), round(fit["sigma"].value, 1)
        (124.9, 1.8)
    """
    data = SpectrumData.of_events(events, weights, range, sidebands)
    notes = []
    if range is None and not sideband_regions(sidebands):
        notes.append(f"the range is taken from the outermost events, {data.span}, which can bias a fit; give `range`")
    return _spectrum_fit(SpectrumForm.of(data, model, bool(extended), start), notes)


@checks_options
def binned_fit(histogram: Any, model: Any, *, extended: bool = False, start: Any = None) -> SpectrumFit:
    """Fit a density to a histogram by maximum likelihood.

    The density is normalised over the histogram's range and integrated over each bin. Bins that numpy masks are left
    out. The parameters are named as in `unbinned_fit`.

    A histogram counts as weighted if its variances differ from its contents. It counts as subtracted if some bin lies
    less than its error above zero, which takes negative weights; its sum may then be negative.

    Args:
        histogram: The histogram, in any form that a workspace takes, such as the pair `(counts, edges)`.
        model: A shape, a formula, a Python function or a mixture, as for `unbinned_fit`.
        extended: If true, the fit has yields and a Poisson likelihood. Otherwise it has fractions and a multinomial
            likelihood.
        start: Settings by parameter name, as for `unbinned_fit`.

    Example:
        >>> fit = hepfit.binned_fit(([100, 61, 37, 22], [0, 1, 2, 3, 4]), "exp(-x / tau)")
        >>> round(fit["tau"].value, 1)
        2.0
    """
    with located("the histogram"):
        data = SpectrumData.of_histogram(histogram)
    return _spectrum_fit(SpectrumForm.of(data, model, bool(extended), start), [])
