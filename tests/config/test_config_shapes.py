"""Shapes and formula factors in configs, and in the studies."""

import pytest
from workspace.test_blinding import COUNTS, EDGES, SHAPES

import hepfit
from hepfit import HepfitError, HepfitWarning, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(f"data: {[COUNTS.tolist(), EDGES.tolist()]}\n{text}")
        return hepfit.load(tmp_path / "c.yaml")

    return load


def test_a_config_gives_the_workspace_that_python_does(load):
    signal = Shape("gaussian", mass=125, sigma=2, events=100)
    direct = Workspace(data=(COUNTS, EDGES), signal=signal, background=Shape("exponential"))
    assert hepfit.fit(load(SHAPES)).values == pytest.approx(hepfit.fit(direct).values)


def test_formulas_as_shapes_and_as_factors(load):
    workspace = load(
        'background:\n  qcd: {shape: "x > 0 ? TMath::Exp(-k * x) : 0"}\n'
        "signal: {shape: gaussian, mass: 125, sigma: 2, events: 10}\n"
        'systematics: {eft: {signal: {formula: "c > 0 ? 1 + c^2 : 1"}}}\nfix: {c: 2}'
    )
    assert hepfit.fit(workspace)["k"].value == pytest.approx(
        hepfit.fit(load(SHAPES))["background_slope"].value, rel=1e-4
    )
    assert workspace.likelihood.expected_by_sample()["main"]["signal"].sum() == pytest.approx(50)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("background: {shape: exponentail}\nfix: {background_slope: 1}", "line 2: background: .*'exponential'"),
        ("background:\n  qcd: {shape: exponential, slop: 1}", "line 3: background.qcd: .*'slope'"),
        ("background: {shape: exponential}\nsystematics:\n  f: {formula: 1 +}", "line 4: systematics.f: .*too early"),
    ],
)
def test_an_error_has_its_line(load, text, message):
    with pytest.raises(HepfitError, match=message) as error:
        load(text)
    assert "problems" not in str(error.value)


def test_yields_follow_a_fixed_parameter(load):
    workspace = load(SHAPES + "fix: {mass: 141}")
    assert workspace.nominal(workspace.channels[0])["signal"].argmax() == 20


def test_templates_replace_a_shape_in_a_mass_scan(load):
    workspace = load(SHAPES + "fix: {mass: 141}")
    template = workspace.nominal(workspace.channels[0])["signal"], EDGES
    scan = hepfit.mass_scan(workspace, {141: template})
    assert scan.limits[0] == pytest.approx(hepfit.upper_limit(workspace).observed, rel=1e-4)


def test_a_count_takes_its_background_from_the_shape(load):
    workspace = load(SHAPES)
    assert hepfit.counting(workspace).background == pytest.approx(hepfit.sideband_estimate(workspace).background.value)


@pytest.mark.parametrize("test", [hepfit.significance, hepfit.exclusion, hepfit.upper_limit])
def test_a_free_mass_is_refused_and_a_constrained_one_is_not(load, test):
    free = load(SHAPES.replace("mass: 125", "mass: {start: 125}"))
    with pytest.raises(HepfitError, match=r"'mass'.*`fix`.*`mass_scan`"):
        test(free)
    assert test(load(SHAPES.replace("mass: 125", "mass: {constraint: {observed: 125, width: 0.3}}"))).valid


def test_a_chosen_method_only_warns_of_a_free_mass(load):
    with pytest.warns(HepfitWarning, match="mass_scan"):
        hepfit.significance(load(SHAPES.replace("mass: 125", "mass: {start: 125}")), method="asymptotic")
