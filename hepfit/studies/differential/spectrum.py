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
    """A measured cross-section in each true bin, over the bin's width. `hepfit.differential` returns it.

    It is a `Measurement` whose labels are the bins' ranges. The `.nominal` of each value is the prediction.
    """

    edges: Array
    """The edges of the true bins."""
    label: str
    """The title of their axis."""
    normalised: bool
    """Whether the values are divided by the total cross-section."""
    regularisation: float
    """The strength of regularisation that was used; 0 for none."""
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        """The fitted model, for `impacts` or `compatibility`. With a `response`, its strengths are `mu_0` and so on."""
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
    """Measure a differential cross-section, by fitting a signal strength for each true bin.

    The fit has all the workspace's backgrounds and systematics. A systematic on the signal changes all true bins of a
    measured bin alike. If one changes the migrations between bins, make each true bin a sample.

    Args:
        workspace: the workspace with the measured bins.
        truth: a histogram of the predicted cross-section in each true bin, in any unit. Each bin must be positive.
        response: the signal's expected events, with a row for each measured bin and a column for each true one, or a
            histogram with the measured value on its first axis. For several channels, give `{channel: matrix}`. Signal
            that it leaves out comes from outside the true bins, and stays as predicted. Give no response if each true
            bin is a sample already: the parameters of interest are then the strengths, in their order.
        regularisation: the strength of a penalty on rough spectra, or "auto" for the strength that leaves the bins
            least correlated. By default there is none.
        normalise: divide the values by the total cross-section.

    Example:
        >>> ws = hepfit.Workspace(data=[840, 610], signal=[600, 450], background=[200, 150])
        >>> result = hepfit.differential(ws, truth=([8.0, 6.0], [0, 20, 50]), response=[[480, 120], [120, 330]])
        >>> [round(result[label].value, 2) for label in result]
        [0.43, 0.2]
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
