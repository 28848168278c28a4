"""Saved workspaces, and JSON as people save it."""

import dataclasses
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

import hist
import numpy as np
import pytest

import hepfit
from hepfit import Channel, Gaussian, HepfitError, Histogram, Sample, Shape, Workspace
from hepfit.cli import main
from hepfit.formats import json_text, saved
from hepfit.formats.saved import schema
from hepfit.formats.saved.kinds import Record
from hepfit.model.histogram import BlindedHistogram
from hepfit.model.modifiers import BinFormula, Choice, Modifier, NamedFactors, Parabola

pytestmark = pytest.mark.usefixtures("quiet")
VERSION_1 = Path(__file__).parents[1] / "data/workspace_version_1.json"


def everything():
    edges = [100, 110, 120, 130, 140, 150, 160]
    spectrum = Channel(
        "spectre à γγ",  # noqa: RUF001
        [
            Sample("peak", Shape("gaussian", mass=125, sigma=3, events=20), [hepfit.NormFactor("mu")]),
            Sample("continuum", Shape("exponential")),
            Sample("tail", Shape("1 + a * x / 100", a={"constraint": Gaussian(0.5, 0.1)}, events=5)),
        ],
        BlindedHistogram([310, 220, math.nan, 115, 80, 61], edges, flow=(3.0, 1.0)),
        window=(121, 129),
        sidebands=[(100, 120), (130, 160)],
        label="m [GeV]",
    )

    def counts(*values):
        return Histogram(values, variances=[1.0, 2.0], labels=["ee", "mm"])

    factory = [
        *(hepfit.Lumi(uncertainty=0.02), hepfit.NormSys("jes", 1.1, 0.8), hepfit.HistoSys("jes", [12, 21], [9, 18])),
        *(hepfit.StatError(), hepfit.ShapeSys("closure"), hepfit.NormFactor("nu")),
    ]
    combine = [
        *(hepfit.LogNormal("theory", 1.2, 0.9), hepfit.Morph("scale", [6, 7], [4, 9], True, 0.5, False)),
        *(hepfit.BinShift("mc"), hepfit.Formula("mu + 0.1 * c^2")),
    ]
    control = Channel(
        "control", [Sample("a", counts(10, 20), factory), Sample("b", counts(5, 8), combine)], counts(17, 25)
    )
    plane = hist.Hist.new.Reg(2, 0, 1).Reg(2, 5, 7).Double().fill([0.2, 0.2, 0.7, 0.7], [5.5, 6.5, 5.5, 6.5])
    checked = Channel("validation", [Sample("a", plane, [hepfit.ShapeFactor("free")])], plane, masked=True)
    ws = Workspace([spectrum, control, checked], poi=["mu", "nu"], parameters={"c": {"bounds": (None, 4)}}).fix(
        {"gamma[1]": 1.01}
    )
    return Workspace.of(ws.model, ws.data, ws.settings, ws.notes, {"detector": ["jes", "scale"]})


def assert_identical(workspace, again):
    assert saved.write(again) == saved.write(workspace)
    assert list(again.parameters.values()) == list(workspace.parameters.values())
    assert again.likelihood.fingerprint == workspace.likelihood.fingerprint


@pytest.mark.parametrize("name", ["w.json", "w.hepfit"])
def test_everything_survives(tmp_path, name):
    workspace = everything()
    assert hepfit.save(workspace, tmp_path / name) == "hepfit"
    again = hepfit.load(tmp_path / name)
    assert_identical(workspace, again)
    assert (again.blinded, again.notes, again.pois) == (True, workspace.notes, ("mu", "nu"))
    assert again.channels[2].edges.grid[1].tolist() == [5, 6, 7]


def test_a_cut_and_scaled_shape_survives(tmp_path):
    data = ([310, 220, 160, 115, 80, 61], [100, 110, 120, 130, 140, 150, 160])
    workspace = Workspace(data=data, background=Shape("bernstein2")).fit_range(110, 160).scale_luminosity(3)
    hepfit.save(workspace, tmp_path / "w.json")
    assert_identical(workspace, hepfit.load(tmp_path / "w.json"))
    assert_identical(workspace.rebin(2), hepfit.load(tmp_path / "w.json").rebin(2))


