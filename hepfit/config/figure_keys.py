"""The keys under `figures`."""

from hepfit.config.section import Pair, Section
from hepfit.results.figure_choices import ExperimentStyle, FigureFormat


class FigureKeys(Section):
    formats: list[FigureFormat] | None = None
    x_range: Pair | None = None
    log: bool | None = None
    style: ExperimentStyle | None = None
