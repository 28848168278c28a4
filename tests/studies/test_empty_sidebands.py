"""Control regions without events give a background of zero."""

import pytest

import hepfit
from hepfit import Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


def empty_sidebands(**options):
    """They predict twice the window's background."""
    regions = {"window": (1, 2), "sidebands": [(0, 1), (2, 3)]}
    return Workspace(data=[0, 5, 0], signal=[0.1, 3, 0], background=[1, 1, 1], **regions, **options)


@pytest.mark.parametrize("function", [None, "bernstein1"])
@pytest.mark.parametrize("options", [{}, {"blind": True}, {"systematics": {"rate": 0.2}}])
def test_estimate_ends_at_half_an_event_in_the_sidebands(function, options):
    """-2 ln L of no events is twice their mean."""
    estimate = hepfit.sideband_estimate(empty_sidebands(**options), function)

    background = estimate.to_dict()["background"]
    assert (background["value"], background["lower"], background["upper"]) == pytest.approx((0, 0, 0.25), abs=0.002)


def test_count_takes_the_binomial_test():
    """All 5 events fall in the window, which has a third of the background."""
    count = hepfit.counting(empty_sidebands())

    assert count.background == 0
    assert count.p_value == pytest.approx(3**-5)


def test_abcd_with_two_empty_regions():
    """-2 ln L is 2 (B + C), so it reaches 1 at B = C = 1/4, where D is all but known."""
    background = hepfit.abcd(0, 0, 1000).background

    assert (background.value, background.upper) == pytest.approx((0, 1 / 16 / 1000), rel=0.002)


def test_functions_cannot_be_compared_without_events():
    with pytest.raises(hepfit.HepfitError, match="hold no events"):
        hepfit.compare_functions(empty_sidebands(), ["exponential"])
