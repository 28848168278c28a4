"""Names and corners of HistFactory XML and pyhf JSON, against the programs that define them."""

import json
from pathlib import Path

import numpy as np
import pytest

import hepfit
from hepfit import HepfitError, HepfitWarning
from hepfit.formats import saved

MODELS = Path(__file__).parents[1] / "data" / "histfactory"
ROOT_GIVES = {
    "systematic_named_Lumi": (2.0422, 2.2511),
    "systematic_in_lower_case": (2.2536, 3.0002),
    "function_of_alpha": (2.1590, 2.2184),
    "function_of_luminosity": (2.4650, 4.1315),
    "factor_named_Lumi": (2.2378, 3.0176),
    "empty_histo_path": (2.1601, 3.2280),
    "factor_twice": (1.5427, 3.6489),
    "factor_and_systematic": (2.1879, 1.5853),
    "errors_on_other_axis": (2.3419, 3.1755),
}
"""mu and the significance in ROOT 6.38, as data/write_histfactory.py prints them."""


@pytest.mark.parametrize("model", ROOT_GIVES)
def test_xml_gives_what_root_gives(model, quiet):
    ws = hepfit.load(MODELS / f"{model}.xml")
    found = hepfit.fit(ws)["mu"].value, hepfit.significance(ws, method="asymptotic").observed
    assert found == pytest.approx(ROOT_GIVES[model], abs=2e-3)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("systematic_named_Lumi", {"mu", "lumi", "Lumi"}),
        ("systematic_in_lower_case", {"mu", "lumi", "alpha_lumi"}),
        ("factor_and_systematic", {"mu", "lumi", "rate", "alpha_rate"}),
        ("function_of_alpha", {"mu", "lumi", "rate"}),
    ],
)
def test_a_parameter_keeps_roots_prefix_only_where_its_short_name_is_taken(model, names, quiet):
    assert set(hepfit.load(MODELS / f"{model}.xml").parameters) == names


def test_const_in_lower_case_fixes_the_parameter_and_says_that_root_does_not():
    with pytest.warns(HepfitWarning, match="ROOT ignores it.*would differ"):
        assert hepfit.load(MODELS / "const_in_lower_case.xml").parameters["rate"].fixed


def test_a_setting_without_roots_prefix_is_ignored_as_in_root(tmp_path):
    top = (MODELS / "const_in_lower_case.xml").read_text().replace('"true">alpha_rate', '"True">rate')
    (tmp_path / "top.xml").write_text(top)
    with pytest.warns(HepfitWarning, match="settings for 'rate' name no parameter"):
        assert not hepfit.load(tmp_path / "top.xml", data_dir=MODELS).parameters["rate"].fixed


def sample(name, data, *modifiers):
    listed = [dict(zip(("type", "name", "data"), (*modifier, None), strict=False)) for modifier in modifiers]
    return {"name": name, "data": data, "modifiers": listed}


@pytest.fixture
def pyhf_model(tmp_path):
    def load(samples, data, poi, parameters=()):
        spec = {
            "version": "1.0.0",
            "channels": [{"name": "region", "samples": samples}],
            "observations": [{"name": "region", "data": data}],
            "measurements": [{"name": "fit", "config": {"poi": poi, "parameters": list(parameters)}}],
        }
        (tmp_path / "model.json").write_text(json.dumps(spec))
        return hepfit.load(tmp_path / "model.json")

    return load


@pytest.fixture
def filled_bin(pyhf_model):
    fill = ("histosys", "migration", {"hi_data": [0, 6], "lo_data": [0, 0]})
    samples = [
        sample("signal", [10, 4], ("normfactor", "mu")),
        sample("background", [50, 45]),
        sample("fakes", [0, 0], ("shapefactor", "transfer"), fill),
    ]
    return pyhf_model(samples, [62, 68], "mu", [{"name": "migration", "inits": [1.0], "fixed": True}])


def test_a_shapefactor_acts_on_an_empty_bin_that_a_histosys_fills(filled_bin):
    """The factor absorbs the second bin, so the first gives (62 - 50) / 10."""
    assert hepfit.fit(filled_bin)["mu"].value == pytest.approx(1.2, abs=1e-3)


def test_a_saved_workspace_without_that_parameter_keeps_its_likelihood(filled_bin):
    document = saved.write(filled_bin)
    document["parameters"] = [each for each in document["parameters"] if each["name"] != "transfer[1]"]
    opened = saved.read(json.loads(json.dumps(document))).fix(mu=1)
    assert [name for name, parameter in opened.parameters.items() if not parameter.fixed] == []
    assert opened.likelihood.expected({})["region"] == pytest.approx([60, 55])


def test_a_shapefactor_of_one_bin_may_be_the_parameter_of_interest(pyhf_model):
    """pyhf 0.7.6 gives this CLs."""
    samples = [
        sample("signal", [5], ("shapefactor", "strength")),
        sample("background", [50], ("normsys", "rate", {"hi": 1.2, "lo": 0.8})),
    ]
    ws = pyhf_model(samples, [58], "strength")
    assert hepfit.exclusion(ws, 1, method="asymptotic").cls == pytest.approx(0.7590, abs=1e-3)
    with pytest.raises(HepfitError, match="'strength' has 2 bins"):
        pyhf_model([sample("signal", [5, 6], ("shapefactor", "strength"))], [5, 6], "strength")


@pytest.mark.parametrize("kind", ["shapesys", "staterror"])
def test_an_error_on_a_negative_yield_is_kept_and_the_note_says_that_pyhf_drops_it(pyhf_model, kind):
    samples = [
        sample("signal", [5, 5], ("normfactor", "mu")),
        sample("b", [50, 50]),
        sample("c", [4, -4], (kind, "e", [1, 2])),
    ]
    with pytest.warns(HepfitWarning, match="negative yield in bin 1; pyhf drops it"):
        ws = pyhf_model(samples, [58, 50], "mu")
    assert np.isclose(ws.parameters["e[1]"].constraint.width, 0.5)


def test_a_setting_over_several_lines_holds_and_says_that_root_misses_it(tmp_path):
    top = (MODELS / "const_in_lower_case.xml").read_text().replace('"true">alpha_rate', '"True">Lumi\nalpha_rate')
    (tmp_path / "top.xml").write_text(top)
    with pytest.warns(HepfitWarning, match="ROOT misses names.*would differ"):
        assert hepfit.load(tmp_path / "top.xml", data_dir=MODELS).parameters["rate"].fixed


def test_a_function_of_a_systematic_with_a_gamma_constraint_is_refused(tmp_path):
    term = '<ConstraintTerm Type="Gamma" RelativeUncertainty="0.3">rate</ConstraintTerm></Measurement>'
    (tmp_path / "top.xml").write_text((MODELS / "function_of_alpha.xml").read_text().replace("</Measurement>", term))
    with pytest.raises(HepfitError, match=r"'alpha_rate' is .* in a Function"):
        hepfit.load(tmp_path / "top.xml", data_dir=MODELS)
