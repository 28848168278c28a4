"""Blinding: whatever the window's data are, nothing that comes out differs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import uproot
from cli.test_cli import cli  # noqa: F401

import hepfit
from hepfit import HepfitError, HepfitWarning, Sample, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")
EDGES = np.linspace(100, 160, 31)
FALLING = 400 * np.exp(-0.03 * (EDGES[:-1] - 100))
COUNTS = np.random.default_rng(1).poisson(FALLING).astype(float)
HIDDEN = (np.arange(30) >= 9) & (np.arange(30) < 16)
REGIONS = {"window": (119.5, 130.5), "sidebands": [(100, 119.5), (130.5, 160)]}
SHAPES = """\
signal: {shape: gaussian, mass: 125, sigma: 2, events: 100}
background: {shape: exponential}
window: [119.5, 130.5]
sidebands: [[100, 119.5], [130.5, 160]]
"""
STEPS = """\
steps:
  - sideband_estimate: {rebin: 2}
  - fit
  - counting
  - best_window
  - exclusion: {method: toys, toys: 50}
  - mass_scan: {parameter: mass, masses: [125, 140], limits: false}
"""


def changed(value):
    return np.where(HIDDEN, value, COUNTS)


def search(counts=COUNTS, **options):
    samples = {"signal": (20.0 * (np.arange(30) == 12), EDGES), "background": (FALLING, EDGES)}
    return Workspace(data=(counts, EDGES), **samples | REGIONS | options)


def test_every_bin_that_overlaps_the_window_is_removed():
    blinded = search().blind()
    (channel,) = blinded.channels
    assert blinded.blinded and not search().blinded
    np.testing.assert_array_equal(channel.counts, changed(np.nan))
    np.testing.assert_array_equal(channel.in_sidebands, ~HIDDEN)
    summary = blinded.to_dict()["channels"]["main"]
    assert (summary["data"], summary["blinded"]) == (None, [[118, 132]])
    assert summary["sidebands"] == [[100, 118], [132, 160]]
    assert np.flatnonzero(blinded.rebin(2).channels[0].blinded).tolist() == [4, 5, 6, 7]
    assert np.flatnonzero(blinded.fit_range(110, 150).channels[0].blinded).tolist() == list(range(4, 11))


def test_a_pickle_holds_nothing_of_the_window():
    shapes = {"signal": Shape("gaussian", sigma=2), "background": Shape("exponential")}
    first, second = (pickle.dumps(search(counts, **shapes).blind()) for counts in (COUNTS, changed(7777.0)))
    assert first == second


def test_the_flow_of_the_data_goes_too():
    data = hepfit.Histogram([5, 6], flow=(3, 777))
    blinded = Workspace(data=data, background=[5, 5], window=(1, 2.2)).blind()
    assert "777" not in repr(blinded) and blinded.channels[0].data.flow == (0, 0)


def test_estimates_and_expected_results_work_and_observed_ones_are_errors():
    blinded = search().blind()
    estimate = hepfit.sideband_estimate(blinded)
    assert estimate.scale.value == pytest.approx(COUNTS[~HIDDEN].sum() / FALLING[~HIDDEN].sum(), rel=1e-5)
    for call in (hepfit.sideband_estimate, hepfit.significance, hepfit.upper_limit, hepfit.counting):
        result = call(blinded)
        assert result.to_dict()["observed"] is None
        with pytest.raises(HepfitError, match="blinded"):
            result.observed  # noqa: B018
    assert hepfit.significance(blinded).expected == pytest.approx(hepfit.significance(search()).expected, rel=0.03)
    with pytest.raises(HepfitError, match="blinded"):
        hepfit.best_window(blinded, by="observed")


def test_a_fit_uses_the_remaining_bins_and_says_so():
    with pytest.warns(HepfitWarning):
        fit = hepfit.fit(search().blind())
    assert fit.valid and "remaining bins" in repr(fit) and fit["mu"].fixed
    assert fit["alpha"].value == pytest.approx(COUNTS[~HIDDEN].sum() / FALLING[~HIDDEN].sum(), rel=1e-5)
    assert "remaining bins" in repr(hepfit.interval(search().blind(), "alpha"))
    assert "remaining bins" in repr(hepfit.scan(search().blind().fix(mu=0), "alpha"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: search(window=None, signal=None).blind(), "give a `window`"),
        (lambda: search(changed(np.nan), blind=True), "must be finite"),
        (lambda: search(sidebands=[(112, 119)]).blind().rebin(5), "all of its bins are blinded"),
        (lambda: Sample("s", search().blind().channels[0].data), "cannot be a prediction"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(HepfitError, match=message):
        build()


def written(folder):
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    return files | {"results.json": files["results.json"].decode()}


@pytest.mark.parametrize("inline", [False, True])
def test_the_windows_data_change_nothing_that_a_blinded_run_writes(cli, inline):  # noqa: F811
    runs = []
    for counts in (COUNTS, changed(-7777.5)):
        with uproot.recreate("in.root") as file:
            file["data"] = counts, EDGES
        if inline:
            config, options = (
                f"data: {[counts.tolist(), EDGES.tolist()]}\n{SHAPES}{STEPS}figures: {{formats: []}}",
                ["--blind"],
            )
        else:
            config, options = f"data: in.root:data\nblind: true\n{SHAPES}", []
        ran = cli("run", "c.yaml", "--no-progress", *options, config=config)
        assert ran.status == 0, ran
        runs.append((ran, written("hepfit-output")))
    assert runs[0] == runs[1]
    record = json.loads(runs[0][1]["results.json"])
    assert [name for name, digest in record["inputs"].items() if digest] == ["blinded workspace"]
    if not inline:
        assert list(record["results"]) == ["sideband_estimate", "significance", "upper_limit"]
        assert "spectrum.png" in runs[0][1]


def test_a_checkpoint_holds_the_same_work(tmp_path):
    saved = []
    for index, counts in enumerate((COUNTS, changed(7777.0))):
        path = tmp_path / f"{index}.checkpoint"
        hepfit.exclusion(search(counts).blind(), 1.0, method="toys", toys=50, checkpoint=path)
        saved.append(path)
    size = saved[0].stat().st_size
    hepfit.exclusion(search(changed(7777.0)).blind(), 1.0, method="toys", toys=50, checkpoint=saved[0])
    assert saved[0].stat().st_size == size == saved[1].stat().st_size > 0


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (SHAPES.replace("window", "windw"), "line 5: windw: unknown key"),
        (SHAPES + "steps: [feldman_cousins]", "line 7: steps.feldman_cousins: it gives only an observed result"),
        (SHAPES + "rebin: 0", "line 7: rebin"),
    ],
)
def test_a_configs_errors_show_no_blinded_data(cli, rest, message):  # noqa: F811
    ran = cli("check", "c.yaml", config=f"data: {[changed(-7777.0).tolist(), EDGES.tolist()]}\nblind: true\n{rest}")
    assert ran.status == 2 and message in ran.err and "7777" not in ran.err


def test_the_blinded_data_are_no_template_of_a_mass_scan(tmp_path):
    path = tmp_path / "all.root"
    with uproot.recreate(path) as file:
        file["data"], file["signal"] = (COUNTS, EDGES), (1.0 * HIDDEN, EDGES)
    ws = Workspace(data=f"{path}:data", signal=f"{path}:signal", background=(FALLING, EDGES), **REGIONS).blind()
    with pytest.raises(HepfitError, match="made from the blinded data"):
        hepfit.mass_scan(ws, {120: f"{path}:signal", 130: f"{path}:data"}, method="asymptotic")
