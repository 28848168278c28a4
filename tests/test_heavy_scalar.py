"""configs/heavy_scalar.yaml on small ntuples: blinded, unblinded, and against cabinetry."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pyhf
import pytest
import uproot
from cli.test_cli import cli, contents, record  # noqa: F401
from ruamel.yaml import YAML

import hepfit

pytestmark = [pytest.mark.usefixtures("quiet"), pytest.mark.filterwarnings("ignore:jsonschema.RefResolver")]
SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "analyses" / "heavy_scalar_search.py"))
BLINDED = SCRIPT["CONFIG"].read_text() + "cache: false\n"
UNBLINDED = re.sub(r"(?m)^blind:.*\n", "", BLINDED)
FITTED = ["SR_2b", "SR_3b", "CR_top", "CR_W", "CR_Z"]


@pytest.fixture(scope="module")
def ntuples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ntuples")
    SCRIPT["simulate"](folder, 10_000)
    return folder


def test_the_config_has_under_60_lines():
    assert len(SCRIPT["CONFIG"].read_text().splitlines()) < 60


def test_the_blinded_run_has_expected_limits_and_publishes_nothing(cli, ntuples):  # noqa: F811
    ran = cli("run", "c.yaml", "--data-dir", ntuples, config=BLINDED.replace("formats: [pdf]", "formats: []"))
    assert ran.status == 0 and len(ran.out.splitlines()) <= 40
    assert not any(name.startswith("hepdata") for name in contents())
    scan = record()["results"]["mass_scan"]
    assert scan["limits"] is None and np.shape(scan["expected_limits"]) == (5, 5)
    with uproot.open("hepfit-output/yields.root") as file:
        assert "postfit/SR_3b/data" not in file and "postfit/CR_top/data" in file


def test_the_unblinded_run_ends_in_limits_and_a_hepdata_submission(cli, ntuples):  # noqa: F811
    config = UNBLINDED.replace("asymptotic}", "asymptotic, global_toys: 0}")
    config = config.replace("  - fit: {asimov: postfit}", "  - significance: {asimov: postfit, method: asymptotic}")
    ran = cli("run", "c.yaml", "--data-dir", ntuples, config=config)
    assert ran.status == 0 and len(ran.out.splitlines()) <= 40 and "Warning" not in ran.out
    files, results = contents(), record()["results"]
    assert sorted(files) == sorted(["results.json", *record()["figures"], *record()["documents"]])
    assert {
        "mass_scan_limit.pdf",
        "significance_asimov.csv",
        "channels/2_SR_3b/fit.pdf",
        "hepdata/submission.tar.gz",
    } <= files.keys()
    assert rb"$t\bar{t}$ &" in files["yields.tex"] and b"$H$, 500 GeV &" in files["yields.tex"]
    assert not any("asimov" in name for name in files if name.startswith("hepdata"))

    scan = results["mass_scan"]
    assert scan["masses"][np.argmax(scan["significances"])] == 500  # where the data have their signal
    table = YAML(typ="safe").load(files["hepdata/mass_scan_limits.yaml"])
    assert [entry["value"] for entry in table["dependent_variables"][0]["values"]] == pytest.approx(scan["limits"])

    published = pyhf.Workspace(json.loads(files["hepdata/likelihood.json"]))
    assert sorted(published.channels) == sorted(FITTED)
    again = hepfit.upper_limit(hepfit.load("hepfit-output/hepdata/likelihood.json"), method="asymptotic")
    assert again.observed == pytest.approx(scan["limits"][2], rel=1e-3)


SHARED_WITH_CABINETRY = """\
systematics:
  lumi: 0.017
  k_{sample}: {samples: [ttbar, "*_jets"], effect: free}
  xsec_{sample}: {samples: [diboson, ttV, single_top], effect: 0.1}
  btag_B{0..5}: {weight: "w_mc * w_{name}_{side}"}
  JES_{1..5}: {tree: "{name}_{side}"}
  shower: {samples: ttbar, hi: {files: ttbar-herwig.root}, lo: {files: ttbar_1.root}}
