from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import awkward as ak
import numpy as np
import pytest
import uproot

import hepfit
from hepfit import Events, HepfitError, HepfitWarning, Histogram, Workspace

AXIS = {"variable": "m", "bins": (4, 0, 8)}
EDGES = np.linspace(0, 8, 5)


def table(size, seed):
    rng = np.random.default_rng(seed)
    m = rng.uniform(0, 7, size)
    return {"m": m, "m_up": 1.1 * m, "w": rng.uniform(0.5, 1.5, size), "n": rng.integers(0, 3, size)}


A, B = table(300, 1), table(200, 2)
BOTH = {key: np.append(A[key], B[key]) for key in A}


def counts(values, weights=None):
    return np.histogram(values, EDGES, weights=weights)[0]


def write(path, **trees):
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            tree = file.mktree(name, {key: values.dtype for key, values in columns.items()})
            for start in range(0, len(columns["m"]), 100_000):
                tree.extend({key: values[start : start + 100_000] for key, values in columns.items()})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("mc_a.root", t=A, other=B)
    write("mc_b.root", t=B, other=A)


def nominal(events, **options):
    return Workspace(signal=events, **(AXIS | options)).channels[0].samples[0].nominal


def test_globs_weights_and_normalisation():
    events = Events("mc_*.root", tree="t", cut="n > 0", weight="w", cross_section=2, generated="w")
    found, kept = nominal(events, cut="Entry$ < 400", luminosity=50), (BOTH["n"] > 0) & (np.arange(500) < 400)
    weights = BOTH["w"][kept] * 100 / BOTH["w"].sum()
    assert found.values == pytest.approx(counts(BOTH["m"][kept], weights))
    assert found.variances == pytest.approx(counts(BOTH["m"][kept], weights**2))
    counted = Events("mc_*.root", tree="t", cross_section=2, luminosity=3, generated="Entries$")
    assert nominal([counted, (counted, 2)]).values.sum() == pytest.approx(18)


