"""Figures. `.plot()` on a workspace or a result comes here."""

from hepfit.plots.registry import draw, has_figure, options_of

__all__ = ["draw", "has_figure", "options_of"]
