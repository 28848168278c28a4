"""Splitting, smoothing, combining and decorrelating systematics, in the short form and on finished models."""

import numpy as np
import pytest
import uproot

import hepfit
from hepfit import Channel, HepfitError, Histogram, HistoSys, NormFactor, NormSys, Sample, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

NOMINAL, HI, LO = np.array([40.0, 30, 20]), np.array([50.0, 33, 25]), np.array([36.0, 24, 12])
TILT = {"hi": HI, "lo": LO}


def at(workspace, channel="main", **values):
    return workspace.likelihood.expected(values)[channel]


def with_effect(effect, nominal=NOMINAL, **options):
    return Workspace(background=nominal, systematics={"s": effect}, mc_statistics=False, **options)


def test_a_variation_is_split_as_in_histfactory():
    """Beyond one sigma the total is exponential, and the shape linear."""
    ws = with_effect(TILT)
    assert at(ws, s=1) == pytest.approx(HI)
    assert at(ws, s=-1) == pytest.approx(LO)
    assert at(ws, s=2) == pytest.approx(1.2**2 * (NOMINAL + 2 * (HI / 1.2 - NOMINAL)))
    assert at(with_effect(TILT, split=False), s=2) == pytest.approx(NOMINAL + 2 * (HI - NOMINAL))
    assert at(with_effect(TILT | {"split": False}), s=2) == pytest.approx(NOMINAL + 2 * (HI - NOMINAL))


def test_a_variation_without_a_positive_total_stays_whole():
    assert at(with_effect({"hi": HI, "lo": 0 * LO}), s=2) == pytest.approx(NOMINAL + 2 * (HI - NOMINAL))
    with pytest.raises(HepfitError, match="totals are not all positive"):
        with_effect({"hi": HI, "lo": 0 * LO, "only": "shape"})


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(("only", "wanted"), [("shape", HI / 1.2), ("normalisation", 1.2 * NOMINAL)])
def test_either_part_alone(only, wanted, split):
    assert at(with_effect(TILT | {"only": only}), s=1) == pytest.approx(wanted)
    assert at(with_effect(TILT, split=split).prepare_systematics(only=only), s=1) == pytest.approx(wanted)


def test_a_finished_model_is_split_and_joined_as_the_short_form_is():
    whole, split = with_effect(TILT, split=False), with_effect(TILT)
    for s in (-2.0, 0.4, 1.7):
        assert at(whole.prepare_systematics(split=True), s=s) == pytest.approx(at(split, s=s))
        assert at(split.prepare_systematics(split=False), s=s) == pytest.approx(at(whole, s=s))
        assert at(whole.prepare_systematics(), s=s).tolist() == at(whole, s=s).tolist()


MEMBERS = NOMINAL * np.random.default_rng(3).normal(1, 0.05, (6, 3))
SHIFTS = MEMBERS - NOMINAL


@pytest.mark.parametrize(
    ("how", "up", "down"),
    [
        ("envelope", np.maximum(SHIFTS.max(axis=0), 0), np.minimum(SHIFTS.min(axis=0), 0)),
        ("hessian", np.sqrt((SHIFTS**2).sum(axis=0)), None),
        ("hessian_pairs", np.sqrt(((MEMBERS[::2] - MEMBERS[1::2]) ** 2).sum(axis=0)) / 2, None),
        ("replicas", np.sqrt(((MEMBERS - MEMBERS.mean(axis=0)) ** 2).sum(axis=0) / 5), None),
    ],
)
def test_sets(how, up, down):
    ws = with_effect({"combine": how, "members": list(MEMBERS)})
    assert at(ws, s=1) == pytest.approx(NOMINAL + up)
    assert at(ws, s=-1) == pytest.approx(NOMINAL + (-up if down is None else down))


def test_the_systematics_of_a_finished_model_are_combined():
    members = {f"pdf_{number}": {"hi": member, "symmetrise": True} for number, member in enumerate(MEMBERS)}
    ws = Workspace(background=NOMINAL, systematics=members).prepare_systematics("pdf_*", combine="hessian", name="pdf")
    assert list(ws.parameters) == ["pdf"]
    assert at(ws, pdf=1) == pytest.approx(NOMINAL + np.sqrt((SHIFTS**2).sum(axis=0)))


def two_channels(**effect):
    return Workspace(
        {"a": {"data": [33]}, "b": {"data": [29]}},
        background={"x": [10.0], "y": [20.0]},
        systematics={"s": {"effect": 0.1, **effect}},
    )


