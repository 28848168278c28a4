"""Tikhonov regularisation: -2 ln L gains strength^2 times the summed squares of the strengths' second differences."""

from collections.abc import Sequence

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.memory import require_memory
from hepfit.inference.measurement import nominal_point
from hepfit.model.correlations import correlated_constraints
from hepfit.results import Array
from hepfit.workspace import Workspace

CANDIDATES = np.geomspace(1e-3, 1e2, 401)
"""The strengths that are tried, in units of the inverse error of one bin."""
LOOSENESS = 300.0
"""The penalty is a correlated constraint. It leaves the total and the slope free to so many times their errors."""


def information_on(workspace: Workspace, names: Sequence[str]) -> Array:
    """The inverse covariance of these parameters on the nominal Asimov data, with all others profiled."""
    problem = workspace.problem
    require_memory(3 * len(problem.names) ** 2, f"regularising {len(problem.names):,} parameters", "prune some")
    point, own = nominal_point(problem), np.array([problem.index[name] for name in names])
    matrix = workspace.likelihood.hessian(point, problem.asimov(point)) / 2
    others = np.setdiff1d(np.flatnonzero(~problem.bounds.held), own)
    mixed = matrix[np.ix_(others, own)]
    absorbed = mixed.T @ np.linalg.lstsq(matrix[np.ix_(others, others)], mixed, rcond=None)[0]
    return np.asarray(matrix[np.ix_(own, own)] - absorbed)


def _penalty(bins: int) -> Array:
    if bins < 3:
        raise HepfitError("regularisation needs three or more true bins; leave it out")
    differences = np.diff(np.eye(bins), 2, axis=0)
    return np.asarray(differences.T @ differences)


def _typical_error(information: Array) -> float:
    if not np.median(information.diagonal()) > 0:
        raise HepfitError("the data say nothing of most true bins; check the response, or merge them")
    return float(np.median(information.diagonal()) ** -0.5)


def least_correlating_strength(information: Array) -> float:
    """The one with the least mean global correlation, sqrt(1 - 1 / (V_ii (V^-1)_ii)), as in TUnfold."""
    penalty, strengths = _penalty(len(information)), CANDIDATES / _typical_error(information)

    def mean_correlation(strength: float) -> float:
        inverse = information + strength**2 * penalty
        inflations = inverse.diagonal() * np.linalg.pinv(inverse, hermitian=True).diagonal()
        return float(np.mean(np.sqrt(np.clip(1 - 1 / inflations, 0.0, 1.0))))

    best = int(np.argmin(list(map(mean_correlation, strengths))))
    return float(strengths[best]) if best else 0.0


def regularised(workspace: Workspace, names: Sequence[str], strength: float, information: Array) -> Workspace:
    eigenvalues, directions = np.linalg.eigh(_penalty(len(names)))
    loose = LOOSENESS * _typical_error(information)
    root = directions / np.sqrt(strength**2 * np.maximum(eigenvalues, 0.0) + loose**-2)
    widths, centres = np.linalg.norm(root, axis=1), [workspace.parameters[name].signal for name in names]
    return workspace.configure(correlated_constraints(names, centres, widths.tolist(), root / widths[:, None]))
