"""The command line, on real files."""

import hashlib
import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import hepfit
from hepfit.cli import main
from hepfit.config.steps import STEPS

PROJECT = Path(__file__).parents[2]
COUNTS = "data: [60, 110]\nsignal: [10, 0]\nbackground: [50, 100]\nwindow: [0, 1]\nsidebands: [[1, 2]]\n"
QUICK = COUNTS + "figures: {formats: []}\n"
FAILING_STEP = "{upper_limit: {fix: {mu: 1}}}"


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, config=None):
        if config:
            Path("c.yaml").write_text(config)
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return Ran(stop.value.code, out, re.sub("hepfit: compiling.*\n", "", err))

    return cli


def record(folder="hepfit-output"):
    return json.loads(Path(folder, "results.json").read_text())


def contents(folder="hepfit-output"):
    """Every file's bytes by its path, and False for a folder that is empty."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() or not any(path.iterdir())]
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in paths}


def offsets(interval):
    return [interval["value"], interval["lower"] - interval["value"], interval["upper"] - interval["value"]]


def test_help_loads_no_heavy_library():
    ran = subprocess.run([sys.executable, "-Ximporttime", "-m", "hepfit", "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == 0
    assert "upper-limit" in ran.stdout
    assert "hepfit.files" in loaded
    assert not loaded & {"numba", "matplotlib", "uproot", "pydantic", "scipy.stats", "distributed", "tqdm"}


def test_the_demo_finds_its_simulated_signal(cli):
    ran = cli("demo", "--out", "demo")
    assert ran.status == 0
    assert all(line.startswith("hepfit: using toys") for line in ran.err.splitlines())
    assert "(simulated data)" in ran.out.splitlines()[0]
    assert len(ran.out.splitlines()) <= 35
    written = record("demo")
    mu = written["results"]["fit"]["parameters"]["mu"]
    assert abs(mu["value"] - 1) < 2 * mu["error"] < 1.5
    assert written["figures"] == [
        "fit.png",
        "impacts.png",
        "pulls.png",
        "scan.png",
        "sideband_estimate.png",
        "sideband_estimate_scan.png",
        "significance.png",
        "spectrum.png",
        "upper_limit.png",
    ]
    assert all(Path("demo", name).read_bytes().startswith(b"\x89PNG") for name in written["figures"])
    assert (written["format_version"], written["seed"], written["simulated"]) == (1, 0, True)
    assert {"hepfit", "numpy", "numba"} <= written["versions"].keys()
    assert len(written["inputs"]) == 2
    for name, digest in written["inputs"].items():
        assert digest == "sha256:" + hashlib.sha256(Path("demo", name).read_bytes()).hexdigest()

    config = Path("demo/simulated_four_leptons.yaml")
    assert cli("scan", config, "--plot", "scan.svg").status == 0
    assert "simulated data" in Path("scan.svg").read_text()
    config.write_text(edited := QUICK + "steps: []")
    assert cli("demo", "--out", "demo").status == 0
    assert config.read_text() == edited


def test_the_course_exercise(cli, reference):
    ran = cli("run", PROJECT / "configs/higgs_tutorial.yaml", "--data-dir", reference / "higgs_tutorial")
    assert ran.status == 0
    results = record()["results"]
    estimate = results["sideband_estimate"]
    assert offsets(estimate["scale"]) == pytest.approx([1.10655, -0.06277, 0.06523], abs=2e-5)
    assert estimate["background"]["value"] == pytest.approx(7.0995, abs=1e-4)
    assert estimate["window"] == pytest.approx([119.817, 130.094], abs=1e-3)
    assert offsets(results["fit"]["intervals"]["mu"]) == pytest.approx([1.2792, -0.5396, 0.6452], abs=1e-4)
    assert results["fit"]["parameters"]["alpha"]["value"] == pytest.approx(1.1097, abs=1e-4)
    assert results["significance"]["observed"] == pytest.approx(2.851, abs=1e-3)


@pytest.mark.parametrize(
    ("extra", "mu", "sigmas"),
    [("", [0.8408, -0.3647, 0.4389], 2.7473), ("mc_statistics: false", [0.8518, -0.3628, 0.438], 2.85)],
)
def test_cms_open_data_show_the_higgs_boson(cli, reference, extra, mu, sigmas):
    config = (PROJECT / "configs/cms_open_data.yaml").read_text() + f"figures: {{formats: []}}\n{extra}"
    assert cli("run", "c.yaml", "--data-dir", reference / "cms_open_data", config=config).status == 0
    results = record()["results"]
    assert len(record()["inputs"]) == 1 + 18
    assert offsets(results["fit"]["intervals"]["mu"]) == pytest.approx(mu, abs=1e-3)
    assert results["significance"]["asymptotic"]["observed"] == pytest.approx(sigmas, abs=2e-3)
    assert results["significance"]["observed"] == pytest.approx(sigmas, abs=0.15)


NEED_MORE = (
    "mass_scan",
    "compare_functions",
    "spurious_signal",
    "recovery",
    "channel_compatibility",
    "goodness_tests",
    "differential",
)
"""These steps need signals, functions, more bins or several channels, and have tests of their own."""


@pytest.mark.parametrize("step", [step for step in STEPS if step not in NEED_MORE])
def test_json_is_the_result_and_nothing_else(cli, quiet, step):
    ran = cli(step.replace("_", "-"), "c.yaml", "--json", config=COUNTS)
    assert ran.status == 0
    assert json.loads(ran.out) == getattr(hepfit, step)(hepfit.load("c.yaml")).to_dict()


def test_the_goodness_of_fit_is_a_step(cli, quiet):
    config = "data: [60, 110, 71, 35]\nsignal: [10, 0, 0, 0]\nbackground: [50, 100, 80, 40]\n"
    ran = cli("goodness-tests", "c.yaml", "--json", "--toys", "200", config=config)
    assert json.loads(ran.out) == hepfit.goodness_tests(hepfit.load("c.yaml"), toys=200, rng=0).to_dict()


def test_options_override_those_of_the_config(cli):
    config = COUNTS + "steps: [{interval: {cl: 0.9, fix: {alpha: 1}}}]"
    listed = json.loads(cli("interval", "c.yaml", "--json", config=config).out)
    given = json.loads(cli("interval", "c.yaml", "--json", "--cl", 0.5, "--fix", "alpha=0.8").out)
    assert [listed["cl"], listed["value"], given["cl"], given["value"]] == pytest.approx([0.9, 1, 0.5, 2], abs=1e-4)
    scan = json.loads(cli("scan", "c.yaml", "--json", "--name", "mu,alpha", "--points", 3).out)
    assert [len(axis) for axis in scan["values"]] == [3, 3]


def test_pyhf_json_runs_and_its_warnings_go_to_standard_error(cli):
    samples = [{"name": "s", "data": [10], "modifiers": [{"name": "r", "type": "normfactor", "data": None}]}]
    model = {
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": [25]}, {"name": "pruned", "data": [1]}],
        "measurements": [{"name": "m", "config": {"poi": "r", "parameters": []}}],
    }
    Path("model.json").write_text(json.dumps(model), encoding="utf-8-sig")
    ran = cli("fit", "model.json", "--json", "--measurement", "m")
    assert json.loads(ran.out)["parameters"]["r"]["value"] == pytest.approx(2.5, abs=1e-4)
    assert ran.err.startswith("warning: the observations 'pruned'")


def test_check_shows_the_yields_or_every_problem(cli):
    assert ["background", "150", "50", "100"] in map(str.split, cli("check", "c.yaml", config=COUNTS).out.splitlines())
    ran = cli("check", "c.yaml", config=COUNTS + "rebinn: 2\nfix: {alpah: 1}")
    assert ran.status == 2
    assert "did you mean 'rebin'" in ran.err
    assert "did you mean 'alpha'" in ran.err
    ran = cli("check", "c.yaml", config="data: [1, 2]\nbackground: [1, 0]")
    assert ran.status == 2
    assert "bin 1" in ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit missing.yaml", "there is no file"),
        ("fit c.yaml --fix alpha=x", "NAME=VALUE"),
        ("fit c.yaml --rebin 1.5", "--rebin"),
        ("fit c.yaml --rng -1", "negative"),
        ("fit c.yaml --data-dir nowhere", "no folder"),
        ("fit c.yaml --plot fit.doc", "'png'"),
        ("fit c.yaml --plot nowhere/fit.png", "cannot write"),
        ("upper-limit c.yaml --cl 95", "95"),
        ("run c.yaml --out c.yaml", "cannot write"),
        ("run c.yaml --workers 0", "at least 1"),
        ("run c.yaml --workers 2 --scheduler x", "give only one"),
        ("run c.yaml --scheduler nonsense://", "no Dask scheduler answers"),
        ("run c.yaml --checkpoint c.yaml", "not a hepfit checkpoint"),
        ("upper-limit c.yaml --checkpoint nowhere/saved", "cannot use checkpoint"),
    ],
)
def test_bad_input_is_a_message_and_status_2(cli, arguments, message):
    ran = cli(*arguments.split(), config=COUNTS)
    assert ran.status == 2
    assert ran.err.startswith("error: ")
    assert message in ran.err


def test_a_scheduler_that_does_not_answer_or_a_missing_dask_is_bad_input(cli, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        ran = cli("upper-limit", "c.yaml", "--scheduler", address, config=COUNTS)
        assert ran.status == 2
        assert f"no Dask scheduler answers at '{address}'" in ran.err
        monkeypatch.setitem(sys.modules, "distributed", None)
        ran = cli("run", "c.yaml", "--scheduler", address)
    assert ran.status == 2
    assert "hepfit[dask]" in ran.err


def test_a_failed_fit_is_status_1(cli):
    ran = cli("fit", "c.yaml", config="data: [9]\nsignal: [2]\nbackground: [5]\nsidebands: [[0, 1]]")
    assert ran.status == 1
    assert "NOT VALID" in ran.out
    assert cli("significance", "c.yaml", config="data: [9, 9]\nsignal: [2, 0]\nbackground: [0, 5]").status == 1


def test_a_failing_step_leaves_the_other_results_and_the_last_valid_run(cli):
    assert cli("run", "c.yaml", config=COUNTS + "steps: []").status == 0
    valid = contents()
    for _ in range(2):
        ran = cli("run", "c.yaml", config=QUICK + f"steps: [fit, {FAILING_STEP}, {{fit: {{fix: {{alpha: 1}}}}}}]")
        assert ran.status == 1
        assert "upper_limit: FAILED" in ran.out
        assert contents("hepfit-output/last-valid") == valid
    results = record()["results"]
    assert [results[key]["parameters"]["mu"]["value"] for key in ("fit", "fit_2")] == pytest.approx([0.5, 1], abs=1e-4)
    assert (results["upper_limit"], list(record()["errors"]), record()["valid"]) == (
        None,
        ["upper_limit"],
        False,
    )


def test_a_run_replaces_its_own_files_and_no_others(cli):
    cli("run", "c.yaml", config=COUNTS + "steps: []")
    Path("hepfit-output/scan.png").write_text("mine")
    before = contents()
    for config in (COUNTS + "steps: [scan]", COUNTS + "unknown: 1"):
        assert cli("run", "c.yaml", config=config).status == 2
        assert contents() == before
    assert cli("run", "c.yaml", config=QUICK).status == 0
    assert sorted(contents()) == sorted(["results.json", "scan.png", *record()["documents"]])
    Path("results.json").write_text('{"mine": 1}')
    assert cli("run", "c.yaml", "--out", ".").status == 2
    assert record(".") == {"mine": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupted_run_leaves_the_previous_output(cli):
    cli("run", "c.yaml", config=QUICK)
    before = contents()
    Path("c.yaml").write_text(COUNTS + f"steps: [{'scan, ' * 100}]")
    with subprocess.Popen(
        [sys.executable, "-m", "hepfit", "run", "c.yaml"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        next(line for line in process.stdout if "Profile-likelihood scan" in line)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert contents() == before


def test_run_takes_a_method_for_its_tests(cli):
    config = QUICK + "systematics: {lumi: 0.1}\nsteps: [impacts, significance, {upper_limit: {method: toys}}]\n"
    ran = cli("run", "c.yaml", "--method", "asymptotic", config=config)
    assert (ran.status, ran.out.count("(asymptotic)")) == (0, 2)
    assert "--method asymptotic" in Path("hepfit-output/report.html").read_text()
    assert "--method: unknown method 'asymtotic'" in cli("run", "c.yaml", "--method", "asymtotic").err


def test_convert_names_the_measurements_that_it_leaves_out(cli):
    assert "--measurement" not in cli("convert", "c.yaml", "one.json", config=COUNTS).err
    spec = json.loads(Path("one.json").read_text())
    spec["measurements"].append(spec["measurements"][0] | {"name": "second"})
    Path("two.json").write_text(json.dumps(spec))
    assert "leaves out 'second'" in cli("convert", "two.json", "out.json").err


def test_a_window_is_shown_with_the_width_of_its_edges(cli):
    ran = cli("best-window", "c.yaml", "--centre", 0.5, "--widths", 0.8, config=COUNTS)
    assert "0 to 1 (width 1; 0.8 taken to bin edges)" in ran.out


def test_a_yield_without_an_error_is_shown_without_one(cli):
    assert re.search(r"background +150\n", cli("yields", "c.yaml", config=COUNTS).out)
