"""Figures for a paper: their labels, the room for those, and the numbers that they draw."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle, StepPatch
from scipy.stats import norm, poisson

import hepfit
from hepfit import Channel, HepfitError, HepfitWarning, NormFactor, NormSys, Sample, Shape, ShapeSys, StatError
from hepfit.cli import main
from hepfit.config.figure_keys import FigureKeys
from hepfit.plots import options_of
from hepfit.plots.mass_limits import Curve, excluded_ranges
from hepfit.plots.text import stacked
from tests.plots.test_plots import band, drawn, legend_texts, notes, stack_tops, workspace

EDGES = np.array([200.0, 300, 400, 500, 900])
TOP, WW, WZ, SIGNAL = np.array([[90, 50, 30, 20], [8, 6, 4, 4], [4, 2, 2, 4], [0, 2, 10, 4]], dtype=float)
DATA = np.array([100, 64, 49, 36])
LABELS = {"top": {"label": r"$t\bar{t}$", "colour": "gold"}, "ww": {"group": "$VV$"}, "wz": {"group": "$VV$"}}
ATLAS = {"experiment": "ATLAS", "status": "Internal", "energy": 13.6, "luminosity": 140}


def channel(name, backgrounds=("top", "ww", "wz")):
    contents = {"top": TOP, "ww": WW, "wz": WZ}
    samples = [
        Sample(each, (contents[each], EDGES), [NormSys("lumi", 1.1, 1 / 1.1), StatError(errors=contents[each] / 20)])
        for each in backgrounds
    ]
    samples.append(Sample("x", (SIGNAL, EDGES), [NormFactor("mu")]))
    return Channel(name, samples, (DATA, EDGES), label="$m$ [GeV]")


def search():
    return hepfit.Workspace([channel("SR_3b")])


def regions():
    return hepfit.Workspace([channel("CR", ["wz", "top"]), channel("SR_3b"), channel("SR_4b")])


def peak(**form):
    edges = np.linspace(100, 160, 31)
    counts = np.round(-6000 * np.diff(np.exp(-(edges - 100) / 30)) + 200 * np.diff(norm.cdf(edges, 125, 2)))
    signal = Shape("gaussian", mass=125, sigma=2, events=100)
    return hepfit.Workspace(data=(counts, edges), signal=signal, background=Shape("exponential"), **form)


@pytest.fixture(scope="module")
def scan():
    signals = {300: ([12, 12, 0, 0], EDGES), 500: ([0, 0, 12, 12], EDGES), 700: ([0, 0, 1, 20], EDGES)}
    return hepfit.mass_scan(search(), signals, method="asymptotic", global_toys=0)


def line_of(ax, label):
    """The drawn line that has the look of this entry in the legend."""
    key = ax.get_legend().legend_handles[legend_texts(ax).index(label)]
    (line,) = [
        line for line in ax.lines if (line.get_color(), line.get_linestyle()) == (key.get_color(), key.get_linestyle())
    ]
    return line


def colours(ax):
    """Of each layer of the stack, from the bottom."""
    layers = [patch for patch in ax.patches if isinstance(patch, StepPatch) and not patch.get_hatch()]
    return [patch.get_facecolor() for patch in sorted(layers, key=lambda patch: patch.get_data().values.sum())]


# Labels


def test_samples_have_labels_colours_and_groups():
    ax = drawn(search(), samples=LABELS)
    assert legend_texts(ax) == ["Data", "x", "$VV$", r"$t\bar{t}$", "Uncertainty"]
    assert np.allclose(stack_tops(ax), [TOP, TOP + WW + WZ, TOP + WW + WZ + SIGNAL])
    assert colours(ax)[0] == to_rgba("gold")
    assert ax.figure.axes[1].get_xlabel() == "$m$ [GeV]"


def test_a_logarithmic_stack_has_the_smallest_lowest_in_the_same_colours():
    linear, logarithmic = drawn(search()), drawn(search(), log=True)
    assert np.allclose(stack_tops(logarithmic)[:2], [WZ, WZ + WW])
    assert colours(logarithmic)[:3] == colours(linear)[2::-1]


def test_only_backgrounds_without_a_look_are_merged():
    many = hepfit.Workspace(background={f"b{size}": [size] for size in range(1, 13)})
    texts = legend_texts(drawn(many, samples={"b1": {"label": "Rare"}}))
    assert texts == ["b12", "b11", "b10", "b9", "b8", "b7", "Rare", "5 others"]


@pytest.mark.parametrize("label", [r"$\nonsense$", "$x_{$", "$" + "{" * 3000 + "$", r"$a\hspace{1000000}b$"])
def test_a_bad_label_is_plain_text_and_fails_nothing(label):
    with pytest.warns(HepfitWarning, match="not valid mathtext"):
        ax = drawn(search(), note=label)
    assert label.replace("$", r"\$") in notes(ax)


def test_a_bad_colour_and_a_misspelt_name_only_warn():
    with pytest.warns(HepfitWarning, match="'bleu' is no colour"):
        drawn(search(), samples={"top": {"colour": "bleu"}})
    with pytest.warns(HepfitWarning, match="did you mean 'top'"):
        drawn(search(), samples={"Top": {"label": "Top quarks"}, "absent": {"label": "Not in this model"}})


def test_latex_is_never_run():
    with matplotlib.rc_context({"text.usetex": True}):
        ax = search().plot(note=r"\input{secret}")
    pyplot.close(ax.figure)
    assert not any(text.get_usetex() for text in (*ax.texts, *ax.get_legend().get_texts()))


def test_the_experiment_states_only_what_it_is_given():
    def words(**options):
        return {text.strip() for text in notes(drawn(search(), **options))} - {"Pre-fit", ""}

    assert words(**ATLAS) == {"ATLAS", "Internal", r"$\sqrt{s}$ = 13.6 TeV, 140 fb$^{-1}$"}
    assert words(**ATLAS | {"experiment": "CMS"}) == {"CMS", "Internal", "140 fb$^{-1}$ (13.6 TeV)"}
    assert words(experiment="Belle II", luminosity=362) == {"Belle II", "362 fb$^{-1}$"}
    assert words(experiment="CMS") == {"CMS"}
    assert drawn(search(), experiment="CMS").yaxis.label.get_fontname() == "TeX Gyre Heros"
    assert drawn(search(), experiment="CMS", style="LHCb").yaxis.label.get_fontname() != "TeX Gyre Heros"


def test_titles_are_drawn_only_when_asked_for():
    fit = hepfit.fit(search())
    assert drawn(fit).get_title("left") == ""
    assert drawn(fit, titles=True).get_title("left") == f"Fit: mu = {fit.interval('mu')}"


def test_a_fit_that_is_not_valid_says_so_without_titles():
    twins = [Sample(name, [10, 20], [NormFactor(name)]) for name in ("mu", "twin")]
    with pytest.warns(HepfitWarning):
        fit = hepfit.fit(hepfit.Workspace([Channel("a", twins, [25, 40])]))
    assert not fit.valid
    assert "NOT VALID" in notes(drawn(fit))


def test_a_blinded_ranking_says_that_it_is_of_asimov_data():
    with pytest.warns(HepfitWarning, match="Asimov"):
        ranking = hepfit.impacts(workspace().blind(), method="covariance")
    assert "Asimov data" in drawn(ranking).get_title("left")


def test_unequal_errors_stand_one_above_the_other():
    assert stacked("1.28 +0.65 -0.54") == stacked("1.28 -0.54 +0.65") == "1.28$^{+0.65}_{-0.54}$"
    assert stacked("-1.3 ± 0.5") == "-1.3 ± 0.5"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": {"top": {"color": "red"}}}, "samples: 'top': unknown key 'color'; did you mean 'colour'"),
        ({"samples": {"top": "Top"}}, "samples: 'top': it must be a mapping"),
        ({"channels": {"SR_3b": 3}}, "the label of 'SR_3b' must be text"),
        ({"experiment": "atlas"}, "did you mean 'ATLAS'"),
        ({"luminosity": -1}, "`luminosity` must be above 0"),
        ({"energy": "high"}, "`energy`"),
        ({"per_width": 0}, "`per_width` is true, false or a number above 0"),
        ({"panel": "pull"}, "did you mean 'pulls'"),
        ({"channel": "VR*"}, "matches no channel"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(HepfitError, match=message):
        drawn(search(), **options)


# Room

PICTURES = {
    "falling": lambda scan: (hepfit.fit(search()), {"samples": LABELS, "overlay": 8}),
    "logarithmic": lambda scan: (regions(), {"log": True}),
    "blinded": lambda scan: (workspace().blind(), {}),
    "curves": lambda scan: (hepfit.fit(peak()), {}),
    "limit": lambda scan: (scan, {"show": "limit", "cross_section": 2, "theory_uncertainty": 0.2}),
    "p-value": lambda scan: (scan, {}),
    "scan": lambda scan: (hepfit.scan(search()), {}),
    "contours": lambda scan: (hepfit.scan(workspace(), ["mu", "alpha"], points=9), {}),
    "significance": lambda scan: (hepfit.significance(search(), method="asymptotic"), {}),
    "ranking": lambda scan: (hepfit.impacts(search()), {}),
}


@pytest.mark.parametrize("experiment", ["ATLAS", "CMS"])
@pytest.mark.parametrize("kind", PICTURES)
def test_the_legend_and_the_labels_are_inside_and_cover_no_ink(kind, experiment, scan):
    subject, options = PICTURES[kind](scan)
    ax = subject.plot(simulated=True, **ATLAS | options | {"experiment": experiment})
    pyplot.close(ax.figure)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    assert any("Simulated data" in text for text in (*notes(ax), ax.get_title("left")))
    legend = ax.get_legend()
    assert all(ax.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    words = [legend, *(text for text in ax.texts if text.get_text())]
    boxes = [each.get_window_extent() for each in words]
    assert all(box.padded(-1).count_overlaps(boxes) == 1 for box in boxes)

    # With the words and the frame taken away, the places of the words are blank.
    ax.figure.set_layout_engine("none")
    for each in words:
        each.set_visible(False)
    for panel in ax.figure.axes:
        panel.set_axis_off()
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    for box in boxes:
        left, bottom, right, top = box.extents.astype(int)
        assert (pixels[bottom:top, left:right] == 255).all()


def test_a_legend_that_cannot_fit_stands_beside_the_frame():
    ax = drawn(search(), samples={"top": {"label": "A label that goes on and on " * 4}}, **ATLAS)
    assert ax.get_legend().get_window_extent().x0 > ax.bbox.x1
    name, status = (text.get_window_extent() for text in ax.texts if text.get_text() in ("ATLAS", "Internal"))
    assert not name.overlaps(status)


# Spectra


def test_contents_errors_and_band_are_divided_by_the_width():
    plain, divided = drawn(search()), drawn(search(), per_width=100)
    scale = np.array([1, 1, 1, 0.25])
    assert stack_tops(divided)[0] == pytest.approx(TOP * scale)
    assert band(divided) == pytest.approx(band(plain) * scale)
    points, _, (widths, bars) = divided.containers[-1]
    assert points.get_ydata() == pytest.approx(DATA * scale)
    assert bars.get_segments()[3][:, 1] == pytest.approx(np.array([30.028, 43.055]) / 4, abs=0.01)
    assert widths.get_segments()[3][:, 0].tolist() == [500, 900]
    assert (divided.get_ylabel(), drawn(search(), per_width=True).get_ylabel()) == ("Events / 100 GeV", "Events / GeV")


def test_an_overlaid_signal_leaves_the_stack_and_the_band():
    ax = drawn(search(), overlay=10)
    (line,) = [patch for patch in ax.patches if isinstance(patch, StepPatch) and patch.get_linestyle() == "--"]
    assert line.get_data().values == pytest.approx(10 * SIGNAL)
    assert "x \N{MULTIPLICATION SIGN} 10" in legend_texts(ax)
    (shade,) = [patch.get_data() for patch in ax.patches if patch.get_hatch()]
    assert (shade.values + shade.baseline) / 2 == pytest.approx(TOP + WW + WZ)
    assert band(ax) == pytest.approx(band(drawn(search())), rel=1e-6)


def test_a_fit_without_signal_says_so_and_can_show_the_nominal_one():
    ax = drawn(hepfit.fit(search().fix(mu=0)), overlay=True)
    assert notes(ax) == ["Background-only fit"]
    assert legend_texts(ax).count("x") == 1
    assert any(np.allclose(top, SIGNAL) for top in stack_tops(ax))


def test_the_lower_panel_can_be_chosen():
    _, panel = drawn(search(), panel="ratio_to_total").figure.axes
    assert panel.containers[-1][0].get_ydata() == pytest.approx(DATA / (TOP + WW + WZ + SIGNAL))
    assert len(drawn(search(), panel="none").figure.axes) == 1


def test_shapes_are_curves_with_pulls():
    fit = hepfit.fit(peak())
    ax, panel = drawn(fit).figure.axes
    x, signal = line_of(ax, "signal").get_data()
    assert signal == pytest.approx(fit["mu"].value * 100 * 2 * norm.pdf(x, 125, 2), abs=1e-6)
    (counts,) = [each.counts for each in peak().channels]
    assert line_of(ax, "Total").get_ydata().mean() * 30 == pytest.approx(counts.sum(), rel=1e-3)
    excess = counts - fit.likelihood.expected(fit.values)["main"]
    assert panel.lines[-1].get_ydata() == pytest.approx(excess / np.sqrt(counts), rel=0.2)
    assert drawn(fit, curves=False).figure.axes[1].get_ylabel() == "Data / Bkg."


def test_curves_over_unequal_bins_are_densities():
    ax = drawn(hepfit.fit(peak(label="m [GeV]")), rebin=[100, 110, 120, 130, 160])
    assert ax.get_ylabel() == "Events / 10 GeV"
    x, curve = line_of(ax, "Total").get_data()
    assert curve[x > 130].mean() == pytest.approx(ax.containers[-1][0].get_ydata()[-1], rel=0.01)


def test_all_channels_share_a_figure_a_legend_and_their_colours():
    ax = drawn(regions(), channel="*", channels={"SR_4b": "4 $b$-tags"})
    panels = [each for each in ax.figure.axes if each.get_ylabel().startswith("Events")]
    assert [notes(each)[0] for each in panels] == ["CR", "SR_3b", "4 $b$-tags"]
    assert [bool(each.get_legend()) for each in panels] == [True, False, False]
    assert set(legend_texts(ax)) == {"Data", "x", "top", "ww", "wz", "Uncertainty"}
    assert np.allclose(stack_tops(panels[0])[:2], [WZ, WZ + TOP])
    assert set(colours(panels[0])) < set(colours(panels[1]))
    assert len(drawn(regions(), channel=["SR*"]).figure.axes) == 4


def test_the_side_bands_scan_is_that_of_one_poisson_count():
    alpha, rise = drawn(hepfit.sideband_estimate(workspace()), show="scan").lines[0].get_data()
    assert rise == pytest.approx(2 * (poisson.logpmf(21, 21) - poisson.logpmf(21, 23 * alpha)), abs=1e-4)
    with pytest.raises(HepfitError, match="no free scale"):
        drawn(hepfit.sideband_estimate(peak(window=(120, 130), sidebands=[(100, 118), (134, 160)])), show="scan")


# Limits against mass


def test_limits_are_scaled_to_the_cross_section_times_the_branching_fraction(scan):
    ax = drawn(scan, show="limit", cross_section={300: 8, 700: 0.5}, branching_fraction=0.1, theory=False)
    sizes = np.array([0.8, 0.2, 0.05])  # at 500, the geometric mean
    assert line_of(ax, "Observed").get_ydata() == pytest.approx(scan.limits * sizes)
    assert line_of(ax, "Expected").get_ydata() == pytest.approx(scan.expected_limits[:, 2] * sizes)
    assert ax.get_ylabel() == r"95% CL limit on $\sigma \times B$ [pb]"
    assert len(legend_texts(ax)) == 4


def test_the_theory_has_its_band_and_marks_the_excluded_range(scan):
    theory = dict(zip(scan.masses, scan.limits * [9, 3, 1 / 3], strict=True))
    ax = drawn(scan, show="limit", cross_section=1, theory=theory, theory_uncertainty=(0.1, 0.2))
    corners = ax.collections[-1].get_paths()[0].vertices
    at_500 = corners[corners[:, 0] == 500, 1]
    assert (at_500.min(), at_500.max()) == pytest.approx((0.9 * theory[500], 1.2 * theory[500]))
    (strip,) = [patch for patch in ax.patches if isinstance(patch, Rectangle)]
    assert (strip.get_x(), strip.get_width()) == pytest.approx((300, 300))
    assert legend_texts(ax)[-2:] == ["Theory", "Excluded:\n300\N{EN DASH}600 GeV"]


def test_the_unit_of_a_limit_does_not_change_what_it_excludes(scan):
    def verdict(**options):
        return [text for text in legend_texts(drawn(scan, show="limit", **options)) if text.startswith("Excluded")]

    bumpy = {300: 1.0, 400: 1e3, 500: 0.5, 600: 1e-4, 700: 0.1}
    assert verdict(cross_section=bumpy) == verdict()


def test_a_narrow_excluded_range_is_rounded_inwards(scan):
    above = scan.limits.max() * 2
    theory = {300: 1e-9, 400.6: 1e-9, 400.7: above, 404.3: above, 404.4: 1e-9, 700: 1e-9}
    assert "Excluded:\n400.7\N{EN DASH}404.3 GeV" in legend_texts(drawn(scan, show="limit", theory=theory))


def test_excluded_ranges_have_gaps_and_stop_short_of_infinite_limits():
    masses = np.arange(6.0)
    limits = np.array([0.5, 2, 0.5, 0.5, np.inf, 0.5])
    assert np.allclose(excluded_ranges(Curve(masses, limits), Curve(masses, np.ones(6))), [(0, 0.5), (1.5, 3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cross_section": {300: 1, 500: 1}}, "does not cover the scan's masses, 300 to 700"),
        ({"theory": {300: 1, 700: 0}}, "give values above 0"),
        ({"theory_uncertainty": 15}, "write 0.1 for 10%"),
    ],
)
def test_bad_tables_are_refused(scan, options, message):
    with pytest.raises(HepfitError, match=message):
        drawn(scan, show="limit", **options)


def test_close_masses_are_written_in_full():
    signals = {125.001: (SIGNAL, EDGES), 125.004: (2 * SIGNAL, EDGES)}
    ax = drawn(hepfit.mass_scan(search(), signals, method="asymptotic", global_toys=0, limits=False))
    assert ax.xaxis.get_offset_text().get_text() == ""
    assert ax.get_xticklabels()[1].get_text().startswith("125.00")


# Parameters and tests


def test_per_bin_parameters_say_what_they_stand_for():
    ranking = hepfit.impacts(regions(), method="covariance")
    names = [label.get_text() for label in drawn(ranking, channels={"CR": "Top CR"}).get_yticklabels()]
    by_name = dict(zip(ranking, names, strict=True))
    assert by_name["gamma[6]"] == "MC statistics, SR_3b, 400-500 GeV"
    assert by_name["gamma[0]"] == "MC statistics, Top CR, 200-300 GeV"
    assert "MC statistics, SR_3b, 400-500 GeV (gamma[6])" in ranking.table().full().text()


def test_other_per_bin_modifiers_keep_their_names():
    sample = Sample("fakes", ([50, 50], [-2.5, 0, 2.5]), [ShapeSys("fake_rate", [5, 5])])
    pulls = hepfit.pulls(hepfit.Workspace([Channel("a", [sample], ([50, 55], [-2.5, 0, 2.5]))]))
    ticks = drawn(pulls, parameters={"fake_rate": "Fakes"}).get_yticklabels()
    assert [label.get_text() for label in ticks] == ["Fakes, -2.5 to 0", "Fakes, 0 to 2.5"]


def test_the_shaded_tail_of_a_significance_is_its_p_value():
    ax = drawn(hepfit.significance(hepfit.Workspace(data=[9], signal=[4], background=[3])))
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert abs(np.trapezoid(y, x)) == pytest.approx(poisson.sf(8, 3), rel=0.01)
    blind = drawn(hepfit.significance(hepfit.Workspace(signal=[4], background=[3])))
    assert not any("Observed" in text for text in legend_texts(blind))


# Configs


def test_every_key_of_a_config_is_an_option_of_some_figure(scan):
    options = {*options_of(search()), *options_of(scan), *options_of(hepfit.impacts(search()))}
    assert FigureKeys.model_fields.keys() - options == {"formats"}


CONFIG = """
title: Draft
simulated: true
channels:
  low: {data: [12, 9], signal: [1, 3], background: {zz: [10, 7]}}
  high: {data: [5, 4], signal: [2, 2], background: {zz: [4, 2]}}
