"""Several fits side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hepfit.errors import FitError, HepfitError, choose, chosen, located, shown
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.fitting import fit_to_data
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.options import checks_options
from hepfit.results import Result, Table, number

MOST_SHOWN = 15


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitComparison(Result):
    """Several fits side by side. `hepfit.compare_fits` returns it, and `comparison[name]` is a `Fit`."""

    fits: dict[str, Fit]
    """Each fit, by the heading of its column."""
    parameters: tuple[str, ...]
    """The names of the parameters that the table lists, in its order."""

    def __getitem__(self, name: str) -> Fit:
        choose("fit", name, self.fits)
        return self.fits[name]

    def _table(self) -> Table:
        fits = self.fits.values()
        rows = []
        for name in self.parameters:
            rows.append([name, *(fit.cell_of(name) if name in fit.solved.index else number(None) for fit in fits)])
        count = len(rows)
        p_values = [fit.goodness_of_fit.p_value if fit.goodness_of_fit else None for fit in fits]
        rows.append(["goodness of fit, p", *(number(p_value, 2) for p_value in p_values)])
        on_screen = {*range(min(count, MOST_SHOWN)), count}
        header = ["parameter", *self.fits]
        return Table("Fits side by side", rows, header, shown=on_screen, label_columns=1, rules=[count])


def _valid_fit(source: ProblemSource) -> Fit:
    fit = source if isinstance(source, Fit) else fit_to_data(problem_of(source))
    if not fit.valid:
        raise FitError(f"it is not valid: {fit.reason}")
    return fit


def _ordered(fits: list[Fit]) -> list[str]:
    """The parameters of all the fits."""
    pois = [name for fit in fits for name in fit.solved.pois]
    free = []
    values: dict[str, list[float]] = {}
    for fit in fits:
        for parameter, value in zip(fit.solved.parameters, fit.point.tolist(), strict=True):
            if parameter.constraint is None:
                free.append(parameter.name)
            else:
                values.setdefault(parameter.name, []).append(value / parameter.constraint.width)
    constrained = sorted(values, key=lambda name: min(values[name]) - max(values[name]))
    return list(dict.fromkeys([*pois, *free, *constrained]))


@checks_options
def compare_fits(fits: Mapping[str, ProblemSource], *, parameters: str | Iterable[str] | None = None) -> FitComparison:
    """Show the parameters of several fits side by side, with a column for each fit and its goodness of fit below.

    The parameters of interest come first, with their profile intervals. The other free parameters follow, and then the
    constrained ones, starting with those that differ most between the fits. Fits of the same data are correlated, so
    their errors do not tell whether a difference between them is significant.

    Args:
        fits: workspaces or fits, each by the heading of its column. A fit that is not valid is an error.
        parameters: the names or patterns of the parameters to list, in that order. By default all are listed.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100], systematics={"jes": {"background": 0.1}})
        >>> comparison = hepfit.compare_fits({"nominal": ws, "jes up": ws.fix(jes=1)})
        >>> round(comparison["nominal"]["mu"].value, 2), round(comparison["jes up"]["mu"].value, 2)
        (1.2, 0.8)
    """
    if not isinstance(fits, Mapping) or not fits:
        raise HepfitError(f"compare_fits takes workspaces or fits by name, as in {{'nominal': ws}}, not {shown(fits)}")
    fitted = {}
    for name, source in fits.items():
        with located(f"fit {name!r}"):
            fitted[str(name)] = _valid_fit(source)

    names = _ordered(list(fitted.values()))
    if parameters is not None:
        names = chosen("parameter", parameters, names)
    warnings = tuple(f"{name}: {warning}" for name, fit in fitted.items() for warning in fit.warnings)
    return FitComparison(fits=fitted, parameters=tuple(names), warnings=warnings).announced()
