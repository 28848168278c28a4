"""Combine datacards, against the formulae that they stand for."""

import gzip
import json
import random
import subprocess
import sys
import time

import hist
import numpy as np
import pytest
import uproot
from scipy import optimize

import hepfit
from hepfit import HepfitError, HepfitWarning
from hepfit.cli import main
from hepfit.formats.datacard.parser import MAX_BYTES

COUNTING = """imax 2 channels
jmax 2
kmax *
------
bin a b
observation 12 1000
bin     a a a  b   b
process s t bg s   bg
process 0 -1 1 0   1
rate    2 1 8  0   1000
"""
LINES = """lumi lnN 1.1 1.1 0.9/1.2 - - the luminosity
side gmN 4 - - 2 - -
wide lnU - - - - 2
k rateParam * bg 1 [0,5]
f rateParam a t (@0*@1) k,e
e extArg 2 [const]
k param 1 0.2
g group = lumi side
nuisance edit rename s a lumi other
"""
TEMPLATES = """shapes * * h.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC
shapes s * h.root $CHANNEL/s$MASS_$ERA
bin c
observation -1
bin c c c
process s b q
process 0 1 2
rate -1 60.3 -1
"""
B, UP, DOWN = np.array([30.0, 20, 10]), np.array([36.0, 21, 9]), np.array([27.0, 20, 10])
S, Q = np.array([1.0, 2, 3]), np.array([4.0, 1, 0])


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "card.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hepfit.load(tmp_path / "card.txt", **options)

    return load


@pytest.fixture
def templated(tmp_path, load):
    contents = {"s125_x": (S, S / 100), "b": (B, [1, 90, 30]), "q": (Q, [1, 0.04, 0.25]), "data_obs": ([33, 25, 12],)}
    with uproot.recreate(tmp_path / "h.root") as file:
        for name, arrays in (contents | {"b_jUp": (UP,), "b_jDown": (DOWN,)}).items():
            histogram = hist.Hist.new.Reg(3, 0, 3).Weight()
            histogram[...] = np.transpose([arrays[0], arrays[-1]])
            file[f"c/{name}"] = histogram
    return lambda lines: load(TEMPLATES + lines, mass=125, keywords={"ERA": "x"})


def yields(workspace, **values):
    return np.concatenate(list(workspace.likelihood.expected(values).values()))


def step(x):
    return np.sign(x) if abs(x) >= 1 else x * (15 - 10 * x**2 + 3 * x**4) / 8


def kappa(a, hi, lo):
    return np.exp(a / 2 * (np.log(hi / lo) + step(2 * a) * np.log(hi * lo)))


def test_counting(load):
    ws = load(COUNTING + LINES)
    got = yields(ws, r=-1, lumi=-1, other=2, side=3, wide=0.5, k=1.5)
    assert got == pytest.approx([-2 * 1.21 - 3 / 1.1 + 2 * 3 * 0.9 * 1.5, 1500 * 2**0.5])
    side, wide, k = (ws.parameters[name] for name in ("side", "wide", "k"))
    assert (side.start, side.constraint.observed, side.constraint.scale) == (5, 4, 1)
    assert (wide.bounds, wide.constraint) == ((-1, 1), None)
    assert (k.constraint.width, k.bounds) == (0.2, pytest.approx((0.2, 1.8)))
    assert ws.parameters["e"].fixed
    assert ws.fix(k=1).rebin(1).groups == {"g": ("lumi", "side")}


def test_an_empty_control_region(load):
    ws = load(COUNTING + "n gmN 0 - - - 0.5 -")
    assert yields(ws, n=3)[1] == pytest.approx(1001.5)


def test_strengths_and_masks(load):
    ws = load(COUNTING, per_process=True)
    assert ws.pois == ("r_s", "r_t")
    assert yields(ws, r_s=2, r_t=3)[0] == pytest.approx(15)
    free = COUNTING + "k rateParam * bg 1\nk param 1 0.25"
    assert hepfit.interval(load(free, mask="b")).error > 1.1 * hepfit.interval(load(free)).error


