"""HistFactory XML, against ROOT 6.40's hist2workspace and Minuit2."""

import json
import random
import re

import numpy as np
import pytest
import uproot
import xml_model

import hepfit
from hepfit.formats.histfactory.elements import MAX_BYTES, MAX_INPUTS

# -2 ln L, less its value at the start, with every free parameter 0.125 above its start and at the minimum; the POI
# and its Hesse error, taken without Minuit's bound transformations. For Gamma constraints, ROOT's auxiliary count
# was released from [0, 10] and set to 1 / error^2. In input2 ROOT started at coupled_histosys = 1: from 0 it stops
# in a local minimum, at -4.364374.
EXAMPLES = {
    ("input/config/example.xml", None): (9.900938, -0.065726, 1.11536, 0.60439),
    ("input/config/example.xml", "ConstExample"): (9.900938, -0.065726, 1.11536, 0.60439),
    ("input/config/example.xml", "GammaExample"): (10.391545, -0.065726, 1.11536, 0.60390),
    ("input/config/example.xml", "LogNormExample"): (9.885296, -0.065707, 1.11491, 0.59492),
    ("input/config/examples/example_DataDriven.xml", None): (-29.604519, -165.182982, 0.94439, 0.17637),
    ("input/config/examples/example_Expression.xml", None): (13.216162, -0.578110, 1.11536, 0.60671),
    ("input/config/examples/example_ShapeSys.xml", None): (4.330665, -0.067532, 1.10979, 0.70793),
    ("input/config/examples/example_ShapeSys2D.xml", None): (23.127575, -0.121517, 1.11835, 0.49889),
    ("input2/config/example.xml", None): (1.810743, -5.833599, 0.42707, 0.34911),
    ("input3/config/examples/example_ShapeSys.xml", None): (11.275159, -0.067526, 1.10978, 0.70605),
}
# ROOT normalises a Gaussian constraint over auxiliary values above 0; these were released, to start at -10.
OWN = {
    "plain": (42.994590, -3.940041, 0.29350, 0.82700),
    "set": (27.458396, -3.060640, 0.45273, 0.57945),
    "uniform": (42.978965, -3.945902, 0.30135, 0.82414),
    "gamma": (51.629815, -3.948897, 0.28490, 0.83783),
    "lognormal": (42.762258, -3.919561, 0.30232, 0.82354),
}


@pytest.fixture
def top(tmp_path):
    return xml_model.write(tmp_path)


