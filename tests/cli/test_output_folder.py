"""Subfolders of the output folder keep all that is promised of the folder itself."""

import json
from pathlib import Path

import pytest

from cli.test_cli import FAILING_STEP, QUICK, cli, contents, record  # noqa: F401
from hepfit import HepfitError
from hepfit.cli.moves import files_in, move_all_or_none, moves_of
from hepfit.cli.output import Output

OUT = Path("hepfit-output")
CHANNELS = """\
channels:
  ../sr: {data: [60, 110], signal: [20, 0], background: [50, 100]}
  cr: {data: [90, 80], background: [90, 80]}
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def results(*documents, valid=True):
    """The least that passes for the results.json of an unblinded run."""
    listed = {"figures": [], "documents": documents, "valid": valid, "blinded": False, "inputs": {"c.yaml": None}}
    workspace = {"channels": {"main": {"data": 5}}}
    return json.dumps({"format": "hepfit-results", "format_version": 1, "workspace": workspace, **listed})


def run(*names, valid=True, text="new"):
    with Output(OUT, blinded=False).staged() as stage:
        write({stage / name: text for name in names} | {stage / "results.json": results(*names, valid=valid)})


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_figures_of_single_channels_are_in_subfolders_and_all_files_are_listed(cli):  # noqa: F811
    assert cli("run", "c.yaml", config=CHANNELS + "steps: []\nfigures: {formats: [svg]}").status == 0
    single = ["channels/1__sr/spectrum.svg", "channels/2_cr/spectrum.svg"]
    assert record()["figures"] == [*single, "spectrum.svg", "spectrum_channels.svg"]
    assert sorted(contents()) == sorted(["results.json", *record()["figures"], *record()["documents"]])
    report = (OUT / "report.html").read_text()
    assert report.count("data:image/png") == 4 and "<summary>Channel ../sr</summary>" in report

    valid = contents()
    assert cli("run", "c.yaml", config=QUICK + f"steps: [{FAILING_STEP}]").status == 1
    assert contents(OUT / "last-valid") == valid and not (OUT / "channels").exists()


def test_a_run_with_every_figure_beside_the_report_is_replaced():
    run("spectrum.png", "spectrum_1_sr.png")
    run("spectrum.png", "channels/1_sr/spectrum.png")
    assert sorted(contents()) == ["channels/1_sr/spectrum.png", "results.json", "spectrum.png"]


def test_a_run_replaces_its_own_files_at_any_depth_and_no_others():
    run("a/b/c/gone.txt", "a/d/gone.txt", "a/stays.txt", text="old")
    write({OUT / "a/d/mine.txt": "mine"})
    (OUT / "empty").mkdir()
    run("a/stays.txt")
    assert contents() == {
        "a/d/mine.txt": b"mine",
        "a/stays.txt": b"new",
        "empty": False,
        "results.json": results("a/stays.txt").encode(),
    }


@pytest.mark.parametrize("mine", ["a/b/fit.png", "a/b", "a"])
def test_a_users_file_in_the_way_is_kept_with_the_earlier_run(mine):
    run("old.txt")
    write({OUT / mine: "mine"})
    before = contents()
    with pytest.raises(HepfitError, match=f"holds '{mine}', which no earlier run wrote"):
        run("a/b/fit.png")
    assert contents() == before


def test_a_run_does_not_write_through_a_link():
    run()
    Path("elsewhere").mkdir()
    (OUT / "a").symlink_to("../elsewhere")
    with pytest.raises(HepfitError, match="holds 'a'"):
        run("a/fit.png")
    assert contents("elsewhere") == {}


@pytest.mark.parametrize("after", ["valid", "invalid", "blinded"])
def test_a_list_that_leads_out_of_the_folder_moves_nothing_there(after):
    write({"elsewhere/mine.txt": "mine", OUT / "sub/mine.txt": "mine"})
    (OUT / "link").symlink_to("../elsewhere")
    outside = ["../elsewhere/mine.txt", "sub/../../elsewhere/mine.txt", str(Path("elsewhere/mine.txt").resolve())]
    write({OUT / "results.json": results(*outside, "link/mine.txt", "link", "sub", "", ".", "\0", "results.json")})
    if after == "blinded":
        Output(OUT, blinded=True)
        assert list(contents("hepfit-output-unblinded")) == ["results.json"]
    else:
        run("fit.png", valid=after == "valid")
        assert (OUT / "fit.png").exists()
    assert contents("elsewhere") == contents(OUT / "sub") == {"mine.txt": b"mine"}
    assert (OUT / "link").is_symlink()


def test_the_last_valid_run_is_replaced_whole():
    for name in ("a/first.txt", "b/second.txt"):
        run(name)
        run("c/failed.txt", valid=False)
    assert sorted(contents()) == ["c/failed.txt", "last-valid/b/second.txt", "last-valid/results.json", "results.json"]


def test_a_blinded_run_moves_out_the_subfolders_of_unblinded_ones():
    run("channels/1_sr/fit.png")
    run("hepdata/deep/table.yaml", valid=False)
    before = contents()
    Output(OUT, blinded=True)
    assert contents() == {} and contents("hepfit-output-unblinded") == before


def test_a_run_that_cannot_move_in_leaves_the_earlier_one():
    run("a/fit.png", text="old")
    write({OUT / "last-valid": "a file"})
    before = contents()
    with pytest.raises(HepfitError, match="cannot write"):
        run("b/fit.png", valid=False)
    assert contents() == before


@pytest.mark.parametrize("done", range(5))
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_moves_that_are_cut_short_are_undone(done, error):
    names = ["results.json", "a/b/fit.png"]
    files = {f"{folder}/{name}": folder for folder in ("old", "new") for name in names}
    write(files)
    moves = moves_of(names, source=Path("old"), target=Path("trash"))
    moves += moves_of(names, source=Path("new"), target=Path("old"))

    def cut_short():
        yield from moves[:done]
        raise error

    with pytest.raises(error):
        move_all_or_none(cut_short())
    assert {name: Path(name).read_text() for name in files_in(Path())} == files


def test_a_masked_channel_has_no_figure_of_the_sideband_estimate(cli):  # noqa: F811
    config = "signal: [9, 0]\nbackground: [50, 50]\nwindow: [0, 1]\nsidebands: [[1, 2]]\nsteps: [sideband_estimate]\n"
    ran = cli("run", "c.yaml", config=config + "channels: {SR: {data: [60, 48]}, VR: {data: [40, 50]}}\nmask: VR\n")
    assert ran.status == 0
    assert {"channels/1_SR/sideband_estimate.png", "channels/2_VR/spectrum.png"} <= set(record()["figures"])


def test_a_step_says_what_it_has_fixed(cli):  # noqa: F811
    ran = cli("run", "c.yaml", config=QUICK + "hepdata: true\nsteps: [fit: {fix: {alpha: 1}}]")
    assert "Fit [alpha fixed at 1]" in ran.out
    assert b"alpha fixed at 1" in contents()["hepdata/submission.yaml"]