def test_names_that_are_no_identifiers(load):
    with pytest.warns(HepfitWarning, match="'x-1' is called 'x_1'"):
        ws = load(
            COUNTING + "f rateParam b bg 1e1*exp(@0)*@1 x-1,g\ng rateParam a s @0/125 MH\nx-1 param 0 1", mass=250
        )
    assert yields(ws, x_1=1) == pytest.approx([13, 2e4 * np.e])


def test_edits(load):
    edits = ["add bg * u lnN 1.5", "drop bg a u", "rename u v", "changepdf v lnU", "drop * * w ifexists", "freeze v.*"]
    ws = load(COUNTING + "".join(f"nuisance edit {edit}\n" for edit in edits))
    assert yields(ws, v=1) == pytest.approx([11, 1500])
    assert ws.parameters["v"].fixed and ws.parameters["v"].constraint is None


@pytest.mark.parametrize("size", [1, 0.5, 2])
@pytest.mark.parametrize("kind", ["shape", "shapeN"])
@pytest.mark.parametrize("statistics", ["", "c autoMCStats -1"])
def test_morphs(templated, kind, size, statistics):
    ws = templated(f"j {kind}? - {size} 1.2\nj lnN - 1.1 -\n{statistics}")
    forth, back = (np.log, np.exp) if kind == "shapeN" else (np.array, np.array)
    up, down = forth(UP * 60 / 66) - forth(B), forth(DOWN * 60 / 57) - forth(B)
    for a in (-1.4, 0.3, 0.8):
        x = size * a
        shape = back(forth(B) + x / 2 * (up - down + (up + down) * step(x / min(size, 1))))
        if not statistics or kind == "shapeN":
            shape *= (60 if statistics else 60.3) / shape.sum()
        assert yields(ws, j=a) == pytest.approx(S + Q * 1.2**a + shape * 1.1**a * kappa(a, 1.1**size, 0.95**size))


def test_a_path_may_start_at_the_working_directory(templated, load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    from_here = load(TEMPLATES.replace("h.root", f"{tmp_path.name}/h.root"), mass=125, keywords={"ERA": "x"})
    assert yields(from_here) == pytest.approx(yields(templated("")))


def test_a_morph_that_keeps_its_total(templated):
    assert yields(templated("j shape - 1 -\nc autoMCStats -1 0 2"), j=2) == pytest.approx(S + Q + 2 * UP - B)


def test_mc_statistics(templated):
    ws = templated("* autoMCStats 10")
    shifts = {"prop_binc[0]": 1, "prop_binc_q[1]": 2, "prop_binc_q[2]": 1, "prop_binc_s[1]": 0, "prop_binc_s[2]": 0}
    factors = {"prop_binc_b_poisson[1]": 1.5, "prop_binc_b_poisson[2]": 1}
    assert set(ws.groups["autoMCStats"]) == {*shifts, *factors}
    assert [ws.parameters[name].constraint.observed for name in factors] == pytest.approx([4, 3])
    assert yields(ws, **shifts, **factors) == pytest.approx(S + B + Q + [2.01**0.5, 10.4, 0.5])
    merged = ws.rebin(2)
    assert set(merged.groups["autoMCStats"]) == merged.parameters.keys() - {"r"}
    assert "prop_binc[1]" in templated("* autoMCStats 5 1\nk rateParam c s 2").parameters
    assert "prop_binc[1]" not in templated("* autoMCStats 5 0\nk rateParam c s 2").parameters


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x param 0 1/2", "line 11: param 'x'.*two widths"),
        ("x dFD 1 1 1 1 1 1", "line 11: 'x' is a dFD"),
        ("x gmM 0.1 0.2 - - -", "line 11.*one uncertainty"),
        ("x unif 1 0 1 - - - -", "line 11.*lower end first"),
        ("x rateParam a s @0*(1/2) r", "line 11.*1/2.*rounds down"),
        ("x rateParam a s (@0>1)/2 r", "rounds down"),
        ("x rateParam * bg 1\nx rateParam a bg 1", "line 12.*Combine would square"),
        ("x discrete", "line 11: unknown index of a RooMultiPdf 'x'"),
        ("x extArg f.root:w", "line 11.*there is no file"),
        ("nuisance edit merge * a x y", "line 11.*'y' matches no nuisance"),
        ("x lnN 2 - - - -\nnuisance edit add s a x lnN 0.5 addq", "line 12.*opposite ways"),
        ("x lnn 2 - - - -", "line 11.*did you mean 'lnN'"),
        ("x lnN 1,1 - - - -", "line 11.*'1,1'"),
        ("x lnN 2 - - -", "4 entries for 5 columns"),
        ("x lnN 2 - - - - 2", "6 entries for 5 columns"),
        ("x gmN 4 - - 9 - -", "line 11.*do not give the rate 8"),
        ("x shape 1 - - - -", "line 11.*no 'shapes' line"),
        ("x lnN 2 - - - -\nx lnU - 2 - - -", "line 12.*another kind"),
        ("x rateParam a bgg 1", "did you mean 'bg'"),
        ("x rateParam a s @0 y\ny rateParam a t @0 x", "depend on themselves"),
        ("x rateParam a s @0*@1 r", "uses '@1'"),
        ("x rateParam a s __import__('os') r", "line 11.*unknown function"),
        ("g group = x", "group 'g': unknown nuisance 'x'"),
    ],
)
def test_refusals(load, line, message):
    with pytest.raises(HepfitError, match=message):
        load(COUNTING + line)


