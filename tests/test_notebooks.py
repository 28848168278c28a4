"""The notebooks of analyses/, each run in a kernel on simulated data and on the public files."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import hepfit
from hepfit.examples import four_leptons

ANALYSES = Path(__file__).parents[1] / "analyses"


@pytest.fixture(params=["simulated", "public"])
def source(request, monkeypatch, tmp_path):
    folder = request.getfixturevalue("reference") if request.param == "public" else None
    monkeypatch.delenv("HEPFIT_REFERENCE_DATA", raising=False)
    if folder:
        monkeypatch.setenv("HEPFIT_REFERENCE_DATA", str(folder))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.chdir(tmp_path)
    return folder


def outputs_of(notebook):
    NotebookClient(notebook, timeout=300).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def run(name, source, epilogue, figures):
    """Run a notebook and one more cell, and return the `answer` which that cell sets."""
    notebook = nbformat.read(ANALYSES / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(f"{epilogue}\nimport json\nprint(json.dumps(answer))"))
    outputs = outputs_of(notebook)
    said = "".join(output.get("text", "") for output in outputs)
    assert ("Using the public file" if source else "Using simulated data") in said
    assert sum("image/png" in output.get("data", {}) for output in outputs) == figures
    for shown in (output.data for output in outputs if output.output_type == "execute_result"):
        assert "<table" in shown.get("text/html", "") or "application/vnd.jupyter.widget-view+json" in shown
    return json.loads(outputs[-1].text)


def test_the_higgs_search_finds_the_peak(source):
    epilogue = "answer = fit['mu'].value, fit['mu'].error, significance.observed, limit.observed, limit.expected[2]"
    mu, error, sigmas, observed, expected = run("higgs_search", source, epilogue, figures=6)
    assert abs(mu - 1) < 2 * error
    assert 2.5 < sigmas < 5
    assert expected < mu < observed


def test_the_reinterpretation_excludes_the_new_signal(source):
    epilogue = "answer = [exclusion.cls, limit.observed, impacts['signal_theory'].prefit_up]"
    peer = """
import jsonpatch, pyhf
theirs = pyhf.Workspace(jsonpatch.apply_patch(json.loads(file.read_text()), patch))
model = theirs.model()
answer.append(float(pyhf.infer.hypotest(1.0, theirs.data(model), model)))
"""
    cls, limit, impact, *theirs = run("reinterpretation", source, epilogue + ("" if source else peer), figures=3)
    if not source:  # pyhf is slow on the public model
        assert [cls] == pytest.approx(theirs, rel=0.02)
    assert cls < 0.05
    assert limit < 1
    assert impact == pytest.approx(1 / 1.15 - 1, abs=0.003)


MOVES = [("window", (122, 127)), ("luminosity", 4), ("strength", 0.5), ("uncertainty", 30), ("uncertainty", 0)]


def test_each_slider_gives_the_numbers_of_counting(source):
    epilogue = f"""
answer = []
for name, value in {[*MOVES, ("window", (125, 125)), ("window", (120, 130))]}:
    before = bytes(picture.value)
    globals()[name].value = value
    answer.append(dict(
        table=table.value, exact=point.get_ydata()[0], curve=[list(map(float, xy)) for xy in curve.get_xydata()],
        redrawn=bytes(picture.value) != before, picture=picture.layout.visibility,
    ))
"""
    *moved, empty, restored = run("explore_significance", source, epilogue, figures=0)
    if source:
        higgs, zz = (f"{source}/higgs_tutorial/Histograms_fake.root:h_m4l_{name}_fake" for name in ("Higgs125", "ZZ"))
    else:
        _, higgs, zz = four_leptons().values()
    settings = {"luminosity": 1, "strength": 1, "uncertainty": 5}

    def counted(factor, rule):
        ws = hepfit.Workspace(signal=(higgs, settings["strength"]), background=zz, window=settings["window"])
        count = hepfit.counting(ws.scale_luminosity(factor))
        error = count.background * settings["uncertainty"] / 100
        return hepfit.counting(
            signal=count.signal, background=count.background, background_uncertainty=error, expected=rule
        )

    for (name, value), shown in zip(MOVES, moved, strict=True):
        settings[name] = value
        exact = counted(settings["luminosity"], "median")
        assert shown["redrawn"]
        assert shown["table"] == exact._repr_html_()
        assert shown["exact"] == pytest.approx(exact.expected)
        factors, sigmas = zip(*shown["curve"], strict=True)
        assert sigmas == pytest.approx([counted(factor, "asimov").expected for factor in factors])
    assert (empty["picture"], restored["picture"]) == ("hidden", "visible")
    assert "window" in empty["table"]


def test_toys_show_a_progress_bar_in_a_notebook():
    cell = """
import time, hepfit
ws = hepfit.Workspace(data=[9], signal=[4], background=[3], systematics={"b": {"background": 0.2}})
hepfit.fit(ws)
toys, seconds = 20_000, 0
while seconds < 3:  # short runs show no bar
    start = time.monotonic()
    hepfit.significance(ws, method="toys", toys=toys)
    seconds = time.monotonic() - start
    toys = int(toys * min(4 / seconds, 10))
"""
    outputs = outputs_of(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]))
    bars = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert "%|" in bars
    assert "\n" not in bars  # it stays on one line
