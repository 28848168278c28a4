"""The last step of every figure: its title, the experiment's label, the notes, and room for them and the legend."""

from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from hepfit.plots import style
from hepfit.plots.headroom import make_room
from hepfit.plots.stamp import Stamp, is_label_above, label_experiment
from hepfit.plots.text import checked_text, typeset

LABEL_HEIGHT = 2.3
"""What an experiment's label takes above the frame, in font sizes."""
MARGIN = 1.2
"""From the frame to notes inside it, in font sizes."""


def retitle_axes(ax: Axes, others: Sequence[Axes], x_label: str | None, y_label: str | None) -> None:
    """Give the main axes the user's titles. That of x stands under the lower panel, if there is one."""
    if x_label is not None:
        below = [panel for panel in others if ax.get_shared_x_axes().joined(ax, panel)]
        lowest = below[-1] if below else ax
        lowest.xaxis.label.set_text(typeset(checked_text(x_label, "`x_label`")))
    if y_label is not None:
        ax.yaxis.label.set_text(typeset(checked_text(y_label, "`y_label`")))


def finish(ax: Axes, others: Sequence[Axes], stamp: Stamp, caveats: Sequence[str], titles: bool) -> None:
    """`ax` is the main axes, and `others` are the further ones that the figure has made."""
    style.add_notes(ax, [*stamp.notes(), *caveats], first=True)
    _set_title(ax, stamp, titles)
    style.lay_out(ax)
    label: list[Text] = []
    if stamp.experiment:
        label = label_experiment(ax, others, stamp)
        for text in label:
            _pin(ax, text)
        if is_label_above(ax, stamp):
            label = []
            style.lay_out(ax)
    make_room(ax, label + _placed_notes(ax, label))
    for panel in others:
        if style.notes_of(panel) or panel.get_legend():
            make_room(panel, _placed_notes(panel, []))


def _set_title(ax: Axes, stamp: Stamp, titles: bool) -> None:
    """Rows of names fill their frame, so their notes are a line of the title."""
    lines = []
    if titles:
        lines.append(ax.get_title("left"))
    if style.has_rows(ax):
        notes = style.notes_of(ax)
        lines.append(", ".join(note.get_text() for note in notes))
        for note in notes:
            note.remove()
    pad = None
    if is_label_above(ax, stamp):
        pad = LABEL_HEIGHT * matplotlib.rcParams["font.size"]
    ax.set_title("\n".join(line for line in lines if line), loc="left", fontsize="medium", pad=pad, wrap=True)


def _pin(ax: Axes, text: Text) -> None:
    """Keep a text at its distance from an upper corner of the frame, whatever size the axes are given later."""
    corner = (1, 1) if text.get_horizontalalignment() == "right" else (0, 1)
    pixels = text.get_transform().transform(text.get_position()) - ax.transAxes.transform(corner)
    right, up = pixels / ax.figure.dpi
    text.set(position=corner, transform=ax.transAxes + ScaledTranslation(right, up, ax.figure.dpi_scale_trans))


def _placed_notes(ax: Axes, label: Sequence[Text]) -> list[Text]:
    """Put the notes one below the other in the upper left corner, under the experiment's label."""
    em = style.em(ax)
    left, top = ax.bbox.x0 + MARGIN * em, ax.bbox.y1 - MARGIN * em
    if label:
        left = min(text.get_window_extent().x0 for text in label)
        top = min(text.get_window_extent().y0 for text in label) - 0.3 * em
    notes = style.notes_of(ax)
    for note in notes:
        x, y = ax.transAxes.inverted().transform((left, top))
        note.set(position=(x, y), transform=ax.transAxes)
        _pin(ax, note)
        top -= note.get_window_extent().height + 0.3 * em
    return notes
