"""The posterior of one parameter or formula."""

import numpy as np
from matplotlib.axes import Axes

from hepfit.inference.bayes.posterior import Posterior
from hepfit.plots import style
from hepfit.plots.curves import CONTOURS
from hepfit.plots.labels import Labels
from hepfit.plots.text import stacked
from hepfit.results import number


def draw_posterior(posterior: Posterior, ax: Axes, labels: Labels, *, name: str | None = None) -> None:
    """With its central interval and its limit. It is of the parameter of interest, unless `name` is another."""
    x, density = posterior.marginal(name).density()
    interval = posterior.interval(name)
    side, limit = posterior.limit_of(interval.name)
    (curve,) = ax.plot(x, density, color=style.INK)
    inside = np.linspace(interval.lower, interval.upper, 200)
    area = ax.fill_between(inside, np.interp(inside, x, density), color=CONTOURS[0.954], linewidth=0)
    line = ax.vlines(limit, 0, 0.5 * density.max(), color=style.SIGNAL)
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.08 * density.max()))

    label, sign = labels.parameter(interval.name), "<" if side == "upper" else ">"
    style.add_notes(ax, [f"{label} = {stacked(interval)}", f"{label} {sign} {number(limit, 3)} (95% credible)"])
    style.legend(ax, [(curve, "Posterior"), (area, "Central 68%"), (line, f"95% {side} limit")])
    style.frame(ax, label, "Probability density", f"Posterior ({posterior.draws:,} draws)")
