"""A config that says each thing once, against histograms that numpy fills from the same ntuples."""

import os

import hist
import numpy as np
import pytest
import uproot

import hepfit
from hepfit import HepfitError
from hepfit.files import load_analysis

pytestmark = pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")

EDGES = [0.0, 2, 4, 8]
CONFIG = """\
variable: m
edges: [0, 2, 4, 8]
luminosity: 10
masses: [2, 5]
simulation: {tree: nominal, weight: w, generated: {tree: Runs, sum: sumw}}
data: {files: data.root, tree: nominal}
signal:
  H: {files: "H_{mass}.root", cross_section: {2: 3, 5: 1.5}}
background:
  top: {files: "top_*.root", cross_section: 40}
  W_jets: {files: W.root, cross_section: 20}
channels:
  SR: {cut: n == 0}
  CR: {cut: n == 1, signal: {H: null}}
  VR: {cut: n == 2, variable: 8 - m}
systematics:
  jes: {tree: "jes_{side=Up,Down}"}
  tag_{0..1}: {samples: ["t*", H], channels: "?R", reweight: "{name}_{side}"}
  pdf: {samples: top, reweight: "pdf[{0..2}]", combine: hessian}
  rate: {"SR/*": 0.1, CR/top: 0.2}
groups: {tagging: "tag_*"}
"""
SIZES = {"data": 500, "H_2": 300, "H_5": 300, "top_a": 900, "top_b": 700, "W": 800}


def columns_of(name):
    rng, size = np.random.default_rng(list(name.encode())), SIZES[name]
    columns = {"m": rng.uniform(0.5, 7, size), "n": rng.integers(0, 3, size), "w": rng.normal(1, 0.1, size)}
    columns |= {f"tag_{number}_{side}": rng.normal(1, 0.2, size) for number in (0, 1) for side in ("up", "down")}
    return columns | {"pdf": rng.normal(1, 0.3, (size, 3))}


def write(folder, name, scale=1.0):
    columns = columns_of(name)
    columns["w"] *= scale
    with uproot.recreate(folder / f"{name}.root", compression=None) as file:
        for tree, factor in {"nominal": 1.0, "jes_Up": 1.1, "jes_Down": 0.9}.items():
            file[tree] = columns | {"m": factor * columns["m"]}
        file["Runs"] = {"sumw": np.array([1.0, 2.0]) * SIZES[name]}
        cutflow = hist.Hist.new.StrCat(["skimmed", "generated"]).Double()
        cutflow[...] = [SIZES[name], 3 * SIZES[name]]
        file["cutflow"] = cutflow


@pytest.fixture
def load(tmp_path):
    for name in SIZES:
        write(tmp_path, name)

    def load(text=CONFIG, reader=hepfit.load, **options):
        (tmp_path / "c.yaml").write_text(text)
        return reader(tmp_path / "c.yaml", **options)

    return load


def filled(names, cross_section, n, factor=1.0, weight=lambda columns: 1.0):
    total = np.zeros(3)
    for columns in map(columns_of, names):
        x = factor * columns["m"]
        weights = columns["w"] * weight(columns) * (columns["n"] == n)
        total += np.histogram(8 - x if n == 2 else x, EDGES, weights=weights)[0]
    return total * cross_section * 10 / sum(3 * SIZES[name] for name in names)


def yields(workspace, **values):
    return workspace.likelihood.expected_by_sample(values)


TOP = ["top_a", "top_b"]


def test_samples_and_systematics_reach_every_channel(load):
    ws = load()
    assert [[sample.name for sample in channel.samples] for channel in ws.channels] == [
        ["H", "top", "W_jets"],
        ["top", "W_jets"],
        ["H", "top", "W_jets"],
    ]
    for n, channel in enumerate(["SR", "CR", "VR"]):
        assert ws.channels[n].counts.sum() == np.sum(columns_of("data")["n"] == n)
        assert yields(ws)[channel]["top"] == pytest.approx(filled(TOP, 40, n))
        assert yields(ws, jes=-1)[channel]["W_jets"] == pytest.approx(filled(["W"], 20, n, 0.9))
        tagged = yields(ws, tag_1=1)[channel]
        assert tagged["top"] == pytest.approx(filled(TOP, 40, n, weight=lambda columns: columns["tag_1_up"]))
        assert tagged["W_jets"] == pytest.approx(filled(["W"], 20, n))
        members = [filled(TOP, 40, n, weight=lambda columns, k=k: columns["pdf"][:, k] - 1) for k in range(3)]
        assert yields(ws, pdf=1)[channel]["top"] == pytest.approx(filled(TOP, 40, n) + np.linalg.norm(members, axis=0))
        assert yields(ws, rate=1)[channel]["top"] == pytest.approx([1.1, 1.2, 1.0][n] * filled(TOP, 40, n))


