"""Fits that borrow their curvature, or may give up, end where careful ones do."""

import numpy as np
import pytest
from oracles.many_starts import random_model

import hepfit
from hepfit import Channel, NormFactor, NormSys, Sample, Workspace
from hepfit.inference.fits.profile import Profile
from hepfit.likelihood.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


def test_a_parameter_that_was_pinned_at_the_origin_is_free_elsewhere():
    """The origin's mean data have no events in the first bin, so there the strength presses on its bound."""
    signal = Sample("signal", [5.0, 0.0], [NormFactor("mu")])
    background = Sample("background", [0.05, 40.0], [NormSys("rate", 1.1, 0.9)])
    workspace = Workspace([Channel("bins", [signal, background], [20, 40])], poi="mu")
    likelihood, index = workspace.likelihood, workspace.likelihood.index["mu"]
    bounds, origin = likelihood.bounds.bounding(index, 0.0, 10.0), likelihood.point({"mu": 0.0})
    start = likelihood.point({"mu": 1.0})
    points, heights = likelihood.minimise_many(bounds, start, likelihood.observed.repeated(1), origin)
    assert points[0, index] == pytest.approx((20 - 0.05) / 5, rel=1e-3)
    assert heights[0] == pytest.approx(0.0, abs=1e-6)


@pytest.mark.parametrize("lines", [1, 40])
@pytest.mark.parametrize("seed", range(25))
def test_toys_reach_the_minimum_of_a_search_that_never_gives_up(seed, lines):
    problem = Problem.of(random_model(seed).workspace.likelihood)
    likelihood, origin = problem.likelihood, problem.minimise().point
    data = problem.pseudo_data(likelihood.noise.draw(likelihood.mean(origin), lines, seed))
    _, heights = likelihood.minimise_many(problem.bounds, origin, data, origin)
    careful = [likelihood.minimise(problem.bounds, origin, data[line], errors=True).height for line in range(lines)]
    assert not np.any(heights > np.array(careful) + 1e-3)


@pytest.mark.parametrize("seed", range(25))
def test_a_profile_is_the_same_near_a_known_point_as_on_its_own(seed):
    workspace = random_model(seed).workspace
    problem = Problem.of(workspace.likelihood)
    index = problem.index[workspace.poi]
    profile = Profile(problem, index)
    for sigmas in (2.0, 2.3, 1.7, 2.01):
        value = profile.estimate + sigmas * profile.error
        if value < problem.bounds.upper[index]:
            assert profile.rise(value) == pytest.approx(Profile(problem, index).rise(value), abs=1e-5)


def test_a_result_does_not_depend_on_the_fits_before_it():
    def workspace():
        signal = Sample("signal", [5.0, 2.0], [NormFactor("mu")])
        background = Sample("background", [8.0, 40.0], [NormSys("rate", 1.4, 1.1)])
        return Workspace([Channel("bins", [signal, background], [6, 45])], poi="mu")

    used = workspace()
    hepfit.exclusion(used, 2.0, method="toys", toys=100)
    hepfit.impacts(used)
    first, second = (hepfit.upper_limit(each, method="asymptotic") for each in (used, workspace()))
    assert (first.observed, first.expected) == (second.observed, second.expected)