@pytest.mark.parametrize(
    ("by", "names", "moved"),
    [
        ("channel", ["s_a", "s_b"], (33, 30)),
        ("sample", ["s_x", "s_y"], (31, 31)),
        (["sample", "channel"], ["s_a_x", "s_a_y", "s_b_x", "s_b_y"], (31, 30)),
    ],
)
def test_decorrelating(by, names, moved):
    for ws in (two_channels(decorrelate=by), two_channels().prepare_systematics("s", decorrelate=by)):
        assert sorted(ws.parameters) == names
        assert [at(ws, channel, **{names[0]: 1}).item() for channel in "ab"] == pytest.approx(moved)


def test_decorrelated_parameters_keep_their_settings_and_take_no_name_that_is_in_use():
    ws = two_channels().configure({"s": {"bounds": (-2, 3)}})
    partly = ws.prepare_systematics("s", channels="a", decorrelate="channel")
    assert {name: each.bounds for name, each in partly.parameters.items()} == {"s": (-2, 3), "s_a": (-2, 3)}
    with pytest.raises(HepfitError, match="'s_a' already"):
        partly.rename(parameters={"s": "t", "s_a": "s"}).rename(parameters={"t": "s_a"}).prepare_systematics(
            "s", decorrelate="channel"
        )


def simulated(rng, means, weight):
    counts = rng.poisson(means / weight)
    return Histogram(weight * counts, variances=weight**2 * counts)


MEANS = 4000 * np.exp(-np.arange(20) / 10)


def noisy(seed, ratio=1.0, **options):
    """Its variation has 25 times fewer simulated events than the nominal."""
    rng = np.random.default_rng(seed)
    nominal, varied = simulated(rng, MEANS, 0.1), simulated(rng, MEANS * ratio, 2.5)
    return Workspace(background=nominal, systematics={"s": {"hi": varied, "symmetrise": True, **options}})


def kinds(workspace):
    return {finding.kind for finding in hepfit.check(workspace).findings}


def test_check_finds_a_variation_that_is_only_noise_and_says_how_it_would_be_constrained(tmp_path):
    assert sum("MC noise" in kinds(noisy(seed)) for seed in range(40)) >= 36
    hepfit.save(noisy(0), tmp_path / "noisy.hepfit")
    (finding,) = hepfit.check(hepfit.load(tmp_path / "noisy.hepfit")).findings
    error = hepfit.fit(noisy(0, only="shape").asimov())["s"].error
    assert error < 0.2
    assert 1 - finding.size == pytest.approx(error, rel=0.1)


def test_check_leaves_real_shapes_alone():
    tilt = np.linspace(0.9, 1.1, 20)
    assert not any("MC noise" in kinds(noisy(seed, tilt)) for seed in range(20))
    thin = simulated(np.random.default_rng(1), MEANS, 20.0)
    reweighted = Histogram(thin.values * tilt, variances=thin.variances * tilt**2)
    assert "MC noise" not in kinds(with_effect({"hi": reweighted, "symmetrise": True}, thin))


@pytest.mark.parametrize(
    "ratio", [np.ones(20), np.linspace(0.9, 1.1, 20), 1 + 0.3 * np.exp(-((np.arange(20) - 8) ** 2) / 8)]
)
def test_smoothing_comes_nearer_to_the_truth_and_keeps_the_total(ratio):
    misses = np.zeros(2)
    for seed in range(20):
        raw, smooth = noisy(seed, ratio), noisy(seed, ratio, smooth=True)
        assert at(smooth, s=1).sum() == pytest.approx(at(raw, s=1).sum())
        assert at(raw.prepare_systematics(smooth=True), s=1) == pytest.approx(at(smooth, s=1))
        misses += [np.sum((at(each, s=1) - ratio * at(each)) ** 2 / MEANS) for each in (raw, smooth)]
    assert misses[1] < 0.65 * misses[0]


def test_smoothing_keeps_what_the_errors_resolve():
    nominal = Histogram(MEANS, variances=1e-4 * MEANS)
    step = MEANS * np.where(np.arange(20) < 10, 1.1, 0.9)
    ws = with_effect({"hi": step, "symmetrise": True, "smooth": True}, nominal)
    assert at(ws, s=1) == pytest.approx(step, rel=2e-3)
    with pytest.raises(HepfitError, match="smoothing needs MC errors"):
        with_effect(TILT, smooth=True)


def test_a_datacards_morph_stays_a_datacards(reference):
    ws = hepfit.load(next((reference / "combine").rglob("simple-shapes-TH1.txt")))
    shape_only = ws.prepare_systematics("alpha", only="shape")
    (channel,) = (each.name for each in ws.channels)
    whole, nominal = at(ws, channel, alpha=1, r=0), at(ws, channel, r=0)
    assert at(shape_only, channel, alpha=1, r=0) == pytest.approx(whole * nominal.sum() / whole.sum(), rel=1e-3)
    with pytest.raises(HepfitError, match="stays split"):
        ws.prepare_systematics("alpha", split=False)


