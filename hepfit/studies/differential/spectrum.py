"""The measured spectrum."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing, located
from hepfit.inference.diagnostics.pulls import fit_of_the_measurement
from hepfit.inference.fits.fit import Covariance
from hepfit.inference.measurement import Measurement, measurement_of
from hepfit.model.histogram import Histogram, finite
from hepfit.model.region import Region
from hepfit.options import checks_options
from hepfit.results import Array, Table, number
from hepfit.studies.differential.regularisation import information_on, least_correlating_strength, regularised
from hepfit.studies.differential.response import with_true_bins
from hepfit.studies.linearity import require_linear_signal
from hepfit.workspace import Workspace
from hepfit.workspace.workspace import as_workspace


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Differential(Measurement):
    """A cross-section for each true bin, over its width. `nominal` is the prediction."""

    edges: Array
    label: str
    normalised: bool
    regularisation: float
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        """With a strength for each true bin, and the regularisation: for `impacts`, `fit` or `compatibility`."""
        return self._workspace

    def _table(self) -> Table:
        title = "Normalised differential cross-section" if self.normalised else "Differential cross-section"
        if self.regularisation:
            title += f" (regularised with the strength {number(self.regularisation, 3)})"
        table = super()._table()
        return replace(table, title=title, header=["bin", "value / width", "statistical", "systematic", "predicted"])


@checks_options
def differential(
    workspace: Workspace,
    truth: Any = None,
    response: Any = None,
    *,
    regularisation: float | str = 0.0,
    normalise: bool = False,
) -> Differential:
    """Fit a strength for each true bin, with all systematics, and give the cross-sections over the bins' widths.

    Args:
        truth: a histogram of the predicted cross-section in each true bin, in any unit.
        response: the signal's expected events, with a line for each measured bin and a column for each true one; or
            `{channel: matrix}`. Without it, the parameters of interest are taken for the true bins' strengths.
        regularisation: a strength, or "auto" for the one that leaves the bins least correlated.
        normalise: divide by the total.
    """
    if truth is None:
        raise HepfitError("give `truth`, a histogram of the predicted cross-section in each true bin")
    with located("truth"):
        predicted = Histogram.read(truth)
        if not np.all(predicted.values > 0):
            raise HepfitError("each of its bins needs a positive prediction; merge the others with a neighbour")
    workspace = as_workspace(workspace)
    require_linear_signal(workspace.problem, "scale each true bin by a plain factor")
    if response is not None:
        workspace = with_true_bins(workspace, response, predicted)
    names = workspace.pois
    if len(names) != len(predicted):
        raise HepfitError(
            f"the {len(predicted)} true bins need a strength each, and the parameters of interest are "
            f"{listing(names) or 'none'}; give a `response`, or choose them with `with_poi`"
        )
    workspace, strength = _regularised(workspace, regularisation)

    labels = [str(Region(*ends)) for ends in zip(predicted.edges[:-1], predicted.edges[1:], strict=True)]
    formulas, factors = list(names), predicted.values / np.diff(predicted.edges)
    if normalise:
        total = " + ".join(f"{value!r} * {name}" for value, name in zip(predicted.values.tolist(), names, strict=True))
        formulas = [f"{name} / ({total})" for name in names]
    found = measurement_of(fit_of_the_measurement(workspace, None), dict(zip(labels, formulas, strict=True)))
    places = {label: place for place, label in enumerate(labels)}
    return Differential(
        values={label: found[label].times(factor) for label, factor in zip(labels, factors.tolist(), strict=True)},
        covariance=Covariance(places, found.covariance.matrix * np.outer(factors, factors)),
        edges=np.array(predicted.edges),
        label=predicted.label,
        normalised=bool(normalise),
        regularisation=strength,
        warnings=found.warnings,
        _workspace=workspace,
    ).announced()


def checked_regularisation(given: float | str) -> float | None:
    """`None` for "auto"."""
    if given == "auto":
        return None
    if isinstance(given, str | bool) or finite(given, "the regularisation") < 0:
        raise HepfitError(f"the regularisation is 'auto', or a strength of 0 or more, not {given!r}")
    return float(given)


def _regularised(workspace: Workspace, given: float | str) -> tuple[Workspace, float]:
    strength = checked_regularisation(given)
    if strength == 0:
        return workspace, 0.0
    information = information_on(workspace, workspace.pois)
    strength = strength or least_correlating_strength(information)
    return regularised(workspace, workspace.pois, strength, information) if strength else workspace, strength
