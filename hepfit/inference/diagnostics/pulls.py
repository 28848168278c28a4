"""How far a fit moves and constrains its nuisance parameters, and how they are correlated."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing, suggestion
from hepfit.inference.fits.fit import Estimate, Fit
from hepfit.inference.fits.fitting import fit_to_data
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.likelihood.envelope import EnvelopeLikelihood
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.model.histogram import finite
from hepfit.model.parameter import width_at
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, plain, with_error

MOST_ROWS = 15
MOST_CORRELATED = 40
LARGE_PULL = 2.0


@dataclass(frozen=True)
class Pull(Estimate):
    """A fitted parameter beside its constraint. The last three fields are `None` for a free factor."""

    pull: float | None
    """(value - auxiliary measurement) / its error."""
    constraint: float | None
    """The fitted error over the auxiliary one."""
    significance: float | None
    """The shift over its own expected spread, sqrt(auxiliary error^2 - fitted error^2)."""

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(asdict(self)))

    def describe(self) -> str:
        return f"free: {self}" if self.pull is None else with_error(self.pull, self.constraint or 0.0)


def valid_fit(source: ProblemSource) -> Fit:
    """The fit of a workspace, or the fit that was given; it must have a covariance."""
    problem = problem_of(source)
    if isinstance(problem.likelihood, EnvelopeLikelihood):
        raise HepfitError("an envelope has no single set of parameters; take one of its `workspaces`")
    fit = source if isinstance(source, Fit) else fit_to_data(problem)
    fit.inverse  # noqa: B018  (raises unless the fit is valid)
    return fit


def fit_of_the_measurement(source: ProblemSource, poi: str | None) -> Fit:
    """A valid fit. Blinded data are replaced by Asimov data with the nominal signal, fitted to the remaining bins."""
    problem = problem_of(source)
    problem.require_data()
    if problem.is_complete:
        return valid_fit(source)
    hypotheses = Hypotheses(problem, poi)
    truth = hypotheses.truth(1.0)
    fit = valid_fit(problem.with_data(problem.asimov(truth)).starting(truth))
    note = f"some bins are blinded or have no data, so this is for Asimov data with {hypotheses.poi} = 1"
    return replace(fit, warnings=(note, *fit.warnings))


def pull_of(fit: Fit, name: str) -> Pull:
    estimate, prior = fit[name], fit.likelihood.parameters[fit.likelihood.index[name]].constraint
    if prior is None:
        return Pull(**vars(estimate), pull=None, constraint=None, significance=None)
    width = width_at(prior, estimate.value)
    pull, ratio = (estimate.value - prior.centre) / width, estimate.error / width
    significance = pull / math.sqrt(1 - ratio**2) if ratio < 0.9999 else None
    return Pull(**vars(estimate), pull=pull, constraint=ratio, significance=significance)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pulls(Result):
    """`pulls[name]` is a `Pull`, for every parameter that is not fixed."""

    parameters: dict[str, Pull]
    _per_bin: frozenset[str]

    def __getitem__(self, name: str) -> Pull:
        if name not in self.parameters:
            raise HepfitError(f"{name!r} is no free parameter; {suggestion(name, self.parameters)}")
        return self.parameters[name]

    def _table(self) -> Table:
        ranked = sorted(self.parameters.values(), key=lambda p: -math.inf if p.pull is None else -abs(p.pull))
        rows = [[p.name, p.describe(), number(p.significance, 2)] for p in ranked]
        return Table("Pulls", rows, ["parameter", "pull ± constraint", "significance"], shown=range(MOST_ROWS))


@checks_options
def pulls(workspace: ProblemSource) -> Pulls:
    """Each parameter's shift from its auxiliary measurement and its fitted error, both in units of that one's error."""
    fit = valid_fit(workspace)
    found = {name: pull for name in fit if not (pull := pull_of(fit, name)).fixed}
    far = [name for name, pull in found.items() if abs(pull.pull or 0.0) > LARGE_PULL]
    warnings = (f"the data pull {listing(far)} by over {LARGE_PULL:g} sigma; check the model",) * bool(far)
    per_bin = frozenset(fit.likelihood.bin_modifiers)
    return Pulls(parameters=found, _per_bin=per_bin, warnings=fit.warnings + warnings).announced()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Correlations(Result):
    """Of the parameters of interest and those most correlated with any other. `fit.covariance` has all."""

    names: tuple[str, ...]
    matrix: Array

    def _table(self) -> Table:
        first, second = np.triu_indices(len(self.names), 1)
        order = np.argsort(-np.abs(self.matrix[first, second]), kind="stable")
        rows = [
            [self.names[i], self.names[j], f"{self.matrix[i, j]:+.2f}"]
            for i, j in zip(first[order], second[order], strict=True)
        ]
        return Table("Largest correlations", rows, ["parameter", "with", "correlation"], shown=range(MOST_ROWS))


@checks_options
def correlations(workspace: ProblemSource, *, threshold: float = 0.2) -> Correlations:
    """Among at most 40 parameters. Of more than 12, those without a correlation above `threshold` are left out."""
    fit = valid_fit(workspace)
    problem, errors = fit.solved, np.sqrt(fit.inverse.variances)
    free = np.flatnonzero(errors > 0)
    # Per-bin parameters are correlated through the others, so the others' columns show all that matters.
    probes = [i for i in free.tolist() if len(free) <= 1000 or problem.names[i] not in fit.likelihood.bin_modifiers]
    strength = np.zeros(len(errors))

    def column(index: int) -> Array:
        return np.asarray(
            fit.inverse.times(np.eye(1, len(errors), index)[0]) / errors[index] / np.where(errors, errors, 1)
        )

    for index in probes:
        others = np.abs(column(index))
        others[index] = 0.0
        others[index] = others.max()
        np.maximum(strength, others, out=strength)
    strength[[problem.index[poi] for poi in problem.pois]] = 2.0
    kept = free[np.argsort(-strength[free], kind="stable")][:MOST_CORRELATED]
    kept = np.sort(kept[(strength[kept] >= finite(threshold, "the threshold")) | (len(free) <= 12)])
    matrix = np.array([column(index)[kept] for index in kept.tolist()]).reshape(len(kept), len(kept))
    return Correlations(names=tuple(problem.names[i] for i in kept), matrix=matrix, warnings=fit.warnings).announced()
