"""Impacts and breakdowns next to bounds and empty bins, against the arithmetic of one count."""

import json

import pytest

import hepfit
from hepfit import Channel, HistoSys, NormFactor, Sample, ShapeSys, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")


@pytest.fixture
def deficit(tmp_path):
    """A pyhf file that states no bounds: 70 events on 100 +- 5, with a signal of 10."""
    strength = {"name": "mu", "type": "normfactor", "data": None}
    theory = {"name": "theory", "type": "normsys", "data": {"hi": 1.05, "lo": 0.95}}
    samples = [
        {"name": "signal", "data": [10], "modifiers": [strength]},
        {"name": "background", "data": [100], "modifiers": [theory]},
    ]
    specification = {
        "version": "1.0.0",
        "channels": [{"name": "region", "samples": samples}],
        "observations": [{"name": "region", "data": [70]}],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
    }
    path = tmp_path / "workspace.json"
    path.write_text(json.dumps(specification))
    return hepfit.load(path)


def saved(workspace, folder, format):
    hepfit.save(workspace, folder / "saved.json", format=format)
    return hepfit.load(folder / "saved.json")


EDITS = {
    "none": lambda ws, folder: ws,
    "fit": lambda ws, folder: hepfit.fit(ws),
    "save": lambda ws, folder: saved(ws, folder, "hepfit").rebin(1),
    "pyhf": lambda ws, folder: saved(ws, folder, "pyhf"),
    "configure": lambda ws, folder: ws.configure({"mu": {"start": 2}}).rename(channels={"region": "other"}),
    "combine": lambda ws, folder: Workspace(data=[5], background=[5]).combine(ws),
}


@pytest.mark.parametrize("edit", EDITS)
def test_bound_that_the_file_did_not_state_is_lifted(deficit, tmp_path, edit):
    """5 events of background are half the signal of 10. The fit keeps the bound, as pyhf does."""
    edited = EDITS[edit](deficit, tmp_path)

    impact = hepfit.impacts(edited)["theory"]

    assert (impact.prefit_up, impact.prefit_down) == pytest.approx((-0.5, 0.5), abs=0.005)
    assert hepfit.breakdown(edited).systematic.up == pytest.approx(0.5, abs=0.03)
    assert hepfit.fit(edited)["mu"].value == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("call", [hepfit.impacts, hepfit.breakdown])
def test_stated_bound_stays_and_its_zeros_are_marked(deficit, tmp_path, edit, call):
    stated = EDITS[edit](deficit.configure({"mu": {"bounds": (0, None)}}), tmp_path)

    with pytest.warns(hepfit.HepfitWarning, match="a zero here is no result"):
        result = call(stated)

    assert result.value == 0 and result.at_bound
    assert "(bound)" in repr(result) and "0.000" not in repr(result)


def test_bound_that_either_part_of_a_combination_states_stays(deficit):
    stated = deficit.configure({"mu": {"bounds": (0, None)}}).rename(channels={"region": "other"})

    assert hepfit.impacts(deficit.combine(stated)).value == 0
    assert hepfit.impacts(stated.combine(deficit)).value == 0


def with_background(data, signal, background, modifier):
    samples = [Sample("signal", signal, [NormFactor("mu")]), Sample("background", background, [modifier])]
    return Workspace([Channel("region", samples, data=data)], poi="mu")


def test_uncertainty_above_100_per_cent_is_as_stated():
    """mu = (13 - background) / 10, and the background of 2 +- 3 goes up to 5 and down to 0."""
    ws = with_background([13], [10], [2], ShapeSys("fakes", errors=[3]))

    impact = hepfit.impacts(ws)["fakes[0]"]

    assert (impact.prefit_up, impact.prefit_down) == pytest.approx((-0.3, 0.2), abs=0.002)
    assert hepfit.yields(ws).prefit["region"].background.error == pytest.approx(3)


def test_shift_stops_where_an_empty_bin_would_go_negative():
    """The empty bin expects 0.1 + 0.2 jes, so jes is fitted at -0.2 and stops at -0.5. mu = 1 - 0.2 jes."""
    ws = with_background([30, 0], [10, 0], [20, 0.1], HistoSys("jes", [22, 0.3], [18, -0.1]))

    with pytest.warns(hepfit.HepfitWarning, match="'jes' stop short"):
        impact = hepfit.impacts(ws)["jes"]

    assert (impact.prefit_up, impact.prefit_down) == pytest.approx((-0.2, 0.06), abs=0.001)


@pytest.mark.parametrize("method", ["freeze", "global"])
def test_breakdown_of_a_strength_that_an_empty_bin_stops(method):
    """At mu = 0, -2 ln L rises by 2 (11 mu - 3 ln(1 + mu / 2)), which is 1 at 0.0525."""
    ws = with_background([3, 0], [10, 1], [20, 0], HistoSys("jes", [20.01, 0], [19.99, 0]))

    assert hepfit.breakdown(ws, method=method).total.up == pytest.approx(0.0525, abs=0.001)