def edit(top, file, old, new):
    path = top.with_name(file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_agrees(ws, shifted, least, value, error):
    twice_nll, fit = ws.likelihood.twice_nll, hepfit.fit(ws)
    point = {name: p.start + 0.125 for name, p in ws.parameters.items() if not p.fixed}
    assert twice_nll(point) - twice_nll({}) == pytest.approx(shifted, abs=1e-4)
    assert fit.twice_nll - twice_nll({}) == pytest.approx(least, abs=1e-4)
    assert fit[ws.poi].value == pytest.approx(value, abs=1e-3 * error)
    assert fit[ws.poi].error == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize(("file", "measurement"), EXAMPLES)
def test_examples_agree_with_root(reference, quiet, file, measurement):
    ws = hepfit.load(reference / f"histfactory_xml/pyhf_xmlimport_{file}", measurement=measurement)
    assert_agrees(ws, *EXAMPLES[file, measurement])


@pytest.mark.parametrize("measurement", OWN)
def test_measurements_agree_with_root(top, quiet, measurement):
    assert_agrees(hepfit.load(top, measurement=measurement), *OWN[measurement])


def test_four_tops_agree_with_root(reference, quiet):
    folder = reference / "histfactory_xml/atlas_4top"
    ws = hepfit.load(folder / "combination.xml")
    twice_nll, alphas = ws.likelihood.twice_nll, [name for name, p in ws.parameters.items() if p.bounds == (-5, 5)]
    for shift, rise in {0.125: -6.121451, -0.5: 106.540781, 1.5: 458.922449}.items():
        assert twice_nll(dict.fromkeys(alphas, shift)) - twice_nll({}) == pytest.approx(rise, abs=1e-4)
    fit, theirs = hepfit.fit(ws), json.loads((folder / "root_fit.json").read_text())["parameters"]
    assert len(theirs) == sum(not p.fixed for p in ws.parameters.values())
    for entry in theirs:
        name = entry["name"].removeprefix("alpha_").replace("gamma_stat_", "gamma_staterror_")
        ours = fit[re.sub(r"^gamma_(.*)_bin_(\d+)$", r"\1[\2]", name)]
        assert ours.value == pytest.approx(entry["value"], abs=1e-3 * entry["uncertainty"])
        assert entry["uncertainty"] == pytest.approx(ours.error, rel=0.01)


def test_names_and_bounds(top):
    parameters = hepfit.load(top).parameters
    bounds = {name: parameters[name].bounds for name in ("mu", "rate", "jes", "form[0]", "staterror_a[2]")}
    assert bounds == {"mu": (0, 8), "rate": (-5, 5), "jes": (-5, 5)} | dict.fromkeys(list(bounds)[3:], (0, np.inf))
    assert {name for name, p in parameters.items() if p.fixed} == {"k", "staterror_a[0]"}


def test_a_sample_from_data_takes_the_nominal_luminosity(top):
    edit(top, "a.xml", 'Name="c" ', 'Name="c" NormalizeByTheory="False" ')
    with pytest.warns(hepfit.HepfitWarning, match="NormalizeByTheory"):
        expected = hepfit.load(top).likelihood.expected({"lumi": 3, "mu": 0})["a"]
    assert expected == pytest.approx(3 * np.array([50, 40, 20]) + 2 * np.array([10, 12, 14]))


def test_a_morphed_bin_stops_at_zero(top):
    edit(top, "a.xml", 'HistoNameLow="down"', 'HistoNameLow="c"')
    expected = hepfit.load(top).likelihood.expected({"jes": -2, "mu": 0})["a"]
    assert expected == pytest.approx(2 * np.array([0 + 10, 0 + 12, 8 + 14]))


def test_functions_nest_and_count_their_dependents(top):
    before = hepfit.load(top).likelihood.expected({"mu": 3})["a"]
    inner = '<Function Name="square" Expression="@0*x[0]*2e-1*5" Dependents="k[1.1]"/><Function Name="both"'
    edit(top, "top.xml", '<Function Name="both"', inner)
    edit(top, "top.xml", 'mu*pow(k,2)" Dependents="mu[1,0,8],k[1.1]', 'mu*square" Dependents="mu[0,8], square')
    ws = hepfit.load(top)
    assert ws.likelihood.expected({"mu": 3})["a"] == pytest.approx(before)
    assert ws.parameters["mu"].start == 4


def test_without_data_expected_results_work(top):
    edit(top, "a.xml", '<Data HistoName="data"/>', "")
    edit(top, "b.xml", '<Data HistoName="data" HistoPath="b/"/>', "")
    assert hepfit.significance(hepfit.load(top), method="asymptotic").expected > 0


def test_paths_resolve_from_the_nearest_parent_or_the_data_dir(top):
    expected = hepfit.load(top).likelihood.twice_nll({})
    deep = top.parent / "x/y"
    deep.mkdir(parents=True)
    top = top.rename(deep / "top.xml")
    assert hepfit.load(top).likelihood.twice_nll({}) == expected
    with uproot.recreate(deep.parent / "own.root"):
        pass
    with pytest.raises(hepfit.HepfitError, match=r"x/own.root' has no object"):
        hepfit.load(top)
    assert hepfit.load(top, data_dir=deep.parent.parent).likelihood.twice_nll({}) == expected
    with pytest.raises(hepfit.HepfitError, match=r"there is no file 'own\.root'"):
        hepfit.load(top, data_dir=deep)


def test_byte_order_mark_crlf_and_accents(top):
    expected = hepfit.load(top).likelihood.twice_nll({"rate": 1})
    for path in top.parent.glob("*.xml"):
        path.write_bytes(path.read_text().replace("rate", "débit").replace("\n", "\r\n").encode("utf-8-sig"))
    assert hepfit.load(top).likelihood.twice_nll({"débit": 1}) == expected


REFUSED = [
    ("top.xml", "SYSTEM 'HistFactorySchema.dtd'", "[<!ENTITY a 'b'>]", "XML entity"),
    ("a.xml", "SYSTEM 'HistFactorySchema.dtd'", "[<!ENTITY a SYSTEM 'b.xml'>]", "a.xml: .*XML entity"),
    ("top.xml", "</Combination>", "", "not valid XML.*line"),
    ("top.xml", "<POI>mu</POI>", "<POI>mu</POI><Asimov Name='x'/>", "<Asimov>"),
    ("top.xml", "<POI>mu</POI>", "<POI>nu</POI>", "parameter of interest 'nu'"),
    ("top.xml", "</POI>", "</POI><ConstraintTerm Type='NoConstraint'>rate</ConstraintTerm>", "NoConstraint"),
    ("top.xml", "</POI>", "</POI><ConstraintTerm Type='Gamma' RelativeUncertainty='1'>jes</ConstraintTerm>", "only"),
    ("top.xml", "mu*pow(k,2)", "1/2*mu", "rounds down"),
    ("top.xml", "mu*pow(k,2)", "mu*q", "uses 'q', but lists"),
    ("top.xml", "mu*pow(k,2)", "system(mu)", "unknown function 'system'"),
    ("top.xml", "mu*pow(k,2)", "-" * 200 + "mu", "levels of operations"),
    ("top.xml", "b.xml", "a.xml", "appears twice"),
    ("top.xml", "b.xml", "c.xml", "no file 'c.xml'"),
    ("top.xml", "<Input>b.xml</Input>", "<Input>b.xml</Input>" * MAX_INPUTS, "between 1 and 10,000"),
    ("a.xml", "<StatError Activate", "<StatError Activ", "Sample 'b': StatError: .*'Activ'.*'Activate'"),
    ("a.xml", "<OverallSys", "<HistoFactor", "<HistoFactor>"),
    ("a.xml", 'High="1.2"', 'High="1,2"', "OverallSys 'rate': High must be a finite number"),
    ("a.xml", '"up"', '"upp"', "HistoSys 'jes'.*did you mean 'a/up'"),
    ("a.xml", '<Data HistoName="data"/>', '<Data HistoName="data"/>' * 2, "2 <Data>"),
    ("b.xml", 'Name="other"', 'Name="form"', "another ShapeSys"),
    ("b.xml", '"Gaussian"', '"Gamma"', "ConstraintType 'Gamma'"),
]


@pytest.mark.parametrize(("file", "old", "new", "message"), REFUSED, ids=[case[3] for case in REFUSED])
def test_refusals(top, file, old, new, message):
    edit(top, file, old, new)
    with pytest.raises(hepfit.HepfitError, match=message):
        hepfit.load(top)


def test_size_limit_and_wrong_files(top):
    with pytest.raises(hepfit.HepfitError, match="load the top file"):
        hepfit.load(top.with_name("a.xml"))
    with pytest.raises(hepfit.HepfitError, match="did you mean 'plain'"):
        hepfit.load(top, measurement="plan")
    with top.with_name("a.xml").open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(hepfit.HepfitError, match="more than 50,000,000 bytes"):
        hepfit.load(top)


def test_mangled_files_load_or_are_refused(top, quiet):
    rng, refused = random.Random(0), 0
    junk = [
        "",
        "0",
        "-1",
        "1e308",
        "1e-320",
        "nan",
        "é",
        "a b",
        "[",
        "mu",
        "lumi",
        "True",
        "x:y",
        "/",
        "@9",
        "relative",
    ]
    for _ in range(150):
        path = top.with_name(rng.choice(["top.xml", "a.xml", "b.xml"]))
        text = path.read_text()
        start, end = rng.choice([match.span(1) for match in re.finditer(r'="([^"]*)"', text)])
        path.write_text(text[:start] + rng.choice(junk) + text[end:])
        try:
            hepfit.load(top, measurement=rng.choice(list(OWN)))
        except hepfit.HepfitError:
            refused += 1
        path.write_text(text)
    assert 50 < refused < 150
