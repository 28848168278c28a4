"""Derived parameters, against the same models written out, and formulas' intervals against scipy."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepfit
from hepfit import Channel, Formula, HepfitError, NormFactor, NormSys, Sample, Shape, Workspace

pytestmark = pytest.mark.usefixtures("quiet")

EDGES = np.linspace(100, 160, 61)
FLAT = np.full(60, 400.0), EDGES


def two_counts(first=NormFactor("a"), second=NormFactor("b"), poi="a"):  # noqa: B008
    channels = [
        Channel("one", [Sample("s", [20], [first]), Sample("b", [10], [NormSys("n", 1.1, 0.9)])], [55]),
        Channel("two", [Sample("s", [30], [second])], [24]),
    ]
    return Workspace(channels, poi=poi)


def peak_at(mass):
    return 400 + 500 * np.diff(stats.norm.cdf(EDGES, mass, 2)), EDGES


def test_a_definition_is_its_formula_in_any_order():
    wanted = hepfit.fit(two_counts(Formula("k^2"), Formula("k * g"), poi="k")).values
    for defined in (
        two_counts().define(a="k^2", b="k * g"),
        two_counts().define(square="k^2").define(a="square", b="square / k * g"),
        two_counts().define({"a": "t * t", "b": "t * g", "t": "k"}),
    ):
        assert defined.pois == ("k",)
        assert hepfit.fit(defined).values == pytest.approx(wanted, abs=1e-5)


def test_a_definition_follows_edits_and_files(tmp_path):
    other = Workspace([Channel("three", [Sample("s", [10], [NormFactor("a")])], [22])], poi="a")
    ws = two_counts().define(a="k^2").combine(other).rename(parameters={"k": "kappa"}).fix(n=0).rebin(1)
    hepfit.save(ws, tmp_path / "defined.hepfit")
    found = hepfit.interval(hepfit.load(tmp_path / "defined.hepfit"), "a")
    wanted = hepfit.interval(two_counts().combine(other).fix(n=0), "a", method="profile")
    assert (found.lower, found.value, found.upper) == pytest.approx((wanted.lower, wanted.value, wanted.upper), 1e-4)


@pytest.mark.parametrize("formula", ["125 * (1 + 0.01 * shift)", "m0 + shift"])
@pytest.mark.parametrize("late", [False, True])
def test_a_shape_s_parameter_may_be_a_formula(formula, late):
    signal = Shape("gaussian", mass=120 if late else formula, sigma=2, events=500)
    ws = Workspace(data=peak_at(126.5), signal=signal, background=FLAT)
    ws = ws.define(mass=formula) if late else ws
    ws = ws.fix(m0=125.3) if "m0" in formula else ws
    assert hepfit.fit(ws)["shift"].value == pytest.approx(1.2, abs=1e-4)


def test_a_derived_mass_shares_its_nuisance_parameter_and_starts_at_its_centre():
    """The peak's position is measured to about 0.3, against a constraint of 0.25."""
    constraint = {"constraint": {"observed": 0, "width": 1}}
    form = {"data": peak_at(126), "background": FLAT}
    shape = {"mass": "125 + 0.25 * scale", "sigma": 2, "events": "500 * (1 + 0 * scale)"}
    direct = Shape("gaussian", mass={"constraint": {"observed": 125, "width": 0.25}}, sigma=2, events=500)
    wanted = (hepfit.fit(Workspace(signal=direct, **form))["mass"].value - 125) / 0.25
    for ws in (
        Workspace(signal=Shape("gaussian", scale=constraint, **shape), **form),
        Workspace(signal=Shape("gaussian", **shape), parameters={"scale": constraint}, **form),
        Workspace(signal=Shape("gaussian", **shape), systematics={"scale": {"signal": 1e-9}}, **form),
    ):
        assert ws.parameters["scale"].start == 0
        assert hepfit.fit(ws)["scale"].value == pytest.approx(wanted, abs=1e-4)


def test_a_systematic_that_a_shape_uses_stays_constrained_when_it_is_pruned():
    form = {"data": peak_at(126), "background": FLAT, "systematics": {"scale": {"background": 1e-6}}}
    signal = Shape("gaussian", mass="125 + 0.25 * scale", sigma=2, events=500)
    wanted = hepfit.fit(Workspace(signal=signal, **form)).values
    assert hepfit.fit(Workspace(signal=signal, prune=0.005, **form)).values == pytest.approx(wanted, abs=1e-3)


