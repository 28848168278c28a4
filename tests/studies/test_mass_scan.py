import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uproot
from matplotlib.figure import Figure
from scipy.stats import norm, poisson

import hepfit
from hepfit.cli.commands import main
from hepfit.studies.signal_scans.signals import models_by_mass

EDGES = np.linspace(100, 160, 61)
FINE = np.linspace(100, 160, 601)
BACKGROUND = 400 * np.exp(-(EDGES[:-1] - 100) / 40)
FAST = {"method": "asymptotic", "progress": False}


def peak(mass, width=2.0, events=100.0, edges=EDGES):
    return events * np.diff(norm.cdf(edges, mass, width)), edges


def search(events=0.0, **more):
    data = np.round(BACKGROUND + peak(130, events=events)[0])
    return hepfit.Workspace(data=(data, EDGES), background=(BACKGROUND, EDGES), **more)


def signal_of(workspace, channel=0):
    (sample,) = [s for s in workspace.channels[channel].samples if s.name != "background"]
    return sample


SIGNALS = {mass: peak(mass) for mass in (110, 130, 150)}


def test_a_gaussian_moves_and_widens():
    signals = {115: peak(115, 1.5, 100, FINE), 145: peak(145, 3.0, 40, FINE)}
    models = models_by_mass(search().rebin(2), signals, [115, 125, 140])
    for mass, width, events in ((115, 1.5, 100), (125, 2.0, 80), (140, 2.75, 50)):
        wanted, _ = peak(mass, width, events, EDGES[::2])
        assert signal_of(models[mass]).histogram.values == pytest.approx(wanted, abs=0.01)


def test_gaps_negative_bins_and_empty_templates():
    workspace = hepfit.Workspace(background=[5.0] * 7)

    def halfway(first, second):
        return signal_of(models_by_mass(workspace, {0: first, 2: second}, [1])[1]).histogram.values

    assert halfway([4, 0, 2, -1, 0, 0, 0], [0, 0, 8, 0, 4, -3, 0]) == pytest.approx([0, 6, 0, 3, -2, 0, 0])
    assert halfway([0] * 7, [0, 0, 8, 0, 4, 0, 0]) == pytest.approx([0, 0, 4, 0, 2, 0, 0])


def test_systematics_follow_the_peak():
    shift = {"hi": peak(120.5, events=110), "lo": peak(119.5, events=90)}
    workspace = search(signal=peak(120), systematics={"scale": {"signal": shift}, "rate": {"signal": 0.1}})
    moved = models_by_mass(workspace, {140: peak(140, events=50)})[140]
    expected = moved.likelihood.expected_by_sample({"scale": 1, "rate": 1})["main"]["signal"]
    assert expected == pytest.approx(1.1 * peak(140.5, events=55)[0], abs=1e-4)


def test_each_channel_has_its_template():
    form = {"signal": peak(120), "background": (BACKGROUND, EDGES)}
    workspace = hepfit.Workspace({"a": form, "b": form, "control": {"background": [10.0]}})
    signals = {m: {"a": peak(m), "b": peak(m, events=10)} for m in (120, 140)}
    model = models_by_mass(workspace, signals, [130])[130]
    assert signal_of(model, 1).histogram.values == pytest.approx(peak(130, events=10)[0], abs=1e-5)
    assert len(model.channels[2].samples) == 1
    with pytest.raises(hepfit.HepfitError, match="channel 'b' has no template"):
        models_by_mass(workspace, {120: {"a": peak(120)}})


def test_local_results_are_those_of_each_workspace():
    whole = {mass: search(120, signal=signal) for mass, signal in SIGNALS.items()}
    for arguments in ((search(120), SIGNALS), (whole,)):
        scan = hepfit.mass_scan(*arguments, cl=0.9, global_toys=0, **FAST)
        for i, workspace in enumerate(whole.values()):
            test = hepfit.significance(workspace, method="asymptotic")
            limit = hepfit.upper_limit(workspace, 0.9, method="asymptotic")
            assert (scan.p_values[i], scan.expected_significances[i]) == pytest.approx((test.p_value, test.expected))
            assert [scan.limits[i], *scan.expected_limits[i]] == pytest.approx([limit.observed, *limit.expected])


