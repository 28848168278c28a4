"""Figures as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from hepfit.config.analysis import Analysis
from hepfit.disk import replacing
from hepfit.errors import choose
from hepfit.inputs.patterns import filled
from hepfit.results import Displayed
from hepfit.results.figure_choices import FigureFormat
from hepfit.workspace.expansion import mass_text

DOTS_PER_INCH = 150
SAVING: dict[str, dict[str, Any]] = {"png": {"pil_kwargs": {"compress_level": 3}}}
"""A third faster than the usual level, for files that are hardly larger."""


def heading(analysis: Analysis) -> str:
    """What stands above the summary, and above every figure that has no experiment's label."""
    title = analysis.config.get("title") or analysis.file_name
    return f"{title} (simulated data)" if analysis.config.get("simulated") else title


def figure_settings(analysis: Analysis, remark: str = "") -> dict[str, Any]:
    """The config's, with the signal's mass in its labels, and with a remark under its note."""
    figures = analysis.config.get("figures") or {}
    settings = {key: value for key, value in figures.items() if value is not None}
    if analysis.config.get("simulated") and settings.get("experiment"):  # there may be no heading to say so
        settings["simulated"] = True
    if analysis.mass is not None and "samples" in settings:
        settings["samples"] = filled(settings["samples"], {"mass": mass_text(analysis.mass)})
    if remark:
        settings["note"] = "\n".join(filter(None, [settings.get("note"), remark]))
    return settings


def table_labels(analysis: Analysis) -> dict[str, str]:
    """Those of the figures, which LaTeX tables have too."""
    settings = figure_settings(analysis)
    samples = {name: (look or {}).get("label") for name, look in settings.get("samples", {}).items()}
    labels = settings.get("parameters", {}) | settings.get("channels", {}) | samples
    return {name: label for name, label in labels.items() if label}


def save_titled(
    subject: Displayed, title: str, settings: dict[str, Any], paths: Sequence[Path], **options: Any
) -> list[Path]:
    """Draw a workspace or a result, without pyplot and so without a screen. Returns the files.

    `settings` are the config's, for all figures. Without `options` of its own, its further views are saved too.
    """
    from matplotlib.figure import Figure

    from hepfit.plots import draw, options_of
    from hepfit.plots.registry import further_views
    from hepfit.plots.stamp import Stamp
    from hepfit.plots.style import figure_options, in_style, lay_out
    from hepfit.plots.text import literal

    settings = {key: value for key, value in settings.items() if key in options_of(subject)}
    chosen = settings | options
    experiment = chosen.get("experiment", "")
    with in_style(chosen.get("style") or Stamp(experiment).style):
        figure = Figure(**figure_options())
        if chosen.get("titles") or not experiment:
            figure.suptitle(literal(title), fontweight="bold", fontsize="medium", wrap=True, usetex=False)
        ax = draw(subject, figure.add_subplot(), **chosen)
    lay_out(ax)
    figure.set_layout_engine(None)  # or each format would be laid out again, and drawn twice
    for path in paths:
        ending = path.suffix.removeprefix(".").lower()
        choose("figure format", ending, get_args(FigureFormat))
        with replacing(path) as draft:
            figure.savefig(draft, format=ending, dpi=DOTS_PER_INCH, **SAVING.get(ending, {}))
    written = list(paths)
    if not options:
        for view, view_options in further_views(subject).items():
            beside = [path.with_stem(f"{path.stem}_{view}") for path in paths]
            written += save_titled(subject, title, settings, beside, **view_options)
    return written
