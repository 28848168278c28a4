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
    """Each bin's `shift` from the flat fit to that with hats, against the flat fit's `error`."""

    bins: tuple[str, ...]
    edges: Array
    log: bool
    flat: Array
    hat: Array
    shift: Array
    error: Array
    z: tuple[float | None, ...]
    """shift / error; `None` for a bin that is held at zero."""
    n_crit: tuple[float | None, ...]
    """N / z^2, the number of events at which the bias equals the error; `None` unless the bin is flagged."""
    flagged: tuple[int, ...]
    """The bins with |z| > 2."""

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
