"""What hepfit writes as HS3 reads back with the same names and likelihood, in hepfit and in ROOT."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hepfit
from hepfit import Channel, Formula, HepfitError, HistoSys, NormFactor, NormSys, Sample, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")
EDGES = np.linspace(100, 160, 31)
MASSES = np.append(np.random.default_rng(1).normal(125, 2, 40), 100 + np.random.default_rng(2).exponential(30, 400))
COUNTS = np.histogram(MASSES, EDGES)


def templates():
    def channel(name, data):
        signal = [NormFactor("mu"), NormSys("b-tag", 1.1, 0.8), hepfit.Lumi(uncertainty=0.03)]
        background = [
            HistoSys("jet energy", [55, 30, 1], [47, 33, 9]),
            hepfit.StatError("stat", [3, 2, 0]),
            hepfit.LogNormal("t", 1.3, 0.9),
            Formula("1 + k^2 / 4 + (k > 1)"),
        ]
        samples = [
            Sample("signal", [2, 8, 3], signal),
            Sample("t#bar{t}", [50, 31, 4], background),
            Sample("fakes", [5, 4, 3], [hepfit.ShapeSys(f"fakes {name}", [1, 1, 2])]),
        ]
        return Channel(name, samples, data)

    ws = Workspace([channel("2 jets", [60, 44, 9]), channel("CR", [52, 39, 12])])
    return ws.configure({"k": {"start": 0.3, "constraint": hepfit.Gaussian(0.2, 0.5)}})


def binned(signal, background="exponential"):
    return Workspace(data=COUNTS, signal=signal, background=Shape(background))


def unbinned():
    mass = {"start": 125, "constraint": hepfit.Gaussian(125, 0.5)}
    return Workspace(
        data=hepfit.Events({"m": MASSES}),
        variable="m",
        fit_range=(100, 160),
        signal=Shape("gaussian", mass=mass, sigma=2, events=30),
        background=Shape("bernstein2"),
    )


def mixed():
    samples = [
        Sample("peak", Shape("crystal_ball", mass=125, sigma=2, alpha=1.2, n=3, events=30), [NormFactor("mu")]),
        Sample("z", (np.linspace(3, 1, 30), EDGES), [NormSys("z", 1.2, 0.9)]),
        Sample("flat", Shape("constant")),
        Sample("rest", Shape("power_law")),
    ]
    return Workspace([Channel("main", samples, COUNTS)]).fix(flat_events=20)


PEAK = {"mass": 125, "sigma": 2, "events": 30}
MODELS = {
    "templates": templates,
    "asimov": lambda: templates().asimov({"mu": 2, "b-tag": 0.5}),
    "unbinned": unbinned,
    "mixed": mixed,
    "joined": lambda: templates().combine(unbinned()),
    "cut": lambda: binned(Shape("breit_wigner", mass=125, width=3, events=30)).fit_range(110, 150),
    "two_tails": lambda: binned(Shape("double_crystal_ball", alpha_low=1, n_low=3, alpha_high=2, n_high=5, **PEAK)),
    "landau": lambda: binned(Shape("landau", mass=125, width=1, events=30), "chebyshev2"),
    "johnson": lambda: binned(Shape("johnson", mass=125, width=2, gamma=0.3, delta=1.1, events=30)),
    "voigt": lambda: binned(Shape("voigt", width=1, **PEAK)),
}


def points_of(workspace):
    """The start, and three points near the best fit."""
    fit, rng = hepfit.fit(workspace), np.random.default_rng(1)
    free = {name: each for name, each in workspace.model.parameters.items() if not each.fixed}
    points = [{name: each.start for name, each in free.items()}]
    for _ in range(3):
        steps = {name: 0.3 * rng.normal() * np.nan_to_num(fit[name].error or 0.0) for name in free}
        points.append({name: float(np.clip(fit[name].value + steps[name], *free[name].bounds)) for name in free})
    return points


def rises(workspace, points):
    return np.diff([workspace.likelihood.twice_nll(point) for point in points])


def assert_reads_back(workspace, path):
    assert hepfit.save(workspace, path, format="hs3") == "hs3"
    again, points = hepfit.load(path), points_of(workspace)
    assert again.pois == workspace.pois
    for one, other in zip(workspace.channels, again.channels, strict=True):
        assert (one.name, [s.name for s in one.samples]) == (other.name, [s.name for s in other.samples])
    free, free_again = (
        {name: each for name, each in ws.model.parameters.items() if not each.fixed} for ws in (workspace, again)
    )
    assert {name: (p.start, p.bounds) for name, p in free.items()} == {
        name: (p.start, p.bounds) for name, p in free_again.items()
    }
    assert rises(again, points) == pytest.approx(rises(workspace, points), abs=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_it_reads_back(name, tmp_path):
    assert_reads_back(MODELS[name](), tmp_path / "model.json")


@pytest.mark.validation
@pytest.mark.skipif("HEPFIT_ROOT_PYTHON" not in os.environ, reason="it names the command of a Python that has ROOT")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "voigt"])  # a type that ROOT lacks
def test_root_gets_the_same_likelihood(name, tmp_path):
    workspace, path = MODELS[name](), tmp_path / "model.json"
    hepfit.save(workspace, path, format="hs3")
    document, points = json.loads(path.read_text()), points_of(workspace)
    former = document["misc"]["hepfit"]["names"]
    names = {former.get(v["name"], v["name"]): v["name"] for v in document["parameter_points"][0]["parameters"]}
    renamed = json.dumps([{names[name]: value for name, value in point.items()} for point in points])
    command = [*shlex.split(os.environ["HEPFIT_ROOT_PYTHON"]), Path(__file__).parents[1] / "oracles/read_hs3.py"]
    printed = subprocess.run([*command, path, renamed], capture_output=True, text=True, check=True).stdout
    assert np.diff(json.loads(printed.splitlines()[-1])) == pytest.approx(rises(workspace, points), abs=1e-4)


@pytest.mark.parametrize(
    "file",
    [
        "models/hs3/own/two_categories.root",
        "models/hs3/own/histfactory.root",
        "models/hs3/public/atlas_4top.root",
        "pyhf/atlas_sbottom_A_1300_205_60.json",
        "cards/mass_fit_exercise/datacard_part1.txt",
    ],
)
def test_public_models_read_back(reference, file, tmp_path):
    options = {"mass": 125} if file.endswith(".txt") else {}
    assert_reads_back(hepfit.load(reference / file, **options), tmp_path / "model.json")


@pytest.mark.parametrize(
    ("workspace", "message"),
    [
        (lambda: templates().blind("CR"), "blinded"),
        (lambda: templates().scale_luminosity(2), "without data"),
        (lambda: binned(Shape("gaussian", **PEAK)).free("mass"), "off the axis"),
        (
            lambda: Workspace([Channel("c", [Sample("s", [3, 4], [hepfit.Morph("a", [4, 3], [2, 5])])], [3, 4])]),
            "the Morph 'a'",
        ),
    ],
)
def test_what_it_cannot_hold_is_refused(workspace, message, tmp_path):
    with pytest.raises(HepfitError, match=message):
        hepfit.save(workspace(), tmp_path / "model.json", format="hs3")
    assert not list(tmp_path.iterdir())
