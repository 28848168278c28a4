"""Intervals and limits of one parameter that the yields are not linear in, against grids and Poisson sums."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import hepfit
from hepfit import Channel, Formula, Sample, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

POINTS = 100_000
EVERYWHERE = np.sinh(np.linspace(-14, 14, POINTS))
CIRCLE = (-np.pi, np.pi)
FAMILIES = [  # a formula in c and two numbers from 0.1 to 1, the number of bins, and the bounds or else a grid
    ("1 + {a} * c + (0.3 + {b}) * c^2", 1, (-2.0, 1.0)),
    ("1 + 0.3 * {a} * c - 0.3 * {b} * sqrt(c)", 1, np.linspace(0, 30, POINTS) ** 2),
    ("1 + 0.9 * {a} * cos(c + 6 * {b})", 1, CIRCLE),
    ("0.1 + (1 + {a} * c)^2 / (1 + {b} * c^2)", 1, EVERYWHERE),
    ("0.5 + {a} * cos(c)^2 - 0.3 * {b} * sin(2 * c)", 2, CIRCLE),
    ("1 - 0.6 * {a} * sin(2 * {b} * c)^2", 2, (0.0, 10.0)),
    ("1 + ({a} - 0.5) / c^2 + {b} / c^4", 1, (0.1, 20.0)),
    ("1 + {a} / c^4", 1, EVERYWHERE),
    ("1 + {a} * 10^c", 1, (-10.0, 2.0)),
    ("1 + 3 * {a} * c + c^2 - 0.3 * {b} * c^3", 1, EVERYWHERE),
]


def workspace(formulas, nominals, counts, bounds=None):
    channels = [
        Channel(f"region{index}", [Sample("all", [nominal], [Formula(formula)])], data=[count])
        for index, (formula, nominal, count) in enumerate(zip(formulas, nominals, counts, strict=True))
    ]
    return Workspace(channels, poi="c", parameters={"c": {"bounds": bounds}} if bounds else {})


def by_numpy(formulas, nominals, values):
    names = {"c": np.atleast_1d(values), "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos}
    return nominals[:, None] * np.array([eval(formula.replace("^", "**"), names) for formula in formulas])


def assert_interval_is_the_grids(seed):
    rng = np.random.default_rng(seed)
    form, bins, where = FAMILIES[seed % len(FAMILIES)]
    bounds, grid = (where, np.linspace(*where, POINTS)) if isinstance(where, tuple) else (None, where)
    formulas = [form.format(a=a, b=b) for a, b in rng.uniform(0.1, 1, (bins, 2)).round(4)]
    nominals = np.round(10 ** rng.uniform(1, 4.3, bins))
    truth = rng.uniform(*bounds) if bounds else rng.uniform(0.3, 4)
    counts = rng.poisson(np.clip(by_numpy(formulas, nominals, truth)[:, 0], 5, 1e6)) + 1
    if seed % 7 == 0:
        counts = nominals

    def deviance(values):
        return 2 * special.kl_div(counts[:, None], by_numpy(formulas, nominals, values)).sum(axis=0)

    interval = hepfit.interval(workspace(formulas, nominals, counts, bounds), cl=0.95)
    rises = deviance(grid) - min(deviance(grid).min(), deviance(interval.value)[0])
    is_inside = np.any([(lower <= grid) & (grid <= upper) for lower, upper in interval.pieces], axis=0)
    assert rises[is_inside].max(initial=0) < 3.9, (seed, formulas, interval.pieces)
    assert rises[~is_inside].min(initial=np.inf) > 3.78, (seed, formulas, interval.pieces)


@pytest.mark.parametrize("seed", range(60))
def test_the_pieces_of_an_interval_are_those_of_a_grid(seed):
    assert_interval_is_the_grids(seed)


@pytest.mark.validation
def test_a_thousand_intervals_are_those_of_a_grid():
    for seed in range(1000):
        assert_interval_is_the_grids(seed)


@pytest.mark.parametrize("count", [1010, 940, 910])
def test_a_limit_holds_where_the_signal_can_lower_the_yield(count):
    """Beyond its dip the yield rises with c, so CLs is a ratio of Poisson sums."""

    def cls(c):
        return stats.poisson.cdf(count, 1000 * (1 - 0.3 * c + 0.1 * c**2)) / stats.poisson.cdf(count, 1000)

    limit = hepfit.upper_limit(workspace(["1 - 0.3 * c + 0.1 * c^2"], [1000], [count]))
    assert limit.observed == pytest.approx(optimize.brentq(lambda c: cls(c) - 0.05, 3, 4), abs=0.003)


def test_the_limit_of_an_angle_keeps_to_its_bounds():
    events = optimize.brentq(lambda s: stats.poisson.cdf(100, 100 + s) / stats.poisson.cdf(100, 100) - 0.05, 0, 100)
    limit = hepfit.upper_limit(workspace(["1 + 4 * sin(c)^2"], [100], [100], (0, np.pi / 2)))
    assert limit.observed == pytest.approx(np.arcsin(np.sqrt(events / 400)), rel=0.01)


def test_a_bound_that_is_not_excluded_is_named():
    with pytest.raises(hepfit.HepfitError, match=r"the upper bound of 'c', 1\.5, is not excluded"):
        hepfit.upper_limit(workspace(["1 + 0.005 * sin(c)^2"], [10000], [10000], (0, 1.5)))