def test_a_parameter_is_scanned():
    workspace = hepfit.Workspace(data=[130], signal=[10], background=[100], systematics={"k": {"signal": "free"}})
    scan = hepfit.mass_scan(workspace.fix(k=1), parameter="k", masses=[1, 2, 4], global_toys=2000, **FAST)
    assert scan.limits * scan.masses == pytest.approx(scan.limits[0], rel=1e-3)
    # The hypotheses differ only in size, so there is nowhere else to look.
    found = scan.look_elsewhere
    assert found.upcrossings == 0
    assert found.gross_vitells.trials_factor == pytest.approx(1)


def independent(counts, background, **more):
    workspace = hepfit.Workspace(data=counts, background=[background] * len(counts), **more)
    return workspace, dict(enumerate(np.eye(len(counts))))


def test_independent_bins_give_the_binomial_trials_factor():
    scan = hepfit.mass_scan(*independent([3, 2, 9, 4, 1, 3, 3, 2], 3.0), limits=False, global_toys=20_000, **FAST)
    found = scan.look_elsewhere
    wanted = 1 - poisson.cdf(8, 3.0) ** 8  # ties count
    assert found.mass == 2
    assert found.by_toys.error == pytest.approx(np.sqrt(wanted * (1 - wanted) / 20_000), rel=0.1)
    assert found.by_toys.p_value == pytest.approx(wanted, abs=3.5 * found.by_toys.error)
    assert found.failed_toys == 0


def test_auxiliary_data_fluctuate_and_are_shared():
    """Were each mass's auxiliary datum drawn apart, or not at all, the global p-value would not be the local one."""
    common = {"data": [11_500], "background": [10_000]}
    rate = {"rate": {"background": 0.1}}
    whole = {
        1: hepfit.Workspace(signal=[1000], systematics=rate, **common),
        2: hepfit.Workspace(signal=[500], systematics={"first": {"signal": 0.05}, **rate}, **common),
    }
    scan = hepfit.mass_scan(whole, limits=False, global_toys=5000, **FAST)
    found = scan.look_elsewhere.by_toys
    assert found.p_value == pytest.approx(scan.p_values[0], abs=3.5 * found.error)


def test_gross_vitells_agrees_with_toys_and_with_rice():
    flat = np.full(60, 1000.0)
    data = np.round(flat + peak(130, events=245)[0])
    workspace = hepfit.Workspace(data=(data, EDGES), background=(flat, EDGES))
    scan = hepfit.mass_scan(workspace, SIGNALS, points=41, limits=False, global_toys=4000, **FAST)
    found = scan.look_elsewhere
    # Rice: a unit Gaussian process, smoothed by a peak of width w, crosses z upwards this often in a length L.
    assert found.upcrossings == pytest.approx(40 / (2 * np.pi * np.sqrt(2) * 2.0) * np.exp(-0.25), rel=0.05)
    assert found.gross_vitells.p_value == pytest.approx(found.by_toys.p_value, abs=3.5 * found.by_toys.error)
    assert 0 < found.gross_vitells.error < found.by_toys.error / 5
    assert found.gross_vitells.trials_factor > 10


def test_where_no_toy_reaches_the_data():
    scan = hepfit.mass_scan(search(400), SIGNALS, limits=False, global_toys=300, **FAST)
    assert scan.look_elsewhere.by_toys is None
    assert scan.look_elsewhere.p_value_below == pytest.approx(3 / 300, rel=0.01)
    assert "none of 300 reaches the data" in repr(scan)
    assert 5 < scan.look_elsewhere.gross_vitells.significance < scan.significances[1]


