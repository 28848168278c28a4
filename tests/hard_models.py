"""Models at high counts with a lopsided systematic, a nearby bound or thin simulation, in hepfit and in plain numpy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import plain_toys

from hepfit import Channel, HistoSys, NormFactor, Sample, ShapeSys, StatError, Workspace

BACKGROUND = 1000.0
NOISE = BACKGROUND**0.5
REACH = 6.0
"""Of the grid in a systematic's parameter."""


class HardModel(NamedTuple):
    family: str
    name: str
    plain: plain_toys.OneSystematic | plain_toys.ThinSimulation
    workspace: Callable[[np.ndarray], Workspace]
    """For these counts."""


def _workspace(signal, background, on_signal, on_background, parameters=None):
    samples = [Sample("s", signal, [NormFactor("mu"), *on_signal]), Sample("b", background, on_background)]
    return lambda counts: Workspace([Channel("region", samples, counts)], poi="mu", parameters=parameters)


def varied_background(family, up, down, bounds=(-REACH, REACH)):
    """The variations are in units of the counting error."""
    grid = np.arange(bounds[0], bounds[1] + 0.01, 0.02)
    signal = 2.5 * NOISE * np.hypot(1, up)
    background = BACKGROUND + NOISE * plain_toys.interpolated(grid, up, down)
    modifier = HistoSys("theta", [BACKGROUND + NOISE * up], [BACKGROUND + NOISE * down])
    return HardModel(
        family,
        f"background {up:+g} {down:+g} within {bounds[0]:g} {bounds[1]:g}",
        plain_toys.OneSystematic(grid, np.full(len(grid), signal), background),
        _workspace([signal], [BACKGROUND], [], [modifier], {"theta": {"bounds": bounds}}),
    )


def varied_signal(up, down):
    """The variations are relative."""
    grid = np.arange(-REACH, REACH + 0.01, 0.02)
    signal = 2.5 * NOISE
    varied = signal * np.maximum(1 + plain_toys.interpolated(grid, up, down), 1e-9)
    return HardModel(
        "lopsided",
        f"signal {up:+g} {down:+g}",
        plain_toys.OneSystematic(grid, varied, np.full(len(grid), BACKGROUND)),
        _workspace([signal], [BACKGROUND], [HistoSys("theta", [signal * (1 + up)], [signal * (1 + down)])], []),
    )


def thin_simulation(bins, simulated, is_poisson):
    background = np.full(bins, BACKGROUND)
    errors = background / simulated**0.5
    shape = np.linspace(1, 0.5, bins)
    signal = 2.5 * shape / np.sqrt(np.sum(shape**2 / (background + errors**2)))
    modifier = ShapeSys("gamma", errors) if is_poisson else StatError("gamma", errors)
    return HardModel(
        "thin",
        f"{bins} bins of {simulated} {'Poisson' if is_poisson else 'Gaussian'} events",
        plain_toys.ThinSimulation(signal, background, simulated, is_poisson),
        _workspace(signal, background, [], [modifier]),
    )


def _models():
    for size in (0.1, 0.2, 0.4, 1, 3):
        for up, down in ((1, 1), (-1, -1), (1, 0), (0, -1), (1, -0.4), (0.4, -1), (1, -0.55), (0.55, -1)):
            yield varied_background("lopsided", size * up, size * down)
    for size, (up, down) in itertools.product((0.03, 0.06, 0.15), ((-1, -1), (1, 1), (0, -1))):
        yield varied_signal(size * up, size * down)
    for size, distance in itertools.product((0.5, 3), (0, 0.5, 1, 1.5, 2, 3)):
        yield varied_background("bound", size, -size, (-distance, REACH))
        yield varied_background("bound", size, -size, (-REACH, distance))
    for bins, simulated, is_poisson in itertools.product((1, 4, 16), (2, 4, 9, 25), (True, False)):
        yield thin_simulation(bins, simulated, is_poisson)


HARD_MODELS = list(_models())
