"""Editing workspaces, against the same model built directly."""

import warnings

import numpy as np
import pytest
from generated import random_spec

import hepfit
from hepfit import Channel, Formula, HepfitError, Histogram, NormFactor, NormSys, Sample, Shape, Workspace
from hepfit.formats.pyhf import reader as pyhf_json

pytestmark = pytest.mark.usefixtures("quiet")


def search(name, data, **options):
    form = {"data": data, "signal": [4, 1], "background": Histogram([10, 20], variances=[1, 4])}
    return Workspace({name: form}, systematics={"lumi": 0.1}, **options)


def test_a_combination_keeps_each_workspaces_settings():
    first, second = search("b", [16, 20]).fix({"gamma[1]": 1.3}), search("a", [12, 25]).fix(gamma=0.9)
    both = first.combine(second)
    values = {"mu": 0.7, "lumi": 0.5}
    assert both.likelihood.twice_nll(values) == pytest.approx(
        first.likelihood.twice_nll(values) + second.likelihood.twice_nll(values) - 0.25
    )
    assert [p.fixed for p in both.parameters.values() if "gamma" in p.name] == [False, True, True, True]
    with pytest.raises(HepfitError, match="'b' appears twice"):
        first.combine(first)
    with pytest.raises(HepfitError, match="'lumi' differs"):
        first.combine(second.fix(lumi=0))
    with pytest.warns(hepfit.HepfitWarning, match="share the free parameters 'alpha'"):
        search("a", [1, 2], sidebands=[(1, 2)]).combine(search("b", [1, 2], sidebands=[(1, 2)]))


@pytest.mark.parametrize("seed", range(8))
def test_renaming_changes_no_number(seed):
    workspace = pyhf_json.read(random_spec(seed, channels=2, systematics=4, samples=4))
    names = {
        name: f"new_{name}"
        for name in ("mu", "lumi", "stat_c0")
        if name in workspace.model.parameters or name in str(workspace.model.bin_parameters)
    }
    renamed = workspace.rename(channels={"c0": "z"}, samples={"s0": "signal"}, parameters=names)
    assert (renamed.poi, renamed.parameters["new_lumi"].bounds) == ("new_mu", (0.5, 1.5))
    assert hepfit.fit(renamed).twice_nll == pytest.approx(hepfit.fit(workspace).twice_nll, abs=1e-8)


def test_renaming_reaches_into_formulas_and_shapes():
    workspace = Workspace(
        data=[50, 30, 22],
        background={"f": Shape("exp(-e * x)", events=60), "t": [9, 9, 9]},
        systematics={"f": {"t": {"formula": "exp(e) * 1e0"}}},
    )
    assert hepfit.fit(workspace.rename(parameters={"e": "k"})).values == pytest.approx(
        {"k": hepfit.fit(workspace)["e"].value}
    )


def test_pruning():
    both = search("a", [16, 20]).combine(search("b", [12, 25])).fix({"gamma[3]": 1.2}, lumi=0.5)
    direct = Workspace({"b": {"data": [12, 25], "signal": [4, 1], "background": Histogram([10, 20], variances=[1, 4])}})
    assert both.prune(channels="a", modifiers=["lumi"]).parameters == direct.fix({"gamma[1]": 1.2}).parameters
    assert both.prune(samples="signal").poi is None
    with pytest.raises(HepfitError, match="did you mean 'lumi'"):
        both.prune(modifiers="Lumi")


def test_a_masked_channel_is_predicted_but_not_fitted():
    alone = search("a", [16, 20])
    other = Workspace(
        {"v": {"data": [90, 0], "signal": [4, 1], "background": [0, 5]}}, systematics={"k": {"background": "free"}}
    )
    masked = alone.combine(other).mask("v")
    assert hepfit.fit(masked)["mu"].error == pytest.approx(hepfit.fit(alone)["mu"].error)
    for method in ("asymptotic", "toys"):
        ours, theirs = (hepfit.exclusion(ws, 3.0, method=method) for ws in (masked, alone))
        assert (ours.cls, *ours.expected) == pytest.approx((theirs.cls, *theirs.expected), rel=1e-5)
    assert masked.likelihood.expected()["v"] == pytest.approx([4, 6])
    assert not masked.mask().channels[1].masked


