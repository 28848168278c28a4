"""Several parameters or formulas measured in one fit, each with the parts of its error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, shown
from hepfit.inference.diagnostics.breakdown import Part, breakdown_of
from hepfit.inference.diagnostics.pulls import fit_of_the_measurement, gradient_of, signed
from hepfit.inference.fits.fit import Covariance, Fit
from hepfit.inference.fits.formulas import measurable_of
from hepfit.inference.fits.interval import Interval
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.options import checks_options, methods_check_options
from hepfit.results import Array, Cell, Result, Table, number, phrase, plain

Quantities = str | Sequence[str] | Mapping[str, str]
"""Parameters or formulas, which may have labels."""


@methods_check_options
@dataclass(frozen=True)
class MeasuredValue:
    """One quantity of a `Measurement`, with its error in parts.

    Each of `total`, `statistical` and `systematic` has the errors `.down` and `.up`, which are both positive.
    """

    interval: Interval
    """The one-sigma profile interval."""
    statistical: Part
    """The errors with all constrained parameters held at their fit. Free factors stay free."""
    systematic: Part
    """The rest of the total errors, in quadrature."""
    nominal: float
    """What the model predicts for its nominal signal."""

    @property
    def value(self) -> float:
        """The best fit."""
        return self.interval.value

    @property
    def total(self) -> Part:
        """The errors of the profile interval."""
        return Part(*self.interval.errors)

    def times(self, factor: float) -> "MeasuredValue":
        """The same measurement multiplied by a positive `factor`, such as a predicted cross-section."""
        statistical, systematic = (Part(factor * p.down, factor * p.up) for p in (self.statistical, self.systematic))
        return MeasuredValue(self.interval.times(factor), statistical, systematic, factor * self.nominal)

    def cells(self) -> list[Cell]:
        """Its row of a table: the value, the statistical and systematic errors, and the nominal value."""
        error = 10 * max(self.total.down, self.total.up)  # for two digits of it
        parts = [
            phrase("{up} {down}", up=signed(part.up, error, False), down=signed(-part.down, error, False))
            for part in (self.statistical, self.systematic)
        ]
        return [self.interval.cell(), *parts, number(self.nominal, 3)]

    def to_dict(self) -> dict[str, Any]:
        """The measured value as plain values, ready for JSON."""
        return dict(plain({"value": self.value, "total": self.total, **vars(self)}))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Measurement(Result):
    """Several quantities measured in one fit. `hepfit.measure` returns it.

    `measurement[label]` is a `MeasuredValue`, and iterating gives the labels.
    """

    values: dict[str, MeasuredValue]
    """Each measured quantity, by its label."""
    covariance: Covariance
    """The covariance of the quantities, propagated linearly from the fit."""

    def __getitem__(self, label: str) -> MeasuredValue:
        choose("quantity", label, self.values)
        return self.values[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def _table(self) -> Table:
        rows = [[label, *measured.cells()] for label, measured in self.values.items()]
        return Table("Measurement", rows, ["quantity", "value", "statistical", "systematic", "nominal"])


@checks_options
def measure(workspace: ProblemSource, quantities: Quantities | None = None) -> Measurement:
    """Measure several parameters or formulas in one fit, each with a statistical and a systematic error.

    The total errors are those of one-sigma profile intervals. A blinded workspace is measured on Asimov data, with a
    warning.

    Args:
        workspace: a workspace, or its fit.
        quantities: parameters or formulas, as a list or as `{label: formula}`. By default they are the parameters of
            interest.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100], systematics={"jes": {"background": 0.1}})
        >>> events = hepfit.measure(ws, {"events": "25 * mu"})["events"]
        >>> round(events.value, 1), round(events.statistical.up, 1), round(events.systematic.up, 1)
        (30.0, 11.7, 10.0)
    """
    formulas = _by_label(quantities, problem_of(workspace))
    return measurement_of(fit_of_the_measurement(workspace, next(iter(formulas.values()))), formulas).announced()


def _by_label(quantities: Quantities | None, problem: Problem) -> Mapping[str, str]:
    if quantities is None:
        quantities = problem.free_pois or problem.names[problem.free_index(None)]
    if isinstance(quantities, str):
        quantities = [quantities]
    formulas = list(quantities.values()) if isinstance(quantities, Mapping) else quantities
    if not isinstance(formulas, list | tuple) or not formulas or not all(isinstance(each, str) for each in formulas):
        raise HepfitError(f"measure takes names or formulas, as in ['a', 'a / b'], not {shown(quantities)}")
    return dict(zip(map(str, quantities), formulas, strict=True))


def nominal_point(problem: Problem) -> Array:
    """The start, with the free parameters of interest at their values for the signal."""
    point = problem.likelihood.start.copy()
    for name in problem.free_pois:
        point[problem.index[name]] = problem.parameters[problem.index[name]].signal
    return point


def measurement_of(fit: Fit, formulas: Mapping[str, str]) -> Measurement:
    values, gradients, warnings = {}, [], list(fit.warnings)
    for label, formula in formulas.items():
        target = measurable_of(fit.solved, formula)
        interval, parts = replace(fit.interval(formula), name=label), breakdown_of(fit, formula, {}, "freeze")
        nominal = target.at(nominal_point(fit.solved))
        values[label] = MeasuredValue(interval, parts.statistical, parts.systematic, nominal)
        gradients.append(gradient_of(fit, target))
        warnings += [*interval.warnings, *parts.warnings]
    warnings += [f"there is another minimum at {other}" for other in fit.other_minima]
    matrix = np.array(gradients) @ np.transpose([fit.inverse.times(gradient) for gradient in gradients])
    covariance = Covariance({label: place for place, label in enumerate(formulas)}, (matrix + matrix.T) / 2)
    return Measurement(values=values, covariance=covariance, warnings=tuple(dict.fromkeys(warnings)))