def test_the_numbers_do_not_depend_on_the_workers():
    def scan(workers, rng):
        with ThreadPoolExecutor(workers) as pool:
            options = {"method": "toys", "toys": 300, "rng": rng, "executor": pool, "progress": False}
            return hepfit.mass_scan(*independent([3, 7, 2], 3.0), limits=False, **options).to_dict()

    assert scan(1, 5) == scan(3, 5)
    assert scan(1, 5)["p_values"] != scan(1, 6)["p_values"]


def test_without_data_there_are_expected_results():
    scan = hepfit.mass_scan(hepfit.Workspace(background=(BACKGROUND, EDGES)), SIGNALS, **FAST)
    signal = SIGNALS[130][0]
    asimov = np.sqrt(2 * np.sum((signal + BACKGROUND) * np.log1p(signal / BACKGROUND) - signal))
    assert scan.expected_significances[1] == pytest.approx(asimov, rel=1e-4)
    for field in ("p_values", "significances", "limits", "look_elsewhere"):
        assert scan.to_dict()[field] is None
        with pytest.raises(hepfit.HepfitError, match="no observed result"):
            getattr(scan, field)
    for show in ("p_value", "limit"):
        texts = scan.plot(Figure().add_subplot(), show=show).get_legend().get_texts()
        assert "Observed" not in [text.get_text() for text in texts]


def test_workspaces_with_other_data_have_no_global_significance():
    whole = {1: search(0, signal=peak(120)), 2: search(100, signal=peak(130))}
    with pytest.warns(hepfit.HepfitWarning, match="different data"):
        assert hepfit.mass_scan(whole, limits=False, **FAST).look_elsewhere is None


