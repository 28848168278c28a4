"""How far the fractions rest on the spectrum's being flat within each bin."""

from dataclasses import dataclass

import numpy as np

from hepfit.errors import listing
from hepfit.results import Array, Result, Table, formatted, number
from hepfit.studies.unfolding.mixture import MixtureFit

FLAG = 2.0
"""A bin is flagged if its shift is more than this many errors."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BinningBias(Result):
    """The comparison of an unfolding with flat bins and one with hats, as `Unfolding.binning_bias` returns it.

    `plot(label=)` draws both fits and, below them, each bin's shift in units of its error.
    """

    bins: tuple[str, ...]
    """The name of each bin."""
    edges: Array
    """The edges of the bins."""
    log: bool
    """Whether the components are flat, or hats, in the logarithm of the true value."""
    flat: Array
    """The fractions from the fit with flat bins."""
    hat: Array
    """The fractions from the fit with hats."""
    shift: Array
    """The difference `hat - flat`, which measures the bias of flat bins."""
    error: Array
    """The errors of the fit with flat bins."""
    z: tuple[float | None, ...]
    """Each bin's `shift / error`, or `None` for a bin that is fitted at zero."""
    n_crit: tuple[float | None, ...]
    """For a flagged bin, the number of events at which the bias equals the error, N / z^2; otherwise `None`."""
    flagged: tuple[int, ...]
    """The indices of the bins with |z| > 2."""

    def _table(self) -> Table:
        rows = []
        for name, shift, error, z, n_crit in zip(self.bins, self.shift, self.error, self.z, self.n_crit, strict=True):
            n_crit_cell = number(None if n_crit is None else round(n_crit))
            rows.append([name, formatted(shift, "+.4f"), formatted(error, ".4f"), formatted(z, "+.1f"), n_crit_cell])
        return Table("Binning bias: hats less flat bins", rows, ["bin", "shift", "error", "z", "n_crit"])


def compare(flat: MixtureFit, hats: MixtureFit) -> BinningBias:
    names = flat.components.names
    shift = hats.fractions - flat.fractions
    error = np.sqrt(flat.covariance.diagonal())
    z: list[float | None] = [None] * len(names)
    n_crit: list[float | None] = [None] * len(names)
    flagged = []
    for index in np.flatnonzero(error > 0).tolist():
        sigmas = float(shift[index] / error[index])
        z[index] = sigmas
        if abs(sigmas) > FLAG:
            n_crit[index] = flat.event_count / sigmas**2
            flagged.append(index)
    warnings = []
    if flagged:
        warnings.append(
            f"flat bins bias {listing(names[index] for index in flagged)} by over {FLAG:g} errors; "
            "use narrower bins, or components='hat'"
        )
    return BinningBias(
        bins=names,
        edges=flat.components.edges,
        log=flat.components.log,
        flat=flat.fractions,
        hat=hats.fractions,
        shift=shift,
        error=error,
        z=tuple(z),
        n_crit=tuple(n_crit),
        flagged=tuple(flagged),
        warnings=tuple(warnings),
    )
