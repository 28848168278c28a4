from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import awkward as ak
import numpy as np
import pytest

import hepfit
from hepfit import Events, HepfitError, HepfitWarning, Workspace
from hepfit.model.origins import SharedEvents
from hepfit.workspace.event_form import EventForm
from inputs.test_events import A, B, counts, table

BELOW, ABOVE = -np.inf, np.inf


def filled(executor=None, **form):
    return EventForm({"variable": "m", "fit_range": (2, 6)} | form).filled(executor)


def in_range(values):
    return (values >= 2) & (values <= 6)


def test_events_without_bins_stay_events(tmp_path):
    ak.to_parquet(ak.Array(A), tmp_path / "a.parquet")
    expected = np.sort(A["m"][in_range(A["m"]) & (A["n"] > 0)])
    for source in (A, tmp_path / "a.parquet"):
        data = filled(data=Events(source), cut="n > 0")["data"]
        assert data.events.x.tolist() == expected.tolist()
        assert data.events.weights is None
        assert (data.edges.tolist(), data.values.tolist()) == ([2, 6], [len(expected)])
        assert (data.label, data.flow) == ("m", (0, 0))


def test_both_ends_belong_to_the_range():
    values = [np.nextafter(2, BELOW), 2, 6, np.nextafter(6, ABOVE), BELOW, ABOVE]
    assert filled(data=Events({"m": values}))["data"].events.x.tolist() == [2, 6]


def test_a_list_is_joined_with_its_weights_and_factors():
    scaled = Events(B, cross_section=3, luminosity=100, generated="Entries$")
    data = filled(data=[Events(A, weight="w"), (scaled, -2)])["data"]
    values, weights = np.append(A["m"], B["m"]), np.append(A["w"], np.full(200, -3))
    expected = sorted(zip(values[in_range(values)], weights[in_range(values)], strict=True))
    assert list(zip(data.events.x, data.events.weights, strict=True)) == expected
    assert data.variances == pytest.approx([np.sum(weights[in_range(values)] ** 2)])


def test_masked_events_and_those_without_weight_leave_the_rest_unweighted():
    columns = {"m": [3.0, 4.0, 5.0], "w": np.ma.masked_array([1, 0, 7], [False, False, True])}
    events = filled(data=Events(columns, weight="w"))["data"].events
    assert (events.x.tolist(), events.weights) == ([3], None)


def test_each_element_of_an_array_is_an_entry():
    assert filled(data=Events({"m": [[5.0, 1.0, 3.0], [], [4.0]]}))["data"].events.x.tolist() == [3, 4, 5]


def test_a_binned_channel_beside_an_unbinned_one():
    channels = {"a": {"data": Events(A)}, "b": {"data": Events(B), "bins": (4, 0, 8)}}
    channels = filled(channels=channels)["channels"]
    assert len(channels["a"]["data"].events) == in_range(A["m"]).sum()
    assert channels["b"]["data"].events is None
    assert channels["b"]["data"].values.tolist() == counts(B["m"]).tolist()


def test_no_event_in_the_range():
    with pytest.warns(HepfitWarning, match="no event falls in the fit range"):
        data = filled(data=Events(A, cut="n > 5"))["data"]
    assert (len(data.events), data.values.tolist()) == (0, [0])


def test_same_events_on_any_workers():
    large = table(450_000, 3)
    order = np.argsort(large["m"])
    order = order[in_range(large["m"][order])]
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            events = filled(executor, data=Events(large, weight="w"))["data"].events
        assert np.array_equal(events.x, large["m"][order])
        assert np.array_equal(events.weights, large["w"][order])


@pytest.mark.parametrize(
    ("window", "value", "is_inside"),
    [
        ((3.1, 4.2), np.nextafter(3.1, BELOW), False),
        ((3.1, 4.2), 3.1, True),
        ((3.1, 4.2), np.nextafter(4.2, BELOW), True),
        ((3.1, 4.2), 4.2, False),
        ((5, 6), 6, True),
        ((2, 6), 2, True),
        ((0, 3), 2, True),
        ((5, 9), 6, True),
        ((0, 1), 2, False),
        ((7, 9), 6, False),
    ],
)
def test_shared_events_are_told_by_the_exact_window(window, value, is_inside):
    data = Events({"m": [value]})
    channels = {"search": {"data": data, "window": window}, "other": {"data": data, "bins": (1, 0, 8)}}
    origins = filled(channels=channels, blind=True)["channels"]["search"]["data"].origins
    shared = [origin for origin in origins if isinstance(origin, SharedEvents)]
    assert shared
    assert any(origin.in_window for origin in shared) == is_inside


def test_events_outside_the_range_are_not_shared():
    data = Events({"m": [1.0, 3.0]})
    channels = {"search": {"data": data, "window": (0, 2.5)}, "other": {"data": data, "bins": (1, 0, 2)}}
    assert filled(channels=channels)["channels"]["search"]["data"].origins == ()


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"fit_range": None}, "^data: .*`fit_range` .*unbinned channel, or else `bins`.* or `edges`"),
        ({"fit_range": (6, 2)}, "^fit_range: .*lower end first"),
        ({"flow": "fold"}, "^flow: unbinned data have no outer bins"),
        ({"signal": Events(B)}, "^signal: .*need `bins`.*Shape"),
        ({"background": {"zz": Events(B)}}, "^background.zz: .*need `bins`.*Shape"),
        ({"data": [Events(A), "f.root:h"]}, "^data.1: unbinned data are events alone"),
        ({"data": {"a": Events(A)}}, "^data: unbinned data are events alone"),
        ({"window": (4, 3)}, "^window: .*lower end first"),
    ],
)
def test_faults(form, message):
    with pytest.raises(HepfitError, match=message):
        Workspace(**{"variable": "m", "fit_range": (2, 6), "data": Events(A)} | form)


def test_a_config_passes_its_fit_range(tmp_path):
    (tmp_path / "t.csv").write_text("m\n3\n")
    (tmp_path / "c.yaml").write_text("variable: m\ndata: {files: t.csv}\nfit_range: [6, 2]\n")
    with pytest.raises(HepfitError, match=r"line 3: .*lower end first") as caught:
        hepfit.load(tmp_path / "c.yaml")
    assert "problems" not in str(caught.value)