def test_refusals_of_the_table(load, templated):
    for card, options, message in [
        (COUNTING.replace("imax 2", "imax 3"), {}, "line 1: imax is 3"),
        (COUNTING.replace("observation", "observaton"), {}, "line 6.*did you mean 'observation'"),
        (COUNTING.replace("bg", "é").encode("latin-1"), {}, "save the card as UTF-8"),
        (COUNTING + " " * MAX_BYTES, {}, "more than 50,000,000 bytes"),
        (TEMPLATES, {}, "--mass"),
        (TEMPLATES, {"mass": 125}, r"\$ERA.*--keywords"),
        (TEMPLATES.replace("60.3", "70"), {"mass": 125, "keywords": {"ERA": "x"}}, "line 8: its rate is 70.*holds 60"),
    ]:
        with pytest.raises(HepfitError, match=message):
            load(card, **options)


def test_cards_as_people_save_them(load):
    card = COUNTING + LINES
    clean = load(card).likelihood.twice_nll({})
    for saved in (
        card.replace("\n", "\r\n").encode("utf-8-sig"),
        card.replace("\n", "\r").encode("utf-16"),
        card.replace(" ", "\t").replace("1000", "1e3"),
        card.replace("\n", "  # généré\n\n").encode("latin-1"),
        card.replace("lumi", "luminosité").replace("[0,5]", "[0, 5]"),
    ):
        assert load(saved).likelihood.twice_nll({}) == clean


def test_mangled_cards_give_only_hepfit_errors(load, templated, quiet):
    rng = random.Random(6)
    cards = [COUNTING + LINES, TEMPLATES + "j shape? - 1 1.1\n* autoMCStats 10 1 1\n"]
    odd = ["", "\n", "nan", "1e99", "1e-320", "-1", "0", "/", "[", "[]", "(", "*", "@9", "$", "\0", "é", "r", "9" * 400]
    words = odd * 4 + " ".join(cards).split()
    loaded = 0
    for trial in range(1500):
        parts = cards[trial % 5 == 0].replace("\n", " \n ").split(" ")
        for _ in range(rng.randint(1, 2)):
            at, word = rng.randrange(len(parts)), rng.choice(words)
            parts[at] = rng.choice([word, word, parts[at] + word, f"{parts[at]} {word}", parts[at][:-1]])
        try:
            loaded += bool(load(" ".join(parts), mass=125, keywords={"ERA": "x"}).channels)
        except HepfitError as error:
            assert "damaged" not in str(error)
    assert 50 < loaded < 1000


