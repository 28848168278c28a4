"""Histograms as they come in files and from other libraries."""

import pickle

import hist
import numpy as np
import pytest
import uproot

import hepfit
from hepfit import HepfitError, Histogram
from hepfit.inputs import root

# The number of bins and TH1::Integral, from ROOT 6.40.
SUMS = {
    "cabinetry_histograms.root:SR/Data/Nominal": (4, 414),
    "cabinetry_histograms.root:SR/Signal/Nominal": (4, 49.75071816),
    "cabinetry_histograms.root:SR/Background/Nominal": (4, 384.7137438),
    "cabinetry_histograms.root:SR/Background/Modeling_Up": (4, 307.794124),
    "cabinetry_histograms.root:SR/Background/WeightBasedModeling_Up": (4, 490.6099114),
    "cabinetry_histograms.root:SR/Background/WeightBasedModeling_Down": (4, 269.2996207),
    "dirs-6.14.00.root:dir1/dir11/h1": (100, 5),
    "histograms1d2d.root:myTH1D_nonuniform": (2, 42),
    **{
        f"{file}.root:myTH{axes}{kind}": (bins, 42)
        for file in ("histograms1d2d", "tree_cycles_hist")
        for axes, bins in ((1, 2), (2, 8))
        for kind in "FD"
    },
    "issue364_TH1I.root:myHisto": (59520, 5017330),
    "uproot-histograms.root:one": (10, 10000),
    "uproot-histograms.root:two": (10, 10000),
    "uproot-histograms.root:three": (10, 5),
    "uproot-issue-222.root:hist": (2, 3),
    "uproot-issue33.root:cutflow": (7, 205222),
    "uproot-issue38c.root:h_den": (11, 4092),
    "uproot-issue38c.root:h_num": (11, 2046),
}
REASONS = {"TDirectory": "a folder", "TProfile": "a profile", "TProfile2D": "a profile", "TEfficiency": "ratios"}
EDGES = np.array([0.0, 1, 3])


def categories(labels, values):
    histogram = hist.Hist.new.StrCat(list(labels)).Double()
    histogram[...] = values
    return histogram


def write(path, **histograms):
    with uproot.recreate(path) as file:
        for key, values in histograms.items():
            file[key] = np.array(values, dtype=float), EDGES
    return path


def test_every_object_is_read_or_refused_for_its_reason(reference):
    read, refused = set(), set()
    for path in (reference / "root").glob("*.root"):
        with uproot.open(path) as file:
            kinds = file.classnames(cycle=False)
        for key, kind in kinds.items():
            if kind in REASONS:
                with pytest.raises(HepfitError, match=f"{path.name}:{key}: .*{REASONS[kind]}"):
                    Histogram.read(f"{path}:{key}")
                refused.add(kind)
            elif kind not in ("TTree", "ROOT::RNTuple"):
                histogram = Histogram.read(f"{path}:{key}")
                assert (len(histogram), histogram.values.sum()) == pytest.approx(SUMS[f"{path.name}:{key}"], rel=1e-9)
                read.add(f"{path.name}:{key}")
    assert (read, refused) == (set(SUMS), set(REASONS))
    assert Histogram.read(f"{reference}/root/uproot-issue33.root:cutflow").labels[:2] == ("Dijet", "MET")


def test_cycles_near_matches_and_scaled_templates(tmp_path):
    path = write(tmp_path / "f.root", ttbar=[1, 2])
    with uproot.update(path) as file:
        file["ttbar"] = np.array([0.5, 1.5]), EDGES
    old, new = Histogram.read(f"{path}:ttbar;1"), Histogram.read(f"{path}:ttbar")
    assert (old.values.tolist(), old.variances.tolist(), old.edges.tolist()) == ([1, 2], [1, 2], [0, 1, 3])
    assert (new.values.tolist(), new.variances) == ([0.5, 1.5], None)
    assert not hepfit.Workspace(background=new).parameters
    with pytest.raises(HepfitError, match="Sumw2"):
        hepfit.Workspace(background=new, mc_statistics=True)
    with pytest.raises(HepfitError, match="did you mean 'ttbar'"):
        Histogram.read(f"{path}:ttBar")


def test_nan_and_truncated_files(tmp_path):
    path = write(tmp_path / "f.root", h=[1, np.nan], good=[1, 2])
    with pytest.raises(HepfitError, match=r"f\.root:h: bin 1 holds nan"):
        Histogram.read(f"{path}:h")
    content = path.read_bytes()
    for kept in (0, 50, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:kept])
        with pytest.raises(HepfitError, match="truncated"):
            Histogram.read(f"{path}:good")


def test_a_file_is_opened_once_and_never_goes_stale(tmp_path):
    path = write(tmp_path / "f.root", h=[1, 2])
    with root.kept_open(), root.opened(str(path)) as first, root.kept_open(), root.opened(str(path)) as second:
        assert first is second
    assert first.closed
    for values in ([3, 4], [5, 6]):
        write(path, h=values)
        assert hepfit.Workspace(background=f"{path}:h").channels[0].samples[0].histogram.values.tolist() == values


