"""The four-lepton exercise of stattutorial.docs.cern.ch, worked through with hepfit.

    python analyses/higgs_exercise.py Histograms_fake.root --out higgs-exercise

The file of simulated histograms is by I. van Vulpen and A. Heijboer, and does not come with hepfit. Get it with
the exercise, or from the GitHub repository KaraMelih/Higgs_Discovery.

Each part yields its answers under a title. They are printed, and those that have a figure are drawn.
"""

import argparse
import math
import re
from itertools import count
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import brentq
from scipy.special import gammaln, xlogy

import hepfit
from hepfit.plots import has_figure
from hepfit.plots.style import figure_options

# The course tries these widths about 125 GeV, and counts every bin that a window touches.
WINDOWS = {"centre": 125, "widths": np.arange(0.05, 25, 0.1), "snap": "outwards"}
SIDEBANDS = [(150, 400)]


def workspace(path, mass=125, **regions):
    """Without side-bands, the background is taken as simulated."""
    return hepfit.Workspace(
        data=f"{path}:h_m4l_data_fake",
        signal={"Higgs": f"{path}:h_m4l_Higgs{mass}_fake"},
        background={"ZZ": f"{path}:h_m4l_ZZ_fake"},
        label="Four-lepton mass [GeV]",
        **regions,
    )


def warm_up(path):
    """Counts and their intervals, and a look at the spectrum."""
    for signal in (5, 10):
        yield f"12 events on 10, signal {signal}", hepfit.counting(observed=12, background=10, signal=signal)
    for n in (3, 4):
        for method in ("garwood", "likelihood_ratio", "bayes_central", "bayes_shortest"):
            yield f"{n} events, {method}", hepfit.poisson_interval(n, method=method)
    for mass in (125, 200):
        yield f"spectrum, {mass} GeV", workspace(path, mass)


def mass_window(path):
    """Exercise 1: the best window, and the luminosity for a discovery. The course's own rule is "floor"."""
    ws = workspace(path)
    for rule in ("floor", "median", "asimov"):
        yield f"best window, {rule}", hepfit.best_window(ws, by=rule, **WINDOWS)
        yield f"best window at 5 times, {rule}", hepfit.best_window(ws.scale_luminosity(5), by=rule, **WINDOWS)
        needed = hepfit.discovery_luminosity(ws, statistic="count", expected=rule, **WINDOWS)
        yield f"luminosity, {rule}", needed
        # A whole count's significance is a sawtooth, so a search in steps can pass over the first tooth.
        for step in (0.1, 0.05, 0.01):
            for factor in count(step * math.ceil(needed.factor / step), step):
                best = hepfit.best_window(ws.scale_luminosity(factor), by=rule, **WINDOWS)
                if best.significance >= 5:
                    answer = {"factor": factor, "width": best.width, "significance": best.significance}
                    yield f"luminosity in steps of {step}, {rule}", answer
                    break
    # Choosing the window on the data flatters the excess; the global significance pays for that.
    yield "best window on the data", hepfit.best_window(ws, by="observed", **WINDOWS)


def side_bands(path):
    """Exercise 2: the background from the side-band, and the count in a 10 GeV window."""
    window = hepfit.best_window(workspace(path), **WINDOWS | {"widths": [10]}).window
    ws = workspace(path, window=window, sidebands=SIDEBANDS)
    estimate = hepfit.sideband_estimate(ws)
    yield "side-band", estimate
    yield "side-band, scan of alpha", hepfit.scan(estimate.fit, "alpha")  # or estimate.plot(show="scan")
    yield "side-band, bins merged by 10", hepfit.sideband_estimate(ws.rebin(10))
    yield "count, simulated background", hepfit.counting(ws.fix(alpha=1), expected="floor")
    yield "count, nearest edges", hepfit.counting(workspace(path, window=(120, 130)))
    yield "count, on/off", hepfit.counting(ws)

    # The course takes the side-band's error as Gaussian, and goes on with rounded numbers.
    for title, background, error in (
        ("Gaussian background", estimate.background.value, estimate.background.error),
        ("Gaussian background, rounded", round(estimate.background.value, 2), round(estimate.background.error, 2)),
        ("scaled background, rounded", round(estimate.background.value, 2), 0),
        ("simulated background, rounded", round(estimate.background.value / estimate.scale.value, 2), 0),
    ):
        numbers = {"observed": estimate.observed, "signal": estimate.signal, "background": background}
        yield f"count, {title}", hepfit.counting(**numbers, background_uncertainty=error, expected="floor")


