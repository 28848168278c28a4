"""Shapes and formulas, against scipy's distributions and finite differences."""

import json
from itertools import pairwise

import numpy as np
import pytest
from likelihood.test_likelihood import assert_derivatives
from scipy import integrate, special, stats

import hepfit
from hepfit import Channel, Formula, HepfitError, NormSys, Sample, Shape, ShapeSys, Workspace
from hepfit.formula.functions import FUNCTIONS, evaluate
from hepfit.formula.parser import parse

pytestmark = pytest.mark.usefixtures("quiet")
EDGES = np.linspace(100, 160, 31)


def shares(density, edges=EDGES):
    parts = np.array([integrate.quad(density, a, b, epsabs=0, epsrel=1e-10)[0] for a, b in pairwise(edges)])
    return parts / parts.sum()


def low_tail(x, alpha, n):
    return stats.crystalball.pdf(x, alpha, n, 125, 2) / stats.crystalball.pdf(125, alpha, n, 125, 2)


def t(x):
    return (x - 130) / 30


KNOWN = [
    (Shape("exponential", slope=0.04), lambda x: np.exp(-0.04 * x)),
    (Shape("power_law", index=4.5), lambda x: x**-4.5),
    (
        Shape("exponential_polynomial3", c1=-1, c2=0.2, c3=0.1),
        lambda x: np.exp(np.polynomial.chebyshev.chebval(t(x), [0, -1, 0.2, 0.1])),
    ),
    (
        Shape("exponential_sum2", slope1=0.02, slope2=0.2, c2=3),
        lambda x: np.exp(-0.02 * (x - 100)) + 3 * np.exp(-0.2 * (x - 100)),
    ),
    (Shape("power_law_sum2", index1=2, index2=15, c2=3), lambda x: (x / 100) ** -2 + 3 * (x / 100) ** -15),
    (Shape("bernstein2", c1=0.3, c2=0.1), lambda x: stats.binom.pmf(range(3), 2, (x - 100) / 60) @ [0.6, 0.3, 0.1]),
    (
        Shape("chebyshev", order=5, c1=-0.4, c2=0.1, c3=0, c4=0.05, c5=0.02),
        lambda x: np.polynomial.chebyshev.chebval(t(x), [1, -0.4, 0.1, 0, 0.05, 0.02]),
    ),
    (
        Shape("dijet3", p1=8, p2=3, p3=0.3, sqrt_s=500),
        lambda x: (1 - x / 500) ** 8 * (x / 500) ** (-3 - 0.3 * np.log(x / 500)),
    ),
    (Shape("gaussian", mass=125.3, sigma=0.4), stats.norm(125.3, 0.4).pdf),
    (Shape("crystal_ball", mass=125, sigma=2, alpha=1.2, n=3), lambda x: low_tail(x, 1.2, 3)),
    (
        Shape("double_crystal_ball", mass=125, sigma=2, alpha_low=1.2, n_low=3, alpha_high=1.7, n_high=8),
        lambda x: low_tail(x, 1.2, 3) if x < 125 else low_tail(250 - x, 1.7, 8),
    ),
    (Shape("breit_wigner", mass=125, width=3), stats.cauchy(125, 1.5).pdf),
    (Shape("voigt", mass=125, sigma=2, width=3), lambda x: special.voigt_profile(x - 125, 2, 1.5)),
    (
        Shape("bifurcated_gaussian", mass=125, sigma_low=5, sigma_high=2),
        lambda x: np.exp(-0.5 * ((x - 125) / (5 if x < 125 else 2)) ** 2),
    ),
    (Shape("johnson", mass=125, width=3, gamma=0.5, delta=1.2), stats.johnsonsu(0.5, 1.2, 125, 3).pdf),
    (
        Shape("landau", mass=120, width=2),
        stats.landau(120 + 2 * np.log(np.pi / 2), np.pi).pdf,  # SciPy's scale is pi / 2 times ROOT's
    ),
    (Shape("argus", end=157, slope=-2), stats.argus(2, scale=157).pdf),
    (Shape("(x - 90)^a * TMath::Exp(-x / b)", a=1.5, b=12), lambda x: (x - 90) ** 1.5 * np.exp(-x / 12)),
]