def test_asimov_data_and_injection():
    asimov = search("a", [16, 20]).asimov({"gamma[0]": 1.1}, mu=0.5, lumi=-1)
    fit = hepfit.fit(asimov)
    assert (fit.twice_nll, fit["mu"].value, fit["lumi"].value) == pytest.approx((0, 0.5, -1), abs=1e-4)
    assert "Asimov" in repr(asimov)
    assert search("a", [16, 20]).inject(2).channels[0].counts.tolist() == [24, 22]
    drawn = [search("a", [0, 0]).inject(100, rng=seed).channels[0].counts for seed in (1, 1, 2)]
    assert drawn[0].tolist() == drawn[1].tolist() != drawn[2].tolist()
    assert np.isnan(search("a", [16, 20], window=(0, 1)).blind().inject().channels[0].counts[0])


def with_formula_of_a_systematic():
    signal = Sample("s", [20, 10], [NormFactor("mu")])
    background = Sample("b", [100, 200], [Formula("1 + 0.05 * jes")])
    control = Channel("cr", [Sample("c", [300], [NormSys("jes", 1.03, 0.97)])], [300])
    return Workspace([Channel("sr", [signal, background], [130, 215]), control])


def test_a_formula_keeps_the_constraint_of_a_pruned_channel(tmp_path):
    pruned = with_formula_of_a_systematic().prune(channels=["cr"])
    hepfit.save(pruned, tmp_path / "pruned.json")
    means, counts = 1.1 * np.array([100, 200]) + [20, 10], np.array([130, 215])
    wanted = 2 * np.sum(means - counts + counts * np.log(counts / means)) + 2**2
    for ws in (pruned, pruned.rebin(1), hepfit.load(tmp_path / "pruned.json")):
        assert ws.parameters["jes"].start == 0
        assert ws.likelihood.twice_nll({"mu": 1, "jes": 2}) == pytest.approx(wanted)


def test_a_pruned_systematic_is_held_in_a_formula():
    ws = with_formula_of_a_systematic()
    wanted = hepfit.fit(ws.fix(jes=0))["mu"].error
    for source in (ws, ws.fix(jes=1)):
        assert hepfit.fit(source.prune(modifiers=["jes"]))["mu"].error == pytest.approx(wanted)


def test_a_peak_keeps_the_constraint_of_a_background_that_goes():
    edges = np.linspace(100, 160, 31)
    flat = np.full(30, 100.0), edges
    peak = Shape("gaussian", mass="125 * (1 + 0.01 * scale)", sigma=2.5, events=120)
    ws = Workspace(data=flat, signal=peak, background={"zz": flat, "tt": flat}, systematics={"scale": {"zz": 0.02}})
    for edited in (ws.prune(samples=["zz"]), ws.with_background("exponential")):
        assert edited.parameters["scale"] == ws.parameters["scale"]
    with pytest.raises(HepfitError, match="the signal has 'scale' free"):
        hepfit.significance(Workspace(data=flat, signal=peak, background=flat))


def test_rebinning_warns_of_the_bins_that_a_masked_one_takes_with_it():
    data = np.ma.array([5.0, 6, 7, 8, 9, 4], mask=[0, 0, 1, 1, 0, 0])
    ws = Workspace(data=data, signal=[1] * 6, background=[6] * 6)
    with pytest.warns(hepfit.HepfitWarning, match="loses 4 of its unmasked bins"):
        ws.rebin(3)
    with warnings.catch_warnings(action="error"):
        ws.rebin(2)


def test_mask_takes_patterns_and_free_a_list():
    form = {"data": [10], "signal": [2], "background": [8]}
    ws = hepfit.Workspace({"sr": form, "vr_1": form, "vr_2": form})
    assert [channel.masked for channel in ws.mask("vr_*").channels] == [False, True, True]
    assert not ws.fix(["mu"]).free(["mu"]).parameters["mu"].fixed
