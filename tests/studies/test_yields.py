"""Yield tables, channel compatibility and the check of inputs, against closed forms and dense propagation."""

import json
import math

import numpy as np
import pytest
from scipy.stats import chi2

import hepfit
from hepfit import Channel, HepfitError, HistoSys, NormFactor, NormSys, Sample, ShapeSys, StatError, Workspace
from hepfit.cli.commands import main

pytestmark = pytest.mark.usefixtures("quiet")


def counts(**data):
    samples = [Sample("s", [10], [NormFactor("mu")]), Sample("b", [100])]
    return Workspace([Channel(name, samples, [count]) for name, count in data.items()])


def test_prefit_errors_add_by_their_correlations():
    first = Sample("a", [100, 200], [HistoSys("x", [110, 220], [90, 180]), ShapeSys("g", [3, 4])])
    second = Sample("b", [50, 50], [HistoSys("x", [45, 45], [55, 55]), NormFactor("k")])
    found = hepfit.yields(Workspace([Channel("c", [first, second])]))
    channel = found.prefit["c"]
    assert [channel["a"].error, channel["b"].error] == pytest.approx([math.hypot(30, 5), 10])
    assert channel.total.error == pytest.approx(math.hypot(20, 5))
    assert channel.total.errors == pytest.approx([math.hypot(5, 3), math.hypot(15, 4)])
    assert (found.postfit, channel.data) == ({}, None)


def test_postfit_errors_are_those_of_the_dense_covariance():
    samples = [
        Sample("s", [5, 20, 3], [NormFactor("mu"), StatError("stat", [1, 2, 1])]),
        Sample("a", [100, 60, 30], [NormSys("x", 1.2, 0.9), StatError("stat", [9, 5, 4]), ShapeSys("g", [8, 0, 6])]),
        Sample("b", [20, 30, 40], [HistoSys("y", [25, 30, 33], [18, 31, 44]), ShapeSys("h", [4, 5, 6])]),
    ]
    ws = Workspace([Channel("c", samples, [140, 118, 61])])
    fit = hepfit.fit(ws)

    def cells(name, step):
        table = np.array([*ws.likelihood.expected_by_sample(fit.values | {name: fit[name].value + step})["c"].values()])
        table = np.vstack([table, table[1:].sum(axis=0), table.sum(axis=0)])
        return np.column_stack([table, table.sum(axis=1)])

    slopes = np.array([cells(name, 1e-6) - cells(name, -1e-6) for name in fit]) / 2e-6
    errors = np.sqrt(np.einsum("isb,ij,jsb->sb", slopes, fit.covariance.matrix, slopes))
    channel = hepfit.yields(fit).postfit["c"]
    found = [[*part.errors, part.error] for part in (*channel.samples.values(), channel.background, channel.total)]
    np.testing.assert_allclose(found, errors, rtol=1e-6)


def test_a_masked_channel_is_predicted_from_the_others():
    found = hepfit.yields(counts(fitted=121, checked=160).mask("checked"))
    channel = found.postfit["checked"]
    assert (channel.total.value, channel.total.error, channel.data) == pytest.approx((121, 11, 160), rel=1e-4)
    means = np.linspace(121, 160, 10001)
    deviance = 2 * (means - 160 + 160 * np.log(160 / means)) + (means - 121) ** 2 / 121
    assert channel.significance == pytest.approx(math.sqrt(deviance.min()), rel=1e-4)
    assert found.postfit["fitted"].significance is None
    assert "checked" in found.warnings[0]
    assert "checked (not fitted), bin 0" in repr(found.by_bin())


@pytest.mark.parametrize("masked", [(), ("b",)])
def test_blinded_bins_leave_no_trace(masked):
    def shown(secret):
        form = {"data": [50, secret, 40], "signal": [0, 9, 0], "background": [48, 45, 41], "window": (1, 2)}
        return hepfit.yields(Workspace({"a": form, "b": form}, systematics={"lumi": 0.1}).blind().mask(*masked))

    assert shown(77).to_dict() == shown(12).to_dict()
    assert (shown(77).postfit["b"].counts, shown(77).postfit["b"].data) == ((50, None, 40), None)


