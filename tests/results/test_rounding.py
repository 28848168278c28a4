"""Numbers on the screen, in LaTeX and in CSV."""

import csv
import io
import math
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest

import hepfit
from hepfit.results import Table, number, phrase, with_error


@pytest.mark.parametrize(
    "numbers, text, maths",
    [
        ((1.2812, 0.5405, 0.6533), "1.28 +0.65 -0.54", "{1.28}^{+0.65}_{-0.54}"),
        ((0.827, 0.367), "0.83 ± 0.37", r"0.83 \pm 0.37"),
        ((0.827, 0.0971), "0.827 ± 0.097", r"0.827 \pm 0.097"),
        ((0.827, 0.0996), "0.83 ± 0.10", r"0.83 \pm 0.10"),
        ((-0.001, 1.0), "0.0 ± 1.0", r"0.0 \pm 1.0"),
        ((1234, 560), "1230 ± 560", r"1230 \pm 560"),
        ((1234567.8, 12), "1234568 ± 12", r"1234568 \pm 12"),
        ((1234567.8, 12000), "(1.235 ± 0.012)e+06", r"(1.235 \pm 0.012) \times 10^{6}"),
        ((1.28e-7, 5.4e-8, 6.5e-8), "(1.28 +0.65 -0.54)e-07", r"({1.28}^{+0.65}_{-0.54}) \times 10^{-7}"),
        ((9.999e-6, 1.2e-6), "(1.00 ± 0.12)e-05", r"(1.00 \pm 0.12) \times 10^{-5}"),
        ((0.0, 3.1e-9), "(0.0 ± 3.1)e-09", r"(0.0 \pm 3.1) \times 10^{-9}"),
        ((0.0, 0.0, 0.65), "0.00 +0.65 -0.00", "{0.00}^{+0.65}_{-0.00}"),
        ((1e-12, 1e-12, 0.65), "0.0000 +0.6500 -0.0000", "{0.0000}^{+0.6500}_{-0.0000}"),
        ((2.0, 0.54, math.inf), "2.00 +inf -0.54", r"{2.00}^{+\infty}_{-0.54}"),
    ],
)
def test_two_digits_of_error_with_the_upper_first(numbers, text, maths):
    cell = with_error(*numbers)
    assert (cell, cell.latex) == (text, f"${maths}$")


def test_any_size_reads_back_within_the_last_digit_of_its_error():
    rng = np.random.default_rng(0)
    for error in 10 ** rng.uniform(-40, 40, 2000):
        value = error * rng.normal() * 10 ** rng.uniform(-2, 4)
        text = with_error(value, error)
        centre, spread, power = re.fullmatch(r"\(?(\S+) ± ([\d.]+)\)?(e[+-]\d+)?", text).groups("")
        assert float(centre + power) == pytest.approx(value, rel=0, abs=0.051 * error)
        assert float(spread + power) == pytest.approx(error, rel=0.051, abs=0)
        assert len(text) < 30


def test_csv_has_unrounded_numbers_and_keeps_names_as_text():
    rows = [["=a", with_error(1 / 3, 0.1, 0.2), number(2e-9)], ["", with_error(2.0, 0.5), "blinded"]]
    table = Table("", rows, ["name", "+x", "y"])

    assert list(csv.reader(io.StringIO(pickle.loads(pickle.dumps(table)).csv()))) == [
        ["name", "'+x", "'+x error up", "'+x error down", "y"],
        ["'=a", repr(1 / 3), "0.2", "0.1", "2e-09"],
        ["'=a", "2", "0.5", "0.5", ""],
    ]


def test_text_in_a_phrase_stays_text():
    cell = phrase("{name} = {}", number(-2.0), name=r"{0} \bad$ sigma")
    assert (cell, cell.latex) == (r"{0} \bad$ sigma = -2", r"\{0\} \textbackslash{}bad\$ sigma = $-2$")


def test_a_limit_names_its_bands_in_sigma():
    limit = hepfit.upper_limit(hepfit.Workspace(data=[510], signal=[50], background=[500]), method="asymptotic")
    values = {row["quantity"]: float(row["value"]) for row in csv.DictReader(io.StringIO(limit.table().csv()))}

    assert "1 sigma: " in str(limit) and "2 sigma: " in str(limit) and "68%" not in str(limit)
    names = ["expected -2 sigma", "expected -1 sigma", "expected", "expected +1 sigma", "expected +2 sigma"]
    assert values == {"observed": limit.observed, **dict(zip(names, limit.expected, strict=True))}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_keeps_to_the_page(tmp_path, quiet):
    background = {"t#t_{bar}$": [2e3, 1e3], "Z→μμ & 50%": [30, 10]}
    channels = {f"SR_{i}^b": {"data": [2050, 1020], "signal": [3e8, 1e8], "background": background} for i in range(9)}
    ws = hepfit.Workspace(channels, systematics={"lumi": 0.02})
    results = [hepfit.yields(ws), hepfit.yields(ws, by_bin=True), hepfit.fit(ws), hepfit.breakdown(ws)]
    tables = [result.table() for result in results] + [Table("Words", [["why", "many words " * 30]])]
    preamble = r"\documentclass{article}\usepackage{longtable}\textwidth=16cm\begin{document}"
    (tmp_path / "all.tex").write_text(preamble + "\n".join(table.latex() for table in tables) + r"\end{document}")

    run = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout
