"""Figures: what they show, and that they stay legible."""

from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch

import hepfit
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


def stack_tops(ax):
    return sorted((patch.get_data().values for patch in ax.patches if isinstance(patch, StepPatch)), key=sum)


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
    assert f"mu < {limit.observed if data else limit.expected[2]:.3g} at 95% CL" in drawn(limit).get_title("left")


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


@pytest.mark.parametrize(
    "step",
    [lambda w: w, hepfit.fit, hepfit.sideband_estimate, hepfit.scan, hepfit.upper_limit],
    ids=["workspace", "fit", "side-bands", "scan", "limit"],
)
def test_nothing_is_clipped_or_hidden_and_the_style_is_untouched(step):
    before = matplotlib.rcParams.copy()
    ax = drawn(step(workspace("a very long name " * 5)))
    assert matplotlib.rcParams.copy() == before
    everything, page = ax.figure.get_tightbbox(), ax.figure.bbox_inches
    assert all(page.contains(*corner) for corner in everything.corners())
    boxes = [artist.get_window_extent() for artist in (ax.get_legend(), *ax.figure.axes)]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_without_axes_a_pyplot_figure_is_made():
    from matplotlib import pyplot

    ax = workspace().plot()
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_bad_requests_are_refused():
    with pytest.raises(hepfit.HepfitError, match="did you mean 'x_range'"):
        workspace().plot(xrange=(100, 120))
    with pytest.raises(hepfit.HepfitError, match="Interval has no figure"):
        hepfit.interval(workspace()).plot()
