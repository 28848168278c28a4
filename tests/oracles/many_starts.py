"""Random likelihoods with several minima, written out in numpy, and their minima from many starts.

Nothing here uses hepfit but `workspace`, which describes the same model to it. The first parameter is that of interest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, xlogy

from hepfit import Channel, Formula, HistoSys, NormFactor, NormSys, Sample, Shape, Workspace


@dataclass
class Written:
    workspace: Workspace
    counts: np.ndarray
    predict: Callable
    """A line of bins for each line of parameters."""
    widths: np.ndarray
    """Of each parameter's constraint about 0; infinite for a free one."""
    spreads: np.ndarray
    """Of the starts."""
    lowest: float = -np.inf
    """Of the parameter of interest."""

    def residuals(self, points):
        with np.errstate(all="ignore"):
            means = self.predict(points)
            deviances = 2 * (means - self.counts + xlogy(self.counts, self.counts / means))
            roots = np.where(means > 0, np.sign(means - self.counts) * np.sqrt(np.abs(deviances)), np.nan)
        return np.nan_to_num(np.hstack([roots, points / self.widths]), nan=1e6, posinf=1e6)

    def minima(self, ranges, starts=40, steps=50):
        """The least -2 ln L with the parameter of interest in each range, by Levenberg and Marquardt's method."""
        size, rng = len(self.widths), np.random.default_rng(starts)
        lower, upper = np.repeat(np.array(ranges, dtype=float), starts, axis=0).T
        points = rng.normal(size=(len(lower), size)) * self.spreads * rng.choice([0.3, 1, 2], (len(lower), 1))
        points[:, 0] = np.clip(points[:, 0], lower, upper)
        residuals, damping = self.residuals(points), np.full(len(points), 1e-2)
        for _ in range(steps):
            moves = 1e-6 * self.spreads
            moved = self.residuals((points[:, None] + np.diag(moves)).reshape(-1, size))
            slopes = (moved.reshape(len(points), size, -1) - residuals[:, None]) / moves[:, None]
            gradients = np.einsum("lpr,lr->lp", slopes, residuals)
            is_stopped = np.where(gradients[:, 0] > 0, points[:, 0] <= lower, points[:, 0] >= upper)
            slopes[is_stopped, 0], gradients[is_stopped, 0] = 0.0, 0.0
            curvatures = slopes @ slopes.transpose(0, 2, 1)
            diagonals = np.einsum("lpp->lp", curvatures)
            diagonals += damping[:, None] * (diagonals + self.spreads**-2)
            trials = points - np.linalg.solve(curvatures, gradients[..., None])[..., 0]
            trials[:, 0] = np.clip(trials[:, 0], lower, upper)
            tried = self.residuals(trials)
            is_better = np.sum(tried**2, axis=1) < np.sum(residuals**2, axis=1)
            points[is_better], residuals[is_better] = trials[is_better], tried[is_better]
            damping = np.clip(damping * np.where(is_better, 0.3, 5.0), 1e-9, 1e9)
        return np.sum(residuals**2, axis=1).reshape(len(ranges), starts).min(axis=1)


def shift(a, up, down):
    """HistFactory's code 4p."""
    inside = a * (up - down) / 2 + a**2 * (15 - 10 * a**2 + 3 * a**4) * (up + down) / 16
    return np.where(a > 1, a * up, np.where(a < -1, -a * down, inside))


def factor(a, hi, lo):
    """HistFactory's code 4."""
    powers = np.arange(1, 7)
    conditions, wanted = [], []
    for end, value, slope in ((1.0, hi, np.log(hi)), (-1.0, lo, -np.log(lo))):
        conditions += [end**powers, powers * end ** (powers - 1), powers * (powers - 1) * end ** (powers - 2.0)]
        wanted += [value - 1, value * slope, value * slope**2]
    inside = np.polynomial.polynomial.polyval(a, [1, *np.linalg.solve(conditions, wanted)])
    return np.where(a > 1, hi**a, np.where(a < -1, lo**-a, inside))


def one_sided(rng):
    """Up to five systematics on a background, and some on the signal, each side drawn by itself."""
    bins, level, count = rng.integers(2, 6), 10 ** rng.uniform(1.5, 3.5), rng.integers(1, 6)
    background = level * rng.uniform(0.3, 1, bins)
    signal = np.linspace(0.3, 3, bins) * rng.uniform(0.6, 1.4, bins) * np.sqrt(level)
    size = min(rng.uniform(0.5, 4) / np.sqrt(level), 0.15)
    is_norm, on_signal = rng.random(count) < 0.25, rng.random(count) < 0.3
    norms = np.exp(size * rng.normal(size=(count, 2)))
    shifts = background * size * rng.normal(size=(count, 2, bins))
    signal_shifts = signal * 0.1 * rng.normal(size=(count, 2, bins)) * on_signal[:, None, None]
    counts = rng.poisson(background * np.exp(0.7 * size * rng.normal(size=bins)) + rng.uniform(0, 2) * signal)

    def predict(points):
        own_signal, shape, norm = signal, background, 1.0
        for j in range(count):
            a = points[:, [1 + j]]
            own_signal = own_signal + shift(a, *signal_shifts[j])
            if is_norm[j]:
                norm = norm * factor(a, *norms[j])
            else:
                shape = shape + shift(a, *shifts[j])
        return points[:, [0]] * own_signal + norm * shape

    of_signal = [HistoSys(f"a{j}", *(signal + signal_shifts[j])) for j in np.flatnonzero(on_signal)]
    of_background = [
        NormSys(f"a{j}", *norms[j]) if is_norm[j] else HistoSys(f"a{j}", *(background + shifts[j]))
        for j in range(count)
    ]
    samples = [Sample("signal", signal, [NormFactor("mu"), *of_signal]), Sample("other", background, of_background)]
    workspace = Workspace([Channel("region", samples, counts)], poi="mu")
    return Written(workspace, counts, predict, np.array([np.inf] + [1.0] * count), np.ones(1 + count))