def test_each_mass_has_its_own_signal_and_variations(load):
    analysis = load(reader=load_analysis)
    for mass, cross_section in {2: 3, 5: 1.5}.items():
        for ws in (analysis.workspace(mass=mass), load(mass=mass)):
            assert yields(ws, jes=1)["SR"]["H"] == pytest.approx(filled([f"H_{mass}"], cross_section, 0, 1.1))
    assert [step.name for step in analysis.steps()][-1] == "mass_scan"
    scan = analysis.result("mass_scan", {"method": "asymptotic", "global_toys": 0})
    alone = [hepfit.upper_limit(load(mass=mass), method="asymptotic").observed for mass in (2, 5)]
    assert list(scan.limits) == pytest.approx(alone, rel=1e-3)
    with pytest.raises(HepfitError, match="3 is none of the config's masses"):
        load(mass=3)


@pytest.mark.parametrize("which", ["generated", 2])
def test_the_sum_of_weights_may_stand_in_a_histogram(load, which):
    ws = load(CONFIG.replace("{tree: Runs, sum: sumw}", f"{{histogram: cutflow, bin: {which}}}"))
    assert yields(ws, jes=1)["CR"]["top"] == pytest.approx(filled(TOP, 40, 1, 1.1))


def test_simulated_histograms_are_cached_and_data_are_not(load, tmp_path):
    """Files are swapped for others of the same size and time, which only a cache would not notice."""

    def swap(name, later=0):
        before = (tmp_path / f"{name}.root").stat()
        write(tmp_path, name, scale=2.0)
        os.utime(tmp_path / f"{name}.root", ns=(before.st_atime_ns, before.st_mtime_ns + later))

    config = CONFIG.replace("data.root, tree: nominal", "data.root, tree: nominal, cut: w < 1.5") + "cache: kept\n"
    first = load(config)
    swap("W")
    swap("data")
    again = load(config + "steps: [fit]\n")
    assert yields(again)["CR"]["W_jets"].tolist() == yields(first)["CR"]["W_jets"].tolist()
    assert again.channels[0].counts.sum() < 0.1 * first.channels[0].counts.sum()

    doubled = pytest.approx(2 * filled(["W"], 20, 1))
    assert yields(load(config.replace("cache: kept", "cache: false")))["CR"]["W_jets"] == doubled
    assert yields(load(config.replace("n == 1", "n == 1 && m > 0")))["CR"]["W_jets"] == doubled
    for file in (tmp_path / "kept").iterdir():
        file.write_bytes(file.read_bytes()[:-40])
    assert yields(load(config))["CR"]["W_jets"] == doubled
    write(tmp_path, "W", scale=3.0)
    assert yields(load(config))["CR"]["W_jets"] == pytest.approx(3 * filled(["W"], 20, 1))


def test_steps_run_on_asimov_data_or_without_signal(load):
    analysis = load(CONFIG + "blind: [SR]\nmask: VR\n", reader=load_analysis)
    prefit = analysis.result("fit", {"asimov": "prefit", "strength": 2.0, "fix": ["tagging"]})
    assert (prefit["mu"].value, prefit["jes"].value) == pytest.approx((2, 0), abs=1e-4)
    assert (prefit["tag_0"].error, prefit["tag_1"].error) == (0, 0)

    background = analysis.result("fit", {"background_only": True})
    postfit = analysis.result("fit", {"asimov": "postfit", "strength": 0.5})
    assert postfit.values == pytest.approx(background.values | {"mu": 0.5}, abs=1e-3)
    title = analysis.table("fit", {"asimov": "postfit", "strength": 0.5}, postfit).title
    assert "postfit Asimov data of signal strength 0.5, mass 2" in title

    options = {"asimov": "postfit", "strength": 3.0, "method": "asymptotic"}
    scan = analysis.result("mass_scan", options | {"global_toys": 0, "limits": False})
    assert scan.significances[0] == pytest.approx(analysis.result("significance", options).observed, abs=1e-3)


def test_null_takes_all_shared_samples_or_the_data_away(load):
    ws = load(CONFIG.replace("signal: {H: null}", "signal: null").replace("8 - m", "8 - m, data: null"))
    assert [sample.name for sample in ws.channels[1].samples] == ["top", "W_jets"]
    assert [channel.data is None for channel in ws.channels] == [False, False, True]


@pytest.mark.parametrize("generated", ["{tree: Runs, sum: sumw}", "{histogram: cutflow, bin: 2}"])
def test_a_file_that_has_lost_its_sum_of_weights_is_refused(load, tmp_path, generated):
    with uproot.update(tmp_path / "top_b.root") as file:
        file["Runs"] = {"sumw": np.zeros(1)}
        file["cutflow"] = np.zeros(2), np.arange(3.0)
    with pytest.raises(HepfitError, match=r"top_b.root.* has events, but its sum of generated weights is 0"):
        load(CONFIG.replace("{tree: Runs, sum: sumw}", generated))