@pytest.mark.parametrize(("shape", "density"), KNOWN, ids=[str(shape) for shape, _ in KNOWN])
class TestEveryFamily:
    def test_is_the_integral_of_its_density(self, shape, density):
        workspace = Workspace(background=shape.with_settings({"events": 1000}), data=(np.zeros(30), EDGES))
        assert workspace.likelihood.expected()["main"] == pytest.approx(1000 * shares(density), rel=1e-6, abs=1e-7)

    def test_has_exact_derivatives(self, shape, density):
        modifiers = [NormSys("n", 1.2, 0.9), Formula("1 + n^2 / 9"), ShapeSys("s", 50 * shares(density))]
        samples = [
            Sample("b", shape.with_settings({"events": {"start": 900}}), modifiers),
            Sample("flat", (np.full(30, 5), EDGES)),
        ]
        data = np.random.default_rng(1).poisson(1000 * shares(density) + 5)
        workspace = Workspace([Channel("c", samples, (data, EDGES))]).fix(s=1)
        likelihood = workspace.free(*(name for name in workspace.parameters if "[" not in name)).likelihood
        point = likelihood.point({"n": 0.4})
        assert_derivatives(likelihood, point, np.flatnonzero(~likelihood.bounds.held))

    def test_finds_its_own_start(self, shape, density):
        given = {"sqrt_s": 500} if shape.function == "dijet" else {}
        free = Shape(shape.function, order=shape.order, **given)
        fit = hepfit.fit(Workspace(background=free, data=(1e5 * shares(density), EDGES)))
        assert (fit.valid, fit.twice_nll) == (True, pytest.approx(0, abs=1e-4))


def test_a_decay_is_an_exponential_with_a_gaussian_resolution():
    edges, density = np.linspace(-1, 8, 31), stats.exponnorm(1.5 / 0.3, 0, 0.3).pdf
    fit = hepfit.fit(Workspace(background={"b": Shape("decay")}, data=(1e5 * shares(density, edges), edges)))
    assert (fit.values["b_lifetime"], fit.values["b_sigma"]) == pytest.approx((1.5, 0.3), rel=1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_operation_equals_numpy_with_exact_derivatives(name):
    text = f"2 + {name}({', '.join(['a', 'b', 'a * b'][: FUNCTIONS[name][0]])}) + 0 * a * b"
    likelihood = Workspace([Channel("c", [Sample("s", [3], [Formula(text)])], [5])]).likelihood
    for values in ({"a": 0.7, "b": 1.3}, {"a": 1.1, "b": 0.4}):
        assert likelihood.expected(values)["c"] == pytest.approx([3 * evaluate(parse(text), values)], rel=1e-12)
        assert_derivatives(likelihood, likelihood.point(values))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2**-1", 0.5),
        ("2^3^2", 512),
        ("1 - 2 - 3", -4),
        ("1e3 / 10 / 5", 20),
        ("1 < 2 && !0 ? 5 : 6", 5),
        ("np.cos(np.pi) + TMath::Pi() * 0", -1),
    ],
)
def test_grammar(text, value):
    assert evaluate(parse(text), {}) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('x')", "does not fit"),
        ("expp(x)", "did you mean 'exp'"),
        ("2 x", "character 3"),
        ("exp(x", "ends too early"),
        ("pow(x)", "takes 2"),
        ("-" * 200 + "x", "150 levels"),
        ("x + " * 90_000, "200,000 characters"),
        ("exponental", "did you mean 'exponential'"),
        ("bernstein40", "from 0 to 12"),
    ],
)
def test_bad_formulas(text, message):
    with pytest.raises(HepfitError, match=message):
        Shape(text)


