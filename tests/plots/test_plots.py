"""Figures: what they show, and that they stay legible."""

import re
from itertools import combinations, cycle

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from matplotlib.text import Text

import hepfit
from hepfit import Channel, HistoSys, NormFactor, NormSys, Sample, StatError, breakdown, correlations, impacts, pulls
from hepfit.cli.figures import save_titled
from hepfit.plots import style

EDGES = np.linspace(100, 160, 7)
DATA, SIGNAL, BACKGROUND = [0, 12, 40, 8, 11, 10], [0, 1, 9, 1, 0, 0], [2, 9, 8, 9, 10, 11]


def workspace(signal="higgs", background="zz", **changes):
    form = {
        "data": (DATA, EDGES),
        "signal": {signal: (SIGNAL, EDGES)},
        "background": {background: (BACKGROUND, EDGES)},
        "window": (120, 130),
        "sidebands": [(100, 110), (140, 160)],
        "label": "m [GeV]",
    }
    return hepfit.Workspace(**form | changes)


def drawn(subject, **options):
    figure = Figure(**style.figure_options())
    ax = figure.add_subplot()
    assert subject.plot(ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def histograms_in(ax, *, hatched):
    return [p.get_data() for p in ax.patches if isinstance(p, StepPatch) and bool(p.get_hatch()) == hatched]


def notes(ax):
    return [text.get_text() for text in ax.texts if text.get_text()]


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def stack_tops(ax):
    return sorted((each.values for each in histograms_in(ax, hatched=False)), key=sum)


def test_the_spectrum_has_the_signal_on_top_poisson_errors_and_regions():
    ax = drawn(workspace())
    assert np.allclose(stack_tops(ax), [BACKGROUND, np.add(BACKGROUND, SIGNAL)])
    points, _, (bars,) = ax.containers[-1]
    assert points.get_ydata().tolist() == DATA
    assert bars.get_segments()[0][:, 1] == pytest.approx([0, 1.841], abs=1e-3)
    assert bars.get_segments()[5][:, 1] == pytest.approx([6.891, 14.267], abs=1e-3)
    spans = [(p.get_x(), p.get_x() + p.get_width()) for p in ax.patches if not isinstance(p, StepPatch)]
    assert spans == [(120, 130), (100, 110), (140, 160)]
    assert ax.get_ylabel() == "Events / 10 GeV"


def test_bins_that_are_all_empty_have_poisson_errors_too():
    _, _, (bars,) = drawn(workspace(data=([0] * 6, EDGES))).containers[-1]
    assert np.array(bars.get_segments())[:, 1, 1] == pytest.approx([1.841] * 6, abs=1e-3)


def test_a_ratio_off_the_scale_is_marked():
    _, panel = drawn(workspace()).figure.axes
    assert panel.get_ylim()[1] < DATA[2] / BACKGROUND[2]
    assert [line.get_xdata().tolist() for line in panel.lines if line.get_marker() == "^"] == [[125]]


def test_fitted_spectra_show_the_fitted_yields():
    assert stack_tops(drawn(hepfit.fit(workspace())))[-1].sum() == pytest.approx(sum(DATA), rel=1e-4)
    background, total = stack_tops(drawn(hepfit.sideband_estimate(workspace())))
    assert background == pytest.approx(np.multiply(BACKGROUND, 21 / 23), rel=1e-4)
    assert total - background == pytest.approx(SIGNAL)


def test_a_negative_signal_shows_as_a_total_line():
    ax = drawn(hepfit.fit(hepfit.Workspace(data=[10, 4], signal=[0, 5], background=[10, 10])))
    (line,) = [patch for patch in ax.patches if not patch.get_fill()]
    assert line.get_data().values == pytest.approx([10, 4], abs=1e-3)


def test_a_spectrum_can_be_cut_and_merged():
    assert stack_tops(drawn(workspace(), x_range=(120, 500), rebin=2))[0].tolist() == [17, 21]


def test_several_channels_get_a_bin_each_unless_one_is_chosen():
    both = hepfit.Workspace({"a": {"data": [1, 2], "background": [2, 2]}, "b": {"data": [7], "background": [5]}})
    assert stack_tops(drawn(both))[0].tolist() == [4, 5]
    assert stack_tops(drawn(both, channel="a"))[0].tolist() == [2, 2]
    with pytest.raises(hepfit.HepfitError, match="did you mean 'a'"):
        drawn(both, channel="A")


@pytest.mark.parametrize("data", [(DATA, EDGES), None], ids=["observed", "expected"])
def test_the_limit_is_printed(data):
    limit = hepfit.upper_limit(workspace(data=data), method="asymptotic")
    assert f"mu < {limit.observed if data else limit.expected[2]:.3g} at 95% CL" in notes(drawn(limit))[0]


def test_scans_are_drawn_on_their_own_axes():
    scan = hepfit.scan(workspace(), "mu")
    assert drawn(scan).lines[0].get_ydata() == pytest.approx(scan.twice_delta_nll)
    scan = hepfit.scan(workspace(), ["mu", "alpha"])
    ax = drawn(scan)
    innermost = ax.collections[0].get_paths()[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mu", "alpha")
    assert innermost.contains_point(scan.best)
    assert not innermost.contains_point((scan.intervals[0].upper * 1.3, scan.best[1]))


def test_names_stay_text():
    ax = drawn(workspace("$_{$", "_hidden", label=r"$\nonsense$ [$]"))
    texts = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    assert texts[:3] == ["Data", "$_{$", "_hidden"]


def uncertain():
    """Two bins of background, with 10% in common and 3 and 4 events of their own."""
    modifiers = [HistoSys("jes", [110, 220], [90, 180]), StatError(errors=[3, 4])]
    samples = [Sample("<script>", [100, 200], modifiers), Sample("$_{", [5, 0], [NormFactor("mu")])]
    check = Sample("<script>", [50], [HistoSys("jes", [60], [40])])
    channels = [Channel("search", samples, [125, 230]), Channel("check", [check], [70], masked=True)]
    return hepfit.Workspace(channels)


def band(ax):
    """Half its height in each bin, from the left."""
    (shade,) = histograms_in(ax, hatched=True)
    return (shade.values - shade.baseline) / 2


def test_the_prefit_band_adds_correlated_errors_linearly():
    ax = drawn(uncertain(), channel="search")
    assert band(ax) == pytest.approx([np.hypot(10, 3), np.hypot(20, 4)])
    assert band(ax.figure.axes[1]) == pytest.approx(band(ax) / [100, 200])
    assert band(drawn(uncertain(), channel="search", rebin=2)) == pytest.approx([np.hypot(30, 5)])


def test_the_postfit_band_of_a_saturated_fit_is_poisson():
    fit = hepfit.fit(hepfit.Workspace(data=[400], signal=[100], background=[200], systematics={"jes": 0.2}))
    assert band(drawn(fit)) == pytest.approx([20], rel=1e-3)


def test_a_validation_region_is_marked_and_predicted():
    fit = hepfit.fit(uncertain())
    ax = drawn(fit)
    assert band(ax)[1] == pytest.approx(10 * fit["jes"].error, rel=1e-3)
    assert [(p.get_x(), p.get_width()) for p in ax.patches if not isinstance(p, StepPatch)] == [(1, 1)]
    assert "Validation (not fitted)" in legend_texts(ax)


def test_templates_are_those_of_the_samples_acted_on():
    ax = drawn(uncertain(), systematic="jes", channel="search")
    assert np.allclose(stack_tops(ax), [[90, 180], [100, 200], [110, 220]])
    assert np.allclose(stack_tops(drawn(uncertain(), systematic="gamma", channel="search"))[2], [103, 204])
    with pytest.raises(hepfit.HepfitError, match="did you mean 'jes'"):
        drawn(uncertain(), systematic="JES")


def test_pulls_are_in_units_of_their_constraint_and_free_factors_apart():
    fit = hepfit.fit(uncertain())
    constrained, free = drawn(pulls(fit)).figure.axes
    assert constrained.get_yticklabels()[-1].get_text() == "MC statistics, search, bin 1"
    assert constrained.containers[0][0].get_xdata()[-1] == pytest.approx((fit["gamma[1]"].value - 1) / 0.02)
    assert [label.get_text() for label in free.get_yticklabels()] == ["mu"]
    assert free.containers[0][0].get_xdata().tolist() == [fit["mu"].value]


@pytest.mark.parametrize("name", ["jes_barrel", "jes[barrel]"])
def test_only_per_bin_parameters_come_last_among_the_pulls(name):
    modifiers = [NormSys("lumi", 1.1, 0.9), NormSys(name, 1.1, 0.9), StatError(errors=[3, 4])]
    model = hepfit.Workspace([Channel("search", [Sample("zz", [100, 200], modifiers)], [105, 200])])
    labels = [label.get_text() for label in drawn(pulls(model)).get_yticklabels()]
    assert labels[:2] == [name, "lumi"]
    assert len(labels) == 4


def test_the_ranking_the_correlations_and_the_breakdown_show_their_numbers():
    ranking, matrix, parts = impacts(uncertain()), correlations(uncertain()), breakdown(uncertain())
    first = next(iter(ranking.parameters.values()))
    shifts = [first.prefit_up, first.prefit_down, first.postfit_up, first.postfit_down]
    assert [bar.get_width() for bar in drawn(ranking, top=1).patches] == pytest.approx(shifts)
    assert np.allclose(drawn(matrix).collections[0].get_array(), matrix.matrix)
    assert drawn(parts).patches[1].get_x() == pytest.approx(-parts.statistical.down)


def crowded():
    rng = np.random.default_rng(1)
    shifts = [
        NormSys(f"JET_EffectiveNP_Modelling_{i}", 1 + size, 1 - size) for i, size in enumerate(rng.random(249) / 50)
    ]
    samples = [Sample("$_{", [100, 50], shifts), Sample("<script>", [1, 20], [NormFactor("mu")])]
    return hepfit.Workspace([Channel("search", samples, [110, 80])])


def visible_texts(figure):
    for ax in figure.axes:
        yield from (*ax.texts, *(ax.get_legend().get_texts() if ax.get_legend() else ()))
        yield from (t for t in ax.get_children() if isinstance(t, Text) and t not in ax.texts)
        for axis in (ax.xaxis, ax.yaxis):
            lower, upper = sorted(axis.get_view_interval())
            ticks = [
                tick for tick in axis.get_major_ticks(len(axis.get_majorticklocs())) if lower <= tick.get_loc() <= upper
            ]
            yield from (axis.label, axis.offsetText, *(label for tick in ticks for label in (tick.label1, tick.label2)))


SUBJECTS = {
    "workspace": lambda: (workspace("a very long name " * 5, "<script>"), {}),
    "fit": lambda: (hepfit.fit(uncertain()), {}),
    "side-bands": lambda: (hepfit.sideband_estimate(workspace("$_{", "<script>")), {}),
    "scan": lambda: (hepfit.scan(workspace()), {}),
    "limit": lambda: (hepfit.upper_limit(workspace(), method="asymptotic"), {}),
    "templates": lambda: (uncertain(), {"systematic": "jes", "channel": "search"}),
    "pulls": lambda: (pulls(uncertain()), {}),
    "ranking": lambda: (impacts(crowded(), method="covariance"), {}),
    "correlations": lambda: (correlations(crowded(), threshold=0), {}),
    "breakdown": lambda: (breakdown(uncertain(), {"<script>": "jes", "$_{": "gamma"}), {}),
    "250 pulls": lambda: (pulls(crowded()), {}),
}


@pytest.mark.parametrize(("kind", "look"), list(zip(SUBJECTS, cycle(["ATLAS", "CMS", None]))))
def test_nothing_is_clipped_or_hidden_and_the_style_is_untouched(kind, look):
    subject, options = SUBJECTS[kind]()
    before = matplotlib.rcParams.copy()
    figure = subject.plot(style=look, **options).figure
    pyplot.close(figure)
    assert dict(matplotlib.rcParams.copy(), backend=None) == dict(before, backend=None)
    figure.draw_without_rendering()
    texts = [(t.get_text(), t.get_window_extent()) for t in visible_texts(figure) if t.get_visible() and t.get_text()]
    assert [text for text, box in texts if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    left, bottom, right, top = np.transpose([box.extents for _, box in texts])
    reaches = (left < right[:, None]) & (bottom < top[:, None])
    assert [(texts[i][0], texts[j][0]) for i, j in np.argwhere(np.triu(reaches & reaches.T, 1))] == []
    boxes = [ax.get_window_extent() for ax in figure.axes]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_simulated_events_within_one_decade_have_legible_labels():
    background = hepfit.Histogram([200, 300, 400], [0, 1, 2, 3], [20, 30, 20])
    model = hepfit.Workspace(signal=([1, 9, 1], [0, 1, 2, 3]), background=background)
    _, panel = drawn(hepfit.binning(model, 1)).figure.axes
    lower, upper = panel.get_ylim()
    labels = [t for t in panel.get_yticklabels(which="both") if t.get_text() and lower <= t.get_position()[1] <= upper]
    assert labels
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(labels, 2))


def test_the_users_style_and_figure_are_respected():
    with matplotlib.rc_context({"font.size": 20, "axes.facecolor": "ivory"}):
        ax = drawn(workspace())
    assert (ax.xaxis.label.get_fontsize(), ax.get_facecolor()) == (20, to_rgba("ivory"))
    ax = pulls(uncertain()).plot(Figure(figsize=(5, 4)).add_axes((0.2, 0.1, 0.6, 0.8)), style="CMS")
    assert ax.figure.get_size_inches().tolist() == [5, 4]
    assert ax.xaxis.label.get_fontname() == "TeX Gyre Heros"


def test_a_saved_figure_has_its_style_and_the_size_of_its_content(tmp_path):
    save_titled(breakdown(uncertain()), "$_{", {"style": "CMS", "log": True}, [tmp_path / "parts.svg"])
    text = (tmp_path / "parts.svg").read_text()
    width, height = map(float, re.search(r'viewBox="0 0 (\S+) (\S+)"', text).groups())
    assert "TeXGyreHeros" in text
    assert width > 2 * height


def test_without_axes_a_pyplot_figure_is_made():
    ax = workspace().plot()
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_bad_requests_are_refused():
    with pytest.raises(hepfit.HepfitError, match="did you mean 'x_range'"):
        workspace().plot(xrange=(100, 120))
    with pytest.raises(hepfit.HepfitError, match="did you mean 'ATLAS'"):
        workspace().plot(style="atlas")
    with pytest.raises(hepfit.HepfitError, match="Interval has no figure"):
        hepfit.interval(workspace()).plot()


def test_the_totals_of_channels_leave_out_masked_bins():
    def form(data):
        background = Sample("b", [100, 100, 100], [HistoSys("x", [150, 110, 100], [50, 90, 100])])
        return {"data": data, "signal": [0, 10, 0], "background": {"b": background}}

    ax = drawn(hepfit.Workspace({"a": form(np.ma.masked_equal([7, 110, 95], 7)), "b": form([100, 110, 100])}))
    assert ax.containers[0].lines[0].get_ydata().tolist() == [205, 310]
    (band,) = histograms_in(ax, hatched=True)
    assert (band.values, band.baseline) == (pytest.approx([220, 370]), pytest.approx([200, 250]))
