"""Spectra in ROOT files and submissions to HEPData, read back by uproot, pyhf and HEPData's validator."""

import csv
import io
import json
import subprocess
import sys
import tarfile
import warnings

import numpy as np
import pyhf
import pytest
import uproot
import yaml

import hepfit
from hepfit import Channel, HepfitError, HepfitWarning, Histogram, NormFactor, NormSys, Sample, ShapeSys, StatError
from hepfit.studies.yield_tables import EXCESS

EDGES = np.array([100.0, 110.123456, 130, 160])
HIDDEN = 7717


def search(names=("signal region", "control", "validation")):
    def channel(name, signal, top, data):
        modifiers = [NormSys("scale", 1.1, 0.9), NormFactor("k"), StatError(f"stat_{name}", np.sqrt(top) / 2)]
        samples = [
            Sample("top", (top, EDGES), modifiers),
            Sample("W/Z", ([9, 6, 3], EDGES), [NormSys("theory", 1.3, 0.8), ShapeSys(f"own_{name}", [2, 1, 1])]),
        ]
        if signal:
            samples.append(Sample("yes", (signal, EDGES), [NormFactor("mu")]))
        return Channel(name, samples, data=(data, EDGES), label="m [GeV]")

    channels = [
        channel(names[0], [2, 20, 3], [50, 40, 20], [66, 71, 25]),
        channel(names[1], None, [200, 150, 90], [221, 160, 101]),
        channel(names[2], None, [7500, 50, 30], [HIDDEN, 55, 36]),
    ]
    return hepfit.Workspace(channels, poi="mu").mask(names[2])


def dense_covariance(ws, values, covariance):
    """J V J' of the total, from differences by every parameter."""
    slopes = []
    for name, value in values.items():
        up, down = (ws.likelihood.expected(values | {name: value + step}) for step in (1e-5, -1e-5))
        slopes.append(np.concatenate([up[channel] - down[channel] for channel in up]) / 2e-5)
    return np.transpose(slopes) @ covariance @ slopes


# Yields and their covariance


def test_yields_are_samples_by_regions():
    found = hepfit.yields(search())
    header, *rows = csv.reader(io.StringIO(found.only("postfit").table().csv()))
    by_sample = {row[0]: row[1:] for row in rows}

    assert header[1::2] == ["signal region", "control", "validation (not fitted)"]
    assert list(by_sample) == ["top", "W/Z", "yes", "total background", "total", "data", EXCESS]
    top = found.postfit["control"]["top"]
    assert [float(field) for field in by_sample["top"][2:4]] == [top.value, top.error]
    assert by_sample["yes"][2:] == [""] * 4
    assert by_sample["data"][::2] == ["162", "482", str(HIDDEN + 91)]
    assert [row[0] for row in found.table().rows if row[0]] == ["pre-fit", "post-fit", "observed"]


def test_many_regions_are_cut_into_parts_that_fit_the_screen():
    channels = {f"region_{i}_x": {"data": [100 + i], "signal": [5], "background": [100]} for i in range(30)}
    text = str(hepfit.yields(hepfit.Workspace(channels)))
    assert max(len(line) for line in text.splitlines()) <= 120
    assert all(text.count(name) == 1 for name in channels)


def test_the_covariance_is_that_of_dense_propagation():
    ws = search()
    fit = hepfit.fit(ws)
    found = hepfit.yields(fit)

    expected = dense_covariance(ws, fit.values, np.asarray(fit.covariance))
    assert found.covariance().matrix == pytest.approx(expected, rel=1e-4)
    assert found.covariance("postfit", "control").matrix == pytest.approx(expected[3:6, 3:6], rel=1e-4)
    background = found.covariance("postfit", "signal region", of="background")
    assert background.matrix.sum() == pytest.approx(found.postfit["signal region"].background.error ** 2)
    assert background.to_hist().axes[1].edges == pytest.approx(EDGES)


def test_the_prefit_covariance_in_closed_form():
    nominal, errors = np.array([50.0, 20]), np.array([3.0, 2])
    sample = Sample("b", nominal, [NormSys("scale", np.exp(0.1), np.exp(-0.1)), StatError("stat", errors)])
    found = hepfit.yields(hepfit.Workspace([Channel("c", [sample])]))

    assert found.covariance("prefit").matrix == pytest.approx(
        0.01 * np.outer(nominal, nominal) + np.diag(errors**2), rel=1e-4
    )
    with pytest.raises(HepfitError, match="no data; ask for 'prefit'"):
        found.covariance()
    with pytest.raises(HepfitError, match="did you mean 'prefit'"):
        found.only("pre-fit")


# ROOT files


