"""A systematic's templates: the samples that it acts on, one sigma up and down."""

import numpy as np
from matplotlib.axes import Axes

from hepfit.errors import HepfitError, choose
from hepfit.plots import style
from hepfit.plots.bins import View, label_bins, spectrum_of
from hepfit.workspace import Workspace

LOOKS = {"Nominal": (0, style.INK, "-"), "+1 sigma": (1, style.SIGNAL, "-"), "-1 sigma": (-1, "#2c5fc4", "--")}


def draw_templates(workspace: Workspace, ax: Axes, systematic: str, sample: str | None, view: View) -> None:
    """As the likelihood has them, shape and normalisation together. A per-bin systematic moves all its bins."""
    model, likelihood = workspace.model, workspace.likelihood
    priors = {name: p.constraint for name, p in model.parameters.items() if p.constraint}
    choose(
        "systematic", systematic, dict.fromkeys([*(model.bin_modifiers.get(name, name) for name in priors), *priors])
    )
    moved = {name: prior for name, prior in priors.items() if systematic in (name, model.bin_modifiers.get(name))}
    spectra = []
    for sigmas, _, _ in LOOKS.values():
        values = {name: prior.centre + sigmas * prior.widths[sigmas > 0] for name, prior in moved.items()}
        yields = likelihood.expected_by_sample(dict.fromkeys(model.pois, 1.0) | values)
        spectra.append(spectrum_of(model, yields, view))
    nominal = spectra[0]
    names = [n for n, values in nominal.samples.items() if any((s.samples[n] != values).any() for s in spectra)]
    if not names:
        raise HepfitError(f"systematic {systematic!r} changes nothing in these bins; choose another `channel`")
    if sample is not None:
        choose(f"sample that {systematic!r} acts on", sample, names)
        names = [sample]
    totals = np.array([np.sum([spectrum.samples[name] for name in names], axis=0) for spectrum in spectra])
    changes = 100 * (totals / np.where(totals[0] > 0, totals[0], np.nan) - 1)
    panel, entries = style.panel_below(ax), []
    for (label, (_, colour, dashes)), total, change in zip(LOOKS.items(), totals, changes, strict=True):
        for axes, heights in ((panel, change), (ax, total)):
            steps = axes.stairs(
                heights,
                nominal.edges,
                baseline=None,
                color=colour,
                linestyle=dashes,
                linewidth=1.5,
                zorder=1 + (label == "Nominal"),
            )
        entries.append((steps, label))
    reach = 1.25 * np.max(np.abs(changes), where=np.isfinite(changes), initial=0.0) or 1.0
    panel.set_ylim(-reach, reach)
    panel.locator_params(axis="y", nbins=4, prune="upper")
    style.legend(ax, entries)
    target = style.short(names[0]) if len(names) == 1 else f"the sum of {len(names)} samples"
    label_bins(ax, panel, nominal, f"{style.short(systematic)} on {target}", "Change [%]")
    style.scale_events(ax, totals.max(axis=0), totals[0], view.get("log", False))
