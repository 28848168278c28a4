"""Profile-likelihood intervals."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

from hepfit.inference.fits.profile import Profile
from hepfit.inference.normal import ONE_SIGMA, central_sigmas
from hepfit.results import Cell, Result, Table, formatted, number, phrase, plain, with_error
from hepfit.results.cell import from_to


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Interval(Result):
    """A best-fit value with its confidence interval.

    Where the likelihood has several minima, the interval can have gaps. `lower` and `upper` are then the outermost
    ends, and `pieces` lists the parts. `print` shows only the value with its errors; `table()` has the rest.
    """

    name: str
    """The parameter, formula or quantity that the interval is for."""
    value: float
    """The best-fit value."""
    lower: float
    """The lowest value in the interval. It is minus infinity if the data set no limit on that side."""
    upper: float
    """The highest value in the interval. It is infinity if the data set no limit on that side."""
    cl: float = ONE_SIGMA
    """The confidence level, such as 0.6827 for one sigma."""
    lower_at_bound: bool = False
    """Whether the lower end was set by a bound or a yield of zero, and not by the data."""
    upper_at_bound: bool = False
    """Whether the upper end was set by a bound or a yield of zero, and not by the data."""
    method: str = "profile"
    """How the interval was found, such as `"profile"`, `"Feldman-Cousins, exact"` or `"Feldman-Cousins, toys"`."""
    sampling: dict[str, float] | None = None
    """With toys, the ends' Monte Carlo errors (`lower_error`, `upper_error`), `toys`, `failed_toys` and `seed`."""
    reason: str | None = None
    """Why `method="auto"` chose Feldman-Cousins, or `None` if it did not."""
    profile: "Interval | None" = None
    """The profile interval, where `interval` gave a Feldman-Cousins one. Its best fit may be negative."""

    _gaps: tuple[tuple[float, float], ...] = ()

    @property
    def pieces(self) -> tuple[tuple[float, float], ...]:
        """The lower and upper end of each separate part. An interval without gaps has one piece."""
        ends = [self.lower, *chain.from_iterable(self._gaps), self.upper]
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    @property
    def errors(self) -> tuple[float, float]:
        """The distances from the value down and up to the ends of the piece that holds it."""
        lower, upper = min(self.pieces, key=lambda piece: max(piece[0] - self.value, self.value - piece[1]))
        return self.value - lower, upper - self.value

    @property
    def error(self) -> float:
        """Half the length of the piece that holds the value."""
        return 0.5 * sum(self.errors)

    def times(self, factor: float) -> Self:
        """A copy whose value and ends are multiplied by a positive factor, such as a predicted cross-section."""
        gaps = tuple((factor * lower, factor * upper) for lower, upper in self._gaps)
        return replace(
            self, value=factor * self.value, lower=factor * self.lower, upper=factor * self.upper, _gaps=gaps
        )

    def to_dict(self) -> dict[str, Any]:
        """The interval and its pieces as plain values, ready for JSON."""
        return super().to_dict() | {"pieces": plain(self.pieces)}

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """The value with its errors and any other pieces, rounded for a table."""
        text = with_error(self.value, *self.errors)
        for index, (lower, upper) in enumerate(self.pieces):
            if self._gaps and not lower <= self.value <= upper:
                name = f"piece {index + 1}"
                text = phrase("{}, or {" + name + "}", text, **{name: from_to(number(lower, 3), number(upper, 3))})
        return text

    def _ends(self) -> str:
        return from_to(_end(self.lower, self.lower_at_bound), _end(self.upper, self.upper_at_bound))

    def _table(self) -> Table:
        rows = [[self.name, self.cell()], ["ends", self._ends()]]
        if self.sampling:
            errors = phrase(
                "{lower} and {upper}, from {toys} toys",
                lower=number(self.sampling["lower_error"], 2),
                upper=number(self.sampling["upper_error"], 2),
                toys=formatted(self.sampling["toys"], ","),
            )
            rows.append(["their errors", errors])
        if self.profile:
            profile = phrase("best fit {}, ends {ends}", number(self.profile.value), ends=self.profile._ends())
            rows.append(["profile", profile])
        if self.reason:
            rows.append(["why", self.reason])
        return Table(f"{100 * self.cl:.4g}% interval ({self.method})", rows)


def _end(position: float, at_bound: bool) -> str:
    return phrase("{} (bound)", number(position)) if at_bound else number(position)


def _warning(name: str, side: str, position: float) -> str:
    if math.isinf(position):
        return f"the interval of {name!r} has no {side} end: the data do not limit it"
    return (
        f"the {side} end of the interval of {name!r} stops at {position:.4g}, on a bound or where a yield reaches zero"
    )


def interval_of(profile: Profile, cl: float = ONE_SIGMA) -> Interval:
    sigmas = central_sigmas(cl, profile.problem.scatter_ndof)
    lower, upper = profile.ends(sigmas)
    ends = {"lower": lower, "upper": upper}
    return Interval(
        name=profile.name,
        value=profile.estimate,
        lower=lower.position,
        upper=upper.position,
        cl=cl,
        lower_at_bound=lower.at_bound,
        upper_at_bound=upper.at_bound,
        _gaps=tuple(profile.gaps(sigmas, lower.position, upper.position)),
        warnings=tuple(_warning(profile.name, side, end.position) for side, end in ends.items() if end.at_bound)
        + profile.unsettled(),
    )