steps: [{significance: {method: asymptotic}}]
figures:
  formats: [svg]
  experiment: ATLAS
  samples: {zz: {label: '$ZZ^{*$', colour: }}
  channels: {low: Low mass}
"""


def test_a_run_marks_every_figure_and_survives_a_bad_label(tmp_path, monkeypatch, quiet):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(CONFIG)
    with pytest.raises(SystemExit, match="0"):
        main(["run", "c.yaml"])
    figures = {path.stem: path.read_text() for path in tmp_path.rglob("*.svg")}
    assert "Low mass" in figures["spectrum_channels"]
    assert "significance" in figures
    for text in figures.values():
        assert "Simulated data" in text and "ATLAS" in text and "Draft" not in text


LIMITS = """
data: [[50, 50, 50, 50], [0, 1, 2, 3, 4]]
signal: {shape: gaussian, mass: 2, sigma: 0.3, events: 10}
background: [[50, 50, 50, 50], [0, 1, 2, 3, 4]]
steps: [{mass_scan: {parameter: mass, masses: [1.5, 2.5], method: asymptotic, global_toys: 0}}]
figures:
  formats: [svg]
  cross_section: {1: 0.1, 3.5: 0.1}
  theory: {1: 100, 3.5: 50}
  theory_uncertainty: {1: [0.1, 0.2], 4: 0.1}
"""


def test_a_config_gives_its_tables_by_mass(tmp_path, monkeypatch, quiet):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(LIMITS)
    with pytest.raises(SystemExit, match="0"):
        main(["run", "c.yaml"])
    (figure,) = tmp_path.rglob("mass_scan_limit.svg")
    assert "1.5\N{EN DASH}2.5" in figure.read_text(encoding="utf-8")