cache: false
"""


def cabinetry_config(ntuples, folder):
    """The same analysis, as far as cabinetry goes: it has no sets or folding, and smooths and mirrors otherwise."""
    ours = YAML(typ="safe").load(UNBLINDED)

    def scale(name, files):
        """cabinetry does not read the sums of weights."""
        generated = sum(uproot.open(ntuples / file)["Runs"]["genEventSumw"].array(library="np").sum() for file in files)
        return float((ours["background"] | ours["signal"])[name]["cross_section"] * ours["luminosity"] / generated)

    files = {name: [f"{name}.root"] for name in ours["background"]}
    files |= {"ttbar": ["ttbar_1.root", "ttbar_2.root"], "H": ["H_500.root"]}
    scales = {name: scale(name, files[name]) for name in files}
    samples = [{"Name": "data", "Tree": "nominal", "SamplePath": "data.root", "Data": True}]
    for name in files:
        weight = f"w_mc * w_btag * {scales[name]!r}"
        samples.append({"Name": name, "Tree": "nominal", "SamplePath": files[name], "Weight": weight})
    samples[-1]["DisableStaterror"] = True

    def rate(name, size, **samples):
        return {
            "Name": name,
            "Type": "Normalization",
            "Up": {"Normalization": size},
            "Down": {"Normalization": -size},
            **samples,
        }

    def shape(name, up, down, **keys):
        return {"Name": name, "Type": "NormPlusShape", "Up": up, "Down": down, **keys}

    systematics = [rate("lumi", 0.017)]
    systematics += [rate(f"xsec_{name}", 0.1, Samples=name) for name in ("diboson", "ttV", "single_top")]
    for number in range(1, 6):
        systematics.append(shape(f"JES_{number}", *({"Tree": f"JES_{number}_{side}"} for side in ("up", "down"))))
    for tag in (f"btag_B{number}" for number in range(6)):
        for name in files:
            sides = ({"Weight": f"w_mc * w_{tag}_{side} * {scales[name]!r}"} for side in ("up", "down"))
            systematics.append(shape(f"{tag}_{name}", *sides, Samples=name, ModifierName=tag))
    generators = [
        {"SamplePath": file, "Weight": f"w_mc * w_btag * {scale('ttbar', [file])!r}"}
        for file in ("ttbar-herwig.root", "ttbar_1.root")
    ]
    systematics.append(shape("shower", *generators, Samples="ttbar"))

    regions = []
    for name in FITTED:
        cut = " & ".join(f"({part})" for part in ours["channels"][name]["cut"].split("&&"))
        regions.append({"Name": name, "Variable": "m_bb", "Filter": cut, "Binning": ours["edges"]})
    factors = {"mu": "H"} | {f"k_{name}": name for name in ("ttbar", "W_jets", "Z_jets")}
    return {
        "General": {
            "Measurement": "m",
            "POI": "mu",
            "HistogramFolder": str(folder),
            "InputPath": f"{ntuples}/{{SamplePath}}",
        },
        "Regions": regions,
        "Samples": samples,
        "Systematics": systematics,
        "NormFactors": [
            {"Name": name, "Samples": sample, "Nominal": 1, "Bounds": [0, 10]} for name, sample in factors.items()
        ],
    }


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore")
def test_cabinetry_makes_the_same_templates_and_fit(ntuples, tmp_path):
    cabinetry = pytest.importorskip("cabinetry")
    config = cabinetry_config(ntuples, tmp_path)
    cabinetry.templates.build(config)
    model, data = cabinetry.model_utils.model_and_data(cabinetry.workspace.build(config))
    samples_and_channels = UNBLINDED.partition("systematics:")[0].replace("flow: fold\n", "")
    (tmp_path / "c.yaml").write_text(samples_and_channels + SHARED_WITH_CABINETRY)
    ws = hepfit.load(tmp_path / "c.yaml", data_dir=ntuples).prune(channels=["VR"])

    names = [name for name in model.config.par_names if not name.startswith("staterror")]
    assert set(names) == {name for name in ws.parameters if not name.startswith("gamma")}
    for name in names:
        for value in (-1.0, 0.4, 1.0, 1.8):
            point = model.config.suggested_init()
            point[model.config.par_names.index(name)] = value
            theirs = model.main_model.expected_data(point, return_by_sample=True)
            ours = ws.likelihood.expected_by_sample({name: value})
            for sample, values in zip(model.config.samples, theirs, strict=True):
                mine = np.concatenate([ours[channel][sample] for channel in model.config.channels])
                assert mine == pytest.approx(values, rel=1e-9, abs=1e-9), (name, value, sample)

    theirs, fit = cabinetry.fit.fit(model, data, strategy=2, tolerance=1e-3), hepfit.fit(ws)
    for name in names:
        index = theirs.labels.index(name)
        assert fit[name].value == pytest.approx(theirs.bestfit[index], abs=0.01 * fit[name].error), name
        assert fit[name].error == pytest.approx(theirs.uncertainty[index], rel=0.01), name