def quadratic(rng):
    """One or two coefficients of any size, which enter each bin's yield as the square of an amplitude."""
    count = rng.integers(1, 3)
    bins, units = count + rng.integers(0, 4), 10 ** rng.uniform(-3, 3, count)
    nominal = 10 ** rng.uniform(1.5, 4) * rng.uniform(0.2, 1, bins)
    amplitudes = rng.normal(size=(bins, 3, 1 + count)) * np.append(1, rng.uniform(0.1, 1, count) / units)
    matrices = amplitudes.transpose(0, 2, 1) @ amplitudes
    matrices /= matrices[:, :1, :1]

    def predict(points):
        vectors = np.column_stack([np.ones(len(points)), points[:, :count]])
        squares = np.einsum("li,bij,lj->lb", vectors, matrices, vectors)
        return nominal * (squares * factor(points[:, [count]], 1.05, 0.95) + 0.2)

    truth = np.append(rng.normal(size=count) * units * rng.choice([0, 0.5, 2]), rng.normal())
    counts = rng.poisson(predict(truth[None])[0] * np.exp(0.03 * rng.normal(size=bins)))
    names, channels = ["1", *(f"c{i}" for i in range(count))], []
    for b, matrix in enumerate(matrices):
        terms = [f"({value:.17g}) * {names[i]} * {names[j]}" for (i, j), value in np.ndenumerate(matrix)]
        top = Sample("top", [nominal[b]], [Formula(" + ".join(terms)), NormSys("lumi", 1.05, 0.95)])
        channels.append(Channel(f"bin{b}", [top, Sample("other", [0.2 * nominal[b]])], [counts[b]]))
    widths = np.array([np.inf] * count + [1.0])
    return Written(Workspace(channels, poi="c0"), counts, predict, widths, np.append(3 * units, 1.0))


def interference(rng):
    """A signal mu s with an interference sqrt(mu) i, over a background with a one-sided systematic."""
    bins, level = rng.integers(1, 5), 10 ** rng.uniform(1.5, 4)
    background = level * rng.uniform(0.3, 1, bins)
    signal = np.sqrt(background) * rng.uniform(0.5, 4, bins)
    mixed = np.maximum(signal * rng.uniform(-3, 1, bins), -1.5 * np.sqrt(signal * background))
    shifts = np.sqrt(background) * rng.normal(size=(2, bins)) * rng.uniform(0, 1)

    def predict(points):
        mu = points[:, [0]]
        return mu * signal + np.sqrt(mu) * mixed + background + shift(points[:, [1]], *shifts)

    counts = rng.poisson(predict(np.array([[rng.choice([0, 1, 4.0]), 0.0]]))[0])
    samples = [
        Sample("signal", signal, [NormFactor("mu")]),
        Sample("interference", mixed, [Formula("sqrt(mu)")]),
        Sample("other", background, [HistoSys("a", *(background + shifts))]),
    ]
    workspace = Workspace([Channel("region", samples, counts)], poi="mu")
    return Written(workspace, counts, predict, np.array([np.inf, 1.0]), np.array([4.0, 1.0]), lowest=0.0)


def moving_peak(rng):
    """A peak whose position has a loose constraint."""
    edges, width, error = np.linspace(60, 190, 66), rng.uniform(1.5, 3), rng.uniform(3, 9)
    background = 10 ** rng.uniform(2, 3.5) * np.exp(-np.arange(65) / 60)
    events = 3 * np.sqrt(background[32] * width)

    def predict(points):
        peak = np.diff(ndtr((edges - 125 - points[:, [1]]) / width))
        return points[:, [0]] * events * peak + background * factor(points[:, [2]], 1.05, 0.95)

    counts = rng.poisson(predict(np.array([[rng.uniform(0, 2), 1.3 * error * rng.normal(), 0.0]]))[0])
    peak = Shape("gaussian", mass={"constraint": {"observed": 125, "width": error}}, sigma=width, events=events)
    other = Sample("other", (background, edges), [NormSys("norm", 1.05, 0.95)])
    workspace = Workspace(data=(counts, edges), signal=peak, background=other, mc_statistics=False)
    return Written(workspace, counts, predict, np.array([np.inf, error, 1.0]), np.array([1.0, error, 0.3]))


def random_model(seed):
    families = (one_sided, one_sided, one_sided, one_sided, quadratic, quadratic, interference, moving_peak)
    return families[seed % len(families)](np.random.default_rng(seed))