def measurement(path):
    """Exercise 3: the signal strength mu and the background's scale alpha, fitted together."""
    fine = workspace(path, sidebands=SIDEBANDS)
    merged = fine.rebin(10)
    for bins, ws in (("merged", merged), ("100 to 400 GeV", merged.fit_range(100, 400)), ("fine", fine)):
        fit = hepfit.fit(ws)
        yield f"fit, {bins}", fit
        yield f"mu, {bins}", hepfit.interval(ws, "mu")
        yield f"mu with alpha held, {bins}", hepfit.interval(ws.fix(alpha=fit["alpha"].value), "mu")
        yield f"alpha, {bins}", hepfit.interval(ws, "alpha")
        yield f"q0, {bins}", hepfit.likelihood_ratio(ws, kind="q0")
        # hepfit counts -2 ln L from the saturated model, and the course from zero.
        n = ws.channels[0].counts
        yield f"least -2 ln L, {bins}", fit.twice_nll - 2 * np.sum(xlogy(n, n) - n - gammaln(n + 1))
    yield "mu at alpha 1.10", hepfit.interval(merged.fix(alpha=1.10), "mu")
    yield "scan of mu", hepfit.scan(merged, "mu")
    yield "scan of mu and alpha", hepfit.scan(merged, ["mu", "alpha"])


def x_of(ws):
    """X = -2 ln L(mu = 1) / L(mu = 0) of a workspace's data."""
    return ws.likelihood.twice_nll({"mu": 1}) - ws.likelihood.twice_nll({"mu": 0})


def discovery(path):
    """Exercises 4 to 6: the statistic X, its distributions, and the significance. No toys are needed."""
    ws = workspace(path)
    yield "X", x_of(ws)
    yield "X, 100 to 400 GeV", x_of(ws.fit_range(100, 400))
    yield "X, merged", x_of(ws.rebin(10))
    yield "X, 200 GeV", x_of(workspace(path, 200))
    (channel,) = ws.channels
    for mu in (0, 1):
        mean = ws.likelihood.expected({"mu": mu})[channel.name]
        asimov = hepfit.Channel(channel.name, channel.samples, data=(mean, channel.edges))
        yield f"mean X at mu = {mu}", x_of(ws.with_channels([asimov]))
    yield "distribution of X", hepfit.distribution(ws, 1.0, statistic="simple")
    yield "luminosity with X", hepfit.discovery_luminosity(ws, statistic="simple", expected="median")


def exclusion(path):
    """Exercise 7: the signal strengths that are excluded, by CLs and by CLs+b."""
    for mass in (125, 200):
        yield f"limit, {mass} GeV", hepfit.upper_limit(workspace(path, mass), statistic="simple")
    ws = workspace(path)

    def above_5_percent(mu, experiment):
        return getattr(hepfit.distribution(ws, mu, statistic="simple"), experiment).cl_sb - 0.05

    for experiment in ("data", "median_background"):
        yield f"CLs+b limit, {experiment}", brentq(above_5_percent, 0.5, 3, (experiment,), xtol=1e-4)


PARTS = (warm_up, mass_window, side_bands, measurement, discovery, exclusion)


def work_through(path, out=None):
    """Print every answer and return them all by title. With `out`, write the figures there."""
    answers = {}
    for part in PARTS:
        print(f"\n=== {part.__doc__}")
        for title, answer in part(path):
            answers[title] = answer
            print(f"\n[{title}] {in_words(answer)}")
            if out and has_figure(answer):
                save_figure(answer, out / (re.sub(r"\W+", "_", title) + ".png"))
    return answers


def in_words(answer):
    if isinstance(answer, dict):
        return ", ".join(f"{name} {value:.4g}" for name, value in answer.items())
    return f"{answer:.6g}" if isinstance(answer, float) else repr(answer)


def save_figure(answer, path):
    figure = Figure(**figure_options())
    answer.plot(figure.add_subplot())
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="Histograms_fake.root")
    parser.add_argument("--out", type=Path, default=Path("higgs-exercise"), help="the folder for the figures")
    arguments = parser.parse_args()
    if not arguments.file.is_file():
        parser.error(f"there is no file {arguments.file}; --help says where to get it")
    try:
        work_through(arguments.file, arguments.out)
    except (hepfit.HepfitError, OSError) as error:
        parser.error(str(error))
    print(f"\nThe figures are in {arguments.out}.")


if __name__ == "__main__":
    main()
