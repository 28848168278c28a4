import copy
import pickle
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import uproot

import hepfit
from hepfit import Events, HepfitError, HepfitWarning, Workspace
from inputs.test_events import AXIS, BOTH, A, B, counts, nominal, table

JETS = [[1.0, 3.0], [], [5.0], [7.0, 1.5, 2.5]]
WEIGHTS = [1.0, 2.0, 3.0, 4.0]


def frame(columns, library="pandas"):
    return pytest.importorskip(library).DataFrame(columns)


def structured(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def lists(columns):
    return {name: np.asarray(values).tolist() for name, values in columns.items()}


def polars(columns):
    return frame(columns, "polars")


@pytest.mark.parametrize("kind", [dict, lists, frame, polars, structured, ak.Array, pa.table])
def test_each_kind_of_table(kind):
    side = np.where(A["n"] == 1, "left", "right")
    events = Events(kind(A | {"side": side, "tight": A["w"] > 0.7}), cut='side == "left" && tight')
    kept = (A["n"] == 1) & (A["w"] > 0.7)
    assert nominal(events).values.tolist() == counts(A["m"][kept]).tolist()
    weighted = nominal(Events(kind(A), weight="w"))
    assert weighted.values == pytest.approx(counts(A["m"], A["w"]))
    assert weighted.variances == pytest.approx(counts(A["m"], A["w"] ** 2))


@pytest.mark.parametrize("kind", [dict, frame, polars, ak.Array, pa.table])
def test_arrays_in_each_event(kind):
    jets = kind({"m": JETS, "w": WEIGHTS})
    assert nominal(Events(jets, weight="w")).values.tolist() == [5, 5, 3, 4]
    assert nominal(Events(jets, variable="m[1]")).values.tolist() == [1, 1, 0, 0]


def test_nested_records_and_two_dimensions():
    jets = ak.zip({"pt": ak.Array(JETS)})
    for records in (ak.Array({"Jet": jets}), {"Jet": jets}):
        assert nominal(Events(records), variable="Jet.pt").values.tolist() == [2, 2, 1, 1]
    pairs = np.array([[1.0, 3.0], [5.0, 3.5]])
    assert nominal(Events({"m": pairs})).values.tolist() == [1, 2, 1, 0]
    assert nominal(Events({"m": pairs.T}), variable="m[1]").values.tolist() == [0, 1, 1, 0]


def test_a_data_frame_with_an_index_categories_and_gaps():
    pandas = pytest.importorskip("pandas")
    columns = {"m": pandas.array([1, None, 5, 7], dtype="Int64"), "kind": pandas.Categorical(["e", "e", "mu", "e"])}
    events = pandas.DataFrame(columns, index=[9, 3, 3, 0])
    assert nominal(Events(events, cut='!isnan(m) && kind == "e"')).values.tolist() == [1, 0, 0, 1]
    with pytest.raises(HepfitError, match="'m' is NaN in entry 1 of the table in memory"):
        nominal(Events(events))


def test_tables_and_files_make_one_chain_with_one_normalisation(tmp_path):
    ak.to_parquet(ak.Array(B), tmp_path / "b.parquet")
    events = Events([A, tmp_path / "b.parquet"], cut="Entry$ < 400", weight="w", cross_section=2, generated="w")
    expected = counts(BOTH["m"][:400], BOTH["w"][:400]) * 100 / BOTH["w"].sum()
    assert nominal(events, luminosity=50).values == pytest.approx(expected)
    assert events.files[0] is A


def test_variations():
    systematics = {
        "scale": {"hi": {"columns": {"m": "m_up"}}, "lo": {"reweight": "1 + n"}},
        "generator": {"hi": {"files": B}, "lo": Events(structured(B))},
    }
    ws = Workspace(background=Events(A, weight="w"), systematics=systematics, mc_statistics=False, split=False, **AXIS)
    scale, generator = ws.channels[0].samples[0].modifiers
    assert scale.hi == pytest.approx(counts(A["m_up"], A["w"]))
    assert scale.lo == pytest.approx(counts(A["m"], A["w"] * (1 + A["n"])))
    assert generator.hi == pytest.approx(counts(B["m"], B["w"]))
    assert generator.lo == pytest.approx(counts(B["m"]))


@pytest.mark.parametrize("column", ["m", "w", "n"])
def test_masked_entries_are_left_out_where_their_column_is_used(column):
    masked = np.arange(300) % 3 == 0
    columns = {name: np.where(masked, np.nan, values) for name, values in A.items()}  # beneath the mask
    columns[column] = np.ma.masked_array(columns[column], masked)
    found = nominal(Events(columns, cut="n < 2", weight="w"))
    kept = ~masked & (A["n"] < 2)
    assert found.values == pytest.approx(counts(A["m"][kept], A["w"][kept]))
    assert found.variances == pytest.approx(counts(A["m"][kept], A["w"][kept] ** 2))


def test_a_mask_leaves_other_histograms_alone():
    masked = A["n"] == 0
    columns = A | {"up": np.ma.masked_array(np.full(300, 2.0), masked)}
    systematics = {"s": {"hi": {"reweight": "up"}, "lo": {"reweight": 0.5}}}
    (sample,) = Workspace(background=Events(columns), systematics=systematics, split=False, **AXIS).channels[0].samples
    assert sample.nominal.values.tolist() == counts(A["m"]).tolist()
    assert sample.modifiers[0].hi.tolist() == (2 * counts(A["m"][~masked])).tolist()


def test_masks_on_records_and_on_elements():
    records = np.ma.masked_array(structured({"m": [1.0, 3.0], "w": [1.0, 1.0]}), [(False, True), (False, False)])
    assert nominal(Events(records, weight="w")).values.tolist() == [0, 1, 0, 0]
    padded = {"m": np.ma.masked_equal([[1.0, 3.0], [5.0, -999]], -999), "last": np.array([1, 1])}
    assert nominal(Events(padded)).values.tolist() == [1, 1, 1, 0]
    assert nominal(Events(padded), variable="Sum$(m)").values.tolist() == [0, 0, 2, 0]
    assert nominal(Events(padded), variable="m[last]").values.tolist() == [0, 1, 0, 0]
    threshold = {"m": JETS, "least": np.ma.masked_equal([0, 0, -1, 0], -1)}
    assert nominal(Events(threshold), variable="Sum$(m > least)").values.tolist() == [1, 2, 0, 0]


def test_the_arrays_are_not_written_to_or_kept():
    columns = A | {"w": np.ma.masked_less(A["w"], 0.7)}
    before = copy.deepcopy(columns)
    ws = Workspace(data=Events(columns, weight="w"), **AXIS)
    for name, values in columns.items():
        assert values.tobytes() == before[name].tobytes()
        assert values.flags.writeable
    assert A["m"][:1].tobytes() not in pickle.dumps(ws.channels)


def test_same_sums_on_any_workers():
    large = table(450_000, 3)
    large["w"] = np.ma.masked_less(large["w"], 0.6)
    large["jets"] = ak.unflatten(np.ones(large["n"].sum()), large["n"])
    events = Events(large, weight="w * Sum$(jets)", cut="Entry$ % 2")
    found = []
    for executor in (ThreadPoolExecutor(1), ThreadPoolExecutor(3), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            found.append(nominal(events, executor=executor).values.tolist())
    weights = large["w"].filled(0) * large["n"]
    assert found[0] == found[1] == found[2] == pytest.approx(counts(large["m"][1::2], weights[1::2]))


@pytest.mark.parametrize("kind", [dict, frame, structured, ak.Array])
def test_blinding_follows_the_same_table(kind):
    events = kind(A)
    form = {"data": Events(events, cut="n == 0"), "window": (2, 4), "blind": True, **AXIS}
    with pytest.raises(HepfitError, match="made from the blinded data"):
        Workspace(background=Events(events), **form)
    ws = Workspace(background=Events(events, cut="n > 0"), **form)
    assert ws.channels[0].samples[0].nominal.values.tolist() == counts(A["m"][A["n"] > 0]).tolist()


def test_two_dicts_of_the_same_arrays_are_one_table():
    with pytest.warns(HepfitWarning, match="'a' and 'b' share events of 'the table at channels.a.data'"):
        Workspace({"a": {"data": Events({"m": A["m"]})}, "b": {"data": Events({"m": A["m"]})}}, **AXIS)
    assert Workspace({"a": {"data": Events({"m": A["m"]})}, "b": {"data": Events({"m": B["m"]})}}, **AXIS).notes == ()


def test_a_table_without_events_is_named():
    with pytest.warns(HepfitWarning, match="no events in 'the table at signal'"):
        assert not nominal(Events({"m": []})).values.any()


SECRET = np.full(7771, 7.771)
FAULTS = {
    "column 'w' is shorter than column 'm'": Events({"m": SECRET, "w": SECRET[1:]}),
    "column 'w' is a float and has no entries": Events({"m": SECRET, "w": 7.771}),
    "no column 'm'; did you mean 'M'": Events({"M": SECRET}),
    "has no columns": Events({}),
    "it has a ndarray; give a path, or arrays under their names": Events(SECRET),
    "it has a float": Events(SECRET.tolist()),
    "it has a Array": Events(ak.Array(SECRET)),
    "has no tree 't'": Events({"m": SECRET}, tree="t"),
    "named twice": Events([{"m": SECRET}, {"m": SECRET}]),
    "column 'm' has 3 dimensions": Events({"m": SECRET.reshape(-1, 1, 1)}),
    "column 'm' holds complex128": Events({"m": SECRET + 1j}),
    "column 'm' holds entries of several kinds": Events({"m": [7.771, [7.771]]}),
    "text is no number": Events({"m": SECRET.astype(str)}),
    "'m' is NaN in one entry of the table in memory": Events({"m": np.append(SECRET, np.nan)}),
    "data.weight: a formula is text or a number, not a ndarray": Events({"m": SECRET}, weight=SECRET),
    "data.columns.m: a formula is text or a number": Events({"m": SECRET}, columns={"m": SECRET}),
    "generated must be a number": Events({"m": SECRET}, cross_section=1, luminosity=1, generated=SECRET),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named_and_show_no_event(message):
    with pytest.raises(HepfitError, match=message) as caught:
        Workspace(data=FAULTS[message], window=(6, 8), blind=True, **AXIS)
    assert "771" not in "".join(traceback.format_exception(caught.value)) + repr(FAULTS[message])


def test_the_repr_shows_paths_and_formulas():
    assert repr(Events(["a.root"], cut="m > 1")).startswith("Events(files=['a.root'], tree=None, cut='m > 1', ")
    assert repr(Events(A)).startswith("Events(files=<dict>, ")


def test_an_open_tree_is_no_table(tmp_path):
    with uproot.recreate(tmp_path / "f.root") as file:
        file.mktree("t", {"m": float}).extend({"m": [0.5]})
    with uproot.open(tmp_path / "f.root") as file, pytest.raises(HepfitError, match="give a path"):
        nominal(Events(file["t"]))


def test_a_config_takes_only_files(tmp_path):
    (tmp_path / "c.yaml").write_text("variable: m\nbins: [4, 0, 8]\ndata: {files: {m: [1.5]}}\n")
    with pytest.raises(HepfitError, match=r"line 3: .*must be a path"):
        hepfit.load(tmp_path / "c.yaml")


def test_libraries_are_imported_only_when_needed():
    script = """
import sys, numpy, hepfit
assert "boost_histogram" not in sys.modules
hepfit.Workspace(data=hepfit.Events({"m": numpy.ones(3)}), variable="m", bins=(1, 0, 2))
assert not {"pandas", "awkward", "uproot"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
