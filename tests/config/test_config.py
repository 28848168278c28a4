"""Configs: what they build, and what they refuse."""

import hist
import numpy as np
import pytest
import uproot

import hepfit
from hepfit.config import document

CONFIG = """\
data: m.root:data
signal: {higgs: m.root:higgs}
background: {zz: m.root:zz}
window: [120, 130]
sidebands: [[130, 160]]
"""
CONTENTS = {"data": [9, 12, 17, 8, 11, 10], "higgs": [0, 1, 5, 1, 0, 0], "zz": [100, 90, 80, 90, 100, 110]}


@pytest.fixture
def load(tmp_path):
    with uproot.recreate(tmp_path / "m.root") as file:
        for name, values in CONTENTS.items():
            histogram = hist.Hist.new.Reg(6, 100, 160).Double()
            histogram[...] = values
            file[name] = histogram

    def load(text, **options):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hepfit.load(tmp_path / "c.yaml", **options)

    return load


def refusal(load, text):
    with pytest.raises(hepfit.HepfitError) as caught:
        load(text)
    return str(caught.value)


def test_a_config_builds_what_python_builds(load, tmp_path):
    systematics = {"lumi": 0.02, "theory": {"zz": {"hi": 1.1, "lo": 0.8}}}
    loaded = load(CONFIG + f"systematics: {systematics}\nrebin: [100, 120, 130, 160]\nfix: {{alpha: 0.1}}")
    file = tmp_path / "m.root"
    built = (
        hepfit.Workspace(
            data=f"{file}:data",
            signal={"higgs": f"{file}:higgs"},
            background={"zz": f"{file}:zz"},
            window=(120, 130),
            sidebands=[(130, 160)],
            systematics=systematics,
        )
        .rebin([100, 120, 130, 160])
        .fix(alpha=0.1)
    )
    assert loaded.parameters == built.parameters
    assert loaded.to_dict() == built.to_dict()


def test_a_sample_is_a_weighted_sum(load):
    workspace = load("background:\n  - [m.root:zz, 1e-1]\n  - [[m.root:higgs, m.root:data], 2]")
    histogram = workspace.channels[0].samples[0].histogram
    data, higgs, zz = map(np.array, CONTENTS.values())
    assert histogram.values == pytest.approx(0.1 * zz + 2 * (higgs + data))
    assert histogram.variances == pytest.approx(0.01 * zz + 4 * (higgs + data))


def test_channels_share_through_anchors_and_names_are_text(load):
    workspace = load(
        "channels:\n  2011: &one {data: m.root:data, signal: m.root:higgs, background: {off: m.root:zz}}\n"
        "  2012: {<<: *one, systematics: {shape: {off: {hi: m.root:zz, lo: m.root:data}}, k: {off: free}}}\n"
    )
    assert [channel.name for channel in workspace.channels] == ["2011", "2012"]
    assert {"mu", "shape", "k"} <= workspace.parameters.keys()


def test_paths_are_relative_to_the_data_directory(load, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "m.root").rename(tmp_path / "elsewhere" / "m.root")
    assert refusal(load, CONFIG).count("there is no file") == 1
    assert load(CONFIG, data_dir=tmp_path / "elsewhere").channels[0].counts.tolist() == CONTENTS["data"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    workspace = load((CONFIG + "label: Masse à 4µ\n").replace("\n", "\r\n").encode(encoding))
    assert workspace.channels[0].label == "Masse à 4µ"
    assert workspace.to_dict() == load(CONFIG).to_dict()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("rebinn: 2", "line 6: rebinn: unknown key; did you mean 'rebin'"),
        ("window: [100, 110]", "line 6: key 'window' is already on line 4"),
        ("rebin: two", "line 6: rebin: found 'two', but it should be a valid integer or a valid list"),
        ("rebin: [100, x]", "line 6: rebin: found 'x', but it should be a valid number"),
        ("rebin: [100, 125]", "line 6: rebin: the new edge 125 is no edge"),
        ("mc_statistics: off", "line 6: mc_statistics: found 'off', but it should be a valid boolean"),
        ("systematics:\n  jes:\n    ZZ: 0.1", "line 8: .*sample 'ZZ'.*did you mean 'zz'"),
        ("systematics:\n  jes: {zz: {hi: m.root:zzz, lo: m.root:zz}}", "line 7: .*'zzz'; did you mean 'zz'"),
        ("systematics: {jes: 5%}", "line 6: .*give a relative uncertainty"),
        ("fix:\n  mu: 1\n  alpah: 1", "line 8: .*did you mean 'alpha'"),
        ("parameters:\n  mu:\n    bound: [0, 1]", "line 8: .*did you mean 'bounds'"),
        ("poi: muu", "line 6: .*did you mean 'mu'"),
        ("figures: {formats: [gif]}", "line 6: figures.formats: found 'gif'"),
        ("figures: {x_range: [150, 110]}", "line 6: figures.x_range: .*lower end first"),
        ("steps:\n  - fit\n  - upper-limit", "line 8: .*did you mean 'upper_limit'"),
        ("steps:\n  - upper_limit:\n    cl: 0.9", "line 7: steps: write a step as"),
        ("steps:\n  - upper_limit: {CL: 0.9}", "line 7: .*did you mean 'cl'"),
        ("steps:\n  - upper_limit: {cl: 95}", "line 7: steps.upper_limit.cl: .*95"),
        ("steps:\n  - significance: {method: asymtotic}", "line 7: .*did you mean 'asymptotic'"),
        ("steps:\n  - scan: {name: [mu, alpah]}", "line 7: .*did you mean 'alpha'"),
        ("steps:\n  - fit: {rebin: 0}", "line 7: steps.fit.rebin: "),
        ("label: [open\nrebin: 2", "line 7: .*from line 6"),
        ("fix:\n\tmu: 1", "line 7: .*indent with spaces"),
        ("[a, b]: 1", "line 6: a key must be a name"),
        ("title: 2024-13-45", "cannot read it"),
    ],
)
def test_a_mistake_is_one_error_with_its_line(load, extra, message):
    with pytest.raises(hepfit.HepfitError, match=message) as caught:
        load(CONFIG + extra)
    assert "\n" not in str(caught.value)