def test_a_derived_mass_needs_no_data():
    ws = Workspace(signal=Shape("gaussian", mass="MH * (1 + 0.01 * s)", sigma=2, events=500), background=FLAT)
    expected = ws.fix(MH=125, s=1.2).likelihood.expected()["main"]
    assert expected == pytest.approx(peak_at(126.5)[0])


def profile_of_ratio(ratio):
    def twice_nll(b):
        return -2 * stats.poisson.logpmf([55, 24], [20 * ratio * b + 10, 30 * b]).sum()

    return optimize.minimize_scalar(twice_nll, bounds=(0.01, 5), options={"xatol": 1e-9}).fun


def test_the_interval_and_the_scan_of_a_ratio():
    ws, best = two_counts().fix(n=0), 2.25 / 0.8
    ends = [optimize.brentq(lambda r: profile_of_ratio(r) - profile_of_ratio(best) - 1, best, far) for far in (1, 9)]
    for found in (
        hepfit.interval(ws, "a / b"),
        hepfit.fit(ws).interval("a / b"),
        hepfit.interval(ws.define(r="a/b"), "r"),
    ):
        assert [found.lower, found.value, found.upper] == pytest.approx([ends[0], best, ends[1]], rel=1e-4)
    rises = [profile_of_ratio(ratio) - profile_of_ratio(best) for ratio in (1.5, 4, 7)]
    assert hepfit.scan(ws, "a / b", [1.5, 4, 7]).twice_delta_nll == pytest.approx(rises, rel=1e-3)
    direct = hepfit.scan(ws, ["a", "b"], [[2.0], [0.5]]).twice_delta_nll
    assert hepfit.scan(ws, ["a / b", "a * b"], [[4.0], [1.0]]).twice_delta_nll == pytest.approx(direct, rel=1e-3)


def test_a_square_stops_at_zero():
    ws = Workspace(data=[101], signal=[10], background=[100])
    found, plain = hepfit.interval(ws, "mu^2"), hepfit.interval(ws)
    assert (found.lower, found.upper) == pytest.approx((0, plain.upper**2), abs=1e-3)
    assert found.lower >= 0


@pytest.mark.parametrize("count", [57, 60, 65, 80])
@pytest.mark.parametrize("formula", ["1 / mu", "1 / sqrt(mu)", "exp(-3 * mu)", "-sqrt(mu)", "-2 * mu"])
def test_a_falling_function_of_one_parameter_has_its_ends(formula, count):
    ws = Workspace(data=[count], signal=[10], background=[50]).configure({"mu": {"bounds": (0, 20)}})
    plain, found = hepfit.interval(ws, cl=0.95), hepfit.interval(ws, formula, cl=0.95)
    with np.errstate(divide="ignore"):
        wanted = eval(formula, {"mu": np.array([plain.upper, plain.lower]), "sqrt": np.sqrt, "exp": np.exp})
    assert [found.lower, found.upper] == pytest.approx(wanted, rel=2e-3, abs=1e-4)
    assert found.upper_at_bound == plain.lower_at_bound


@pytest.mark.parametrize("power", [2, 4])
@pytest.mark.parametrize(("count", "signal", "background"), [(8, 5, 10), (95, 20, 100)])
def test_an_even_power_with_a_deficit(power, count, signal, background):
    ws = Workspace(data=[count], signal=[signal], background=[background])
    found = hepfit.interval(ws.define(mu=f"k^{power}"), "mu")
    end = optimize.brentq(lambda mu: 2 * (signal * mu - count * np.log1p(signal * mu / background)) - 1, 0, 5)
    assert (found.lower, found.upper) == pytest.approx((0, end), abs=2e-3)


def test_a_formula_without_a_slope_at_a_bound():
    ws = Workspace(data=[8], signal=[5], background=[10]).configure({"mu": {"bounds": (0, 10)}})
    found = hepfit.interval(ws, "mu^2")
    assert (found.lower, found.upper) == pytest.approx((0, hepfit.interval(ws).upper ** 2), abs=2e-4)


def test_a_formula_that_is_flat_around_the_best_fit():
    ws = Workspace(data=[8], signal=[1], background=[10])
    found = hepfit.interval(ws, "max(mu, 0)")
    assert (found.lower, found.upper) == pytest.approx((0, hepfit.interval(ws).upper), abs=1e-3)


def test_a_ratio_without_events_below_is_refused():
    ws = Workspace([Channel(c, [Sample("s", [1], [NormFactor(c)])], [n]) for c, n in (("a", 5), ("b", 0))], poi="a")
    with pytest.raises(HepfitError, match="or its inverse"):
        hepfit.interval(ws, "a / b")
    assert hepfit.interval(ws, "b / a").upper == pytest.approx(np.expm1(0.1), rel=1e-3)