def test_a_systematic_that_only_some_masses_have_can_be_fixed(load):
    config = CONFIG.replace("  rate:", '  far: {samples: H, reweight: "1 + ({mass} > 3)", symmetrise: true}\n  rate:')
    analysis = load(config + "prune: 0.005\nfix: {far: 1}\n", reader=load_analysis)
    assert "far" not in analysis.workspace(mass=2).parameters
    assert analysis.workspace(mass=5).parameters["far"].fixed
    with pytest.raises(HepfitError, match="did you mean"):
        load(config + "fix: {ratte: 1}\n")


def test_a_variation_may_lack_the_weights_that_its_sample_lacks():
    table = {"m": [1.0, 3.0, 5.0], "sf": [[2.0], [], [3.0]], "sf_up": [[2.2], [], [3.6]]}
    ws = hepfit.Workspace(
        background=hepfit.Events(table, weight="sf[0]"),
        systematics={"sf": {"weight": "sf_up[0]", "symmetrise": True}},
        variable="m",
        edges=EDGES,
    )
    assert yields(ws, sf=1)["main"]["background"] == pytest.approx([2.2, 0, 3.6])


def test_ranges_are_vetoed_in_one_channel_or_in_all(load):
    ws = load(CONFIG.replace("cut: n == 0", "cut: n == 0, veto: [2, 4]") + "veto: [[4, 8]]\n")
    assert [channel.masked_bins.tolist() for channel in ws.channels[:2]] == [[False, True, True], [False, False, True]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight: w,", "weight: ww,", "line 5: simulation.weight: .*no column 'ww'"),
        ("weight: w,", "wieght: w,", "line 5: .*did you mean 'weight'"),
        ("sum: sumw", "column: sumw", "line 5: .*write it as {tree: Runs, sum"),
        ("W.root", "V.root", "line 11: background.W_jets.files: no file matches"),
        (", 5: 1.5", "", "line 8: .*none for the mass 5"),
        ('"t*"', '"x*"', "line 18: .*'x\\*' matches no sample"),
        ('"?R"', '"?X"', "line 18: .*matches no channel"),
        ("{name}_{side}", "tag_0_{side}", "line 18: .*would be the same"),
        ("{name}_{side}", "{name}_{sied}", "line 18: .*did you mean 'side'"),
        ("{name}_{side}", "{name}_up", "line 18: .*only one side"),
        ("{0..1}", "{0..99999}", "line 18: .*over 2,000 members"),
        ("jes_{side=Up,Down}", "jes_{side}", "line 17: .*did you mean 'jes_Up'"),
        (", combine: hessian", "", "line 19: .*makes a set"),
        ("hessian", "hesian", "line 19: .*did you mean 'hessian'"),
        ("CR/top", "top", "line 20: .*acts twice on sample 'top'"),
        ('"tag_*"}', '"tog_*"}', "line 21: .*matches no parameter"),
        ("pdf[{0..2}]", "pdf[{1..3}]", r"line 19: .*'pdf\[3\]' is missing in entry \d+ of .*count the elements from 0"),
        ('reweight: "pdf[{0..2}]"', 'weight: "w * pdf[{1..3}]"', "line 19: .*is missing in entry"),
        ("weight: w,", "weight: w, variable: m,", "line 5: .*would replace the variable of channel 'VR'"),
        ("n == 0}", "n == 0, luminosity: null}", "line 13: .*the top level's `luminosity` would apply"),
        ("{tagging:", "{jes:", "line 21: .*is the name of a parameter too"),
        ("  rate:", "  a: {effect: 0.1, decorrelate: sample}\n  a_top: 0.1\n  rate:", "line 21: .*rename one"),
        ("groups:", "steps: [fit: {strength: 2}]\ngroups:", "line 21: .*give `asimov` too"),
    ],
)
def test_a_mistake_is_blamed_on_the_line_where_it_is_written(load, old, new, message):
    with pytest.raises(HepfitError, match=message) as caught:
        load(CONFIG.replace(old, new))
    assert len({line.split(":")[0] for line in str(caught.value).splitlines() if ", line " in line}) == 1


def test_python_takes_the_same_keys():
    events = hepfit.Events(columns_of("W"), cross_section=20, generated=3 * SIZES["W"])
    ws = hepfit.Workspace(
        {"SR": {"cut": "n == 0"}, "CR": {"cut": "n == 1"}},
        background={"W": events},
        simulation={"weight": "w"},
        systematics={"tag_{0..1}": {"reweight": "tag_{0..1}_{side}"}},
        variable="m",
        edges=EDGES,
        luminosity=10,
    )
    wanted = filled(["W"], 20, 1, weight=lambda columns: columns["tag_0_down"])
    assert yields(ws, tag_0=-1)["CR"]["W"] == pytest.approx(wanted)
    with pytest.raises(HepfitError, match="every channel would count the same data"):
        hepfit.Workspace({"a": {}, "b": {}}, data=[3], background=[2])
