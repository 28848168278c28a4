"""What only ROOT writes, against what ROOT reads from it. data/write_root_inputs.py wrote the file."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from hepfit import Events, HepfitError, Histogram, Workspace

FILE = Path(__file__).parents[1] / "data" / "root_inputs.root"
pytestmark = pytest.mark.usefixtures("quiet")


def filled(file, variable, upper=2, **keys):
    ws = Workspace(variable=variable, bins=(2, 0, upper), background=Events(file, **keys))
    return ws.channels[0].samples[0].histogram.values.tolist()


@pytest.mark.parametrize(
    ("tree", "variable", "upper", "drawn"),
    [
        ("weighted", "x", 2, [15, 10]),
        ("leptons", "lep1.fCoordinates.fPt", 100, [0, 10]),
        ("leptons", "lep2.fCoordinates.fPt", 100, [10, 0]),
        ("tracks", "track.py", 2, [7, 3]),
        ("tracks", "py", 2, [7, 3]),
        ("tracks", "2 * total", 4, [7, 3]),
    ],
)
def test_trees_give_what_draw_gives(tree, variable, upper, drawn):
    assert filled(FILE, variable, upper, tree=tree) == drawn


def test_a_name_that_two_objects_share_is_refused():
    with pytest.raises(HepfitError, match=r"several columns.*'lep1.fCoordinates.fPt', 'lep2.fCoordinates.fPt'"):
        filled(FILE, "fCoordinates.fPt", tree="leptons")


def test_replaced_columns_reach_into_an_alias():
    assert filled(FILE, "total", tree="tracks", columns={"y": "0"}) == [10, 0]
    assert filled(FILE, "total", tree="tracks", columns={"total": "total + 1"}) == [0, 7]


@pytest.mark.parametrize(("generated", "total"), [("Entries$", 50), ("x / x", 200)])
def test_a_trees_weight_is_in_the_sum_of_weights_but_not_in_the_entries(generated, total):
    keys = {"cross_section": 2, "luminosity": 100, "generated": generated}
    assert sum(filled(FILE, "x", tree="weighted", **keys)) == pytest.approx(total)


def test_entries_in_the_buffer_of_a_histogram_are_counted():
    histogram = Histogram.read(f"{FILE}:buffered")
    assert histogram.values.tolist() == histogram.variances.tolist() == [35, 40, 27]


class PyRootAxis:
    """The part of TAxis that is read."""

    def __init__(self, edges):
        self.edges = edges
        self.GetNbins, self.GetTitle, self.GetBinLabel = lambda: len(edges) - 1, lambda: "m [GeV]", lambda index: ""
        self.GetBinLowEdge, self.GetBinUpEdge = lambda index: edges[index - 1], lambda index: edges[index]


class PyRootHistogram:
    """The part of TH1 that is read, for machines without ROOT. Cells are numbered with x running fastest."""

    def __init__(self, name, cells, *edges, errors=None):
        self.ClassName, self.InheritsFrom, self.GetDimension = lambda: name, "TH1".__eq__, lambda: len(edges)
        self.GetXaxis, self.GetYaxis = lambda: PyRootAxis(edges[0]), lambda: PyRootAxis(edges[-1])
        self.GetBinContent, self.GetSumw2N = cells.__getitem__, lambda: len(errors or ())
        self.GetBinError = lambda cell: errors[cell]


def test_pyroot_histograms():
    one = Histogram.read(PyRootHistogram("TH1D", [9, 1.5, 2.5, 7], [0, 1, 4], errors=[0, 0.5, 2, 0]))
    assert (one.values.tolist(), one.variances.tolist(), one.edges.tolist()) == ([1.5, 2.5], [0.25, 4], [0, 1, 4])
    assert (one.flow, one.label) == ((9, 7), "m [GeV]")
    cells = np.pad([[1, 2], [3, 4], [5, 6]], 1).ravel().tolist()
    assert Histogram.read(PyRootHistogram("TH2F", cells, [0, 1, 2], [0, 1, 2, 3])).values.tolist() == [1, 3, 5, 2, 4, 6]
    with pytest.raises(HepfitError, match="TProfile is a profile"):
        Histogram.read(PyRootHistogram("TProfile", [0, 1, 0], [0, 1]))


def test_parquet_decimals_gaps_and_a_record_for_each_event(tmp_path):
    file = tmp_path / "events.parquet"
    columns = {"d": [Decimal("0.5"), Decimal("1.0")], "flag": [True, None], "deep": [[[1]], [[2]]]}
    parquet.write_table(pa.table(columns), file)
    assert filled(file, "d") == [1, 1]
    assert filled(file, "flag", cut="!isnan(flag)") == [0, 1]
    with pytest.raises(HepfitError, match="one array of them an event"):
        filled(file, "deep")
    parquet.write_table(pa.table({"": [[{"pt": 0.5}, {"pt": 1.5}], [{"pt": 1.5}]]}), file)  # as ak.zip leaves it
    assert filled(file, "pt") == [1, 2]


def test_parquet_categories_and_nested_fields(tmp_path):
    jets = [[{"pt": 0.5, "eta": 1.5}, {"pt": 1.5, "eta": 0.5}], [], [{"pt": 1.5, "eta": 0.5}], None]
    flavour = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0, None], pa.int8()), ["ee", "mm"])
    met = [{"pt": 0.5, "of": {"sign": 1}}, {"pt": 1.5, "of": {"sign": 0}}, {"pt": 1.5, "of": {"sign": 1}}, None]
    file = tmp_path / "events.parquet"
    parquet.write_table(pa.table({"Jet": jets, "flavour": flavour, "MET": met, "m": [0.5, 0.5, 1.5, 1.5]}), file)
    assert filled(file, "Jet.pt") == [1, 2]
    assert filled(file, "m", cut='flavour == "ee"') == [1, 1]
    assert filled(file, "MET.pt", cut="!isnan(MET.pt) && MET.of.sign == 1") == [1, 1]