def test_labels_are_kept(tmp_path):
    with uproot.recreate(tmp_path / "f.root") as file:
        file["h"] = categories("abc", [5, 6, 7])
    for source in (categories("abc", [5, 6, 7]), f"{tmp_path}/f.root:h"):
        histogram = Histogram.read(source)
        assert (histogram + 2 * histogram).labels == pickle.loads(pickle.dumps(histogram)).labels == ("a", "b", "c")
    ws = hepfit.Workspace(data=histogram, signal=categories("abc", [1, 0, 0]), background=[4, 6, 7])
    assert ws.rebin(2).channels[0].data.labels == ("a + b", "c")
    assert hepfit.fit(ws)["mu"].value == pytest.approx(1, abs=1e-4)
    ticks = [label.get_text() for ax in ws.plot().figure.axes for label in ax.get_xticklabels()]
    assert ticks == ["a", "b", "c"]


def test_integer_axes_and_flow():
    histogram = hist.Hist.new.Integer(2, 5).Double().fill([1, 2, 4, 4, 9])
    dropped, folded = Histogram.read(histogram), Histogram.read(histogram, flow="fold")
    assert (dropped.edges.tolist(), dropped.values.tolist(), dropped.flow) == ([2, 3, 4, 5], [1, 0, 2], (1, 1))
    assert folded.values.tolist() == [2, 0, 3]
    other = Histogram.read(hist.Hist.new.IntCat([11, 13]).Double().fill([13, 15]))
    assert (other.labels, other.values.tolist(), other.flow) == (("11", "13"), [0, 1], (0, 1))


def plane(x, y):
    return hist.Hist.new.Var(x).Var(y).Double().fill([0.5], [0.5])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (categories("ab", [1, 2]), categories("ba", [2, 1]), "same labels in another order"),
        (categories("ab", [1, 2]), categories("ac", [1, 2]), "other labels"),
        (plane([0, 1, 2], [0, 1, 2]), plane([0, 1, 2], [0, 1, 3]), "on its y axis has an edge at 3"),
        (plane([0, 1, 2], [0, 1, 2, 3]), plane([0, 1, 2, 3], [0, 1, 2]), "on its x axis has 3 bins"),
        (([1, 2], EDGES), ([1, 2], [0, 2, 3]), "has an edge at 2"),
    ],
)
def test_other_bins_are_refused(first, second, message):
    for form in (
        {"background": first, "data": second},
        {"background": [first, second]},
        {"background": (first, 2.0), "systematics": {"jes": {"hi": first, "lo": second}}},
    ):
        with pytest.raises(HepfitError, match=message):
            hepfit.Workspace(**form)


def test_labels_are_checked_whichever_histogram_comes_first():
    with pytest.raises(hepfit.HepfitError, match="another order"):
        hepfit.Workspace(signal=[1, 1], background=categories("ab", [1, 2]), data=categories("ba", [2, 1]))


@pytest.mark.parametrize(
    "effect",
    [
        '"f.root:{channel}_{sample}_{side}"',
        '"f.root:{channel}_{sample}_{side=up, down}"',
        '{zz: "f.root:sr_zz_{side}", top: "f.root:sr_{sample}_{side}"}',
        '{hi: "f.root:sr_{sample}_up", lo: "f.root:sr_{sample}_down"}',
    ],
)
def test_patterns_in_a_config(tmp_path, effect):
    write(tmp_path / "f.root", zz=[5, 5], top=[2, 2], sr_zz_up=[6, 7], sr_zz_down=[4, 4])
    with uproot.update(tmp_path / "f.root") as file:
        file["sr_top_up"], file["sr_top_down"] = (np.array([3.0, 2]), EDGES), (np.array([1.0, 2]), EDGES)
    config = tmp_path / "c.yaml"
    config.write_text(
        f"channels:\n  sr: {{background: {{zz: 'f.root:zz', top: 'f.root:top'}}}}\nsystematics:\n  jes: {effect}"
    )
    expected = hepfit.load(config).likelihood.expected
    assert [*expected({"jes": 1})["sr"], *expected({"jes": -1})["sr"]] == pytest.approx([9, 9, 5, 6])


def test_patterns_in_python(tmp_path):
    path = write(tmp_path / "f.root", zz=[5, 5], zzUp=[6, 7], zzDown=[4, 4])

    def workspace(pattern):
        return hepfit.Workspace(background={"zz": f"{path}:zz"}, systematics={"jes": f"{path}:{pattern}"})

    assert workspace("{sample}{side=Up,Down}").likelihood.expected({"jes": 1})["main"] == pytest.approx([6, 7])
    for pattern, message in {
        "{sample}{side}": "systematic 'jes': .*no object 'zzup'; did you mean 'zzUp'",
        "{smaple}{side}": "did you mean 'sample'",
        "{sample}Up": "only one side.*put {side} in it",
        "{sample}{side=Up}": "two sides",
    }.items():
        with pytest.raises(HepfitError, match=message):
            workspace(pattern)


def test_uproot_gives_the_bin_of_a_label_under_the_name_that_is_read(reference):
    """Were it renamed, labels that were set out of order would silently go to the wrong bins."""
    with uproot.open(reference / "root/uproot-issue33.root") as file:
        labels = file["cutflow"].axis().member("fLabels")
    assert [label.member("@fUniqueID") for label in labels] == list(range(1, len(labels) + 1))
