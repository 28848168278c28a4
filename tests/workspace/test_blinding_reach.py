"""Blinding beyond the window: whole channels, copies of the data, slips in a config, and earlier runs."""

import json
import random
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import uproot
import xml_model
from cli.test_cli import QUICK, cli  # noqa: F401

import hepfit
from hepfit import Events, HepfitError, HepfitWarning, Histogram, Shape, Workspace
from hepfit.formats import saved

pytestmark = pytest.mark.usefixtures("quiet")
COUNT = re.compile(r"(?<![\w.])7,?771(?!\w)")


def counting(signal, background=10_000):
    return {"data": [background + 1], "signal": [signal], "background": [background]}


def whole(workspace):
    return [channel.name for channel in workspace.channels if channel.blinded.all()]


@pytest.mark.parametrize(
    ("signals", "blinded"),
    [
        ({"a": 300, "b": 0}, "a"),
        ({"a": 3}, "a"),  # however weak, it is all there is
        ({"a": 3000, "b": 99, "c": 101}, "ac"),  # one sigma
        ({"a": 300, "b": 50, "c": 45, "d": 40}, "ab"),  # 0.2025 + 0.16 of 9.61 is 3.8%, and with b 6.4%
    ],
)
def test_only_the_least_sensitive_channels_stay_open(signals, blinded):
    channels = {name: counting(signal) for name, signal in signals.items()}
    with pytest.warns(HepfitWarning, match="blinded whole: " + ", ".join(map(repr, blinded))):
        before, after = Workspace(channels, blind=True), Workspace(channels).blind()
    assert whole(before) == whole(after) == list(blinded)
    assert before.notes == after.notes


def test_the_choice_counts_windows_factors_and_shapes():
    windowed = {"data": [7010, 7100], "signal": [0, 200], "background": [7000, 7000], "window": (1, 2)}
    ws = Workspace({"resolved": windowed, "boosted": counting(300, 7000), "control": counting(10)}).blind()
    assert [channel.blinded.tolist() for channel in ws.channels] == [[False, True], [True], [False]]
    assert "not blinded: 'control'" in ws.notes[-1]
    scaled = counting(0.01) | {"systematics": {"norm": {"signal": {"formula": "30000"}}}}
    fitted = {"data": [90, 80, 70], "signal": [0, 0.01, 0], "background": Shape("exponential")}
    assert whole(Workspace({"a": counting(300), "scaled": scaled, "fitted": fitted}, blind=True)) == [
        "a",
        "scaled",
        "fitted",
    ]


def test_channels_are_blinded_by_name():
    ws = Workspace({"sr_1": counting(300), "sr_2": counting(0), "cr": counting(300)})
    assert whole(ws.blind("sr_*")) == whole(ws.blind(["sr_1", "sr_2"])) == ["sr_1", "sr_2"]
    with pytest.raises(HepfitError, match="did you mean 'cr'"):
        ws.blind("CR")


def test_the_command_line_adds_to_a_configs_blinding(cli):  # noqa: F811
    config = json.dumps({"channels": {"a": counting(300), "b": counting(0), "c": counting(0)}, "blind": ["b"]})
    for options, hidden in [((), ["b"]), (("--blind",), ["a", "b"])]:
        channels = json.loads(cli("check", "c.yaml", "--json", *options, config=config).out)["channels"]
        assert [name for name, channel in channels.items() if channel["data"] is None] == hidden


def test_any_model_can_be_blinded(cli):  # noqa: F811
    Path("card.txt").write_text("bin a\nobservation 7771\nbin a a\nprocess s b\nprocess 0 1\nrate 200 7000\n")
    hepfit.save(hepfit.load("card.txt"), "saved.hepfit")
    hepfit.save(Workspace(data=[7771], signal=[200], background=[7000]), "pyhf.json", format="pyhf")
    for model in ("card.txt", "saved.hepfit", "pyhf.json"):
        ran = cli("upper-limit", model, "--blind", "--json")
        assert json.loads(ran.out)["observed"] is None
        assert json.loads(ran.out)["expected"][2] == pytest.approx(1.96 * 7000**0.5 / 200, rel=0.02)
    assert whole(hepfit.load(xml_model.write(Path()), blind=True)) == ["a"]