def test_compatibility_of_counts():
    ws = counts(a=140, b=95, c=300).mask("c").combine(Workspace([Channel("none", [Sample("b", [7])], [9])]))
    found = hepfit.channel_compatibility(ws)
    assert {name: each.value for name, each in found.channels.items()} == pytest.approx({"a": 4, "b": -0.5}, abs=1e-3)
    assert found["a"].upper == pytest.approx(hepfit.interval(counts(a=140), "mu").upper, rel=1e-3)
    statistic = 2 * sum(n * math.log(n / 117.5) for n in (140, 95))
    assert (found.ndof, found.p_value) == pytest.approx((1, chi2.sf(statistic, 1)), rel=1e-4)


def test_compatibility_of_groups_and_its_refusals():
    ws = counts(a1=140, a2=120, b=95)
    assert hepfit.channel_compatibility(ws, groups={"a": "a*"})["a"].value == pytest.approx(3, abs=1e-3)
    for groups, message in (
        ({"all": "*"}, "needs two"),
        ({"x": "z"}, "no channel"),
        ({"x": "a*", "y": "a1"}, "one only"),
    ):
        with pytest.raises(HepfitError, match=message):
            hepfit.channel_compatibility(ws, groups=groups)


def test_check_names_each_suspect_and_its_place():
    modifiers = [
        *(NormSys("sound", 1.1, 0.9), NormSys("huge", 3, 0.9), NormSys("large", 2.5, 0.9), NormSys("idle", 1, 1)),
        *(HistoSys("sided", [11, 22], [9, 21]), StatError("stat", [1, 10])),
    ]
    ws = Workspace([Channel("c", [Sample("b", [10, 20], modifiers), Sample("n", [-1, 2])])])
    assert [(f.kind, f.sample, f.parameter, f.bin) for f in hepfit.check(ws).findings] == [
        ("negative bin", "n", None, 0),
        ("huge variation", "b", "huge", None),
        ("huge variation", "b", "large", None),
        ("thin simulation", None, None, 1),
        ("one-sided variation", "b", "sided", 1),
        ("no effect", None, "idle", None),
    ]
    assert hepfit.check(counts(a=100)).findings == ()


def test_commands_and_the_mask_key(tmp_path, capsys):
    def run(command, mask, *options):
        channels = {
            name: {"data": [n], "signal": [10], "background": [100]} for name, n in (("a", 121), ("b", 130), ("c", 9))
        }
        (tmp_path / "c.yaml").write_text(json.dumps({"channels": channels, "mask": mask, "systematics": {"x": 0.6}}))
        with pytest.raises(SystemExit) as stop:
            main([command, str(tmp_path / "c.yaml"), "--json", *options])
        out, err = capsys.readouterr()
        return err if stop.value.code else json.loads(out)

    assert run("yields", ["c"])["postfit"]["c"]["significance"] < -5
    assert list(run("channel-compatibility", "c", "--plot", str(tmp_path / "f.png"))["channels"]) == ["a", "b"]
    assert (tmp_path / "f.png").exists()
    assert run("check", "c")["findings"][0]["kind"] == "huge variation"
    assert "'cc'" in run("check", ["cc"])


def test_a_subtracted_spectrum_shows_its_own_contents():
    rng, edges = np.random.default_rng(3), np.linspace(0, 10, 21)
    on = rng.poisson(100 + 60 * np.exp(-0.5 * (np.arange(20) - 10) ** 2 / 4))
    off = rng.poisson(100, 20)
    fit = hepfit.binned_fit(hepfit.Histogram(on - off, edges, on + off), "gaussian", extended=True)
    found = hepfit.yields(fit).postfit["main"]
    assert list(found.samples) == ["model"]
    assert (found.data, *found.counts) == pytest.approx([(on - off).sum(), *(on - off)], abs=1e-9)
    assert (found.total.value, found.total.error) == pytest.approx((fit["events"].value, fit["events"].error), rel=1e-3)
