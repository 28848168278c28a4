"""An unbinned fit of a million events, against iminuit with numba-stats. Run it on an idle machine."""

import time

import numba
import numpy as np
from iminuit import Minuit
from iminuit.cost import UnbinnedNLL
from numba_stats import truncexpon, truncnorm

import hepfit

EVENTS, REPEATS = 1_000_000, 3
START = {"z": 0.4, "mu": 1.0, "sigma": 0.2, "tau": 1.0}
MODEL = {"signal": "exp(-0.5 * ((x - mu) / sigma)^2)", "background": "exp(-x / tau)"}


def density(x, z, mu, sigma, tau):
    return z * truncnorm.pdf(x, 0.0, 2.0, mu, sigma) + (1 - z) * truncexpon.pdf(x, 0.0, 2.0, 0.0, tau)


def costs(x):
    """The built-in cost, and the whole sum compiled, each on one core and on all."""
    for parallel in (False, True):
        compiled = numba.njit(density, parallel=parallel, fastmath=True)
        yield f"UnbinnedNLL, parallel={parallel}", UnbinnedNLL(x, compiled)
        yield f"compiled sum, parallel={parallel}", compiled_sum(x, parallel)


def compiled_sum(x, parallel):
    @numba.njit(parallel=parallel, fastmath=True)
    def total(x, z, mu, sigma, tau):
        peak, falling = truncnorm.pdf(x, 0.0, 2.0, mu, sigma), truncexpon.pdf(x, 0.0, 2.0, 0.0, tau)
        return -2 * np.sum(np.log(z * peak + (1 - z) * falling))

    return lambda z, mu, sigma, tau: total(x, z, mu, sigma, tau)


def with_iminuit(cost):
    minuit = Minuit(cost, **START)
    minuit.limits = [(0, 1), (0, 2), (0, None), (0, None)]
    minuit.strategy = 0
    assert minuit.migrad().hesse().valid
    return np.array(minuit.values), np.array(minuit.errors)


def with_hepfit(x, given):
    names = ["signal_fraction", "mu", "sigma", "tau"]
    start = dict(zip(names, START.values(), strict=True)) if given else None
    fit = hepfit.unbinned_fit(x, MODEL, range=(0, 2), start=start)
    assert fit.valid
    return np.array([[fit[name].value, fit[name].error] for name in names]).T


def seconds(call, *arguments):
    times = []
    for _ in range(REPEATS):
        begin = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - begin)
    return min(times)


def main():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(1, 0.1, EVENTS // 2), -np.log1p(rng.random(EVENTS // 2) * np.expm1(-2)))
    rng.shuffle(x)
    ours, peers = [with_hepfit(x, given) for given in (True, False)], {}
    for name, cost in costs(x):
        theirs = with_iminuit(cost)
        for values, errors in ours:
            assert (np.abs(values - theirs[0]) < 0.02 * errors).all(), (name, values, theirs)
            assert np.allclose(errors, theirs[1], rtol=0.01), (name, errors, theirs)
        peers[name] = seconds(with_iminuit, cost)
        print(f"iminuit, {name:30} {peers[name]:6.3f} s")
    for given, name in ((True, "the same starts"), (False, "no starts")):
        took = seconds(with_hepfit, x, given)
        print(f"hepfit,  {name:30} {took:6.3f} s, {min(peers.values()) / took:.1f} times as fast as the fastest")


if __name__ == "__main__":
    main()