def test_the_datas_own_histogram_as_a_sample_is_interpolated_or_refused(tmp_path):
    counts = [7010, 7771, 6990]
    with uproot.recreate(tmp_path / "f.root") as file:
        file["data"] = np.array(counts, dtype=float), np.arange(4.0)
    for data, copy in [(counts, counts), (f"{tmp_path}/f.root:data", f"{tmp_path}/./f.root:data;1")]:
        form = {"data": data, "signal": [0, 200, 0], "window": (1, 2)}
        with pytest.warns(HepfitWarning, match="made from the data's own histogram"):
            ws = Workspace(**form, background=[(copy, 0.9), [1, 1, 1]]).blind()
        assert ws.channels[0].samples[1].histogram.values == pytest.approx([6310, 6301, 6292])
        with pytest.raises(HepfitError, match="a variation of it is made from the blinded data"):
            Workspace(
                **form, background=[7000] * 3, systematics={"closure": {"hi": copy, "symmetrise": True}}, blind=True
            )
        with pytest.raises(HepfitError, match="it is made from the blinded data"):
            Workspace(data=data, signal=[0, 200, 0], background=copy, blind=True)


def test_a_prediction_that_equals_the_data_or_stands_in_for_them_is_left_alone():
    simulated = [100.5, 50.5, 100.5]
    for data, background in [([100, 50, 100], [100, 50, 100]), (simulated, simulated)]:
        ws = Workspace(data=data, background=background, window=(1, 2), blind=True)
        assert ws.channels[0].samples[0].histogram.values.tolist() == background


@pytest.mark.parametrize("flow", ["drop", "fold"])
def test_a_channel_of_the_same_events_does_not_show_the_window(tmp_path, flow):
    (tmp_path / "data.csv").write_text("m,w\n" + "0.5,1\n" * 7010 + "1.5,1\n" * 7771)
    data = Events(tmp_path / "data.csv")
    search = {"bins": (2, 0, 2), "data": data, "signal": [0, 200], "background": [7000, 7000], "window": (1, 2)}
    channels = {"search": search, "side_band": {"bins": (1, 0, 1), "data": data, "background": [7000]}}
    with warnings.catch_warnings(record=True, action="always") as issued:
        ws = Workspace(channels, variable="m", blind=True, flow=flow)
    assert not COUNT.search(f"{[str(warning.message) for warning in issued]} {ws}")
    assert whole(ws) == ["side_band"] * (flow == "fold")


def test_a_sample_may_come_from_other_events_of_the_datas_file(tmp_path):
    (tmp_path / "data.csv").write_text("m,tight\n0.5,1\n1.5,1\n1.5,0\n1.5,0\n0.5,0\n")
    form = {"variable": "m", "bins": (2, 0, 2), "window": (1, 2), "data": Events(tmp_path / "data.csv", cut="tight")}
    ws = Workspace(**form, background=Events(tmp_path / "data.csv", weight="0.5 * !tight"), blind=True)
    assert ws.channels[0].samples[0].histogram.values.tolist() == [0.5, 1]
    with pytest.raises(HepfitError, match="made from the blinded data"):
        Workspace(**form, background=Events(tmp_path / "data.csv", weight=0.5), blind=True)


def test_a_sample_of_the_datas_file_shows_the_window_neither_as_overflow_nor_in_its_scale(tmp_path):
    (tmp_path / "data.csv").write_text("m\n" + "0.5\n" * 7010 + "1.5\n" * 7771)
    data = Events(tmp_path / "data.csv")
    search = {"bins": (2, 0, 2), "data": data, "signal": [0, 200], "background": [7000, 7000], "window": (1, 2)}
    channels = {"search": search, "control": {"bins": (1, 0, 1), "data": [7000], "background": data}}
    for ws in (Workspace(channels, variable="m", blind=True), Workspace(channels, variable="m").blind()):
        assert not COUNT.search(f"{ws} {saved.write(ws)}")
    scaled = Events(tmp_path / "data.csv", cut="m < 1", cross_section=1, luminosity=1, generated="Entries$")
    with pytest.raises(HepfitError, match="would sum over the blinded events"):
        Workspace(**search | {"background": scaled}, variable="m", blind=True)


@pytest.mark.parametrize(("scheme", "tree"), [("", "t;1"), ("", "/t"), ("", None), ("file://", "t")])
def test_the_same_events_are_recognised_under_any_spelling(tmp_path, scheme, tree):
    with uproot.recreate(tmp_path / "f.root") as file:
        file.mktree("t", {"m": float}).extend({"m": [0.5, 1.5]})
    data = Events(tmp_path / "f.root", tree="t")
    search = {"bins": (2, 0, 2), "data": data, "signal": [0, 2], "background": [1, 1], "window": (1, 2)}
    other = {"bins": (1, 0, 2), "data": Events(f"{scheme}{tmp_path}/f.root", tree=tree)}
    other["background"] = [2], [0, 2]
    assert whole(Workspace({"search": search, "other": other}, variable="m", blind=True)) == ["other"]


