"""A simulated diphoton search: choose the background function while blind, then unblind and scan the mass.

    python analyses/diphoton_search.py --out diphoton-search

Every number here is simulated. configs/diphoton_search.yaml holds the same data.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import hepfit
from hepfit.plots.style import figure_options

EDGES = np.linspace(100, 160, 61)
FAMILIES = ["exponential_polynomial", "power_law_sum", "bernstein"]


def simulate(seed=2):
    """The data, 400 signal events on 40,000 of exp(-m / 30 GeV), and a template from 100 times as many."""
    rng = np.random.default_rng(seed)
    shares = np.diff(stats.expon(scale=30).cdf(EDGES))
    background = 40_000 * shares / shares.sum()
    data = rng.poisson(background + 400 * np.diff(stats.norm(125, 2).cdf(EDGES)))
    simulated = rng.poisson(100 * background)
    return data, hepfit.Histogram(simulated / 100, EDGES, simulated / 100**2)


def search(toys):
    """Each result in turn, with its name and the figures to draw of it."""
    data, template = simulate()
    workspace = hepfit.Workspace(
        data=(data, EDGES),
        signal=hepfit.Shape("gaussian", mass=125, sigma=2, events=400),
        background=template,
        window=(118, 132),
        sidebands=[(100, 118), (132, 160)],
        label="Diphoton mass [GeV]",
    )
    # The study never looks at the window, so its choice cannot be swayed by what lies there.
    study = hepfit.background_study(workspace, FAMILIES, toys=toys)
    yield "functions", study.comparison, []
    yield "study", study, [{"show": "fits"}, {"show": "spurious_signal"}, {"show": "bias"}]
    model = study.model  # the recommended function, or the envelope; an error if none is adequate
    yield "sidebands", study.estimate, [{}]

    yield "fit", hepfit.fit(model), [{}]
    scan = hepfit.mass_scan(model, parameter="mass", masses=np.arange(118, 133), method="asymptotic", global_toys=toys)
    yield "mass_scan", scan, [{"show": "p_value"}, {"show": "limit"}]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("diphoton-search"), help="the folder for the figures")
    parser.add_argument("--toys", type=int, default=2000, help="for each function, and for the global significance")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("Diphoton search (simulated data)")
    for name, result, views in search(arguments.toys):
        print(f"\n{result!r}")
        for view in views:
            figure = Figure(**figure_options())
            result.plot(figure.add_subplot(), simulated=True, titles=True, **view)
            figure.savefig(arguments.out / f"{'_'.join([name, *view.values()])}.png", dpi=150)


if __name__ == "__main__":
    main()
