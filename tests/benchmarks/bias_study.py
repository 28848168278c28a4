"""Time a bias study of 3 by 3 functions beside a loop of iminuit with numba-stats, after checking that they agree.

    python tests/benchmarks/bias_study.py [TOYS [TOYS_OF_THE_LOOP]]

Both make a free fit and one at the true strength for each toy and function, with bins integrated, and start from the
fit to the generating mean. The loop reuses its Minuit objects, takes strategy 0, skips HESSE, and uses one core.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from iminuit import Minuit
from iminuit.cost import poisson_chi2
from numba_stats import norm, truncexpon

import hepfit
from hepfit.model.dataset import Dataset

EDGES = np.linspace(100, 160, 61)
SIGNAL = np.diff(norm.cdf(EDGES, 125.0, 2.0))
MEAN = 1e4 * np.diff(truncexpon.cdf(EDGES, 100.0, 160.0, 100.0, 30.0))


@numba.njit
def exponential(mu, events, scale):
    return mu * SIGNAL + events * np.diff(truncexpon.cdf(EDGES, 100.0, 160.0, 100.0, scale))


@numba.njit
def power_law(mu, events, index):
    integral = EDGES ** (1 - index)
    return mu * SIGNAL + events * np.diff(integral) / (integral[-1] - integral[0])


@numba.njit
def linear(mu, events, slope):
    t = (EDGES - 130) / 30
    return mu * SIGNAL + events * np.diff(t + slope * t**2 / 2) / 2


FUNCTIONS = {"exponential": (exponential, 30.0), "power_law": (power_law, 4.0), "linear": (linear, -0.8)}


class Peer:
    """One function's fits by iminuit."""

    def __init__(self, function, shape):
        self.counts = MEAN
        self.minuit = Minuit(lambda mu, n, a: poisson_chi2(self.counts, function(mu, n, a)), 0.0, 1e4, shape)
        self.minuit.strategy = 0

    def fit(self, counts, start, held):
        self.counts, minuit = counts, self.minuit
        minuit.values, minuit.fixed[0] = start, held
        minuit.migrad()
        return minuit.fval, np.array(minuit.values)

    def fits(self, mean, toys):
        """For each toy, -2 ln L held and free, and the signal yield."""
        start = [0.0, *self.minuit.values[1:]]
        at_truth, at_best = (self.fit(mean, start, held)[1] for held in (True, False))
        held = [self.fit(toy, at_truth, True)[0] for toy in toys]
        free = [self.fit(toy, at_best, False) for toy in toys]
        return np.array([held, [value for value, _ in free], [point[0] for _, point in free]])


def loop(toys):
    """The toys by generating function, and their fits by generating and fitted function."""
    rng, peers = np.random.default_rng(1), [Peer(*entry) for entry in FUNCTIONS.values()]
    means = [f(*Peer(f, shape).fit(MEAN, [0.0, 1e4, shape], True)[1]) for f, shape in FUNCTIONS.values()]
    drawn = [rng.poisson(mean, (toys, len(mean))).astype(float) for mean in means]
    return drawn, np.array([[peer.fits(m, lines) for peer in peers] for m, lines in zip(means, drawn, strict=True)])


def check(models, result, drawn, fits):
    """The same toys give the same fits, and the two studies the same pulls within their Monte Carlo errors."""
    for i, source in enumerate(models):
        for j, (name, workspace) in enumerate(models.items()):
            (held, free, yields), likelihood = fits[i, j], workspace.likelihood
            points, values = likelihood.minimise_many(
                likelihood.bounds, likelihood.start, Dataset(drawn[i], likelihood.bins), likelihood.start
            )
            np.testing.assert_allclose(values, free, atol=0.01)
            np.testing.assert_allclose(points[:, likelihood.index["mu"]], yields, atol=0.1 * yields.std())
            pulls, ours = np.sign(yields) * np.sqrt(np.maximum(held - free, 0)), result.pulls[source][name]
            assert abs(pulls.mean() - ours.mean) < 4 * np.hypot(ours.mean_error, len(pulls) ** -0.5), (source, name)


def timed(job):
    """A job's answer, and the best time of three; the first also warms it."""
    times = []
    for _ in range(3):
        begin = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - begin)
    return answer, min(times)


def main(toys=5000, fewer=200):
    signal = hepfit.Shape("gaussian", mass=125, sigma=2, events=1)
    search = hepfit.Workspace(data=(MEAN, EDGES), signal=signal, background=hepfit.Shape("exponential"))
    models = {name: search.with_background(name) for name in FUNCTIONS}
    (drawn, fits), theirs = timed(lambda: loop(fewer))
    theirs *= toys / fewer
    result, everywhere = timed(lambda: hepfit.recovery(models, toys=toys, progress=False))
    check(models, result, drawn, fits)
    with ThreadPoolExecutor(1) as one:
        _, alone = timed(lambda: hepfit.recovery(models, toys=toys, executor=one, progress=False))
    print(f"3 by 3 functions, {toys:,} toys from each; the answers agree\n")
    print("| Program | Seconds | Times faster |\n|---|--:|--:|")
    print(f"| iminuit and numba-stats, scaled from {fewer} toys | {theirs:.1f} | |")
    print(f"| hepfit, one core | {alone:.2f} | {theirs / alone:.1f} |")
    print(f"| hepfit, all cores | {everywhere:.2f} | {theirs / everywhere:.1f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
