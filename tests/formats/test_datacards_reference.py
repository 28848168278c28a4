"""Combine's own cards, against its published results."""

import json

import pytest

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.mark.parametrize(
    ("card", "options", "name", "published"),
    [
        ("stat_routines/datacard", {}, "r", (0.260, 1.004, 1.265)),
        ("paper/datacard-5-multi-signal", {}, "r", (1.481, 0.599, 0.664)),
        ("paper/datacard-5-multi-signal", {"per_process": True}, "r_ggH_hgg", (0.882, 0.749, 0.795)),
        ("paper/datacard-5-multi-signal", {"per_process": True}, "r_qqH_hgg", (4.683, 2.746, 3.464)),
        ("ci/template-analysis_shapeInterp", {"mass": 200}, "r", (0.619, 0.601, 0.608)),
        ("ci/template-analysis_shapeNInterp", {"mass": 200}, "r", (0.603, 0.606, 0.607)),
        ("ci/htt_multiple_regions", {"mass": 125, "mask": "htt_tt_2_8TeV"}, "r", (0.943, 0.790, 0.917)),
    ],
)
def test_intervals(reference, card, options, name, published):
    """The ends are sums of two rounded numbers. The published minimum is judged by its height above the true one."""
    workspace = hepfit.load(reference / f"combine/{card}.txt", **options)
    value, down, up = published
    interval = hepfit.interval(workspace, name)
    assert (interval.lower, interval.upper) == pytest.approx((value - down, value + up), abs=1e-3)
    assert 0 <= hepfit.fit(workspace.fix({name: value})).twice_nll - hepfit.fit(workspace).twice_nll < 1e-4


def test_a_bin_without_signal_does_not_stop_the_strength(reference):
    strength = hepfit.fit(hepfit.load(reference / "combine/ci/template-analysis_shapeInterp.txt", mass=200))["r"]
    assert not strength.at_bound
    assert strength.error == pytest.approx(0.6, abs=0.02)


def test_asymptotic_limit(reference):
    workspace = hepfit.load(reference / "combine/counting/realistic-counting-experiment.txt")
    limit = hepfit.upper_limit(workspace, method="asymptotic")
    assert (limit.observed, limit.expected[2]) == pytest.approx((1.6267, 2.3236), abs=5e-5)
    assert limit.expected == pytest.approx((0.9640, 1.4329, 2.3281, 3.9800, 6.6194), rel=0.02)


@pytest.mark.validation
@pytest.mark.parametrize(
    ("card", "published", "error"),
    [("counting/realistic-counting-experiment", 1.91, 0.04), ("paper/datacard-2-template-analysis", 0.346, 0.013)],
)
def test_toy_limits(reference, card, published, error):
    limit = hepfit.upper_limit(hepfit.load(reference / f"combine/{card}.txt"), method="toys")
    assert limit.failed_toys == 0
    assert limit.observed == pytest.approx(published, abs=2 * error)


def test_every_parametric_card_has_combines_limit(reference):
    cards = json.loads((reference / "cards/reference.json").read_text())["cards"]
    with_limits = {name: card for name, card in cards.items() if card["kind"] == "parametric" and "limit" in card}
    assert len(with_limits) > 5
    for name, card in with_limits.items():
        workspace = hepfit.load(reference / "cards" / name, mass=card["mass"]).fix(card.get("fix", {}))
        assert hepfit.upper_limit(workspace, method="asymptotic").observed == pytest.approx(card["limit"], rel=0.01)


def test_every_card_with_shapes_has_combines_likelihood(reference):
    """Two cards need Combine's floor on an empty bin's total, where hepfit's likelihood ends."""
    cards = json.loads((reference / "cards/reference.json").read_text())["cards"]
    floored = ("corners/mc_negtot.txt", "long_exercise/datacard_part3.txt")
    for name, card in cards.items():
        if card["kind"] not in ("template", "parametric") or "quirk" in card:
            continue
        workspace = hepfit.load(reference / "cards" / name, mass=card["mass"])
        twice_nll = workspace.fix(card.get("fix", {})).likelihood.twice_nll
        for point in card.get("points", ()) if name not in floored else ():
            rise, wanted = twice_nll(point["values"]) - twice_nll(card["start"]), point["twice_delta_nll"]
            assert rise == pytest.approx(wanted, abs=0.005 + 2e-4 * abs(wanted)), name
