"""The edits that make a physics model, as a config or the command line gives them."""

from collections.abc import Mapping
from typing import Any

from hepfit.errors import HepfitError, choose, shown
from hepfit.workspace import Workspace

PHYSICS_KEYS = ("scale", "define", "with_poi", "correlate")
HYPOTHESES = ("background", "signal")


def with_physics(workspace: Workspace, keys: Mapping[str, Any]) -> Workspace:
    """In the order `scale`, `define`, `parameters`, `correlate`, and `with_poi` or `poi`."""
    if keys.get("scale"):
        workspace = workspace.scale(keys["scale"])
    if keys.get("define"):
        workspace = workspace.define(keys["define"])
    if keys.get("parameters"):
        workspace = workspace.configure(keys["parameters"])
    for group in keys.get("correlate") or ():
        workspace = workspace.correlate(group["names"], group["correlation"])
    if keys.get("poi") and keys.get("with_poi"):
        raise HepfitError("`poi` and `with_poi` both choose the parameters of interest; keep one")
    pois = keys.get("with_poi") or keys.get("poi")
    if isinstance(pois, Mapping):
        return workspace.with_poi(list(pois), **_by_hypothesis(pois))
    return workspace.with_poi(pois) if pois else workspace


def _by_hypothesis(pois: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """From {name: {hypothesis: value}}."""
    values: dict[str, dict[str, float]] = {hypothesis: {} for hypothesis in HYPOTHESES}
    for name, own in pois.items():
        if not isinstance(own, Mapping | None):
            raise HepfitError(f"{name!r} takes its values as {{background: 1, signal: 2}}, not as {shown(own)}")
        for hypothesis, value in (own or {}).items():
            choose("hypothesis", hypothesis, HYPOTHESES)
            values[hypothesis][name] = value
    return values