def test_the_root_file_holds_spectra_and_covariances(tmp_path):
    found = hepfit.yields(search(names=("a/b", "a_b", "total_covariance")))
    hepfit.save_spectra(tmp_path / "spectra.root", found)

    with uproot.open(tmp_path / "spectra.root") as file:
        assert file["prefit/a_b/samples/W_Z"].values() == pytest.approx([9, 6, 3])
        assert file["postfit/a_b_/data"].values() == pytest.approx([221, 160, 101])
        assert file["postfit/a_b_/data"].errors() == pytest.approx(np.sqrt([221, 160, 101]))
        total, covariance = file["postfit/a_b/total"], file["postfit/a_b/total_covariance"]
        assert total.values() == pytest.approx(found.postfit["a/b"].total.values)
        assert total.errors() ** 2 == pytest.approx(covariance.values().diagonal())
        assert (total.axis().edges().tolist(), total.axis().member("fTitle")) == (EDGES.tolist(), "m [GeV]")
        whole = file["postfit/total_covariance"]
        assert whole.values() == pytest.approx(found.covariance().matrix)
        assert whole.axis(0).labels()[3] == "a_b, bin 0"
    assert [path.name for path in tmp_path.iterdir()] == ["spectra.root"]


def test_a_blinded_bin_reaches_no_spectrum(tmp_path, quiet):
    def contents(hidden):
        ws = hepfit.Workspace(data=[52, hidden, 47], signal=[0, 30, 0], background=[50] * 3, window=(1, 2), blind=True)
        hepfit.save_spectra(tmp_path / "spectra.root", hepfit.yields(ws))
        with uproot.open(tmp_path / "spectra.root") as file:
            return {key: (each.all_members, each.values()) for key, each in file.items(filter_classname="TH*")}

    one, other = contents(60), contents(HIDDEN)
    np.testing.assert_equal(one["postfit/main/data;1"][1], [52, np.nan, 47])
    for key, (members, values) in one.items():
        np.testing.assert_equal(other[key][1], values)
        for name in ("fEntries", "fTsumw", "fTsumw2", "fTsumwx"):
            np.testing.assert_equal(other[key][0][name], members[name])


def other_kinds():
    import hist

    rng = np.random.default_rng(0)
    grid = hist.Hist.new.Reg(2, 0, 2).Reg(3, 0, 3).Double().fill(2 * rng.random(300), 3 * rng.random(300))
    labelled = hist.Hist.new.StrCat(["0-10", "10-50", "no"]).Double().fill(["0-10"] * 9 + ["10-50"] * 20 + ["no"] * 5)
    events = 100 + rng.exponential(20, 400)
    shape = {"variable": "m", "fit_range": (100, 160), "background": hepfit.Shape("exponential")}
    return {
        "two axes": hepfit.Workspace(data=grid, signal=grid * 0.1, background=grid * 0.9),
        "labels": hepfit.Workspace(data=labelled, signal=labelled * 0.1, background=labelled * 0.9),
        "unbinned": hepfit.Workspace(data=hepfit.Events({"m": events}), **shape),
        "rounded": hepfit.Workspace(data=hepfit.Events({"m": np.round(events)}), **shape),
        "masked bin": hepfit.Workspace(
            data=np.ma.array([5, HIDDEN, 7], mask=[0, 1, 0]), signal=[1, 1, 1], background=[4, 4, 5]
        ),
        "weighted": hepfit.Workspace(
            data=Histogram([40.0, 24], variances=[80.0, 48]), signal=[5, 1], background=[30, 25]
        ),
    }


@pytest.mark.parametrize("kind", ["two axes", "labels", "unbinned", "rounded", "masked bin", "weighted"])
def test_other_kinds_of_channel(kind, tmp_path, quiet):
    ws = other_kinds()[kind]
    found = hepfit.yields(ws)
    hepfit.save_spectra(tmp_path / "spectra.root", found)
    hepfit.save_hepdata(tmp_path / "hepdata", ws, {"yields": found})

    with uproot.open(tmp_path / "spectra.root") as file:
        variances = file["postfit/main/total_covariance"].values().diagonal()
        assert variances == pytest.approx(file["postfit/main/total"].variances().ravel(), rel=0.01)
        if kind == "weighted":
            assert file["postfit/main/data"].variances() == pytest.approx([80, 48])
    assert not any(f" {HIDDEN}" in path.read_text() for path in (tmp_path / "hepdata").glob("*.[yj]*"))


# HEPData


def read(folder, name):
    table = yaml.safe_load((folder / f"{name}.yaml").read_text())
    return table["independent_variables"], table["dependent_variables"]


def values_of(variable):
    return [entry["value"] for entry in variable["values"]]


@pytest.fixture(scope="module")
def submission(tmp_path_factory):
    ws = search()
    signals = {mass: {"signal region": ([2, size, 3], EDGES)} for mass, size in ((120, 20), (125, 10))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HepfitWarning)
        results = {
            "fit": hepfit.fit(ws),
            "yields": hepfit.yields(ws),
            "upper_limit": hepfit.upper_limit(ws, method="asymptotic"),
            "mass_scan": hepfit.mass_scan(ws, signals, method="asymptotic", global_toys=0),
            "impacts": hepfit.impacts(ws),
            "correlations": hepfit.correlations(ws),
            "scan": hepfit.scan(ws, ["mu", "k"], points=4),
            "check": hepfit.check(ws),
        }
    folder = tmp_path_factory.mktemp("paper") / "hepdata"
    names = hepfit.save_hepdata(folder, ws, results, comment="no")
    assert names == sorted(path.name for path in folder.iterdir())
    return folder, ws, results


