"""Points with a fitted curve, its band, and their pulls."""

import numpy as np
from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.studies.curves.efficiency import EfficiencyFit
from hepfit.studies.curves.points import PointsFit

COLOUR = style.BACKGROUNDS[0]


def draw_points_fit(fit: PointsFit, ax: Axes, *, x_label: str = "x", y_label: str | None = None) -> None:
    """A fit that is not valid shows its points alone."""
    x, y, lower, upper = fit.points
    is_efficiency = isinstance(fit, EfficiencyFit)
    x_label, y_label = style.literal(x_label), style.literal(y_label or ("Efficiency" if is_efficiency else "y"))
    marks = ax.errorbar(x, y, [y - lower, upper - y], fmt="o", color=style.INK, markersize=4, linewidth=1, zorder=3)
    if not fit.valid:
        style.frame(ax, x_label, y_label, "The fit is not valid")
        return
    band = fit.band()
    area = ax.fill_between(band.x, band.lower, band.upper, color=COLOUR, alpha=0.3, linewidth=0)
    (line,) = ax.plot(band.x, band.value, color=COLOUR)
    data = "Data" if fit.goodness_of_fit else "Data (errors from scatter)"
    estimates = [(ax.plot([], [], " ")[0], f"{style.short(name)} = {fit[name]}") for name in list(fit)[:8]]
    style.legend(ax, [(marks, data), ((area, line), r"Fit $\pm 1\sigma$"), *estimates])
    style.frame(ax, "", y_label, f"Goodness of fit: {fit.goodness_of_fit}" if fit.goodness_of_fit else "")
    if is_efficiency:
        ax.set_ylim(-0.04, 1.04)
    panel, pulls = style.panel_below(ax), fit.pulls
    panel.axhspan(-1, 1, color="0.9", linewidth=0)
    panel.axhline(0, color=COLOUR, linewidth=1)
    panel.plot(x, pulls, "o", color=style.INK, markersize=3)
    reach = max(3.0, 1.2 * float(np.abs(pulls).max()))
    panel.set_ylim(-reach, reach)
    style.frame(panel, x_label, "Pull")
