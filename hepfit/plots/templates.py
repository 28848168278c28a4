"""A systematic's templates: the samples that it acts on, one sigma up and down."""

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.model.model import Model
from hepfit.plots import histograms, style
from hepfit.plots.bins import Spectrum, SpectrumOptions, chosen_channels, label_bins, spectrum_of
from hepfit.plots.labels import Labels
from hepfit.plots.style import LegendEntry, Look
from hepfit.workspace import Workspace

NOMINAL, UP, DOWN = "Nominal", r"$+1\sigma$", r"$-1\sigma$"
LOOKS: dict[str, Look] = {
    NOMINAL: {"color": style.INK, "linestyle": "-", "linewidth": 1.5, "zorder": 2},
    UP: {"color": style.SIGNAL, "linestyle": "-", "linewidth": 1.5, "zorder": 1},
    DOWN: {"color": "#2c5fc4", "linestyle": "--", "linewidth": 1.5, "zorder": 1},
}


def draw_templates(
    workspace: Workspace, ax: Axes, labels: Labels, systematic: str, sample: str | None, options: SpectrumOptions
) -> None:
    """As the likelihood has them, shape and normalisation together. A per-bin systematic moves all its bins."""
    model = workspace.model
    chosen = chosen_channels(workspace.channels, options)
    if len(chosen) > 1:
        raise HepfitError("a systematic's templates are drawn for one channel at a time; give `channel` one name")
    spectra = {}
    for label, values in _variations(model, systematic).items():
        yields = workspace.likelihood.expected_by_sample(model.hypothesis(1.0) | values)
        spectra[label] = spectrum_of(workspace.channels, next(iter(chosen), None), yields, options)

    names = _changed_samples(spectra)
    if not names:
        raise HepfitError(f"systematic {systematic!r} changes nothing in these bins; choose another `channel`")
    if sample is not None:
        choose(f"sample that {systematic!r} acts on", sample, names)
        names = [sample]
    totals = {}
    for label, spectrum in spectra.items():
        totals[label] = np.sum([spectrum.samples[name] for name in names], axis=0)

    edges = spectra[NOMINAL].edges
    panel = style.panel_below(ax)
    entries: list[LegendEntry] = []
    largest_change = 0.0
    for label, total in totals.items():
        entries.append((histograms.steps(ax, edges, total, **LOOKS[label]), label))
        percent = 100 * (total / histograms.nan_unless_positive(totals[NOMINAL]) - 1)
        histograms.steps(panel, edges, percent, **LOOKS[label])
        largest_change = style.largest_finite(np.abs(percent), at_least=largest_change)
    reach = 1.25 * largest_change or 1.0
    panel.set_ylim(-reach, reach)
    panel.locator_params(axis="y", nbins=4, prune="upper")

    style.legend(ax, entries)
    panel.set_ylabel("Change [%]")
    label_bins(ax, panel, spectra[NOMINAL], labels)
    target = labels.sample(names[0]) if len(names) == 1 else f"Sum of {len(names)} samples"
    style.add_notes(ax, [labels.parameter(systematic), target])
    highest = float(np.max(list(totals.values())))
    style.scale_events(ax, highest, totals[NOMINAL], options.get("log", False))


def _variations(model: Model, systematic: str) -> dict[str, dict[str, float]]:
    """The values of the systematic's parameters for each curve."""
    constraints = {name: each.constraint for name, each in model.parameters.items() if each.constraint}
    modifiers = [model.bin_modifiers.get(name, name) for name in constraints]
    choose("systematic", systematic, [*modifiers, *constraints])
    variations: dict[str, dict[str, float]] = {NOMINAL: {}, UP: {}, DOWN: {}}
    for name, constraint in constraints.items():
        if systematic in (name, model.bin_modifiers.get(name)):
            below, above = constraint.widths
            variations[NOMINAL][name] = constraint.centre
            variations[UP][name] = constraint.centre + above
            variations[DOWN][name] = constraint.centre - below
    return variations


def _changed_samples(spectra: dict[str, Spectrum]) -> list[str]:
    names = []
    for name, nominal in spectra[NOMINAL].samples.items():
        if (spectra[UP].samples[name] != nominal).any() or (spectra[DOWN].samples[name] != nominal).any():
            names.append(name)
    return names