def test_the_datas_histogram_is_followed_through_a_subtraction_and_an_injection():
    counts = [7010, 7771, 6990]
    form = {"signal": [0, 200, 0], "background": counts, "window": (1, 2)}
    subtracted = Workspace(data=[counts, ([11, 12, 13], -0.1)], **form)
    for ws in (subtracted, Workspace(data=counts, **form).inject(0.5)):
        assert ws.blind().channels[0].samples[1].histogram.values.tolist() == [7010, 7000, 6990]


NAMED_SLIPS = {
    "blind:\ndata: [7771]": "blind: it is empty",
    "blind: []\ndata: [7771]": "blind: it is empty",
    "blind: true\nData: [7771]": "did you mean 'data'",
    "blind: true\nchannels: {sr: {background: [7000], data:7771}}": "a number stands where a key belongs",
    "blind: true\nchannels: {sr: {background: [7000], data 7771}}": "a number stands where a key belongs",
    "blind: true\ntitle: >\n  A search\n  data: [7771]": "has become part of this text",
    "blind: true\ntitle: >\n  A search\n  data: 7771": "has become part of this text",
}


@pytest.mark.parametrize("text", NAMED_SLIPS)
def test_a_slip_is_named_and_opens_nothing(tmp_path, text):
    (tmp_path / "c.yaml").write_text(f"{text}\nsignal: [200]\nbackground: [7000]\n")
    with pytest.raises(HepfitError, match=NAMED_SLIPS[text]) as raised:
        hepfit.load(tmp_path / "c.yaml")
    assert not COUNT.search(str(raised.value))


def test_an_empty_list_does_not_switch_blinding_off():
    with pytest.raises(HepfitError, match="empty list"):
        Workspace(**counting(300), blind=[])


def test_a_blinded_run_moves_unblinded_ones_out_of_its_folder(cli):  # noqa: F811
    config = QUICK.replace("60", "7771")
    cli("run", "c.yaml", "--out", "out", config=config + "steps: [fit]")
    cli("run", "c.yaml", "--out", "out", config=config + "steps: [{upper_limit: {fix: {mu: 1}}}]")
    Path("out/notes.txt").write_text("mine")
    ran = cli("run", "c.yaml", "--out", "out", "--blind", config=config + "steps: [sideband_estimate]")
    assert ran.status == 0 and "out-unblinded" in ran.err
    assert [path for path in Path("out").rglob("*") if path.is_dir() or COUNT.search(path.read_text())] == []
    assert Path("out/notes.txt").exists() and hepfit.load_results("out-unblinded/last-valid")["valid"]
    assert not hepfit.load_results("out-unblinded")["valid"]


# Whatever the config and its slips, nothing that comes out depends on the blinded counts.

SOURCES = {
    "inline": "&data [{0}, {1}, {2}]",
    "with edges": "[&data [{0}, {1}, {2}], [0, 1, 2, 3]]",
    "histogram": "&data in.root:data",
    "events": "&data {{files: data.csv}}",
}
SLIPS = [
    ("data: &data [", "data: &data "),
    ("data: &data [", "data: &data {"),
    ("]\n    signal", "\n    signal"),
    (", ", " "),
    (", ", "; "),
    ("[{0}", "[O{0}"),
    ("{2}]", "{2}, 1]"),
    ("{2}]", "{2} events]"),
    ("{1}", "&count {1}"),
    ("    data:", "    dta:"),
    ("    data:", "      data:"),
    ("    data:", "  data:"),
    ("    data: ", "    data:"),
    ("    data:", "    systematics:\n      data:"),
    ("window:", "windw:"),
    ("[1, 2]", "[1, 20]"),
    ("[1, 2]", "*data"),
    ("[7000, 7000, 7000]", "*data"),
    ("[7000, 7000, 7000]", "[*data, 0.9]"),
    ("[7000, 7000, 7000]", "[7000, *count, 7000]"),
    ("[7000, 7000, 7000]", "[7000, 7000]"),
    ("[7000, 7000, 7000]", "[7000, 0, 7000]"),
    ("[7000, 7000, 7000]", "{{shape: exponential}}"),
    ("[7000, 7000, 7000]", "{{zz: [7000, 7000, 7000], copy: *data}}"),
    ("[50, 40, 30]", "*data"),
    ("    window", "    systematics: {{closure: {{hi: *data, lo: *data}}}}\n    window"),
    ("blind: true", "blind: yes"),
    ("blind: true", "blnd: true"),
    ("blind: true", "blind: true\nrebin: *data"),
    ("blind: true", "blind: true\nrebin: 2"),
    ("blind: true", "blind: true\nflow: fold"),
    ("blind: true", "blind: true\nfit_range: [1, 3]"),
    ("blind: true", "blind: true\nfix: {{mu: *count}}"),
    ("blind: true", "blind: true\nmask: [control]"),
]