def test_command_line(tmp_path):
    (tmp_path / "card.txt").write_text(COUNTING + "f rateParam a s @0/100 MH\nnuisance edit freeze x ifexists")
    options = ["--mass", "200", "--mask", "b", "--per-process", "--keywords", "A=1", "--fix", "r_t=1", "--json"]
    command = [sys.executable, "-m", "hepfit", "fit", tmp_path / "card.txt", *options]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert printed["parameters"]["r_s"]["value"] == pytest.approx(0.75, abs=1e-4)


def test_cards_are_joined_as_by_combine_cards(tmp_path, capsys):
    """The formula of one card uses the parameter of another, and an edit without a channel acts on both."""
    single = "bin x\nobservation 7\nbin x x\nprocess s bg\nprocess 0 1\nrate 1 5\nk rateParam x bg 2\nu lnN - 1.5\n"
    (tmp_path / "a.txt").write_text(COUNTING + "f rateParam b bg 3*@0 k\nu lnN - - 2 - -\nnuisance edit rename u v")
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(single.encode()))
    cards = [tmp_path / "a.txt", tmp_path / "b.txt.gz"]
    ws = hepfit.load(cards)
    assert [channel.name for channel in ws.channels] == ["ch1_a", "ch1_b", "ch2"]
    assert yields(ws, v=1) == pytest.approx([19, 6000, 16])
    for labelled in (dict(zip("mn", cards, strict=True)), [f"m={cards[0]}", f"n={cards[1]}"]):
        assert [channel.name for channel in hepfit.load(labelled).channels] == ["m_a", "m_b", "n"]
    with pytest.raises(SystemExit):
        main(["check", *map(str, cards), "--json"])
    assert list(json.loads(capsys.readouterr().out)["channels"]) == ["ch1_a", "ch1_b", "ch2"]
    with pytest.raises(HepfitError, match="appears twice"):
        hepfit.load([cards[0], cards[0]])
    cards[1].write_bytes(gzip.compress(f"{single}u lnn 1 1".encode()))
    with pytest.raises(HepfitError, match=r"b\.txt\.gz, line 9: unknown kind"):
        hepfit.load(cards)


def test_a_shape_on_two_lines_acts_twice(templated):
    ws = templated("j shape - 1 -\nj shape - 1 -\nc autoMCStats -1 0 2")
    assert yields(ws, j=1) == pytest.approx(S + Q + B + 2 * (UP - B))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("x[nofloat] lnN 2 - - - -", "HybridNew's toys, whose results would differ"),
        ("x lnN 2 - - - -\ny lnN - 3 - - -\nnuisance edit rename * a x y", "Combine overwrites them"),
        ("nuisance edit add s a x trG 1", "Combine skips it"),
        ("nuisance edit drop * * x", "changes nothing"),
        ("k rateParam a s 1\nkappa lnN 2 - - - -\nnuisance edit freeze k.*", "does not hold 'kappa'"),
    ],
)
def test_where_combine_has_a_quirk_a_note_says_so(load, lines, message):
    with pytest.warns(HepfitWarning, match=message):
        load(COUNTING + lines)


def test_the_newest_cycle_is_read_and_a_note_says_that_combine_takes_the_first(templated, tmp_path):
    with uproot.update(tmp_path / "h.root") as file:
        file["c/q"] = 2 * Q, np.arange(4.0)
    with pytest.warns(HepfitWarning, match="several cycles.*would differ"):
        assert yields(templated("")) == pytest.approx(S + B * 60.3 / 60 + 2 * Q)