def test_the_scan_of_a_steep_formula():
    ws, values = Workspace(data=[60], signal=[10], background=[50]), np.array([-0.5, 0.2, 1.5, 2.5])
    wanted = hepfit.scan(ws, "mu", values).twice_delta_nll
    assert hepfit.scan(ws, "exp(6 * mu)", np.exp(6 * values)).twice_delta_nll == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("events", ["1000 * n", "exp(n)", "n^2", "(1 + 0.1 * shift) * n"])
def test_a_yield_that_is_a_formula_starts_from_the_data(events):
    constraint = {"shift": {"constraint": {"observed": 0, "width": 1}}} if "shift" in events else {}
    plain = Workspace(data=FLAT, background=Shape("exponential"))
    written = Workspace(data=FLAT, background=Shape("exponential", events=events), parameters=constraint)
    for ws in (written, plain.define(background_events=events).configure(constraint)):
        assert ws.likelihood.expected()["main"] == pytest.approx(FLAT[0], rel=1e-3)


@pytest.mark.parametrize("size", [1e-2, 1e4, 1e8])
@pytest.mark.parametrize("events", ["2 * n", "1e9 * n", "exp(n)", "10^n"])
def test_a_yield_of_any_size_starts_from_the_data(events, size):
    ws = Workspace(data=(size * FLAT[0], EDGES), background=Shape("constant", events=events))
    assert ws.likelihood.expected()["main"] == pytest.approx(size * FLAT[0], rel=1e-3)


def test_yields_that_share_their_names_start_from_the_data():
    signal, background = Shape("gaussian", mass=126, sigma=2, events="f * n"), Shape("constant", events="(1 - f) * n")
    ws = Workspace(data=peak_at(126), background={"peak": signal, "flat": background})
    assert ws.likelihood.expected()["main"] == pytest.approx(peak_at(126)[0], rel=1e-2)


def test_a_point_of_a_line_far_from_the_origin():
    k = np.arange(20) - 9.5
    fit = hepfit.least_squares(2.46e6 + k, 3 + 0.1 * k + 0.1 * np.sin(k), 0.1, "a + b * x")
    assert hepfit.interval(fit, "a + 2460000 * b").error == pytest.approx(0.1 / 20**0.5, rel=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ws: ws.define(a="2 * a"), "depends on itself"),
        (lambda ws: ws.define(a="b", b="a"), "depends on itself"),
        (lambda ws: ws.define(a="k").define(a="g"), "has one already"),
        (lambda ws: ws.define(n="2 * m"), "'n' has a constraint"),
        (lambda ws: ws.define(a=[1]), "must be a formula"),
        (lambda ws: ws.define(a="k^2").fix(a=1), r"'a' is defined as k\^2"),
        (
            lambda ws: ws.define(r="a").combine(two_counts().define(r="b").rename(channels={"one": "1", "two": "2"})),
            "different ways",
        ),
        (lambda ws: ws.define({f"d{i + 1}": f"d{i} * d{i}" for i in range(40)}), "simplify it"),
        (lambda ws: hepfit.interval(ws, "a / c"), "unknown parameter 'c'"),
        (lambda ws: hepfit.interval(ws, "bb"), "unknown parameter 'bb'; did you mean 'b'"),
        (lambda ws: hepfit.interval(ws.fix(b=1), "2 * b"), "no free parameter"),
        (lambda ws: hepfit.interval(ws, "log(-a)"), "undefined at the best fit"),
        (lambda _: Shape("gaussian", mass="125 GeV"), "neither a number, a name nor a formula"),
        (lambda _: Shape("gaussian", sigma="0.01 * x"), "cannot hold x"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(HepfitError, match=message):
        call(two_counts())


def test_a_defined_name_is_renamed_and_is_no_parameter_of_interest():
    ws = two_counts().define(a="k^2")
    renamed = ws.rename(parameters={"a": "r", "k": "c"})
    assert hepfit.interval(renamed, "r").upper == pytest.approx(hepfit.interval(two_counts(), "a").upper, rel=1e-3)
    assert list(renamed.model.definitions) == ["r"]
    for names in ({"a": "b"}, {"b": "a"}):
        with pytest.raises(HepfitError, match="'a' is defined by a formula"):
            ws.rename(parameters=names)
    for call in (hepfit.upper_limit, hepfit.significance):
        with pytest.raises(HepfitError, match="'a' is defined as k"):
            call(ws, poi="a")
