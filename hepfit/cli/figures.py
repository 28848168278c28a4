"""Figures as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from hepfit.config.analysis import Analysis
from hepfit.disk import replacing
from hepfit.errors import choose
from hepfit.results import Displayed
from hepfit.results.figure_choices import FigureFormat

DOTS_PER_INCH = 150


def heading(analysis: Analysis) -> str:
    """What stands above the summary and every figure."""
    title = analysis.config.get("title") or analysis.file_name
    return f"{title} (simulated data)" if analysis.config.get("simulated") else title


def figure_settings(analysis: Analysis) -> dict[str, Any]:
    figures = analysis.config.get("figures") or {}
    return {key: value for key, value in figures.items() if value is not None}


def save_figure(subject: Displayed, analysis: Analysis, paths: Sequence[Path], **options: Any) -> None:
    save_titled(subject, heading(analysis), figure_settings(analysis), paths, **options)


def save_titled(
    subject: Displayed, title: str, settings: dict[str, Any], paths: Sequence[Path], **options: Any
) -> None:
    """Draw a workspace or a result, without pyplot and so without a screen.

    `settings` are the config's, for all figures. Without `options` of its own, its further views are saved too.
    """
    from matplotlib.figure import Figure

    from hepfit.plots import draw, options_of
    from hepfit.plots.registry import further_views
    from hepfit.plots.style import experiment, figure_options, literal

    settings = {key: value for key, value in settings.items() if key in options_of(subject)}
    chosen = settings | options
    with experiment(chosen.pop("style", None)):
        figure = Figure(**figure_options())
        draw(subject, figure.add_subplot(), **chosen)
        figure.suptitle(literal(title), fontweight="bold", wrap=True)
    for path in paths:
        ending = path.suffix.removeprefix(".").lower()
        choose("figure format", ending, get_args(FigureFormat))
        with replacing(path) as draft:
            figure.savefig(draft, format=ending, dpi=DOTS_PER_INCH)
    if not options:
        for view in further_views(subject):
            beside = [path.with_stem(f"{path.stem}_{view}") for path in paths]
            save_titled(subject, title, settings, beside, show=view)
