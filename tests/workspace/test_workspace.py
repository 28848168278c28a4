"""Building and changing workspaces."""

import hist
import numpy as np
import pytest
import uproot
from generated import random_spec

import hepfit
from hepfit import Channel, HepfitError, Lumi, NormFactor, NormSys, Sample, Workspace
from hepfit.formats.pyhf import reader as pyhf_json

EDGES = np.linspace(0, 1, 11)
COUNTS = (np.arange(1.0, 11), EDGES)


def weighted(values, variances):
    histogram = hist.Hist.new.Reg(len(values), 0, 1, label="m [GeV]").Weight()
    histogram[...] = np.stack([values, variances], axis=-1)
    return histogram


def test_every_source_gives_the_same_histogram(tmp_path):
    source = weighted([2.5, 4.0], [0.5, 0.25])
    with uproot.recreate(tmp_path / "in.root") as file:
        file["folder/h"] = source
    with uproot.open(tmp_path / "in.root") as file:
        for given in (source, f"{tmp_path}/in.root:folder/h", file["folder/h"]):
            histogram = hepfit.Histogram.read(given)
            assert (histogram.values.tolist(), histogram.variances.tolist()) == ([2.5, 4], [0.5, 0.25])
            assert (histogram.edges.tolist(), histogram.label) == ([0, 0.5, 1], "m [GeV]")
    assert hepfit.Histogram.read(np.histogram([0.1, 0.2, 0.9], 2, (0, 1))).variances is None
    with pytest.raises(HepfitError, match="did you mean 'folder/h'"):
        hepfit.Histogram.read(f"{tmp_path}/in.root:folder/hh")


def test_variances_survive_sums_rebinning_and_ranges():
    parts = [
        (weighted([1, 2, 3, 4, 5], [1, 1, 1, 1, 1]), 2.0),
        (weighted([1, 1, 1, 1, 1], [4, 4, 4, 4, 4]), 0.5),
    ]
    workspace = Workspace(background=parts)
    merged = workspace.rebin(2)
    assert merged.channels[0].edges == pytest.approx([0, 0.4, 0.8, 1])
    assert merged.likelihood.expected()["main"] == pytest.approx([7, 15, 10.5])
    widths = [parameter.constraint.width for parameter in merged.parameters.values()]
    assert widths == pytest.approx(np.sqrt([10, 10, 5]) / [7, 15, 10.5])
    assert workspace.fit_range(0.4, 0.8).rebin(2).parameters["gamma[0]"].constraint.width == pytest.approx(widths[1])
    assert workspace.scale_luminosity(5).parameters["gamma[0]"].constraint.width == pytest.approx(5**0.5 / 2.5)
    assert not Workspace(background=parts, mc_statistics=False).parameters


def test_inputs_are_copied():
    counts = np.array([3.0, 4.0])
    workspace = Workspace(data=counts, background=counts)
    counts[0] = 99
    assert workspace.likelihood.twice_nll() == 0
    with pytest.raises(AttributeError):
        workspace.model = None


@pytest.mark.parametrize(
    ("window", "edges"),
    [
        ((0.3, 0.7), (0.3, 0.7)),
        ((0.34, 0.66), (0.3, 0.7)),
        ((0.35, 0.65), (0.3, 0.7)),
        ((-0.05, 1.05), (0, 1)),
    ],
)
def test_regions_go_to_the_nearest_edge_and_ties_outwards(window, edges):
    assert Workspace(data=COUNTS, window=window).to_dict()["channels"]["main"]["window"] == pytest.approx(edges)