def random_config(rng):
    """With places for the three counts, and which of them are blinded."""
    source, has_window = rng.choice(list(SOURCES)), rng.random() < 0.7
    lines = ["channels:", "  search:", f"    data: {SOURCES[source]}", "    signal: [0, 200, 0]"]
    lines += ["    background: [7000, 7000, 7000]", *["    window: [1, 2]"] * has_window]
    lines += ["    variable: m", "    bins: [3, 0, 3]"] * (source == "events")
    lines += ["  control:", "    data: [50, 40, 30]", "    background: [52, 41, 28]", "blind: true"]
    steps = rng.sample(["fit", "yields", "counting", "significance", "upper_limit", "pulls", "binning"], 2)
    lines += [f"steps: [{', '.join(steps)}]", "figures: {{formats: []}}"]
    text = "\n".join(lines)
    for old, new in rng.sample(SLIPS, rng.choice([0, 1, 2, 3, 4])):
        text = text.replace(old, new.replace("{", "{{") if new.endswith("{") else new, 1)
    return text, [not has_window, True, not has_window]


def held_by(path):
    """A ROOT file's bytes hold the time, so its histograms stand for it."""
    if path.suffix != ".root":
        return path.read_bytes()
    with uproot.open(path) as file:
        histograms = file.items(filter_classname="TH*")
        return {name: (each.values(flow=True).tobytes(), each.variances().tobytes()) for name, each in histograms}


@pytest.mark.parametrize("seed", range(150))
def test_nothing_depends_on_the_blinded_data(cli, seed):  # noqa: F811
    text, hidden = random_config(random.Random(seed))
    outcomes = []
    for secrets in ([711, 771, 693], [15, 1208, 4]):
        counts = np.where(hidden, secrets, [701, 0, 699]).tolist()
        with uproot.recreate("in.root") as file:
            file["data"] = np.array(counts, dtype=float), np.arange(4.0)
        Path("data.csv").write_text("m\n" + "".join(f"{index + 0.5}\n" * count for index, count in enumerate(counts)))
        ran = cli("run", "c.yaml", "--out", "out", "--method", "asymptotic", config=text.format(*counts))
        outcomes.append((ran, {path.name: held_by(path) for path in Path("out").glob("*")}))
        shutil.rmtree("out", ignore_errors=True)
    assert outcomes[0] == outcomes[1], text


def made_from_data(window, keys, sides=list, **options):
    """The variation is a histogram that the user knows, so any ratio of totals would give the window's count."""
    data = Histogram([100.0, 90, window, 70, 60], variances=[100.0, 90, window, 70, 60])
    varied = {"hi": sides([110.4, 99.1, 88.2, 77.3, 66.1]), "lo": sides([89.9, 81.2, 72.1, 63.3, 54.2])}
    signal = Histogram([0.0, 0, 9, 0, 0], variances=[0.0, 0, 9, 0, 0])
    systematics = {"s": {"background": varied | keys}}
    return Workspace(data=data, background=data, signal=signal, window=(2, 3), systematics=systematics, **options)


@pytest.mark.parametrize("keys", [{"only": "shape"}, {"only": "normalisation"}, {"smooth": True}, {"prune": 0.05}])
@pytest.mark.parametrize("sides", [list, tuple])
def test_a_variation_that_mixes_the_bins_of_blinded_data_is_refused(keys, sides):
    with pytest.raises(HepfitError, match="systematic 's' would show"):
        made_from_data(81, keys, sides, blind=True)
    with pytest.raises(HepfitError, match="systematic 's' would show"):
        made_from_data(81, keys, sides).blind()
    with pytest.raises(HepfitError, match="systematic 's' would show"):
        made_from_data(81, {}, sides).prepare_systematics(**keys).blind()


@pytest.mark.parametrize("keys", [{}, {"symmetrise": True}, {"split": False}])
@pytest.mark.parametrize("sides", [list, tuple])
def test_other_variations_and_the_notes_do_not_depend_on_the_window(keys, sides):
    for blinded in (
        [made_from_data(window, keys, sides, blind=True) for window in (81, 300)],
        [made_from_data(window, keys, sides).blind() for window in (81, 300)],
    ):
        first, second = (workspace.likelihood.expected({"s": 1.7})["main"] for workspace in blinded)
        assert first == pytest.approx(second, rel=1e-12)
        assert blinded[0].notes == blinded[1].notes
