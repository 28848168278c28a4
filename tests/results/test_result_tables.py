"""A workspace and every kind of result show in a notebook as one compact table."""

import csv
import io
import re
from decimal import Decimal
from html import escape
from xml.etree import ElementTree

import numpy as np
import pytest

import hepfit
from hepfit.results import Displayed, Table

MOST_ROWS = 45
EDGES = np.linspace(100, 160, 13)
X = (EDGES[1:] + EDGES[:-1]) / 2
BACKGROUND = 400 * np.exp(-(X - 100) / 40)
EVENTS = np.random.default_rng(1).normal(130, 8, 200)
QUICK = {"method": "asymptotic"}


def peak(mass):
    return 40 * np.exp(-0.5 * ((X - mass) / 4) ** 2), EDGES


def search(mass=125):
    return hepfit.Workspace(
        data=(np.round(BACKGROUND + peak(125)[0]), EDGES),
        signal=peak(mass),
        background={"<b>zz": (BACKGROUND, EDGES)},
        window=(115, 135),
        sidebands=[(100, 115), (135, 160)],
        systematics={"lumi": 0.02},
    )


KINDS = {
    "abcd": lambda ws: hepfit.abcd(40, 50, 100),
    "background_study": lambda ws: hepfit.background_study(ws, ["exponential"], toys=20),
    "best_window": lambda ws: hepfit.best_window(ws, by="observed", toys=200),
    "binned_fit": lambda ws: hepfit.binned_fit(np.histogram(EVENTS, EDGES), "gaussian"),
    "binning": lambda ws: hepfit.binning(ws, 2),
    "binning_bias": lambda ws: hepfit.unfold(EVENTS, 2.0, EDGES[::3]).binning_bias(),
    "breakdown": hepfit.breakdown,
    "channel_compatibility": lambda ws: hepfit.channel_compatibility(ws.combine(ws.rename(channels={"main": "other"}))),
    "compare_fits": lambda ws: hepfit.compare_fits({"free": ws, "no signal": ws.fix(mu=0)}),
    "compare_functions": lambda ws: hepfit.compare_functions(ws, ["exponential", "power_law"]),
    "correlations": hepfit.correlations,
    "counting": hepfit.counting,
    "discovery_luminosity": hepfit.discovery_luminosity,
    "distribution": lambda ws: hepfit.distribution(ws, 1.0, statistic="simple"),
    "efficiency_fit": lambda ws: hepfit.efficiency_fit([1, 2, 3, 4, 5], [1, 4, 11, 17, 19], [20] * 5),
    "envelope": lambda ws: hepfit.fit(hepfit.envelope(ws, ["exponential", "power_law"])),
    "exclusion": lambda ws: hepfit.exclusion(ws, 1.0, **QUICK),
    "feldman_cousins": lambda ws: hepfit.feldman_cousins(hepfit.Workspace(data=[3], signal=[1], background=[1])),
    "fit": hepfit.fit,
    "goodness_of_fit": lambda ws: hepfit.fit(ws).goodness_of_fit,
    "goodness_tests": lambda ws: hepfit.goodness_tests(ws, toys=100),
    "impacts": hepfit.impacts,
    "interval": lambda ws: hepfit.interval(ws, "mu"),
    "least_squares": lambda ws: hepfit.least_squares(X, BACKGROUND, 20.0, lambda x, a: a / x, start={"a": 1e4}),
    "likelihood_ratio": lambda ws: hepfit.likelihood_ratio(ws, kind="q0"),
    "mass_scan": lambda ws: hepfit.mass_scan(ws, {mass: peak(mass) for mass in (120, 130)}, global_toys=0, **QUICK),
    "poisson_interval": lambda ws: hepfit.poisson_interval(3),
    "pulls": hepfit.pulls,
    "recovery": lambda ws: hepfit.recovery({"light": ws, "heavy": search(135)}, toys=20),
    "scan": lambda ws: hepfit.scan(ws, "mu"),
    "scan_2d": lambda ws: hepfit.scan(ws, ["mu", "alpha"]),
    "sideband_estimate": hepfit.sideband_estimate,
    "significance": lambda ws: hepfit.significance(ws, **QUICK),
    "spurious_signal": lambda ws: hepfit.spurious_signal(ws, "power_law"),
    "unfold": lambda ws: hepfit.unfold(EVENTS, 2.0, EDGES[::3]),
    "upper_limit": lambda ws: hepfit.upper_limit(ws, **QUICK),
    "workspace": lambda ws: ws,
    "yields": hepfit.yields,
}


