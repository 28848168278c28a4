"""What the results of all hypothesis tests share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from hepfit.errors import HepfitError
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator
from hepfit.results import Result, Table, number, with_error


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tested(Result):
    """Fields that end in `error` or `errors` are Monte Carlo errors, 0 without toys."""

    poi: str
    method: str
    statistic: str
    reason: str | None
    """Why `method="auto"` chose this method, unless the asymptotic formulae simply hold."""
    toys: int
    """How many there are for each hypothesis, summed over all the signal strengths tested."""
    failed_toys: int
    seed: int
    _calculator: Calculator
    _compute: Callable[[Calculator], Any]

    def add_toys(self, toys: int) -> Self:
        """The result with this many more toys a hypothesis, at each of its points. They continue the stream."""
        return self._from(self._with_toys().with_more_toys(toys))

    def merge(self, other: Self) -> Self:
        """The result from the toys of both, which must have different seeds."""
        question = [(type(r), getattr(r, "value", None), getattr(r, "test", None)) for r in (self, other)]
        if question[0] != question[1]:
            raise HepfitError("these results answer different questions, and cannot be merged")
        return self._from(self._with_toys().merged(other._with_toys()))

    def _with_toys(self) -> Calculator:
        if self.method != "toys":
            raise HepfitError(f"this result is {self.method} and has no toys; ask for method='toys'")
        return self._calculator

    def _from(self, calculator: Calculator) -> Self:
        result: Self = self._compute(calculator)
        return result.announced()

    def table(self) -> Table:
        table = super().table()
        rows = [*table.rows, *([["why", self.reason]] if self.reason and not table.header else [])]
        how = f"{self.toys:,} toys a hypothesis" if self.toys else self.method
        return replace(
            table, title=f"{table.title} ({how}{', simple ratio' * (self.statistic == 'simple')})", rows=rows
        )


def shared_fields(
    calculator: Calculator, compute: Callable[[Calculator], Any], *warnings: str, precise: bool = True
) -> dict[str, Any]:
    """The fields of `Tested`, once the calculator has done its work."""
    hypotheses, failed = calculator.hypotheses, sum(calculator.failed.values())
    if failed:
        warnings += (f"the fits of {failed} toys failed; they are counted as extreme",)
    if not precise:
        warnings += ("the toys stopped short of the precision aimed at; see the errors, and use add_toys",)
    if calculator.statistic == "simple" and (~hypotheses.bounds.held).sum() > 1:
        warnings += (
            "the simple ratio holds all other parameters at their fit, so it leaves out their uncertainties; "
            "fix them, or use statistic='profile'",
        )
    return {
        "poi": hypotheses.poi,
        "method": calculator.method,
        "statistic": calculator.statistic,
        "reason": calculator.reason,
        "toys": sum(map(calculator.count, calculator.counts)),
        "failed_toys": failed,
        "seed": calculator.seed,
        "warnings": warnings,
        "_calculator": calculator,
        "_compute": compute,
    }


def measured(value: float | None, error: float) -> str:
    """A number with its Monte Carlo error, if it has one."""
    return (
        with_error(value, error)
        if value is not None and error > 1e-9 * abs(value) and abs(value) > 1e-5
        else number(value, 3)
    )