@pytest.mark.parametrize("later", [False, True])
def test_a_split_variation_shows_no_blinded_data(later):
    def blinded(in_window):
        data = np.array([40.0, in_window, 20.0])
        options = {"data": data, "signal": [0, 5, 0], "window": (1, 2), "blind": not later}
        ws = Workspace(background=data, systematics={"s": {"background": TILT}}, **options)
        return ws.blind() if later else ws

    assert at(blinded(30), s=1.5) == pytest.approx(at(blinded(90), s=1.5), rel=1e-12)
    data = np.array([31.0])
    with pytest.raises(HepfitError, match="a variation of it is made from the blinded data"):
        with_effect({"hi": data, "symmetrise": True}, [30.0], data=data).blind("main")


@pytest.mark.parametrize("size", [0.02, 0.05])
def test_a_short_form_luminosity_follows_a_published_one(size):
    samples = [Sample("b", [100.0], [hepfit.Lumi(uncertainty=0.02)]), Sample("s", [5.0], [NormFactor("mu")])]
    published = Workspace([Channel("old", samples, [104])])
    own = Workspace({"new": {"data": [50], "background": [50.0]}}, systematics={"lumi": size})
    for both in (published.combine(own), own.combine(published)):
        assert both.parameters["lumi"] == published.parameters["lumi"]
        assert at(both, "new", lumi=1.02).item() == pytest.approx(50 * (1 + size))
        assert at(both, "old", lumi=1.02, mu=0).item() == pytest.approx(102)


def test_fix_takes_patterns_groups_and_bare_names():
    modifiers = [NormSys("btag_1", 1.1, 0.9), NormSys("btag_2", 1.1, 0.9), HistoSys("jes", HI, LO)]
    ws = Workspace([Channel("c", [Sample("b", NOMINAL, [*modifiers, hepfit.StatError(errors=[1, 1, 1])])], HI)])

    def held(workspace):
        return {name: each.start for name, each in workspace.parameters.items() if each.fixed}

    assert held(ws.fix("btag_*")) == {"btag_1": 0, "btag_2": 0}
    assert held(ws.fix({"btag_*": 1, "btag_2": -1})) == {"btag_1": 1, "btag_2": -1}
    assert held(ws.fix(["jes", "gamma[1]"])) == {"jes": 0, "gamma[1]": 1}
    assert held(ws.fix("*").free("gam*", "btag_?")) == {"jes": 0}
    with pytest.raises(HepfitError, match="matches no parameter"):
        ws.fix("ctag_*")


def test_asimov_data_of_a_fit_give_that_fit_back():
    ws = Workspace(data=[55, 41, 18], signal=[1, 6, 1], background=NOMINAL, systematics={"s": {"background": TILT}})
    fit = hepfit.fit(ws)
    again = hepfit.fit(ws.asimov(fit))
    assert again.values == pytest.approx(fit.values, abs=1e-4)
    assert hepfit.fit(ws.asimov(fit, mu=2.0))["mu"].value == pytest.approx(2.0, abs=1e-4)
    with pytest.raises(HepfitError, match="takes a fit"):
        ws.asimov(ws)


@pytest.mark.parametrize("blind", [False, True])
def test_vetoed_bins_count_as_if_they_were_not_there(blind):
    def workspace(kept):
        data, signal, background = np.array([[55, 400, 18, 22], [1, 6, 1, 4], [50, 30, 20, 15]])[:, kept]
        window = (len(kept) - 1, len(kept))
        return Workspace(data=data, signal=signal, background=background, window=window, blind=blind)

    vetoed, without = workspace([0, 1, 2, 3]).veto((1, 2)), workspace([0, 2, 3])
    for each in (vetoed, vetoed.asimov(), vetoed.scale_luminosity(1)):
        assert each.channels[0].masked_bins.tolist() == [False, True, False, False]
    ours, theirs = (hepfit.upper_limit(each, method="asymptotic") for each in (vetoed, without))
    assert ours.expected == pytest.approx(theirs.expected)
    assert hepfit.fit(vetoed)["mu"].value == pytest.approx(hepfit.fit(without)["mu"].value, abs=1e-4)


def test_a_combined_systematic_has_its_members_groups_and_settings():
    members = Workspace(background=NOMINAL, systematics={"a": 0.3, "b": 0.4})
    members = Workspace.of(members.model, members.data, {}, groups={"theory": ["a", "b"]})
    one = members.fix("theory").prepare_systematics(combine="hessian", name="c")
    assert one.groups == {"theory": ("c",)} and one.parameters["c"].fixed
    with pytest.raises(HepfitError, match="differ in their settings"):
        members.fix("a").prepare_systematics(combine="hessian", name="c")