LABELS = {"quantity", "", "bin", "channel", "fitted", "function", "generated", "parameter", "sample", "source"}
LABELS |= {"stage", "test", "verdict", "with"}
NUMBER = re.compile(r"\d[\d,]*\.?\d*(?:e[+-]\d+)?")
WORDS_WITH_DIGITS = r"[12] sigma:|chi2|q0|95% CL|\d+ and \d+ degrees|^100 to 115, 135 to 160|power_law \+[\d.]+"


def assert_csv_holds_the_numbers(table):
    """Each field is a number or a label, and each number on the screen is one of them, rounded."""
    header, *rows = csv.reader(io.StringIO(table.csv()))
    in_file = []
    for row in rows:
        in_file += [abs(float(field)) for name, field in zip(header, row, strict=True) if field and name not in LABELS]
    for row in table.rows:
        if row[0] == "why":
            continue
        for text in NUMBER.findall(re.sub(WORDS_WITH_DIGITS, "", " ".join(row[1:]))):
            printed = Decimal(text.replace(",", ""))
            last_digit = 10.0 ** printed.normalize().as_tuple().exponent
            assert any(abs(value - float(printed)) <= 0.51 * last_digit for value in in_file), (row, text)


def with_parts(shown):
    """A result, and the results that it holds."""
    if isinstance(shown, Displayed):
        yield shown
        shown = {name: part for name, part in vars(shown).items() if not name.startswith("_")}
    if isinstance(shown, dict | list | tuple):
        for part in shown.values() if isinstance(shown, dict) else shown:
            yield from with_parts(part)


@pytest.mark.parametrize("kind", KINDS)
def test_it_shows_as_a_compact_table(kind, quiet):
    result = KINDS[kind](search())
    assert isinstance(result, Displayed)
    for shown in with_parts(result):
        html = shown._repr_html_()
        (table,) = ElementTree.fromstring(html.replace("<br>", "<br/>")).iter("table")
        widths = [len(row) for row in table.iter("tr")]
        assert 1 <= len(widths) <= MOST_ROWS
        assert len(set(widths)) == 1
        assert_csv_holds_the_numbers(shown.table())
        assert all(escape(cell) in html for row in shown.table().rows for cell in row)


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        (r"$t\bar{t}$ + 5% jets", r"$t\bar{t}$ + 5\% jets"),
        (r"$H \to \gamma\gamma$", r"$H \to \gamma\gamma$"),
        (r"$\input{x}$", r"\$\textbackslash{}input\{x\}\$"),
        ("$^^5cinput$", r"\$\textasciicircum{}\textasciicircum{}5cinput\$"),
        ("$}{$", r"\$\}\{\$"),
        (r"$a\\b$", r"\$a\textbackslash{}\textbackslash{}b\$"),
        ("$a & b$", r"\$a \& b\$"),
        ("$$a$$", r"\$\$a\$\$"),
        (r"$m_\tilde{g}^2$", r"$m_{\tilde{g}}^2$"),
        (r"$Z' \to \ell^+ \ell^-$", r"$Z' \to \ell^+ \ell^-$"),
        ("$x_a_b$", r"\$x\_a\_b\$"),
        ("$W_1^+'$", r"\$W\_1\textasciicircum{}+'\$"),
        (r"$\bar$", r"\$\textbackslash{}bar\$"),
        ("5 $", r"5 \$"),
    ],
)
def test_a_label_in_latex_keeps_only_mathematics_that_runs_nothing(label, latex):
    table = Table("Yields", [["tt", "tt (not fitted)", "tt_2"]])
    assert rf"{latex} & {latex} (not fitted) & tt\_2 \\" in table.latex({"tt": label})