def test_regions_snap_afresh_after_a_rebin():
    workspace = Workspace(data=COUNTS, window=(0.32, 0.68))
    assert workspace.rebin(2).to_dict()["channels"]["main"]["window"] == pytest.approx((0.4, 0.6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": (0.5, 1.06)}, "outside the axis"),
        ({"window": (0.51, 0.53)}, "holds no bin"),
        ({"window": (0.7, 0.2)}, "lower end first"),
        ({"window": (0.2, 0.5), "sidebands": [(0.48, 1)]}, "overlap"),
        ({"window": (0.2, 0.45), "sidebands": [(0.45, 1)]}, "share a bin"),
        ({"signal": ([1, 2], [0, 1, 2])}, "same bins"),
        ({"signal": (np.full(10, np.nan), EDGES)}, "sample 'signal'.*bin 0 holds nan"),
        ({"signal": "nowhere.root:h"}, "no file 'nowhere.root'"),
        ({"systematics": {"jes": {"up": 1.1, "down": 0.9}}}, "'up'; call its sides `hi` and `lo`"),
        ({"systematics": {"jes": {"hi": 1.1, "symmetrize": True}}}, "'symmetrize'; did you mean 'symmetrise'"),
        ({"systematics": {"jes": {"zz": 0.1, "prune": 0.01}}}, "'prune' where a sample's name belongs"),
        ({"systematics": {"jes": {"hi": 1.1}}}, "only one side.*with `symmetrise`"),
        ({"systematics": {"jes": {"ZZ": 0.1}}}, "'jes' names sample 'ZZ'.*did you mean 'zz'"),
        ({"systematics": {"jes": 1.1}}, "0.05 for 5%"),
        ({"parameters": {"mu": {"start": 1}}}, "unknown parameter 'mu'"),
        ({"signal": COUNTS, "parameters": {"mu": {"bound": (0, 1)}}}, "did you mean 'bounds'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(HepfitError, match=message):
        Workspace(data=COUNTS, background={"zz": COUNTS}, **options)


@pytest.mark.parametrize(
    ("by", "message"), [(0, "whole number"), (2.5, "whole number"), ([0, 0.25, 1], "nearest is 0.2")]
)
def test_bad_rebinning(by, message):
    with pytest.raises(HepfitError, match=message):
        Workspace(data=COUNTS).rebin(by)


def test_alpha_scales_backgrounds_without_a_factor_of_their_own():
    workspace = Workspace(
        background={"a": COUNTS, "b": COUNTS},
        sidebands=[(0, 0.5)],
        systematics={"k": {"b": "free"}, "lumi": 0.1},
    )
    assert workspace.likelihood.expected({"alpha": 2, "k": 5, "lumi": 1})["main"] == pytest.approx(7.7 * COUNTS[0])
    assert "alpha" not in Workspace(background=COUNTS).parameters


def test_the_short_form_builds_the_full_form():
    short = Workspace(
        {"sr": {"data": [9.5], "signal": [4], "background": [5]}, "cr": {"data": [60], "background": [50]}},
        systematics={"xs": {"background": (1.2, 0.9)}},
    )
    xs = NormSys("xs", hi=1.2, lo=0.9)
    full = Workspace(
        [
            Channel("sr", [Sample("s", [4], [NormFactor("mu")]), Sample("b", [5], [xs])], data=[9.5]),
            Channel("cr", [Sample("b", [50], [xs])], data=[60]),
        ]
    )
    assert hepfit.fit(short).values == pytest.approx(hepfit.fit(full).values)


def test_fix_and_free():
    workspace = Workspace(background=weighted([4, 9], [1, 1]))
    assert workspace.fix({"gamma[1]": 2}).likelihood.expected()["main"] == pytest.approx([4, 18])
    for changed in (
        workspace.fix(gamma=1).free("gamma[1]"),
        workspace.free("gamma[0]").fix(gamma=1).free("gamma[1]"),
    ):
        assert [p.fixed for p in changed.scale_luminosity(2).parameters.values()] == [True, False]
    with pytest.raises(HepfitError, match="set them afterwards"):
        workspace.fix({"gamma[1]": 1}).rebin(2)


def test_new_bounds_move_a_start_for_good():
    workspace = Workspace(signal=COUNTS, parameters={"mu": {"start": 5}}).configure({"mu": {"bounds": (0, 2)}})
    assert workspace.rebin(2).parameters["mu"].start == 2


def test_one_name_cannot_have_two_constraints():
    with pytest.raises(HepfitError, match=r"'lumi'.*rename one"):
        Workspace([Channel("c", [Sample("s", [1], [Lumi(uncertainty=0.1), NormSys("lumi", 1.1, 0.9)])])])


def test_names_stay_text_in_html():
    assert "<script>" not in Workspace(background={"<script>": COUNTS})._repr_html_()


def test_pyhf_settings_that_name_nothing_are_ignored_with_a_warning():
    spec = random_spec(1)
    spec["measurements"][0]["config"]["parameters"].append({"name": "pruned", "fixed": True})
    with pytest.warns(hepfit.HepfitWarning, match="'pruned'"):
        workspace = pyhf_json.read(spec)
    assert workspace.parameters["mu"].bounds == (0, np.inf)


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("seed", range(300))
def test_mangled_pyhf_json_raises_only_hepfit_errors(seed):
    rng, spec = np.random.default_rng(seed), random_spec(seed % 10)
    parent, key = spec, "channels"
    for _ in range(rng.integers(1, 10)):
        node = parent if _ == 0 else parent[key]
        if isinstance(node, dict | list) and node:
            parent, key = (
                node,
                (list(node) if isinstance(node, dict) else range(len(node)))[rng.integers(len(node))],
            )
    parent[key] = [None, "x", [], {}, -1.0, [[1.0]], float("nan"), True][rng.integers(8)]
    try:
        value = pyhf_json.read(spec).likelihood.twice_nll()
    except HepfitError:
        return
    assert value >= 0


def test_a_model_holds_no_data():
    first, second = (Workspace(data=data, signal=[1, 2], background=[5, 3]) for data in ([6, 4], [2, 9]))
    assert all(channel.data is None for channel in first.model.channels)
    swapped = Workspace.of(first.model, second.data, first.settings)
    assert swapped.likelihood.twice_nll() == second.likelihood.twice_nll() != first.likelihood.twice_nll()
