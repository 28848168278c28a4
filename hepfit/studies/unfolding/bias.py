"""How far the fractions rest on the spectrum's being flat within each bin."""

from dataclasses import dataclass

import numpy as np

from hepfit.errors import listing
from hepfit.results import Array, Result, Table, number
from hepfit.studies.unfolding.mixture import Mixture

FLAG = 2.0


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
        columns = zip(self.bins, self.shift, self.error, self.z, self.n_crit, strict=True)
        rows = [
            [name, f"{shift:+.4f}", f"{error:.4f}", "-" if z is None else f"{z:+.1f}", number(n_crit and round(n_crit))]
            for name, shift, error, z, n_crit in columns
        ]
        return Table("Binning bias: hats less flat bins", rows, ["bin", "shift", "error", "z", "n_crit"])


def compare(flat: Mixture, hats: Mixture) -> BinningBias:
    names, shift, error = flat.components.names, hats.fractions - flat.fractions, np.sqrt(flat.covariance.diagonal())
    z = tuple(float(s / e) if e > 0 else None for s, e in zip(shift, error, strict=True))
    n_crit = tuple(flat.size / value**2 if value and abs(value) > FLAG else None for value in z)
    flagged = tuple(k for k, events in enumerate(n_crit) if events)
    warning = (
        f"flat bins bias {listing(names[k] for k in flagged)} by over {FLAG:g} errors; "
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
        z=z,
        n_crit=n_crit,
        flagged=flagged,
        warnings=(warning,) if flagged else (),
    )
