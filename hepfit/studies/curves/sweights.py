"""sWeights: the weights that pick one sample out of a mixture of events.

The method is sPlot, of Pivk and Le Diberder, Nucl. Instrum. Meth. A 555 (2005) 356.
"""

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import FitError, HepfitError, choose
from hepfit.inference.diagnostics.pulls import valid_fit
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.problem import ProblemSource
from hepfit.model.channel import Channel
from hepfit.options import checks_options
from hepfit.results import Array

MOST_STEPS = 100
CONVERGED = 1e-9
"""The last step of the yields, in standard deviations."""
MOST_CONDITION = 1e10


@checks_options
def sweights(fit: ProblemSource, x: ArrayLike, *, channel: str | None = None) -> dict[str, Array]:
    """Find the sWeights of events: for each sample of an unbinned channel, one weight for each event.

    A histogram of another variable, filled with one sample's weights, shows that sample alone. This holds if, within
    each sample, that variable is independent of `x`.

    The shapes are those of the fit. The yields are fitted again with the shapes held and without bounds or
    constraints, as the method needs. So a sample's weights add up to its yield in that fit, and an event's weights
    add up to 1. The channel must have one observable, and no weights, veto, mask or blinding.

    Args:
        fit: A workspace, its fit, or the result of `unbinned_fit`. Its model may not hold Python functions.
        x: The fitted observable of the events, in the order in which you want their weights. An event outside the
            fitted range gets the weight 0.
        channel: The unbinned channel. It is needed if there are several channels.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(1)
        >>> masses = np.append(rng.normal(125, 2, 100), rng.uniform(100, 160, 300))
        >>> model = {"signal": hepfit.Shape("gaussian", mass=125, sigma=2), "background": "exponential"}
        >>> fit = hepfit.unbinned_fit(masses, model, range=(100, 160), extended=True)
        >>> weights = hepfit.sweights(fit, masses)["signal"]
        >>> round(float(weights.sum())) == round(fit["signal_events"].value)
        True
    """
    from hepfit.likelihood.compiled import CompiledLikelihood

    best = valid_fit(fit)
    if not isinstance(best.likelihood, CompiledLikelihood):
        raise HepfitError("sweights needs shapes, and no Python functions; give them as a Shape or a formula")
    own = _unbinned_channel(best.likelihood.channels, channel)
    assert own.data is not None
    assert own.data.events is not None
    shapes = [shape.starting(best.values) for shape in own.shapes]

    def densities(places: Array) -> Array:
        """A line for each sample."""
        return np.array([shape.density(places) for shape in shapes])

    yields, covariance = _fitted_yields(densities(own.data.events.x))
    places = numbers(x, "`x`")
    inside = (places >= own.span[0]) & (places <= own.span[1])
    heights, weights = densities(places[inside]), np.zeros((len(shapes), len(places)))
    weights[:, inside] = covariance @ heights / (yields @ heights)
    return {sample.name: line for sample, line in zip(own.samples, weights, strict=True)}


def _unbinned_channel(channels: tuple[Channel, ...], name: str | None) -> Channel:
    by_name = {channel.name: channel for channel in channels}
    if name is None and len(channels) == 1:
        name = channels[0].name
    choose("`channel`", name, by_name)
    channel = by_name[str(name)]
    events = channel.data and channel.data.events
    is_plain = events and events.weights is None and not channel.observables
    if not is_plain or channel.masked or not np.isfinite(channel.counts).all():
        raise HepfitError("sweights needs all events of one observable, without weights, masks or blinding")
    return channel


def _fitted_yields(densities: Array) -> tuple[Array, Array]:
    """With their covariance, by Newton's method, whose steps are damped so that the total density stays positive."""
    samples, events = densities.shape
    yields = np.full(samples, events / samples)
    for _ in range(MOST_STEPS):
        shares = densities / (yields @ densities)
        information, gradient = shares @ shares.T, shares.sum(axis=1) - 1
        if not np.isfinite(information).all() or np.linalg.cond(information) > MOST_CONDITION:
            break
        covariance = np.linalg.inv(information)
        step = covariance @ gradient
        length = np.sqrt(abs(gradient @ step))
        if length < CONVERGED:
            return yields, covariance
        yields = yields + step / (1 + length)
    raise FitError("the events do not tell the samples' yields apart; merge samples of one shape, or leave one out")
