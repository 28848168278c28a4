"""The manual is true: its examples run, its links lead somewhere, and it names all that there is."""

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from matplotlib import pyplot
from ruamel.yaml import YAML

import hepfit
from hepfit.cli import main
from hepfit.config.schema import ConfigKeys, json_schema
from hepfit.config.steps import STEPS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, quiet):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    pyplot.close("all")
    assert names["hepfit"] is hepfit


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_configs(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for text in blocks(page, "yaml"):
        jsonschema.validate(json.loads(json.dumps(YAML(typ="safe").load(text))), json_schema())


def test_the_schema_takes_the_configs_and_marks_a_wrong_key():
    for path in (ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": [{"upper_limit": {"level": 0.9}}]}, json_schema())


def test_the_reference_pages_name_everything():
    api, config = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "config.md"))
    assert [name for name in hepfit.__all__ if not re.search(rf"`{name}\b", api)] == []
    assert [name for name in (*ConfigKeys.model_fields, *STEPS) if f"`{name}`" not in config] == []
