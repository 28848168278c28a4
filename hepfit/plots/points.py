"""Points with a fitted curve, its band, and their pulls."""

from matplotlib.axes import Axes

from hepfit.plots import style
from hepfit.plots.labels import Labels
from hepfit.plots.lower_panels import draw_point_pulls
from hepfit.studies.curves.efficiency import EfficiencyFit
from hepfit.studies.curves.points import PointsFit

COLOUR = style.BACKGROUNDS[0]


def draw_points_fit(fit: PointsFit, ax: Axes, labels: Labels) -> None:
    """A fit that is not valid shows its points alone."""
    x, y, lower, upper = fit.points
    is_efficiency = isinstance(fit, EfficiencyFit)
    x_label = "x"
    y_label = "Efficiency" if is_efficiency else "y"
    marks = ax.errorbar(x, y, [y - lower, upper - y], fmt="o", color=style.INK, markersize=4, linewidth=1, zorder=3)
    ax.margins(x=0.04)
    if not fit.valid:
        style.frame(ax, x_label, y_label)
        return
    band = fit.band()
    area = ax.fill_between(band.x, band.lower, band.upper, color=COLOUR, alpha=0.3, linewidth=0)
    (line,) = ax.plot(band.x, band.value, color=COLOUR)
    data = "Data" if fit.goodness_of_fit else "Data (errors from scatter)"
    estimates = [(ax.plot([], [], " ")[0], f"{labels.parameter(name)} = {fit[name]}") for name in list(fit)[:8]]
    style.legend(ax, [(marks, data), ((area, line), r"Fit $\pm 1\sigma$"), *estimates], columns=1)
    style.frame(ax, "", y_label, f"Goodness of fit: {fit.goodness_of_fit}" if fit.goodness_of_fit else "")
    if is_efficiency:
        ax.set_ylim(-0.04, 1.04)
    panel = style.panel_below(ax)
    draw_point_pulls(panel, x, fit.pulls)
    style.frame_panel(panel, x_label, "Pull")
