"""`interval` chooses between the profile and Feldman-Cousins."""

import json

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import HepfitError, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


def count_of(events, background, **options):
    return Workspace(data=[events], signal=[1], background=[background], **options)


def test_default_interval_covers_at_very_low_counts():
    """The coverage is a Poisson sum over the counts whose interval holds the true signal."""
    counts = np.arange(13)
    signals = np.linspace(0.005, 3, 300)[:, np.newaxis]
    intervals = [hepfit.interval(count_of(count, 0.1)) for count in counts]
    lower, upper = np.array([(interval.lower, interval.upper) for interval in intervals]).T

    coverage = np.sum(stats.poisson.pmf(counts, signals + 0.1) * (lower <= signals) * (signals <= upper), axis=1)

    assert coverage.min() > 0.6827 - 0.03
    assert coverage.mean() < 0.9


def test_methods_by_name():
    """For 4 events on 1 at 90%: Feldman and Cousins's table IV, and the rise of the deviance by 2.706."""
    unified = hepfit.interval(count_of(4, 1), cl=0.9, method="feldman_cousins")
    profile = hepfit.interval(count_of(4, 1), cl=0.9, method="profile")

    assert unified.pieces == (pytest.approx((0.74, 7.60), abs=0.02),)
    assert profile.pieces == (pytest.approx((0.543, 7.247), abs=0.005),)
    assert unified.profile.pieces == profile.pieces


def test_negative_best_fit_is_shown_beside_the_interval():
    """Table IV has 0 to 2.91 for 1 event on 1.5. A fit stands for its workspace."""
    found = hepfit.interval(hepfit.fit(count_of(1, 1.5)), cl=0.9)

    assert (found.value, found.lower, found.upper) == pytest.approx((0, 0, 2.91), abs=0.02)
    assert "Feldman-Cousins" in repr(found) and "best fit -0.5" in repr(found) and "effective events" in repr(found)
    assert json.loads(json.dumps(found.to_dict()))["profile"]["value"] == pytest.approx(-0.5)


def test_small_systematic_gives_the_same_interval_from_toys():
    found = hepfit.interval(count_of(4, 1, systematics={"rate": {"background": 0.01}}), cl=0.9)

    assert found.method == "Feldman-Cousins, toys"
    assert (found.lower, found.upper) == pytest.approx((0.74, 7.60), abs=0.3)


def test_stated_bound_holds():
    assert hepfit.interval(count_of(2, 1, parameters={"mu": {"bounds": (0, 2)}}), cl=0.9).upper == 2


def test_blinded_bins_take_no_part():
    blinded = Workspace(data=[4, 9], signal=[1, 5], background=[1, 1], window=(1, 2), blind=True)

    with pytest.warns(hepfit.HepfitWarning, match="remaining bins"):
        found = hepfit.interval(blinded, cl=0.9)

    assert (found.lower, found.upper) == pytest.approx((0.74, 7.60), abs=0.02)


@pytest.mark.parametrize(
    "workspace, name",
    [
        (count_of(22, 20), None),
        (count_of(1000, 0.1), None),
        (count_of(2, 1), "2 * mu"),
        (count_of(2, 1).define(mu="kappa^2"), None),
        (count_of(2, 1, systematics={"rate": 0.1}), "rate"),
    ],
)
def test_all_else_keeps_the_profile(workspace, name):
    assert hepfit.interval(workspace, name).method == "profile"


def test_bad_methods_are_refused():
    with pytest.raises(HepfitError, match="feldman_cousins"):
        hepfit.interval(count_of(2, 1), method="feldman")
    with pytest.raises(HepfitError, match="use method='profile'"):
        hepfit.interval(count_of(2, 1), "2 * mu", method="feldman_cousins")
