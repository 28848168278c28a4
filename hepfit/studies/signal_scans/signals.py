"""The model at each mass: from signal templates, from whole workspaces, or from a parameter."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, shown
from hepfit.inference.fits.envelope import Envelope
from hepfit.inference.fits.fit import Fit
from hepfit.inputs.histograms import numbers
from hepfit.model.families import MASS
from hepfit.model.histogram import finite
from hepfit.results import Array
from hepfit.studies.signal_scans.templates import Templates, same_mass
from hepfit.workspace import Workspace, with_common_bins

MOST_POINTS = 10_000

Masses = Sequence[float] | Array
Signals = Mapping[Any, object]
"""Histograms or workspaces by mass. A mass is any kind of number, or text."""


def models_by_mass(
    workspace: Workspace | Envelope | Signals | None,
    signals: Signals | None = None,
    masses: Masses | None = None,
    points: int | None = None,
    parameter: str | None = None,
    poi: str | None = None,
) -> Mapping[float, Workspace | Envelope]:
    """The model of each hypothesis, by rising mass. The arguments are those of `mass_scan`."""
    if not isinstance(workspace, Envelope):
        return workspaces_by_mass(workspace, signals, masses, points, parameter, poi)
    members: dict[float, dict[str, Workspace]] = {}
    for name, member in workspace.workspaces.items():
        for mass, at_mass in workspaces_by_mass(member, signals, masses, points, parameter, poi).items():
            members.setdefault(mass, {})[name] = at_mass
    return {mass: Envelope(workspaces, workspace.penalty) for mass, workspaces in members.items()}


def workspaces_by_mass(
    workspace: Workspace | Signals | None,
    signals: Signals | None = None,
    masses: Masses | None = None,
    points: int | None = None,
    parameter: str | None = None,
    poi: str | None = None,
) -> dict[float, Workspace]:
    """The same, for a model that is no envelope."""
    if isinstance(workspace, Mapping) and signals is None:
        signals = workspace
        workspace = None
    if signals is None and parameter is None and workspace is not None:
        if MASS not in _required_workspace(workspace).parameters:
            raise HepfitError(
                f"a mass scan needs either `signals`, as {{mass: histogram}}, or the `parameter` to scan, "
                f"since the model has no parameter {MASS!r}"
            )
        parameter = MASS

    workspace_at: Callable[[float], Workspace]
    given: dict[float, object] = {}
    if signals is not None and parameter is None:
        given = _by_mass(signals)
        workspace_at = _from_signals(workspace, given, poi)
    elif parameter is not None and signals is None:
        workspace_at = _from_parameter(_required_workspace(workspace), parameter, poi)
    else:
        raise HepfitError("a mass scan needs either `signals`, as {mass: histogram}, or the `parameter` to scan")

    grid = _grid(list(given) if masses is None else masses, points)
    workspaces = with_common_bins([workspace_at(mass) for mass in grid])
    return dict(zip(grid, workspaces, strict=True))


def _required_workspace(workspace: object) -> Workspace:
    if not isinstance(workspace, Workspace):
        remedy = "; give the model that was fitted" if isinstance(workspace, Fit) else ""
        raise HepfitError(f"this takes a Workspace, or {{mass: Workspace}}, not {shown(workspace)}{remedy}")
    return workspace


def _from_signals(workspace: object, signals: Mapping[float, object], poi: str | None) -> Callable[[float], Workspace]:
    workspaces = {mass: signal for mass, signal in signals.items() if isinstance(signal, Workspace)}
    if len(workspaces) == len(signals):
        return partial(_given_workspace, workspaces)
    return Templates(_required_workspace(workspace), signals, poi).at


def _given_workspace(workspaces: Mapping[float, Workspace], mass: float) -> Workspace:
    known = same_mass(workspaces, mass)
    if known is None:
        raise HepfitError(
            f"the mass {mass:g} has no workspace, and only templates are interpolated; "
            f"choose from {listing(workspaces)}, or give the signals as histograms"
        )
    return workspaces[known]


def _from_parameter(workspace: Workspace, parameter: str, poi: str | None) -> Callable[[float], Workspace]:
    choose("parameter", parameter, workspace.parameters)
    if parameter == (poi or workspace.poi):
        raise HepfitError(f"{parameter!r} is the signal strength, which is tested at each point; scan another")
    return lambda mass: workspace.fix({parameter: mass})


def _by_mass(signals: object) -> dict[float, object]:
    """In rising order. A mass may be text, as the keys of a config are."""
    if not isinstance(signals, Mapping) or not signals:
        raise HepfitError(f"signals must be like {{120: histogram, 125: histogram}}, not {signals!r:.60}")
    by_mass = {}
    for key, signal in signals.items():
        if isinstance(key, str):
            with suppress(ValueError):  # other text is refused below
                key = float(key)
        mass = finite(key, "a signal's mass")
        if mass in by_mass:
            raise HepfitError(f"the mass {mass:g} has two signals; keep one")
        by_mass[mass] = signal
    return {mass: by_mass[mass] for mass in sorted(by_mass)}


def _grid(masses: object, points: int | None) -> list[float]:
    """The masses in rising order, or that many `points` from the lowest to the highest."""
    if isinstance(masses, list) and not masses:
        raise HepfitError("there are no masses to scan; list them in `masses`")
    grid = np.unique([finite(mass, "a mass") for mass in numbers(masses, "masses").tolist()])
    if points is not None:
        if not isinstance(points, Integral) or not 2 <= points <= MOST_POINTS:
            raise HepfitError(f"points must be a whole number from 2 to {MOST_POINTS:,}, not {points!r}")
        grid = np.unique(np.linspace(grid[0], grid[-1], points))
    return list(grid.tolist())