def test_a_param_of_two_widths_in_fits_pulls_and_toys(load):
    ws = load(COUNTING + "q rateParam a t 1\nq param 1 -0.1/+0.3").fix(r=0).mask("a")
    interval = hepfit.interval(ws, "q")
    assert (interval.lower, interval.upper) == pytest.approx((0.9, 1.3), abs=1e-4)
    likelihood = ws.likelihood
    means = np.array([likelihood.mean(likelihood.point({"q": q})) for q in (1.0, 1.1)])
    toys = likelihood.noise.draw(means[0], 100_000, rng=1)
    measured = toys[:, -1]
    assert np.mean(measured < 1) == pytest.approx(0.75, abs=0.005)
    assert [np.sqrt(np.mean((side - 1) ** 2)) for side in (measured[measured < 1], measured[measured > 1])] == (
        pytest.approx([0.3, 0.1], rel=0.02)
    )

    def log_density(q):
        return -0.5 * ((q - measured) / np.where(q > measured, 0.3, 0.1)) ** 2

    assert likelihood.noise.log_ratios(toys, means)[:, 1] == pytest.approx(
        log_density(1.1) - log_density(1.0), abs=1e-9
    )


ONE_BIN = "imax *\njmax *\nkmax *\nbin a\nobservation 25\nbin a a\nprocess s b\nprocess 0 1\nrate 5 10\n"


def loaded(tmp_path, *lines):
    """One card for each of these endings."""
    for index, ending in enumerate(lines):
        (tmp_path / f"{index}.txt").write_text(ONE_BIN + ending)
    return hepfit.load(sorted(tmp_path.glob("*.txt")) if lines[1:] else tmp_path / "0.txt")


@pytest.mark.parametrize("formula", ["@0>0?@0:0.", "@0<0?1.:@0", "@0<0?2*@0:@0", "e>0?e:TMath::Abs(@0)"])
def test_arguments_beside_a_colon_are_no_new_parameters(tmp_path, formula):
    ws = loaded(tmp_path, f"e extArg 1.5 [const]\nf rateParam a b ({formula}) e\n")
    assert set(ws.parameters) == {"r", "e"}
    assert hepfit.fit(ws)["r"].value == pytest.approx((25 - 15) / 5, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [("1<@0<2", "a < b && b < c"), ("0<(@0+1)<=2", "&&"), ("010*@0", "octal"), ("0<TMath::Abs(@0)<2", "&&")],
)
def test_formulas_that_root_reads_otherwise_are_refused(tmp_path, formula, cause):
    with pytest.raises(HepfitError, match=cause):
        loaded(tmp_path, f"e extArg 1.5\nf rateParam a b ({formula}) e\n")


@pytest.mark.parametrize(
    "lines",
    [
        ["e extArg 1\ne extArg 1.5 [const]\n"],
        ["e extArg 1 [const]\n", "e extArg 1.5 [const]\n"],
        ["e extArg 1.5 [const]\ne rateParam a s 1\n"],
    ],
)
def test_the_last_ext_arg_holds(tmp_path, lines):
    with pytest.warns(HepfitWarning, match="extArg line, as in Combine"):
        parameter = loaded(tmp_path, *(f"{each}f rateParam a b @0 e\n" for each in lines)).parameters["e"]
    assert (parameter.start, parameter.fixed) == (1.5, True)


def test_a_list_of_cards_keeps_both_lines_of_a_nuisance_and_says_that_the_script_does_not(tmp_path):
    with pytest.warns(HepfitWarning, match="'x' on several lines.*would differ"):
        loaded(tmp_path, "x lnN 1.1 -\nx lnN - 1.2\n", "")


def quadratic_card(names, matrices, counts):
    """In each channel, 1000 events times the quadratic form of (1, *coefficients) with an upper triangular matrix."""
    channels = [f"c{index}" for index in range(len(matrices))]
    factors = ["", *(f"*@{index}" for index in range(len(names)))]
    lines = [
        f"bin {' '.join(channels)}",
        f"observation {' '.join(map(str, counts))}",
        f"bin {' '.join(channels)}",
        "process" + " b" * len(channels),
        "process" + " 1" * len(channels),
        "rate" + " 1000" * len(channels),
        *(f"{name} param 0 1" for name in names),
    ]
    for channel, matrix in zip(channels, matrices, strict=True):
        pairs = zip(*np.triu_indices(len(matrix)), strict=True)
        formula = "".join(f"{matrix[i, j]:+.17g}{factors[i]}{factors[j]}" for i, j in pairs)
        lines.append(f"eft_{channel} rateParam {channel} b {formula} {','.join(names)}")
    return "\n".join(lines)