def test_every_problem_is_listed_and_none_that_follows_from_another(load):
    lines = refusal(
        load,
        "data: m.root:dat\n"
        "signal: {higgs: missing.root:higgs}\n"
        "background: {zz: m.root:zz}\n"
        "window: [120, 130]\n"
        "sidebands: [[125, 160]]\n"
        "colour: red\n"
        "systematics:\n"
        "  a: {higgs: 0.1}\n"
        "  b: {ZZ: 0.1}\n"
        "fix: {alpha: 1, mu: 1, a: 0, b: 0}\n"
        "parameters: {nu: {start: 1}}\n"
        "steps: [fitt, {scan: {name: mu}}]\n",
    ).splitlines()
    assert lines[0] == "7 problems"
    assert [int(line.split("line ")[1].split(":")[0]) for line in lines[1:]] == [1, 2, 5, 6, 9, 11, 12]


@pytest.mark.parametrize("name", ["jes_barrel", "jes[barrel]"])
def test_brackets_in_a_name_mean_nothing(load, name):
    uses = f"fix: {{'{name}': 0}}\nsteps: [{{scan: {{name: '{name}'}}}}]"
    assert load(CONFIG + f"systematics: {{'{name}': {{zz: 0.1}}}}\n" + uses).parameters[name].fixed
    (line,) = refusal(load, CONFIG + f"systematics: {{'{name}': {{ZZ: 0.1}}}}\n" + uses).splitlines()
    assert "line 6" in line


def test_the_per_bin_parameters_of_a_faulty_sample_are_no_further_problem(load):
    config = CONFIG + "fix: {'gamma[2]': 1}"
    assert load(config).parameters["gamma[2]"].fixed
    (line,) = refusal(load, config.replace("m.root:zz", "m.root:z")).splitlines()
    assert "line 3" in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a config is a list of keys"),
        ("title: nothing", "it has no bins"),
        ("label: é".encode("latin-1"), "UTF-8"),
        ("#" * (document.MAX_BYTES + 1), "more than 1,000,000 bytes"),
        ("data: " + "[" * 25 + "]" * 25, "over 20 levels"),
        ("data: " + "[" * 700 + "]" * 700, "over 20 levels"),
        ("data: &loop [*loop]", "over 20 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "100000 values",
        ),
    ],
    ids=["empty", "no histogram", "encoding", "size", "depth", "great depth", "alias loop", "alias growth"],
)
def test_limits(load, text, message):
    assert message in refusal(load, text)


def test_a_config_cannot_run_code(load, tmp_path):
    assert "line 1" in refusal(load, f"data: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert not (tmp_path / "made").exists()


def test_load_refuses_what_it_cannot_use(load, tmp_path):
    with pytest.raises(hepfit.HepfitError, match="no use for 'mass'"):
        load(CONFIG, mass=125)
    (tmp_path / "cut.json").write_text('{"channels": [')
    for name, message in {
        "cc.yaml": "did you mean 'c.yaml'",
        "m.root": "no RooWorkspace.*name it in a config",
        "cut.json": "line 1",
    }.items():
        with pytest.raises(hepfit.HepfitError, match=message):
            hepfit.load(tmp_path / name)


def test_an_empty_channel_needs_shared_samples(load):
    assert "line 2: channels.empty: it is empty" in refusal(load, "channels:\n  empty:")
    assert [channel.name for channel in load("background: m.root:zz\nchannels:\n  empty:").channels] == ["empty"]