def test_the_validator_accepts_the_archive(submission):
    folder, _, _ = submission
    code = "from hepdata_validator.cli import validate; validate()"
    run = subprocess.run(
        [sys.executable, "-c", code, "-a", folder / "submission.tar.gz"], capture_output=True, text=True
    )

    assert run.returncode == 0 and "is valid" in run.stdout, run.stdout + run.stderr
    heading = next(yaml.safe_load_all((folder / "submission.yaml").read_text()))
    assert heading["comment"] == "no"
    assert heading["additional_resources"][-1]["type"] == "HistFactory"


def test_the_tables_hold_the_results(submission):
    folder, _, results = submission
    (axis,), (data, *predictions) = read(folder, "yields_postfit_signal_region")
    assert [entry["low"] for entry in axis["values"]] == EDGES[:-1].tolist()
    assert values_of(data) == [66, 71, 25]
    assert [each["qualifiers"][0]["value"] for each in predictions] == [
        "top",
        "W/Z",
        "yes",
        "total background",
        "total",
    ]
    errors = [entry["errors"][0]["symerror"] for entry in predictions[-1]["values"]]
    assert errors == pytest.approx(results["yields"].postfit["signal region"].total.errors)

    _, (covariance,) = read(folder, "yields_postfit_total_covariance")
    assert values_of(covariance) == pytest.approx(results["yields"].covariance().matrix.ravel())

    (masses,), (observed, expected) = read(folder, "mass_scan_limits")
    assert (values_of(masses), values_of(observed)) == ([120, 125], pytest.approx(results["mass_scan"].limits))
    entry = expected["values"][1]
    inner, outer = (error["asymerror"] for error in entry["errors"])
    bands = entry["value"] + np.array([outer["minus"], inner["minus"], 0, inner["plus"], outer["plus"]])
    assert bands == pytest.approx(results["mass_scan"].expected_limits[1])

    (names,), (fitted,) = read(folder, "fit")
    interval, entry = results["fit"].interval("mu"), fitted["values"][values_of(names).index("mu")]
    assert entry["value"] + entry["errors"][0]["asymerror"]["minus"] == pytest.approx(interval.lower)

    (mus, ks), (rises,) = read(folder, "scan")
    scan = results["scan"]
    assert [values_of(each)[1] for each in (mus, ks, rises)] == pytest.approx(
        [scan.values[0][0], scan.values[1][1], scan.twice_delta_nll[0, 1]]
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyhf_fits_the_likelihood_which_has_no_masked_channel(submission):
    folder, _, results = submission
    with tarfile.open(folder / "submission.tar.gz") as archive:
        text = archive.extractfile("likelihood.json").read().decode()
    assert str(HIDDEN) not in text and "validation" not in text

    workspace = pyhf.Workspace(json.loads(text))
    model = workspace.model()
    best = pyhf.infer.mle.fit(workspace.data(model), model)
    assert best[model.config.poi_index] == pytest.approx(results["fit"]["mu"].value, abs=5e-3)


def test_a_submission_replaces_only_its_predecessor(submission, tmp_path, monkeypatch):
    _, ws, results = submission
    monkeypatch.chdir(tmp_path)
    folder, fit = tmp_path / "hepdata", results["fit"]

    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    hepfit.save_hepdata(folder, ws, {"old": fit})
    hepfit.save_hepdata(folder, ws, {"../Fit": fit, "___fit": fit, "submission": fit})
    before = contents()
    assert len(before) == 6 and "old.yaml" not in before
    with pytest.raises(HepfitError, match="blinded"):
        hepfit.save_hepdata(folder, ws.blind("signal region"), {"fit": fit})
    with pytest.raises(HepfitError, match="result 'fit': 3 is no result"):
        hepfit.save_hepdata(folder, ws, {"fit": 3})
    with pytest.raises(HepfitError, match="needs a table of numbers"):
        hepfit.save_hepdata(folder, ws, {})
    with pytest.raises(HepfitWarning, match="has no likelihood"):  # warnings are errors here, so it fails half-way
        hepfit.save_hepdata(folder, hepfit.Workspace(signal=[1], background=[1]), {"fit": fit})
    assert contents() == before
    assert list(tmp_path.iterdir()) == [folder]

    (folder / "notes.txt").write_text("mine")
    with pytest.raises(HepfitError, match=r"holds 'notes\.txt'"):
        hepfit.save_hepdata(folder, ws, {"fit": fit})
