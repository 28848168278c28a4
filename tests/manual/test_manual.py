"""The manual is true: its examples run and give what it shows, and its links lead somewhere."""

import doctest
import io
import json
import re
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from matplotlib import pyplot
from ruamel.yaml import YAML

import hepfit
from hepfit.config.schema import json_schema
from manual.examples import PAGES, examples_of, outcomes_of
from manual.inputs import ROOT
from manual.references import generated_pages

NUMBER = r"-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?"
TOY_COUNT = r"[\d,]+ toys"
MOST_CHANGE_OF_PICTURE = 0.06
"""In its mean pixel. Other versions of matplotlib move all text a little."""


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix()


def assert_says_the_same(printed, shown):
    """On another processor, a search with toys may take another path."""
    printed, shown = (re.sub(TOY_COUNT, "toys", text) for text in (printed, shown))
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split(), printed
    ours, theirs = ([float(x.replace(",", "")) for x in re.findall(NUMBER, text)] for text in (printed, shown))
    assert ours == pytest.approx(theirs, rel=0.05, abs=0.02), printed


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)], ids=name_of)
def test_examples_give_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, printed, png in outcomes_of(page):
        if example["output"] is not None and example["kind"] in ("python", "sh"):
            assert_says_the_same(printed, example["output"])
        if png:
            drawn, shown = pyplot.imread(io.BytesIO(png)), pyplot.imread(page.parent / example["picture"])
            assert drawn.shape == pytest.approx(shown.shape, rel=0.1)
            if drawn.shape == shown.shape:
                assert np.abs(drawn - shown).mean() < MOST_CHANGE_OF_PICTURE, example["picture"]


@pytest.mark.parametrize("name", hepfit.__all__)
def test_examples_of_docstrings(name, tmp_path, monkeypatch, quiet):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(getattr(hepfit, name), name, globs={"hepfit": hepfit}):
        runner.run(test)
    pyplot.close("all")
    assert runner.failures == 0


def test_the_generated_pages_are_up_to_date():
    stale = [path.name for path, text in generated_pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make manual`"


def test_examples_need_no_import_but_that_of_hepfit():
    subprocess.run([sys.executable, "-c", "import hepfit; hepfit.examples.four_leptons"], check=True)


def test_only_examples_that_install_or_need_a_cluster_are_not_run():
    for page in PAGES:
        for example in examples_of(page):
            kind, code = example["kind"], example["code"]
            if kind == "python batch-system":
                compile(code, page.name, "exec")
                assert "cluster" in code
            elif kind == "sh batch-system":
                assert "--scheduler" in code
            elif kind == "sh setup":
                assert all(line.split()[0] in ("make", "pip", "jupyter") for line in code.splitlines())
            else:
                assert kind in ("python", "pycon", "sh", "yaml", "text", "{toctree}")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_configs(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for example in examples_of(page):
        if example["kind"] == "yaml":
            config = YAML(typ="safe", pure=True).load(example["code"])
            jsonschema.validate(json.loads(json.dumps(config)), json_schema())


def test_the_schema_takes_the_configs_and_marks_a_wrong_key():
    for path in (ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe", pure=True).load(path), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": [{"upper_limit": {"level": 0.9}}]}, json_schema())
