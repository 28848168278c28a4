"""Room for the legend and the labels inside the frame: the y axis grows until all that is drawn lies below them.

Places are in fractions of the axes, from 0 at the left and the bottom to 1.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Bbox, Transform

from hepfit.plots import style
from hepfit.results import Array

LEAST_SHARE = 0.3
"""Of the height, which the data keep. A legend that would leave them less goes beside the axes."""
GAP = 0.7
"""Between a box and anything else, in font sizes."""
LOWEST = 0.03
"""A legend stays above this, and so clear of a strip along the x axis."""
MOST_DECADES = 300
Corner = Literal["upper right", "upper left", "lower right", "lower left"]
CORNERS: tuple[Corner, ...] = ("upper right", "upper left", "lower right", "lower left")


class Outline(NamedTuple):
    """All that is drawn in the axes, as straight pieces. Each array has a row (left end, right end) for a piece."""

    x: Array
    y: Array

    def heights_between(self, left: float, right: float) -> Array:
        """Of the ends of the pieces, where they are cut to this range."""
        near = (self.x[:, 1] >= left) & (self.x[:, 0] <= right)
        x, y = self.x[near], self.y[near]
        lengths, rises = np.diff(x), np.diff(y)
        slopes = rises / np.where(lengths > 0, lengths, np.inf)
        return np.asarray(np.clip(y + slopes * (np.clip(x, left, right) - x), 0, 1).ravel())

    def share_below(self, box: Bbox) -> float:
        """The factor by which all heights must shrink to stay below a box, or 1."""
        highest = self.heights_between(box.x0, box.x1).max(initial=0.0)
        return 1.0 if highest <= max(box.y0, 0.0) else float(box.y0 / highest)

    def is_above(self, box: Bbox) -> bool:
        return bool(self.heights_between(box.x0, box.x1).min(initial=1.0) > box.y1)


def make_room(ax: Axes, texts: Sequence[Text]) -> None:
    """Put the legend in the corner where it costs least, and extend the y axis for it and for these texts."""
    outline = _outline(ax)
    inside: list[Text | Legend] = list(texts)
    legend = ax.get_legend()
    if legend is not None and legend.get_gid() == style.MOVABLE:
        is_at_top = _place(ax, legend, outline, [_box(ax, text) for text in texts])
        if is_at_top:
            inside.append(legend)
    boxes = [_box(ax, artist) for artist in inside]
    if not boxes:
        return
    share = min(outline.share_below(box) for box in boxes)
    _extend(ax, max(share, LEAST_SHARE))
    if any(_crosses(ax, upright, box) for upright in _uprights(ax) for box in boxes):
        _shorten_uprights(ax, min(box.y0 for box in boxes))


def _box(ax: Axes, artist: Text | Legend) -> Bbox:
    """The place that it takes, with a gap around it."""
    return artist.get_window_extent().padded(GAP * style.em(ax)).transformed(ax.transAxes.inverted())


def _place(ax: Axes, legend: Legend, outline: Outline, texts: Sequence[Bbox]) -> bool:
    """Returns whether the legend is at the top, where the data may have to make way for it."""
    shares: dict[Corner, float] = {}
    for corner in CORNERS:
        box = _move(ax, legend, corner, texts)
        if box.width > 1:
            break
        if corner.startswith("upper"):
            shares[corner] = outline.share_below(box)
        elif outline.is_above(box) and not _uprights(ax) and not any(box.overlaps(text) for text in texts):
            shares[corner] = 1.0
        if round(shares.get(corner, 0.0), 1) == 1:  # it is there, and no later corner can be better
            return corner.startswith("upper")
    # Corners that differ little are as good as each other, and the first of them is the usual one.
    best = max(shares, key=lambda corner: round(shares[corner], 1), default=None)
    if best is None or shares[best] < LEAST_SHARE:
        style.put_beside(legend)
        style.widen(ax, legend.get_window_extent().width / style.em(ax))
        style.lay_out(ax)
        return False
    _move(ax, legend, best, texts)
    return best.startswith("upper")


def _move(ax: Axes, legend: Legend, corner: Corner, texts: Sequence[Bbox]) -> Bbox:
    """Put the legend in a corner, below any texts in its way, and return its place."""
    legend.set_loc(corner)
    legend.set_bbox_to_anchor((0, LOWEST, 1, 1 - LOWEST))
    if corner.startswith("upper"):
        plain = legend.get_window_extent().transformed(ax.transAxes.inverted())
        bottoms = [text.y0 for text in texts if text.x0 < plain.x1 and plain.x0 < text.x1]
        if bottoms:
            margin = 1 - plain.y1
            legend.set_bbox_to_anchor((0, 0, 1, min(bottoms) + margin))
    return _box(ax, legend)


def _extend(ax: Axes, share: float) -> None:
    """Raise the top of the axis, so that its present range takes this share of it."""
    bottom, top = ax.get_ylim()
    if ax.get_yscale() == "log":
        decades = np.log10(top) - np.log10(bottom)
        top = 10 ** min(np.log10(bottom) + decades / share, MOST_DECADES)
    else:
        top = bottom + (top - bottom) / share
    ax.set_ylim(bottom, top)


def _uprights(ax: Axes) -> list[Line2D | Rectangle]:
    """The lines and shades that go from the bottom of the frame to its top."""
    upright = ax.get_xaxis_transform()
    lines = [line for line in ax.lines if line.get_transform() == upright]
    shades = [patch for patch in ax.patches if isinstance(patch, Rectangle) and patch.get_data_transform() == upright]
    return [*lines, *(shade for shade in shades if shade.get_height() == 1)]


def _crosses(ax: Axes, upright: Line2D | Rectangle, box: Bbox) -> bool:
    return upright.get_window_extent().transformed(ax.transAxes.inverted()).overlaps(box)


def _shorten_uprights(ax: Axes, height: float) -> None:
    for upright in _uprights(ax):
        if isinstance(upright, Line2D):
            upright.set_ydata([0, height])
        else:
            upright.set_height(height)


def _outline(ax: Axes) -> Outline:
    ax.get_ylim()  # matplotlib scales the axes only when asked
    pieces = [np.empty((0, 2, 2))]
    for path, transform, is_joined in _paths(ax):
        points = (transform - ax.transAxes).transform(path.vertices)
        pieces.append(np.stack([points, points], axis=1))
        if is_joined:
            is_drawn = np.ones(len(points), dtype=bool)
            if path.codes is not None:
                is_drawn = np.asarray(path.codes) != Path.MOVETO
            pieces.append(np.stack([points[:-1], points[1:]], axis=1)[is_drawn[1:]])
    ends = np.concatenate(pieces)
    ends = ends[np.isfinite(ends).all(axis=(1, 2))]
    is_leftwards = ends[:, 0, 0] > ends[:, 1, 0]
    ends[is_leftwards] = ends[is_leftwards, ::-1]
    return Outline(x=ends[:, :, 0], y=ends[:, :, 1])


def _paths(ax: Axes) -> Iterator[tuple[Path, Transform, bool]]:
    """Each path whose heights are data, its transform, and whether lines join its points."""
    upright = ax.get_xaxis_transform()
    for line in ax.lines:
        if line.get_transform() != upright:
            yield line.get_path(), line.get_transform(), line.get_linestyle() != "None"
    for patch in ax.patches:
        if patch.get_data_transform() != upright:
            yield patch.get_path(), patch.get_transform(), True
    for collection in ax.collections:
        if collection.get_transform() != upright:
            for path in collection.get_paths():
                yield path, collection.get_transform(), True
