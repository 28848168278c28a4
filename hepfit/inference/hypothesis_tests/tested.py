"""What the results of all hypothesis tests share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypedDict, cast

from hepfit.errors import HepfitError
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator
from hepfit.inference.normal import BANDS, MEDIAN
from hepfit.results import Cell, Result, Table, number, phrase, with_error

LOWEST_SIGMAS = -7.5
"""Below this a p-value is 1 but for rounding, and has no significance."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tested(Result):
    """What the results of all hypothesis tests share.

    Fields whose names end in `error` or `errors` are Monte Carlo errors, and are 0 without toys.
    """

    poi: str
    """The name of the parameter that was tested."""
    method: str
    """The method that was used: `"asymptotic"`, `"exact"` or `"toys"`."""
    statistic: str
    """The test statistic that was used: `"profile"` or `"simple"`."""
    reason: str | None
    """Why `method="auto"` chose this method. It is `None` where the asymptotic formulae simply hold."""
    lopsided: tuple[str, ...]
    """The one-sided or lopsided systematics, largest first, that made this the weaker result of toys and formulae."""
    toys: int
    """The number of toys for each hypothesis, summed over all the signal strengths tested."""
    failed_toys: int
    """The number of toys whose fit failed. They count as at least as extreme as the data."""
    seed: int
    """The seed of the toys."""
    _calculator: Calculator
    _compute: Callable[[Calculator], "Tested"]
    """Gives the same result from another calculator."""

    def add_toys(self, toys: int) -> Self:
        """A new result with this many more toys for each hypothesis, at each strength tested.

        The new toys continue the same random stream, so none is drawn twice. The result's method must be `"toys"`.
        """
        return self._from(self._with_toys().with_more_toys(toys))

    def merge(self, other: Self) -> Self:
        """A new result from the toys of both. They must be of the same test and model, and have different seeds."""
        if type(self) is not type(other) or self._question() != other._question():
            raise HepfitError("these results answer different questions, and cannot be merged")
        return self._from(self._with_toys().merged(other._with_toys()))

    def _question(self) -> tuple[object, ...]:
        """What two results of one kind must have in common for their toys to be of the same thing."""
        return ()

    def _basis(self) -> list[str]:
        """Whether the expected results take the nuisance parameters from a fit to the data, if there are any."""
        hypotheses = self._calculator.hypotheses
        if not hypotheses.has_nuisance_parameters:
            return []
        return ["post-fit" if hypotheses.problem.has_data else "pre-fit"]

    def _describe_bands(self, values: Sequence[float], errors: Sequence[float]) -> str:
        remarks = ["1 sigma: {-1 sigma} to {+1 sigma}", "2 sigma: {-2 sigma} to {+2 sigma}", *self._basis()]
        template = "{}  (" + "; ".join(remarks) + ")"
        return phrase(template, measured(values[MEDIAN], errors[MEDIAN]), **band_cells(values))

    def _with_toys(self) -> Calculator:
        if self.method != "toys":
            raise HepfitError(f"this result is {self.method} and has no toys; ask for method='toys'")
        return self._calculator

    def _from(self, calculator: Calculator) -> Self:
        return cast(Self, self._compute(calculator)).announced()

    def table(self) -> Table:
        """The table that the result prints as. Its title names the method."""
        table = super().table()
        rows = list(table.rows)
        if self.reason and not table.header:
            rows.append(["why", self.reason])
        how = f"{self.toys:,} toys a hypothesis" if self.toys else self.method
        if self.statistic == "simple":
            how += ", simple ratio"
        return replace(table, title=f"{table.title} ({how})", rows=rows)


class TestedFields(TypedDict):
    poi: str
    method: str
    statistic: str
    reason: str | None
    lopsided: tuple[str, ...]
    toys: int
    failed_toys: int
    seed: int
    warnings: tuple[str, ...]
    _calculator: Calculator


def shared_fields(calculator: Calculator, warnings: Iterable[str] = (), *, precise: bool = True) -> TestedFields:
    """The fields of `Tested` that the calculator gives, once it has done its work."""
    warnings = list(warnings)
    failed = calculator.total_failed
    if failed:
        warnings.append(f"the fits of {failed} toys failed; they are counted as extreme")
    if not precise:
        warnings.append("the toys stopped short of the precision aimed at; see the errors, and use add_toys")
    if calculator.statistic == "simple" and calculator.hypotheses.has_nuisance_parameters:
        warnings.append(
            "the simple ratio holds all other parameters at their fit, so it leaves out their uncertainties; "
            "fix them, or use statistic='profile'"
        )
    reason = calculator.reason
    if calculator.lopsided:
        reason = f"{reason}, so this is the weaker of toys and formulae"
    return TestedFields(
        poi=calculator.hypotheses.poi,
        method=calculator.method,
        statistic=calculator.statistic,
        reason=reason,
        lopsided=calculator.lopsided,
        toys=calculator.total_toys,
        failed_toys=failed,
        seed=calculator.seed,
        warnings=tuple(warnings),
        _calculator=calculator,
    )


def band_cells(values: Iterable[float]) -> dict[str, Cell]:
    """The ends of the bands around a median, by names such as "-2 sigma"."""
    return {f"{band:+d} sigma": number(value, 3) for band, value in zip(BANDS, values, strict=True) if band}


def measured(value: float | None, error: float) -> Cell:
    """A number with its Monte Carlo error, unless that is mere rounding."""
    if value is not None and error > 1e-9 * abs(value):
        return with_error(value, error)
    return number(value, 3)