def test_version_1_still_opens():
    """Never write this file again: it stands for those that users have."""
    workspace = hepfit.load(VERSION_1)
    control = workspace.likelihood.expected({"jes": 1, "theory": -1, "c": 2, "nu": 0.5})["control"]
    assert control == pytest.approx(np.array([12, 21 * 1.01]) * 1.1 * 0.5 + np.array([5, 8]) * 0.9 * 1.4)
    assert workspace.channels[0].blinded.tolist() == [False, False, True, False, False, False]
    assert (workspace.channels[1].data.labels, workspace.channels[2].masked) == (("ee", "mm"), True)
    assert workspace.groups == {"detector": ("jes", "scale")}
    assert workspace.parameters["c"].bounds == (-math.inf, 4)
    assert workspace.likelihood.twice_nll() == pytest.approx(everything().likelihood.twice_nll(), rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "version 2.*upgrade"),
        ('"NormSys"', '"eval"', "damaged.*unknown type 'eval'"),
        ('"name":"jes"', '"name":"jez"', "damaged.*disagree about 'jez'"),
        ('"masked":true', '"masked":"no"', "damaged.*masked"),
        ('"pois":', '"pois', "not valid JSON"),
        ('"version":1', '"version":1,"version":1', "'version' appears twice"),
        ("310.0", "NaN", "holds NaN"),
        ("310.0", "[" * 70 + "]" * 70, "64 levels"),
        ("310.0", "[" * 100_000, "64 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "w.json").write_text(VERSION_1.read_text().replace(old, new, 1))
    with pytest.raises(HepfitError, match=f"w.json.*{message}"):
        hepfit.load(tmp_path / "w.json")


def test_the_schema_has_every_modifier_and_every_field_of_its_classes():
    records = [value for value in vars(schema).values() if isinstance(value, Record)]
    records += [*schema.MODIFIER.by_tag.values(), *schema.CONSTRAINT.by_tag.values()]
    for record in records:
        fields = {field.name for field in dataclasses.fields(record.of) if field.init} - {"origins", *record.ignored}
        assert fields <= record.fields.keys(), record.tag
    public = [getattr(hepfit, name) for name in hepfit.__all__]
    modifiers = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Modifier)}
    made_by_hepfit = {BinFormula, Choice, NamedFactors, Parabola}
    assert modifiers | made_by_hepfit == {*schema.MODIFIER.by_class}


def test_size_is_limited(tmp_path):
    with (tmp_path / "w.json").open("wb") as file:
        file.truncate(json_text.MOST_BYTES + 1)
    with pytest.raises(HepfitError, match="more than 268,435,456 bytes"):
        hepfit.load(tmp_path / "w.json")


def test_mangled_files_raise_only_hepfit_errors():
    def places(parent):
        for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
            yield parent, key
            if isinstance(child, dict | list):
                yield from places(child)

    rng, refused = random.Random(1), 0
    for _ in range(1500):
        document = json.loads(VERSION_1.read_text())
        parent, key = rng.choice(list(places(document)))
        parent[key] = rng.choice([None, "x", -1, [], {}, [[1]], True])
        if rng.random() < 0.3:
            del parent[key]
        try:
            workspace = saved.read(document)
            workspace.likelihood.twice_nll(), repr(workspace)
        except HepfitError:
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(tmp_path, encoding):
    text = json.dumps(json.loads(VERSION_1.read_text()), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "w.json").write_bytes(text.encode(encoding))
    assert_identical(hepfit.load(VERSION_1), hepfit.load(tmp_path / "w.json"))
    (tmp_path / "w.json").write_bytes(text.encode("latin-1", "replace"))
    with pytest.raises(HepfitError, match="save the file as UTF-8"):
        hepfit.load(tmp_path / "w.json")


def test_a_failure_leaves_the_old_file(tmp_path):
    @dataclass(frozen=True, eq=False)
    class Own(hepfit.NormFactor):
        pass

    (path := tmp_path / "w.json").write_text("old")
    with pytest.raises(HepfitError, match="Own cannot be saved"):
        hepfit.save(Workspace([Channel("c", [Sample("s", [1], [Own("k")])], [1])]), path)
    (tmp_path / "folder.json").mkdir()
    for name, message in (("folder.json", "cannot write"), ("no/w.json", "cannot write"), ("w.yaml", "ends in")):
        with pytest.raises(HepfitError, match=message):
            hepfit.save(hepfit.load(VERSION_1), tmp_path / name)
    assert (sorted(file.name for file in tmp_path.iterdir()), path.read_text()) == (["folder.json", "w.json"], "old")


def test_convert(tmp_path, monkeypatch, capsys):
    def convert(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["convert", *arguments])
        return stop.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("data: [9, 20]\nsignal: [3, 0]\nbackground: [5, 18]\nwindow: [0, 1]\n")
    status, said = convert("c.yaml", "open.json")
    assert (status, "as pyhf JSON" in said, "leaves out the window" in said) == (0, True, True)
    assert json.loads(Path("open.json").read_text())["version"] == "1.0.0"
    status, said = convert("c.yaml", "blind.json", "--blind")
    assert (status, "cannot hold blinded data" in said, hepfit.load("blind.json").blinded) == (0, True, True)
    assert convert("blind.json", "no.json", "--format", "pyhf")[0] == convert("open.json", "open.json")[0] == 2
    assert convert("c.yaml", "all.json", "--format", "hepfit")[0] == 0
    assert_identical(hepfit.load("c.yaml"), hepfit.load("all.json"))
