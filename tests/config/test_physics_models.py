"""Physics models, measurements and posteriors from a config and from the command line."""

import json
from pathlib import Path
from textwrap import dedent

import hist
import numpy as np
import pytest
import uproot
from oracles import physics_models

import hepfit
from hepfit import HepfitError
from hepfit.cli import main

pytestmark = pytest.mark.usefixtures("quiet")

COUPLINGS = "model: card.txt\nscale: {ggH: kappa_F^2, qqH: kappa_V^2}\nwith_poi: [kappa_F, kappa_V]\n"
POSITIVE = "parameters: {kappa_F: {bounds: [0, 5]}, kappa_V: {bounds: [0, 5]}}\n"


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return physics_models.write(tmp_path)


def written(text):
    Path("config.yaml").write_text(dedent(text))
    return "config.yaml"


def printed(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--json"])
    return json.loads(capsys.readouterr().out)


def test_python_a_config_and_the_command_line_agree(card, capsys):
    ws = hepfit.load(card).scale({"ggH": "a", "dijet/qqH": "max(b, 0)"}).define(ratio="a / b").with_poi("a", "b")
    wanted = json.loads(json.dumps(hepfit.measure(ws, ["a", "ratio"]).to_dict()))
    config = """
        model: {file: card.txt}
        scale: {ggH: a, dijet/qqH: "max(b, 0)"}
        define: {ratio: a / b}
        with_poi: [a, b]
        steps: [measure: {quantities: [a, ratio]}]
    """
    assert printed(capsys, "measure", written(config)) == wanted
    options = ["--scale", "ggH=a,dijet/qqH=max(b, 0)", "--define", "ratio=a / b", "--with-poi", "a,b"]
    assert printed(capsys, "measure", "card.txt", *options, "--quantities", "a,ratio") == wanted


def test_the_values_of_the_hypotheses(card, capsys):
    wanted = hepfit.significance(hepfit.load(card), method="asymptotic").observed
    config = written("model: card.txt\ndefine: {r: k - 1}\nwith_poi: {k: {background: 1, signal: 2}}")
    for model in ([config], ["card.txt", "--define", "r=k - 1", "--with-poi", "k=1:2"]):
        assert printed(capsys, "significance", *model, "--method", "asymptotic")["observed"] == pytest.approx(
            wanted, 1e-4
        )


def test_a_run_of_two_couplings_measures_tests_and_draws_them(tmp_path):
    figures = "figures: {formats: [png]}\nhepdata: true\n"
    steps = "steps: [measure, compatibility: {toys: 200}, scan: {name: [kappa_F, kappa_V], points: 7}, posterior]\n"
    with pytest.raises(SystemExit, match="0"):
        main(["run", written(COUPLINGS + POSITIVE + figures + steps)])
    record = json.loads((tmp_path / "hepfit-output/results.json").read_text())
    assert {"measure.png", "scan.png", "posterior.png"} <= set(record["figures"])
    assert {"config.yaml", "card.txt"} <= set(record["inputs"])
    assert record["results"]["posterior"]["priors"] == dict.fromkeys(["kappa_F", "kappa_V"], "flat on [0, 5]")


def test_several_parameters_of_interest_have_steps_by_default(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["check", written(COUPLINGS)])
    assert "measure, compatibility, scan, scan" in capsys.readouterr().out


def test_a_simplified_likelihood_and_a_response_from_a_root_file(capsys):
    covariance, response = np.array([[25.0, -10], [-10, 16]]), np.array([[40.0, 10], [5, 30]])
    with uproot.recreate("in.root") as file:
        for name, matrix in {"covariance": covariance, "response": response}.items():
            histogram = hist.Hist.new.Regular(2, 0, 2).Regular(2, 0, 2).Double()
            histogram[...] = matrix
            file[name] = histogram
    given = {"data": [160, 90], "signal": [50, 35], "background": [100, 60], "background_third_moments": [30, 10]}
    keys = "".join(f"{key}: {value}\n" for key, value in given.items()) + "background_covariance: in.root:covariance\n"
    config = written(keys + "steps: [differential: {truth: [3, 2], response: 'in.root:response'}]")
    wanted = hepfit.differential(hepfit.Workspace(**given, background_covariance=covariance), [3, 2], response)
    assert printed(capsys, "differential", config) == json.loads(json.dumps(wanted.to_dict()))
    with pytest.raises(SystemExit, match="0"):
        main(["differential", config, "--truth", "3,2", "--response", "in.root:response", "--plot", "spectrum.png"])


def test_correlate(card):
    found = hepfit.load(written("model: card.txt\ncorrelate: [{names: [lumi, theory], correlation: 0.5}]"))
    assert hepfit.fit(found).values == hepfit.fit(hepfit.load(card).correlate(["lumi", "theory"], 0.5)).values


def test_blinding_follows_the_physics_model(capsys):
    channels = """
        channels:
          search: {data: [20], signal: [15], background: {z: [5]}}
          top: {data: [123], background: {top: [100]}}
        blind: true
    """
    ws = hepfit.load(written(dedent(channels) + "scale: {top: k}\nwith_poi: [mu, k]\n"))
    assert all(channel.blinded.all() for channel in ws.channels)
    for options in ([], ["--scale", "top=k", "--with-poi", "mu,k"]):
        assert ("123" in json.dumps(printed(capsys, "check", written(channels), *options))) == (not options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUPLINGS.replace("ggH:", "gH:"), r"^config.yaml, line 2: scale.gH: .*did you mean 'ggH'\?$"),
        (COUPLINGS.replace("[kappa_F", "[kapa_F"), "line 3: with_poi: unknown parameter 'kapa_F'"),
        (COUPLINGS.replace("card", "cart"), r"line 1: model: there is no file .*did you mean 'card.txt'\?$"),
        (COUPLINGS + "data: [1]", "line 4: data: the channels are those of the `model`"),
        (COUPLINGS + "poi: r", "keep one"),
        (COUPLINGS + "steps: [measure: {quantities: kappa_F / kV}]", "line 4: .*unknown parameter 'kV'"),
        ("model: config.yaml", "it is a config itself"),
        ("model: {mass: 3}", "it needs the key `file`"),
        ("model: card.txt\ncorrelate: [{names: [lumi, slope]}]", "line 2: .*needs the key `correlation`"),
    ],
)
def test_a_mistake_is_blamed_on_its_line(text, message):
    with pytest.raises(HepfitError, match=message):
        hepfit.load(written(text))