def test_formats_agree(tmp_path):
    ak.to_parquet(ak.Array(A), "a.parquet", row_group_size=70)
    with uproot.recreate("rntuple.root") as file:
        file["t"] = A
    np.savetxt("a.csv", np.transpose(list(A.values())), delimiter=",", header=",".join(A), comments="")
    for name in ("a.parquet", "rntuple.root", "a.csv", (tmp_path / "rntuple.root").as_uri()):
        assert nominal(Events(name, cut="n == 1", weight="w")).values == pytest.approx(
            counts(A["m"], A["w"] * (A["n"] == 1))
        )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffm;é (1)\r\n1.5;2\r\n3e0;1\r\n",
        "# a comment\nm,é (1)\n1.5,2\n3,1\n",
        "Title\n\nm,é (1)\n1.5,2\n3,1\n,\n",
        'm\té (1)\n"1.5"\t2\n3\tTrue\n\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert nominal(Events("t.csv", weight="`é (1)`")).values.tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m w\n1,5 2\n", "line 2.*'1,5'"),
        ("m,w\n#DIV/0!,1\n1,2\n2,2\n", "#DIV"),
        ("m,w\n1,2\n,2\n", "'m' is NaN in entry 1"),
        ("m,w\n1,nan\n", "'w' is NaN"),
    ],
)
def test_bad_cells(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(HepfitError, match=message):
        nominal(Events("t.csv", weight="w"))


def test_systematics_of_every_kind():
    systematics = {
        "weight": {"hi": {"reweight": "1 + n"}, "lo": {"weight": 0.5}},
        "branch": {"mc": {"hi": {"columns": {"m": "m_up"}}, "symmetrise": True}},
        "source": {"hi": {"tree": "other"}, "lo": {"files": "mc_b.root"}},
        "tiny": {"hi": {"reweight": 1.001}, "lo": {"reweight": 0.999}},
    }
    events = Events("mc_a.root", tree="t", weight="w")
    ws = Workspace(background={"mc": events}, systematics=systematics, cut="m > 1", prune=0.005, split=False, **AXIS)
    weight, branch, source, _ = ws.channels[0].samples[0].modifiers
    assert weight.hi == pytest.approx(counts(A["m"], A["w"] * (1 + A["n"]) * (A["m"] > 1)))
    assert weight.lo == pytest.approx(counts(A["m"], 0.5 * (A["m"] > 1)))
    assert branch.hi == pytest.approx(counts(A["m_up"], A["w"] * (A["m_up"] > 1)))
    assert branch.hi + branch.lo == pytest.approx(2 * counts(A["m"], A["w"] * (A["m"] > 1)))
    assert source.hi == pytest.approx(counts(B["m"], B["w"] * (B["m"] > 1))) == source.lo
    assert ws.notes == (
        "symmetrised (lo mirrors hi): branch on mc",
        "pruned (no bin moves by over 0.5%): tiny on mc",
    )


def test_histogram_systematics_are_symmetrised():
    ws = Workspace(signal=[10, 1], systematics={"s": {"hi": [14, 5], "lo": [8, 1]}}, symmetrise=True, split=False)
    modifier = ws.channels[0].samples[0].modifiers[1]
    assert (modifier.hi.tolist(), modifier.lo.tolist()) == ([13, 3], [7, 0])
    assert "stopping at zero" in ws.notes[0]


def test_shared_events_are_reported_but_not_blinded_ones():
    def build(cut, **options):
        data = Events("mc_a.root", tree="t")
        channels = {"a": {"data": data, "cut": "n == 0"}, "b": {"data": data, "cut": cut}}
        return Workspace(channels, window=(2, 4), **AXIS, **options)

    with pytest.warns(HepfitWarning, match="'a' and 'b' share events"):
        build("2 < m < 4")
    assert build("n > 0").notes == ()
    blinded = build("2 < m < 4", blind=True)
    assert blinded.notes == ()
    assert np.isnan(blinded.channels[0].counts).tolist() == [False, True, False, False]


def test_flow():
    events = Events("mc_a.root", tree="t")
    with pytest.warns(HepfitWarning):
        assert nominal(events, bins=(1, 2, 4)).flow == ((A["m"] < 2).sum(), (A["m"] >= 4).sum())
    assert nominal(events, bins=(1, 2, 4), flow="fold").values.tolist() == [300]


def test_same_sums_on_any_workers():
    large = table(650_000, 3)
    with uproot.recreate("large.root", compression=None) as file:
        tree = file.mktree("t", {"m": float, "w": float})
        for part in np.array_split(np.arange(650_000), 7):
            tree.extend({"m": large["m"][part], "w": large["w"][part]})
    found = []
    for executor in (ThreadPoolExecutor(1), ThreadPoolExecutor(3), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            found.append(nominal(Events("large.root", weight="w", cut="Entry$ % 2"), executor=executor).values.tolist())
    assert found[0] == found[1] == found[2] == pytest.approx(counts(large["m"][1::2], large["w"][1::2]))


CONFIG = """variable: m
bins: [4, 0, 8]
channels:
  one:
    cut: n == 0
    data: {files: mc_b.root, tree: t}
    background:
      mc:
        files: mc_*.root
        tree: t
        weight: w
systematics:
  scale:
    hi: {columns: {m: m_up}}
    symmetrise: true
"""


def test_config(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    ws = hepfit.load(tmp_path / "c.yaml")
    assert ws.channels[0].counts.tolist() == counts(B["m"][B["n"] == 0]).tolist()
    factor, morph = ws.channels[0].samples[0].modifiers[:2]
    assert factor.hi * morph.hi == pytest.approx(counts(BOTH["m_up"], BOTH["w"] * (BOTH["n"] == 0)))
    assert "symmetrised" in ws.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight: w", "weight: ww", "line 11: .*no column 'ww'; did you mean 'w'"),
        ("weight: w", "wieght: w", "line 11: .*did you mean 'weight'"),
        ("weight: w", "weight: w / n", "line 11: .*NaN or infinite in entry"),
        ("weight: w", "cross_section: 2", "line 8: .*'luminosity', 'generated'"),
        ("n == 0", "n = 0", "line 5: .*=="),
        ("mc_*", "cm_*", "line 9: .*no file matches"),
        (", tree: t", "", "line 6: .*give `tree`"),
        ("{m: m_up}", "{mm: m_up}", "line 14: .*did you mean 'm'"),
        ("[4, 0, 8]", "[100001, 0, 8]", "line 2: .*100,000 bins"),
        ("[4, 0, 8]", "four", "line 2: "),
        ("symmetrise: true", "prune: 0.1", "line 13: .*both `hi` and `lo`"),
    ],
)
def test_config_errors_give_the_line(tmp_path, old, new, message):
    (tmp_path / "c.yaml").write_text(CONFIG.replace(old, new))
    with pytest.raises(HepfitError, match=message) as caught:
        hepfit.load(tmp_path / "c.yaml")
    assert "problems" not in str(caught.value)


def test_a_cut_on_histograms_is_refused():
    with pytest.raises(HepfitError, match="applies to events"):
        Workspace(signal=[1, 2], cut="m > 1")


@pytest.mark.parametrize("year", ["11", "12"])
@pytest.mark.parametrize(("csv", "key", "stream"), [("4mu", "4mu", "Mu"), ("4e", "4e", "E"), ("2e2mu", "2mu2e", "Mu")])
def test_cms_events_give_the_published_histograms(reference, quiet, year, csv, key, stream):
    folder = reference / "cms_open_data"
    published = Histogram.read(f"{folder}/rootfiles/Double{stream}{year}.root:demo/mass{key}_8TeV_low")
    ws = Workspace(data=Events(folder / f"events_csv/{csv}_20{year}.csv"), variable="M", edges=published.edges)
    assert ws.channels[0].counts.tolist() == published.values.tolist()


@pytest.mark.parametrize(
    ("file", "tree", "variable", "cut", "expected"),
    [
        ("uproot-HZZ", "events", "Muon_E", "Muon_Iso < 1", lambda t: ak.flatten(t.Muon_E[t.Muon_Iso < 1])),
        ("tree_cycles_hist", "Events", "Jet_pt", None, lambda t: ak.flatten(t.Jet_pt)),
        ("cabinetry_data", "pseudodata", "jet_pt", "lep_charge > 0", lambda t: t.jet_pt[t.lep_charge > 0]),
        ("cabinetry_prediction", "background_varied", "jet_pt", None, lambda t: t.jet_pt),
        ("ntpl001_staff_rntuple_v1-0-0-0", "Staff", "Age", 'Nation == "CH"', lambda t: t.Age[t.Nation == "CH"]),
    ],
)
def test_real_files(reference, file, tree, variable, cut, expected):
    path, edges = reference / f"root/{file}.root", np.arange(-1000, 5000, 5)
    with uproot.open(path) as opened:
        values = ak.to_numpy(expected(opened[tree].arrays()))
    ws = Workspace(data=Events(path, tree=tree), variable=variable, cut=cut, edges=edges)
    assert len(values)
    assert ws.channels[0].counts.tolist() == np.histogram(values, edges)[0].tolist()


def test_a_blinded_workspace_quotes_no_digit_of_a_bad_cell(tmp_path):
    (tmp_path / "t.csv").write_text("m;w\n1,5 GeV;2\n")
    with pytest.raises(HepfitError, match="column 'm' in one line is no number; write"):
        hepfit.Workspace(data=Events("t.csv"), variable="m", edges=[0, 1, 2, 3], window=(1, 2), blind=True)


@pytest.mark.parametrize("file", ["none.root", "none.csv"])
def test_a_file_without_events_is_named(file, tmp_path):
    write("none.root", t=table(0, 1))
    (tmp_path / "none.csv").write_text("m,w\n")
    with pytest.warns(HepfitWarning, match=f"no events in '{file}'"):
        assert not nominal(Events(file)).values.any()


@pytest.mark.parametrize("slip", [{"cut": "n > 50"}, {"weight": 0}])
def test_a_channel_without_events_is_named(slip):
    with pytest.warns(HepfitWarning, match="channel 'main': no event falls in its bins"):
        assert not nominal(Events("mc_a.root", tree="t", **slip)).values.any()


@pytest.mark.parametrize("edges", [np.linspace(0, 1, 50), np.geomspace(0.1, 900, 30)])
def test_a_value_on_an_edge_lies_in_the_bin_above(edges):
    values = np.concatenate([edges, np.nextafter(edges, -np.inf), [-np.inf, np.inf]])
    axis = {"bins": (49, 0, 1)} if len(edges) == 50 else {"edges": edges}
    for column, flow in [(edges, (0, 1)), (values, (2, 2))]:
        with pytest.warns(HepfitWarning, match="overflow"):
            histogram = Workspace(data=Events({"m": column}), variable="m", **axis).channels[0].data
        assert set(histogram.values) == {len(column) // len(edges)}
        assert histogram.flow == flow
