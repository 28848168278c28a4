"""Whose figure it is and of which data: the experiment's label, and the notes beneath it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import matplotlib
import mplhep
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from hepfit.errors import HepfitError, choose
from hepfit.model.histogram import finite
from hepfit.plots import style
from hepfit.plots.text import checked_text, literal, typeset
from hepfit.results.figure_choices import ExperimentStyle

ABOVE_FRAME, INSIDE_FRAME = 0, 4
"""mplhep's numbers for the places of a label."""
LIFT = 0.2
"""In font sizes. mplhep sets a label right on the frame, which the root sign then touches."""
LABELLERS = {"ATLAS": mplhep.atlas.label, "CMS": mplhep.cms.label}
"""The experiments that have rules for the type of their label."""


@dataclass(frozen=True)
class Stamp:
    """The options of these names. The energy is in TeV, and the luminosity in inverse femtobarns."""

    experiment: str = ""
    status: str = ""
    energy: float | None = None
    luminosity: float | None = None
    simulated: bool = False
    note: str = ""

    def __post_init__(self) -> None:
        for option, text in (("experiment", self.experiment), ("status", self.status), ("note", self.note)):
            checked_text(text, f"`{option}`")
        for option, size in (("energy", self.energy), ("luminosity", self.luminosity)):
            if size is not None and finite(size, f"`{option}`") <= 0:
                raise HepfitError(f"`{option}` must be above 0, not {size}; or leave it out")
        for known in get_args(ExperimentStyle):
            if self.experiment.casefold() == known.casefold():
                choose("experiment", self.experiment, [known])

    @property
    def style(self) -> str | None:
        """The experiment's own, if mplhep has it."""
        return self.experiment if self.experiment in get_args(ExperimentStyle) else None

    def notes(self) -> list[str]:
        """The lines that the experiment's label does not hold."""
        lines = []
        if not self.experiment:
            lines += [literal(self.status), self.collisions()]
        if self.simulated:
            lines.append("Simulated data")
        lines.append(typeset(self.note))
        return [line for line in lines if line]

    def collisions(self) -> str:
        """The energy and the luminosity. mplhep would state 13 TeV where no energy is given."""
        energy = f"{self.energy:g} TeV" if self.energy else ""
        luminosity = f"{self.luminosity:g} fb$^{{-1}}$" if self.luminosity else ""
        if energy and luminosity and self.experiment == "CMS":
            return f"{luminosity} ({energy})"
        if energy:
            energy = rf"$\sqrt{{s}}$ = {energy}"
        return ", ".join(part for part in (energy, luminosity) if part)


def label_experiment(ax: Axes, others: Sequence[Axes], stamp: Stamp) -> list[Text]:
    """Draw the label where the experiment has it or, if the axes hold rows of names, above them."""
    status = literal(stamp.status)
    if stamp.simulated and "simulation" not in status.casefold():
        status = f"Simulation {status}".strip()
    is_above = is_label_above(ax, stamp)
    canvas = ax.figure.canvas
    if type(canvas) is FigureCanvasBase:  # as of a bare `Figure()`, on which mplhep 0.4 cannot measure text
        FigureCanvasAgg(canvas.figure)
    before = set(ax.texts)
    plain_labeller = partial(mplhep.label.exp_label, exp=literal(stamp.experiment))
    labeller = LABELLERS.get(stamp.experiment, plain_labeller)
    labeller(
        llabel=status,
        rlabel=stamp.collisions(),
        loc=ABOVE_FRAME if is_above else INSIDE_FRAME,
        fontsize=_font_size(),
        ax=ax,
    )
    texts = [text for text in ax.texts if text not in before and text.get_text()]
    for text in texts:
        if text.get_text() == stamp.collisions():
            text.set_fontstyle("normal")  # units are upright
    if is_above:
        _spread(ax, others, texts)
        for text in texts:
            _, y = text.get_position()
            text.set_y(y + LIFT * style.em(ax) / ax.bbox.height)
    return texts


def _font_size() -> float:
    """That of the status. mplhep sets the collisions a little smaller, and so about as large as the legend."""
    legend_size = FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size_in_points()
    return 1.15 * legend_size


def is_label_above(ax: Axes, stamp: Stamp) -> bool:
    return stamp.experiment == "CMS" or (bool(stamp.experiment) and style.has_rows(ax))


def _spread(ax: Axes, others: Sequence[Axes], texts: list[Text]) -> None:
    """The text at the right ends with the last panel of the same rows, unless it would then run into the name."""
    right = ax.bbox.x1
    for panel in others:
        if style.has_rows(panel):
            right = max(right, panel.bbox.x1)
    at_right = [text for text in texts if text.get_horizontalalignment() == "right"]
    end_of_name = max(text.get_window_extent().x1 for text in texts if text not in at_right) + style.em(ax)
    for text in at_right:
        end = max(right, end_of_name + text.get_window_extent().width)
        if end > ax.bbox.x1:
            text.set(x=(end - ax.bbox.x0) / ax.bbox.width, in_layout=False)
