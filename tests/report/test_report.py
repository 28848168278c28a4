"""The report, and tables as LaTeX and CSV."""

import csv
import io
import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import pytest
from cli.test_cli import COUNTS, FAILING_STEP, QUICK, cli, contents, record  # noqa: F401

import hepfit
from hepfit.results import Table

NAMES = """\
title: </title><img src=x onerror=alert(1)>
simulated: true
data: [60, 110]
signal: {"<script>": [10, 0]}
background: {"$_{": [40, 60], "=1+1": [10, 40]}
systematics: {"<b>": {"$_{": 0.1}}
"""
WIDTHS_IN_THE_MAP = """() => {
    const names = [...document.querySelectorAll(".map thead tr:last-child th:last-child span")];
    const letters = document.createRange();
    letters.selectNodeContents(document.querySelector(".map td"));
    return [names.reduce((width, name) => width + name.offsetWidth, 0), letters.getBoundingClientRect().width];
}"""


def report():
    return Path("hepfit-output/report.html").read_text(encoding="utf-8")


def section(name):
    return re.search(f'<section id="{name}">(.*?)</section>', report(), re.DOTALL)[1]


def test_names_stay_text_and_the_page_holds_the_files_figures(cli):  # noqa: F811
    ran = cli("run", "c.yaml", config=NAMES)
    assert ran.status == 0
    assert not re.search("<script|<img src=x", report())
    assert "<td>&lt;script&gt;</td>" in section("yields") and "<td>$_{</td>" in section("yields")
    assert "Simulated data" in report() and "Blinded" not in report()
    assert re.findall('<section id="(.*?)"', report())[:4] == ["results", "problems", "figures", "yields"]
    files = contents()
    assert sorted(files) == sorted(["results.json", *record()["figures"], *record()["documents"]])
    pictures = map(b64decode, re.findall('base64,(.*?)"', report()))
    assert sorted(pictures) == sorted(files[name] for name in record()["figures"])
    assert rb"\$\_\{" in files["workspace.tex"] and b",'=1+1," in files["workspace.csv"]
    assert {"pulls", "impacts", "yields"} <= record()["results"].keys()
    assert "Impacts on" in section("diagnostics") and "Impacts on" not in ran.out


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_the_page_offline_at_any_width(cli):  # noqa: F811
    browsers = pytest.importorskip("playwright.sync_api")
    cli("run", "c.yaml", config=NAMES + "steps: [fit, impacts]")
    address, events = Path("hepfit-output/report.html").resolve().as_uri(), []
    with browsers.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for event in ("console", "pageerror"):
            page.on(event, lambda message: events.append(str(message)))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address)
        page.click("#map summary")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("document.querySelector('.headline').offsetTop") < 400
            assert page.is_visible("nav a[href='#problems']")
            names, letters = page.evaluate(WIDTHS_IN_THE_MAP)
            assert letters == pytest.approx(names, abs=1)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert "<script>" in page.inner_text("#yields")
        assert page.locator("#map tbody tr > *").all_inner_texts() == ["<b>", ".N."]
    assert events == [address]


@pytest.mark.parametrize("config", [NAMES, QUICK + "steps: []"], ids=["all sections", "few"])
def test_the_contents_list_leads_to_every_section(cli, config):  # noqa: F811
    cli("run", "c.yaml", config=config)
    links = re.findall('href="#(.*?)"', re.search("<nav.*</nav>", report(), re.DOTALL)[0])
    assert [link for link in links if not link.startswith("step-")] == re.findall('<section id="(.*?)"', report())
    assert all(report().count(f'id="{link}"') == 1 for link in links)


def test_the_page_has_figures_whatever_the_files_format(cli):  # noqa: F811
    cli("run", "c.yaml", "--blind", config=COUNTS + "steps: []\nfigures: {formats: [pdf]}")
    assert record()["figures"] == ["spectrum.pdf"] and "spectrum.png" not in contents()
    assert report().count("data:image/png") == 1
    assert "Blinded" in report() and "hepfit run c.yaml --blind" in section("reproduce")


def test_failures_head_the_problems_and_the_other_results_stay(cli):  # noqa: F811
    config = "data: [9]\nsignal: [2]\nbackground: [5]\nsidebands: [[0, 1]]\nfigures: {formats: []}\n"
    ran = cli("run", "c.yaml", config=config + f"steps: [fit, {FAILING_STEP}, {{fit: {{fix: {{alpha: 1}}}}}}]")
    assert ran.status == 1 and "exit status 1" in report()
    assert "upper_limit failed" in section("problems") and "fit is not valid" in section("problems")
    assert section("results").count('class="headline"') == 1
    assert [name for name in sorted(contents()) if name.endswith(".csv")] == ["fit_2.csv", "workspace.csv"]


def test_warnings_of_loading_and_suspect_inputs_reach_the_page(cli):  # noqa: F811
    lopsided = {"name": "lopsided", "type": "normsys", "data": {"hi": 1.2, "lo": 1.1}}
    modifiers = [{"name": "r", "type": "normfactor", "data": None}, lopsided]
    model = {
        "channels": [{"name": "c", "samples": [{"name": "s", "data": [10], "modifiers": modifiers}]}],
        "observations": [{"name": "c", "data": [25]}, {"name": "pruned", "data": [1]}],
        "measurements": [{"name": "m", "config": {"poi": "r", "parameters": []}}],
    }
    Path("model.json").write_text(json.dumps(model))
    cli("run", "model.json")
    assert "pruned" in section("problems") and "lopsided" in section("problems")


@pytest.mark.parametrize("name", ["report.html", "fit.tex"])
def test_a_users_file_of_the_same_name_is_kept(cli, name):  # noqa: F811
    Path("hepfit-output").mkdir()
    Path("hepfit-output", name).write_text("mine")
    assert cli("run", "c.yaml", config=QUICK + "steps: [fit]").status == 2
    assert contents() == {name: b"mine"}


@pytest.mark.parametrize("step", [hepfit.fit, hepfit.pulls, hepfit.impacts])
def test_files_have_the_rows_that_the_screen_leaves_out(step):
    systematics = {f"s{i}x": {"background": 0.01} for i in range(50)}
    workspace = hepfit.Workspace(data=[60, 100], signal=[10, 0], background=[50, 100], systematics=systematics)
    table = step(workspace).table()
    assert len(table.text().splitlines()) < 20 and "rows are shown" in table.html()
    for text in (table.csv(), table.latex(), table.full().text(), table.full().html()):
        assert all(name in text for name in systematics)
    assert r"\begin{longtable}" in table.latex()


def test_cells_stay_text_in_latex_and_in_a_spreadsheet():
    table = Table("50% of\nx_1", [["[a]", r"\input{x}~^ & <#>"], ["*μ--", "1 ± 2"]], notes=["$"])
    lines = table.latex().splitlines()
    assert r"{50\% of x\_1}" in lines[0] and r"\$" in lines[-1]
    assert lines[3:5] == [
        r"{[}a] & \textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{} \& \textless{}\#\textgreater{} \\",
        r"{*}$\mu$-{}- & 1 $\pm$ 2 \\",
    ]
    formulas, harmless = ["=A1", " =A1", "+x", "-1+2", "@x", "+0.1 -0.2"], ["-1.5e-03", "-", 'a,"b"', "ttH"]
    read = list(csv.reader(io.StringIO(Table("", [formulas + harmless]).csv())))
    assert read == [[f"'{cell}" for cell in formulas] + harmless]