def test_the_numbers_in_a_set_are_relative_uncertainties():
    ws = with_effect({"combine": "hessian", "members": [0.3, 0.4]})
    assert at(ws, s=1) == pytest.approx(1.5 * NOMINAL)


def test_a_name_wins_over_a_pattern_in_any_order():
    ws = Workspace(background=NOMINAL, systematics={"jes_1": 0.1, "jes_2": 0.1}).fix({"jes_1": 1.0, "jes_*": 0.0})
    assert [ws.parameters[name].start for name in ("jes_1", "jes_2")] == [1, 0]


def test_varied_paths_need_the_weight_of_their_sample(tmp_path):
    path = tmp_path / "h.root"
    with uproot.recreate(path) as file:
        for name, values in {"h": NOMINAL, "h_up": HI, "h_down": LO}.items():
            file[name] = values, np.arange(4.0)
    with pytest.raises(HepfitError, match="is scaled by a weight, and these histograms would not be"):
        with_effect(f"{path}:h_{{side}}", [f"{path}:h", 0.25])
    assert at(with_effect([f"{path}:h_{{side}}", 0.25], [f"{path}:h", 0.25]), s=-1) == pytest.approx(LO / 4)
    either = {"effect": f"{path}:h_{{up,down}}", "combine": "envelope"}
    assert at(with_effect(either), s=1) == pytest.approx(HI)


@pytest.mark.parametrize("nominal", [np.array([100.0]), NOMINAL])
@pytest.mark.parametrize(("how", "up", "down"), [("envelope", 1.04, 0.97), ("hessian", 1.05, 0.95), (None, 1.04, 0.97)])
def test_a_number_beside_a_histogram_is_a_factor(nominal, how, up, down):
    varied = {"hi": 1.04 * nominal}
    ws = with_effect({"combine": how, "members": [varied, 0.03]} if how else varied | {"lo": 0.97}, nominal)
    assert at(ws, s=1) == pytest.approx(up * nominal)
    assert at(ws, s=-1) == pytest.approx(down * nominal)


def with_weights(systematics, **weights):
    table = {"x": np.full(100, 0.5)} | {name: np.full(100, weight) for name, weight in weights.items()}
    events = hepfit.Events(table)
    return Workspace(background=events, variable="x", bins=(1, 0, 1), systematics=systematics, mc_statistics=False)


def test_the_same_braces_twice_in_a_text_are_ambiguous():
    weights = {"w_up_up": 1.05, "w_up_down": 1.3, "w_down_up": 0.7, "w_down_down": 0.96}
    for systematics in ({"s": {"reweight": "w_{up,down}_{up,down}", "combine": "envelope"}}, {"s{0..2}_{0..2}": 0.05}):
        with pytest.raises(HepfitError, match="twice"):
            with_weights(systematics, **weights)
    ws = with_weights({"s": {"reweight": "w_{up,down}_{down,up}", "combine": "envelope"}}, **weights)
    assert [at(ws, s=1).item(), at(ws, s=-1).item()] == pytest.approx([130, 70])


@pytest.mark.parametrize("name", ["w{number}_{side}", "w{side}_{number}"])
def test_pairs_are_the_two_sides_of_one_eigenvector(name):
    sides = {(1, "up"): 1.03, (1, "down"): 0.97, (2, "up"): 1.04, (2, "down"): 0.96}
    weights = {name.format(number=number, side=side): weight for (number, side), weight in sides.items()}

    def paired(side):
        reweight = name.format(number="{1..2}", side=side)
        return with_weights({"s": {"reweight": reweight, "combine": "hessian_pairs"}}, **weights)

    assert at(paired("{up,down}"), s=1) == pytest.approx([105])
    with pytest.raises(HepfitError, match="these have two"):
        paired("{side}")


@pytest.mark.parametrize("empty", [[4], [2, 3, 4, 5], [1, 6]])
def test_smoothing_leaves_a_straight_line_across_empty_bins(empty):
    nominal, edges = np.array([900.0, 700, 500, 300, 200, 100, 50, 20]), np.arange(9.0)
    nominal[empty] = 0
    varied = nominal * (1.1 - 0.03 * np.arange(8))
    effect = {"hi": Histogram(varied, edges, varied / 100), "smooth": True, "symmetrise": True}
    assert at(with_effect(effect, Histogram(nominal, edges, nominal / 100)), s=1) == pytest.approx(varied, rel=1e-5)