@pytest.mark.parametrize(("size", "prefix"), [(30, "c"), (50, "wilson_coefficient_")])
def test_a_quadratic_in_many_coefficients(load, size, prefix):
    rng = np.random.default_rng(size)
    names = [f"{prefix}{index}" for index in range(size)]
    matrices = np.triu(rng.normal(0, 0.002, (2, size + 1, size + 1)))
    matrices[:, 0] *= 10
    matrices[:, 0, 0] = 1
    counts = np.array([1100, 930])

    def expected(coefficients):
        vector = np.append(1, coefficients)
        return 1000 * matrices @ vector @ vector

    def nll(coefficients):
        means = expected(coefficients)
        return np.sum(means - counts - counts * np.log(means / counts)) + coefficients @ coefficients / 2

    ws = load(quadratic_card(names, matrices, counts))
    point = rng.normal(size=size)
    assert yields(ws, **dict(zip(names, point, strict=True))) == pytest.approx(expected(point), rel=1e-12)
    fit = hepfit.fit(ws)
    assert fit.valid
    assert [fit[name].value for name in names] == pytest.approx(optimize.minimize(nll, np.zeros(size)).x, abs=1e-3)


def test_formulas_that_double_each_other_are_refused_quickly(load):
    lines = ["f0 extArg 1", *(f"f{n + 1} rateParam a s @0*@0 f{n}" for n in range(100))]
    start = time.process_time()
    with pytest.raises(HepfitError, match=r"line 26: rateParam 'f15'.*more than 50,000"):
        load(COUNTING + "\n".join(lines))
    assert time.process_time() - start < 5


@pytest.mark.parametrize("formula", ["@0*1.01", "1.01*x[0]"])
def test_a_product_through_many_formulas(load, quiet, formula):
    lines = [f"f{n + 1} rateParam b t {formula} f{n}" for n in range(200)]
    ws = load(COUNTING + "\n".join(["f0 extArg 2", *lines, "last rateParam b bg @0 f200"]))
    assert yields(ws)[1] == pytest.approx(2000 * 1.01**200)


def test_an_argument_keeps_together(load):
    ws = load(COUNTING + "k extArg 3\nf rateParam a s @0-1 k\ng rateParam b bg 9/@0-x[0]^2+f*@1^2 f,MH", mass=-2)
    assert yields(ws)[1] == pytest.approx(1000 * (9 / 2 - 2**2 + 2 * 4))


@pytest.mark.filterwarnings("ignore::hepfit.HepfitWarning")
def test_a_rate_parameter_of_an_empty_control_region_cannot_absorb_the_signal(tmp_path):
    """Without events, CLs is exp(-signal)."""
    path = tmp_path / "card.txt"
    columns = "bin sr sr cr\nprocess s b b\nprocess 0 1 1\nrate 3 1 2\n"
    path.write_text(f"imax 2\njmax 1\nkmax *\nbin sr cr\nobservation 0 0\n{columns}k rateParam * b 1\n")
    assert hepfit.upper_limit(hepfit.load(path)).observed == pytest.approx(-np.log(0.05) / 3, rel=2e-3)


def test_a_negative_background_does_not_open_a_valley_at_a_huge_signal(tmp_path):
    """k = -13.5 and r = 7250 would fit both counts as exactly as k = 1 and r = 0 do."""
    path = tmp_path / "card.txt"
    columns = "bin sr sr cr cr\nprocess s b s b\nprocess 0 1 0 1\nrate 5 200 1 500\n"
    factors = "k rateParam cr b 1\nf rateParam sr b (2-@0^2) k\n"
    path.write_text(f"imax 2\njmax 1\nkmax *\nbin sr cr\nobservation 200 500\n{columns}{factors}")
    workspace = hepfit.load(path)
    assert workspace.parameters["k"].bounds == (0, np.inf)
    assert hepfit.upper_limit(workspace, method="asymptotic").observed < 20
