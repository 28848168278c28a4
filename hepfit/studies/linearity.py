"""The check for studies that take a signal to be its strength times a fixed number of events."""

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.likelihood.problem import Problem
from hepfit.results import Array

PROBES = (-0.5, 0.5, 3.0)
"""The strengths at which the prediction is compared with the line through 0 and 1."""
ROUNDING = 1e-9
"""As a fraction of the largest bin."""


def require_linear_signal(problem: Problem, remedy: str) -> None:
    """Refuse a model whose prediction is not a straight line in its parameters of interest, as with mu = kappa^2."""
    likelihood = problem.of_channels()
    for name in problem.pois:
        parameter = likelihood.model.parameters[name]
        if (parameter.background, parameter.signal) != (0, 1):
            raise HepfitError(
                f"this study needs a signal strength that is 0 for the background and 1 for the signal, and {name!r} "
                f"is {parameter.background:g} and {parameter.signal:g}; {remedy}"
            )

    def prediction_at(strength: float) -> Array:
        point = likelihood.point(dict.fromkeys(problem.pois, strength))
        return likelihood.predict(point)[~problem.left_out]

    background = prediction_at(0.0)
    signal = prediction_at(1.0) - background
    tolerance = ROUNDING * np.max(np.abs(background) + np.abs(signal), initial=0.0)
    for strength in PROBES:
        deviation = prediction_at(strength) - (background + strength * signal)
        if not np.all(np.abs(deviation) <= tolerance):
            raise HepfitError(
                f"this study needs a signal in proportion to its strength, and the prediction is not linear in "
                f"{listing(problem.pois)}; {remedy}"
            )
