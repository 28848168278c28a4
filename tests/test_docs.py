"""The manual is true: its examples run, its links lead somewhere, and it names all that there is."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import uproot
from matplotlib import pyplot
from ruamel.yaml import YAML

import hepfit
from hepfit.cli import main
from hepfit.config.schema import ConfigKeys, json_schema
from hepfit.config.steps import STEPS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "analyses/README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = r"\d[\d,]*\.?\d*(?:e-?\d+)?"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def test_the_readme_shows_what_the_demo_gives_and_its_example_runs(tmp_path, monkeypatch, capsys, quiet):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["demo"])
    printed, (shown,) = capsys.readouterr().out.partition("\n\nWrote")[0], blocks(PAGES[0], "text")
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split()
    ours, theirs = (
        np.array([float(x.replace(",", "")) for x in re.findall(NUMBER, text)]) for text in (printed, shown)
    )
    assert ours[theirs < 1000] == pytest.approx(theirs[theirs < 1000], rel=0.05, abs=0.02)  # all but the toys' count
    names = {}
    exec(*blocks(PAGES[0], "python"), names)
    pyplot.close("all")
    assert names["ws"].poi == "mu"


def write_diphoton():
    edges = np.linspace(100, 160, 31)
    mean = -12_000 * np.diff(np.exp(-(edges - 100) / 30))
    with uproot.recreate("diphoton.root") as file:
        file["data"], file["continuum"] = (np.random.default_rng(1).poisson(mean) * 1.0, edges), (mean, edges)


def write_datacard():
    Path("card.txt").write_text(
        "imax 2\njmax 1\nkmax 1\nbin search control_1\nobservation 25 98\n"
        "bin search search control_1\nprocess higgs zz zz\nprocess 0 1 1\nrate 6 20 100\n"
        "scale lnN - 1.1 1.1\ntheory group = scale\n"
    )


def write_histfactory():
    Path("config").mkdir()
    with uproot.recreate("config/example.root") as file:
        for name, counts in {"data": [25.0, 12.0], "signal": [6.0, 1.0], "background": [20.0, 10.0]}.items():
            file[name] = np.array(counts), np.arange(3.0)
    Path("config/channel.xml").write_text(
        '<Channel Name="search" InputFile="config/example.root"><Data HistoName="data"/>'
        '<Sample Name="signal" HistoName="signal"><NormFactor Name="mu" Val="1" Low="0" High="5"/></Sample>'
        '<Sample Name="background" HistoName="background"/></Channel>'
    )
    Path("config/example.xml").write_text(
        '<Combination OutputFilePrefix="results"><Input>config/channel.xml</Input>'
        '<Measurement Name="GaussExample" Lumi="1" LumiRelErr="0.1"><POI>mu</POI></Measurement></Combination>'
    )


def write_patches():
    def adding(events):
        signal = {"name": "signal", "data": [events], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
        return [{"op": "add", "path": "/channels/0/samples/0", "value": signal}]

    background = {
        "channels": [{"name": "search", "samples": [{"name": "top", "data": [50], "modifiers": []}]}],
        "observations": [{"name": "search", "data": [52]}],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    digest = hashlib.sha256(json.dumps(background, sort_keys=True).encode()).hexdigest()
    patches = [
        {"metadata": {"name": f"sbottom_{heavy}_{light}_60", "values": [heavy, light, 60]}, "patch": adding(events)}
        for heavy, light, events in [(1000, 500, 40), (1000, 950, 30), (1400, 500, 10), (1400, 950, 5)]
    ]
    metadata = {"digests": {"sha256": digest}, "labels": ["sbottom", "neutralino2", "neutralino1"]}
    patchset = {"metadata": metadata, "patches": patches, "version": "1.0.0"}
    for name, content in {"BkgOnly": background, "signal": adding(10), "patchset": patchset}.items():
        Path(f"{name}.json").write_text(json.dumps(content))


def write_rooworkspace():
    shutil.copy(ROOT / "tests/data/roofit_plain.root", "workspace.root")


INPUTS = {
    "background-functions": write_diphoton,
    "datacards": write_datacard,
    "formats": write_patches,
    "histfactory-xml": write_histfactory,
    "roofit": write_rooworkspace,
}
"""What lays out the files that a page's examples read."""


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, quiet):
    monkeypatch.chdir(tmp_path)
    if page.stem in INPUTS:
        INPUTS[page.stem]()
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    pyplot.close("all")
    assert names["hepfit"] is hepfit


def test_only_the_batch_systems_examples_are_not_run():
    fences = {
        (page.stem, fence) for page in PAGES for fence in re.findall(r"^ *```(.+)", page.read_text("utf-8"), re.M)
    }
    assert {(page, fence) for page, fence in fences if fence not in ("python", "yaml", "sh", "text")} == {
        ("long-runs", "python batch-system")
    }
    for code in blocks(ROOT / "docs/long-runs.md", "python batch-system"):
        compile(code, "long-runs.md", "exec")
        assert "cluster" in code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_configs(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for text in blocks(page, "yaml"):
        jsonschema.validate(json.loads(json.dumps(YAML(typ="safe", pure=True).load(text))), json_schema())


def test_the_schema_takes_the_configs_and_marks_a_wrong_key():
    for path in (ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe", pure=True).load(path), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": [{"upper_limit": {"level": 0.9}}]}, json_schema())


def test_the_reference_pages_name_everything():
    api, config = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "config.md"))
    assert [name for name in hepfit.__all__ if not re.search(rf"`{name}\b", api)] == []
    assert [name for name in (*ConfigKeys.model_fields, *STEPS) if f"`{name}`" not in config] == []
    options = {option.name for step in STEPS.values() for option in step.options}
    assert [name for name in sorted(options) if f"`{name}`" not in config] == []
