"""A run prints its results and then its problems, on one screen."""

import json
from pathlib import Path

import pytest

import hepfit
from cli.test_cli import FAILING_STEP, QUICK, cli, record  # noqa: F401
from hepfit.cli.summary import SCREEN_LINES
from hepfit.report import problems_of

DEGENERATE = "data: [9]\nsignal: [2]\nbackground: [5]\nsidebands: [[0, 1]]\nfigures: {formats: []}\n"


def large_search():
    backgrounds = {f"background_{index}": [400, 200, 100] for index in range(6)}
    channel = {"data": [2410, 1230, 640], "signal": [5, 20, 30], "background": backgrounds}
    systematics = {f"np_{index}": {"background_0": 0.02, "background_1": 0.001} for index in range(30)}
    config = {
        "channels": {f"region_{index}": channel for index in range(6)},
        "systematics": systematics,
        "prune": 0.005,
        "steps": ["pulls", "fit", "significance", "upper_limit", "yields"],
        "figures": {"formats": []},
    }
    return json.dumps(config)


def problems(ran):
    return ran.out.partition("\nProblems\n")[2]


def test_a_large_search_takes_one_screen_and_its_pruning_is_in_the_report(cli):  # noqa: F811
    ran = cli("run", "c.yaml", "--method", "asymptotic", config=large_search())
    assert (ran.status, ran.err, problems(ran)) == (0, "", "")
    assert len(ran.out.splitlines()) <= SCREEN_LINES
    assert "upper limit" in ran.out and "In the report: pulls, yields" in ran.out and "prun" not in ran.out
    above, _, below = Path("hepfit-output/report.html").read_text().partition('<section id="systematics">')
    assert "prun" not in above and "prun" in below.partition('id="map"')[0]
    assert "prun" in cli("check", "c.yaml").out


def test_a_listed_diagnostic_follows_the_results_where_there_is_room(cli):  # noqa: F811
    ran = cli("run", "c.yaml", config=QUICK + "systematics: {lumi: 0.1}\nsteps: [pulls, fit]")
    assert ran.out.index("\nFit\n") < ran.out.index("\nPulls\n")


def test_failures_are_listed_after_the_results_even_those_of_diagnostics(cli):  # noqa: F811
    ran = cli("run", "c.yaml", config=DEGENERATE + f"steps: [fit, {FAILING_STEP}, pulls]")
    assert ran.status == 1 and list(record()["errors"]) == ["upper_limit", "pulls"]
    for step, reason in record()["errors"].items():
        assert f"{step} failed: {reason}" in problems(ran)
    assert "fit is not valid" in problems(ran) and "do not determine" in problems(ran)


def test_each_warning_is_printed_once_with_the_steps_that_gave_it(cli):  # noqa: F811
    ran = cli("run", "c.yaml", "--blind", config=QUICK + "steps: [fit, fit]")
    warnings = record()["results"]["fit"]["warnings"]
    assert warnings
    for message in warnings:
        assert f"Warning (fit, fit_2): {message}" in problems(ran)
        assert (ran.out + ran.err).count(message) == 1
    assert 'href="#problems">' in Path("hepfit-output/report.html").read_text().partition("</header>")[0]


def test_suspect_inputs_are_counted(cli):  # noqa: F811
    ran = cli("run", "c.yaml", config=QUICK + "systematics: {odd: {background: {hi: 1.2, lo: 1.1}}}\nsteps: []")
    assert "one-sided variation (1)" in problems(ran)


def test_the_notes_of_a_saved_workspace_are_not_lost(cli):  # noqa: F811
    hepfit.save(hepfit.Workspace(signal=[20], background=[50]).asimov(), "saved.hepfit")
    assert "Asimov data" in problems(cli("run", "saved.hepfit", "--method", "asymptotic"))


@pytest.mark.parametrize(
    ("note", "is_problem"),
    [
        ("systematic 'jes' is pruned (no bin moves by over 0.5%) for sr/top", False),
        ("shape pruned (no bin moves by over 0.5%): jes on sr/top and 4 more", False),
        ("smoothed: jes on sr/top", False),
        ("the negative bins of smoothed.root:top count as zero, as in Combine", True),
        ("the observations 'pruned' belong to no channel and are ignored", True),
        ("the signal's MC statistics are left out", True),
    ],
)
def test_only_a_note_on_what_was_asked_for_is_no_problem_and_never_a_warning(note, is_problem):
    assert bool(problems_of([], {}, [], [note])) == is_problem
    assert [problem.level for problem in problems_of([], {}, [note], [note])] == ["warning"]