def test_figures_show_the_results():
    scan = hepfit.mass_scan(search(120), SIGNALS, points=9, global_toys=100, **FAST)
    for show, values in (("p_value", scan.p_values), ("limit", scan.limits)):
        lines = scan.plot(Figure().add_subplot(), show=show).lines
        assert any(len(line.get_ydata()) == 9 and np.allclose(line.get_ydata(), values) for line in lines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `signals`"),
        ({"signals": SIGNALS, "masses": [100]}, "100 lies outside the templates, 110 to 150"),
        ({"signals": {"heavy": peak(120)}}, "mass must be a number"),
        ({"signals": {120: peak(120, edges=EDGES[::2])}}, "signal at 120: .* must have all the workspace's edges"),
        ({"signals": {120: peak(120, events=0)}}, "no hypothesis has a signal"),
        ({"signals": SIGNALS, "points": 1}, "points must be"),
        ({"signals": SIGNALS, "global_toys": 3}, "global_toys: toys must be"),
        ({"parameter": "mu", "masses": [1]}, "is the signal strength"),
        ({"parameter": "mass", "masses": [1]}, "unknown parameter 'mass'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(hepfit.HepfitError, match=message):
        hepfit.mass_scan(search(signal=peak(125)), **options, **FAST)


CONFIG = """
data: spectrum.root:data
background: spectrum.root:background
mc_statistics: false
rebin: 2
steps:
  - mass_scan:
      signals: {110: signals.root:m110, 150: signals.root:m150}
      points: 5
      global_toys: 100
      method: asymptotic
"""


@pytest.fixture
def config(tmp_path):
    with uproot.recreate(tmp_path / "spectrum.root") as file:
        file["data"], file["background"] = (search(120).channels[0].counts.copy(), EDGES), (BACKGROUND, EDGES)
    with uproot.recreate(tmp_path / "signals.root") as file:
        file["m110"], file["m150"] = SIGNALS[110], SIGNALS[150]
    (tmp_path / "scan.yaml").write_text(CONFIG)
    return tmp_path / "scan.yaml"


def command(*words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code


def test_a_run_writes_both_figures_and_hashes_the_templates(config, capsys):
    assert command("run", config, "--out", config.parent / "out") == 0
    record = json.loads((config.parent / "out/results.json").read_text())
    assert {"mass_scan.png", "mass_scan_limit.png"} <= set(record["figures"])
    assert record["inputs"]["signals.root"].startswith("sha256:")
    wanted = hepfit.significance(search(120, signal=peak(130)).rebin(2), method="asymptotic").observed
    assert record["results"]["mass_scan"]["significances"][2] == pytest.approx(wanted, rel=1e-4)
    capsys.readouterr()
    signals = f"110={config.parent}/signals.root:m110,150={config.parent}/signals.root:m150"
    assert command("mass-scan", config, "--signals", signals, "--points", 3, "--json") == 0
    assert json.loads(capsys.readouterr().out)["significances"][1] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("m150", "m15", r"line 8: .*did you mean 'm150'"), ("points: 5", "masses: [90]", r"line 7: .*not extrapolated")],
)
def test_a_faulty_step_is_found_without_running(config, old, new, message):
    config.write_text(CONFIG.replace(old, new))
    with pytest.raises(hepfit.HepfitError, match=message) as error:
        hepfit.load(config)
    assert "problems" not in str(error.value)


def test_warnings_come_once_with_their_masses():
    with pytest.warns(hepfit.HepfitWarning) as caught:
        hepfit.mass_scan(*independent([100, 60, 100], 100.0), global_toys=0, **FAST)
    assert [str(warning.message)[:33] for warning in caught] == ["mass 1: the background fits badly"]


def test_low_counts_get_the_exact_p_value():
    scan = hepfit.mass_scan(*independent([0, 4, 1], 0.5), limits=False, global_toys=0, progress=False)
    assert scan.methods[1] == "exact"
    assert scan.p_values[1] == pytest.approx(poisson.sf(3, 0.5), rel=1e-3)


def test_a_checkpoint_serves_only_its_own_scan(tmp_path):
    def scan(events, **more):
        return hepfit.mass_scan(search(events), SIGNALS, global_toys=200, **FAST, **more).to_dict()

    for events in (100, 100, 50):
        assert scan(events, checkpoint=tmp_path / "scan.checkpoint") == scan(events)


def test_the_figure_of_a_distribution():
    result = hepfit.distribution(hepfit.Workspace(data=[7], signal=[4], background=[3]), statistic="simple")
    ax = result.plot(Figure().add_subplot())
    marks = [line.get_xdata()[0] for line in ax.lines]
    assert marks == pytest.approx([8 - 2 * n * np.log(7 / 3) for n in (3, 7, 7)], abs=0.01)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights[np.searchsorted(edges, marks[2]) - 1] == pytest.approx(poisson.pmf(7, 3), rel=0.01)
    assert ax.get_yscale() == "log"


def test_the_mass_of_a_peak_is_scanned_by_default():
    signal = hepfit.Shape("gaussian", mass=125, sigma=2, events=100)
    workspace = hepfit.Workspace(signal=signal, background=(BACKGROUND, EDGES))
    models = models_by_mass(workspace, masses=[110, 140])
    assert [model.parameters["mass"].start for model in models.values()] == [110, 140]


def test_an_envelope_is_scanned_in_its_mass_by_default_and_its_fit_is_refused():
    data = np.full(30, 100.0), np.linspace(100, 160, 31)
    peak = hepfit.Shape("gaussian", mass=125, sigma=2.5, events=50)
    both = hepfit.envelope(hepfit.Workspace(data=data, signal=peak, background=data), ["exponential", "power_law"])
    scan = hepfit.mass_scan(both, masses=[120, 130], limits=False, global_toys=0)
    assert scan.expected_significances[1] == pytest.approx(hepfit.significance(both.fix(mass=130)).expected)
    with pytest.raises(hepfit.HepfitError, match="give the model that was fitted"):
        hepfit.mass_scan(hepfit.fit(both), masses=[120, 130])