def test_mangled_formulas_raise_only_hepfit_errors():
    rng, built = np.random.default_rng(0), 0
    words = [*"xxab1+-*/^(),<?:!.é$[", "2.5", "1e400", "&&", "exp(", "log(", "sqrt("]
    for _ in range(3000):
        try:
            shape = Shape("".join(rng.choice(words, rng.integers(1, 7))), edges=[1, 2, 3])
            built += bool(np.isfinite(Workspace(background=shape).likelihood.expected()["main"]).all())
        except HepfitError:
            continue
    assert built > 20


def search(**signal):
    truth = 10_000 * shares(lambda x: np.exp(-x / 30)) + 400 * shares(stats.norm(141.3, 2).pdf)
    return Workspace(data=(truth, EDGES), signal=Shape("gaussian", **signal), background=Shape("exponential"))


def test_a_mass_is_fitted_or_scanned():
    fit = hepfit.fit(search(sigma=2))
    assert fit.values == pytest.approx(
        {"mu": 400, "mass": 141.3, "signal_sigma": 2, "background_slope": 1 / 30, "background_events": 1e4}, rel=1e-5
    )
    scan = hepfit.mass_scan(search(sigma=2, mass=125, events=100), masses=[125, 141.3], parameter="mass", global_toys=0)
    assert scan.significances[0] == 0
    assert scan.significances[1] == pytest.approx(hepfit.significance(search(sigma=2, mass=141.3)).observed, rel=1e-6)


def test_shapes_follow_rebinning_ranges_and_luminosity():
    workspace = search(sigma=2, mass=141.3, events=400)
    expected = workspace.likelihood.expected()["main"]
    assert expected == pytest.approx(workspace.channels[0].counts, rel=1e-3)
    assert workspace.scale_luminosity(3).likelihood.expected()["main"] == pytest.approx(3 * expected)
    for changed in (workspace.rebin(4), workspace.fit_range(110, 142)):
        assert hepfit.fit(changed)["mu"].value == pytest.approx(1, abs=1e-4)


def test_channels_have_their_own_backgrounds():
    data = {
        name: {"data": (1e3 * shares(lambda x, k=k: np.exp(-k * x)), EDGES)} for name, k in (("a", 0.02), ("b", 0.05))
    }
    for function, names in (
        ("exponential", ["a_background_slope", "b_background_slope"]),
        ("exp(-k*x)", ["a_k", "b_k"]),
    ):
        values = hepfit.fit(Workspace(data).with_background(function)).values
        assert [values[name] for name in names] == pytest.approx([0.02, 0.05], rel=1e-5)


def test_interference_is_bounded_at_zero():
    workspace = Workspace(
        data=[128, 96],
        signal=[12, 1],
        background={"b": [100, 100], "i": [-10, -4]},
        systematics={"i": {"i": {"formula": "sqrt(mu)"}}},
    )
    assert hepfit.fit(workspace)["mu"].value == pytest.approx(4, abs=1e-4)
    counts = np.array([128, 96])
    q0 = 2 * np.sum(100 - counts + counts * np.log(counts / 100))
    assert hepfit.significance(workspace, method="asymptotic").observed == pytest.approx(q0**0.5, abs=1e-5)


def test_bins_are_integrated(reference):
    case = json.loads((reference / "cases/expected.json").read_text())["bin_centre_bias"]["input"]
    fit = hepfit.fit(Workspace(data=(case["counts"], case["edges"]), background=Shape(case["shape"])))
    assert fit["slope"].value == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("function", ["exponential_sum2", "exponential_sum3", "power_law_sum2"])
def test_a_sum_with_too_many_terms_still_has_a_minimum(function):
    mean = 10_000 * shares(lambda x: np.exp(-x / 30))
    for seed in range(5):
        workspace = Workspace(data=(np.random.default_rng(seed).poisson(mean), EDGES))
        fit, simple = (hepfit.fit(workspace.with_background(f)) for f in (function, function.partition("_sum")[0]))
        assert fit.valid or "do not determine" in fit.reason
        assert fit.twice_nll < simple.twice_nll + 1e-4
