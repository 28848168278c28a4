"""What hepfit writes as pyhf JSON, judged by pyhf."""

import json

import numpy as np
import pyhf
import pytest
from generated import random_spec
from inference.test_reference import MODELS

import hepfit
from hepfit import Channel, Gaussian, HepfitError, Histogram, Sample, Workspace
from hepfit.formats.pyhf import reader as pyhf_json

pytestmark = [pytest.mark.usefixtures("quiet"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
SMALL = [name for name in MODELS if any(part in name for part in ("2bin", "displaced", "2L0J", "sbottom_B"))]


@pytest.fixture(autouse=True)
def tight_fits():
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    yield
    pyhf.set_backend("numpy", "scipy")


def exported(workspace, folder):
    hepfit.save(workspace, folder / "w.json", format="pyhf")
    theirs = pyhf.Workspace(json.loads((folder / "w.json").read_text()))
    model = theirs.model(validate=False)  # the workspace has been validated
    return model, theirs.data(model)


def assert_same_likelihood(workspace, model, data):
    config, rng = model.config, np.random.default_rng(0)
    names = [name if name in workspace.parameters else f"{name}[0]" for name in config.par_names]
    free, start = ~np.array(config.suggested_fixed()), np.array(config.suggested_init())
    known = np.array([name in workspace.parameters for name in names])
    assert {*np.array(names)[free & known]} == {name for name, p in workspace.parameters.items() if not p.fixed}
    lower, upper = np.transpose(config.suggested_bounds())
    for _ in range(3):
        point = np.clip(start + rng.uniform(0, 0.05, len(start)) * free, lower, upper)
        values = {name: value for name, value in zip(names, point, strict=True) if name in workspace.parameters}
        rise = workspace.likelihood.twice_nll(values) - workspace.likelihood.twice_nll()
        assert rise == pytest.approx(-2 * (model.logpdf(point, data) - model.logpdf(start, data))[0], abs=1e-5)


def assert_same_cls(workspace, model, data, value=1.0):
    ours = hepfit.exclusion(workspace, value, method="asymptotic")
    observed, expected = pyhf.infer.hypotest(value, data, model, return_expected_set=True)
    assert [ours.cls, *ours.expected] == pytest.approx([float(x) for x in (observed, *expected)], rel=1e-3)


@pytest.mark.parametrize(
    "name", [name if name in SMALL else pytest.param(name, marks=pytest.mark.validation) for name in MODELS]
)
def test_published_likelihoods(reference, tmp_path, name):
    workspace = hepfit.load(reference / f"pyhf/{name}.json")
    assert_same_likelihood(workspace, *exported(workspace, tmp_path))
    assert hepfit.load(tmp_path / "w.json").likelihood.fingerprint == workspace.likelihood.fingerprint


@pytest.mark.validation
@pytest.mark.parametrize("name", MODELS)
def test_published_cls(reference, tmp_path, name):
    """At its limit, where CLs is 0.05."""
    workspace = hepfit.load(reference / f"pyhf/{name}.json")
    limit = hepfit.upper_limit(workspace, method="asymptotic").observed
    model, data = exported(workspace, tmp_path)
    bounds = model.config.suggested_bounds()
    bounds[model.config.poi_index] = (0, max(2 * limit, bounds[model.config.poi_index][1]))
    pytest.importorskip("jax", reason="without gradients pyhf takes hours")
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    try:
        cls = pyhf.infer.hypotest(limit, data, model, par_bounds=bounds)
    finally:
        pyhf.set_backend("numpy", "scipy")
    assert float(cls) == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_a_model_from_pyhf_is_saved_as_pyhf(tmp_path, seed):
    workspace = pyhf_json.read(random_spec(seed))
    assert hepfit.save(workspace, tmp_path / "w.json") == "pyhf"
    assert hepfit.load(tmp_path / "w.json").parameters == workspace.parameters
    assert_same_likelihood(workspace, *exported(workspace, tmp_path))


def short_form(scale=1.0, **options):
    def histogram(values, variances=None):
        return Histogram(values, [0, 10, 20, 30], variances)

    return Workspace(
        data=histogram([52, 40, 31]),
        signal=histogram([0, 10, 0]) * scale,
        background=histogram([50, 36, 30], [4, 3, 0]) * scale,
        window=(10, 20),
        sidebands=[(0, 10), (20, 30)],
        systematics={"jes": {"signal": 0.1}},
        **options,
    )


@pytest.mark.parametrize("scale", [1.0, 0.02])
def test_short_form_has_the_same_cls_even_with_factors_over_ten(tmp_path, scale):
    workspace = short_form(scale)
    model, data = exported(workspace, tmp_path)
    assert_same_likelihood(workspace, model, data)
    assert_same_cls(workspace, model, data, 1 / scale)


def test_json_leaves_out_regions_only_on_request_and_says_so(tmp_path):
    assert hepfit.save(short_form(), tmp_path / "w.json") == "hepfit"
    with pytest.warns(hepfit.HepfitWarning, match="leaves out bin edges.*the window; the side-bands; bounds"):
        hepfit.save(short_form(), tmp_path / "w.json", format="pyhf")


@pytest.mark.parametrize("other", ["zz", "top"])
def test_channels_that_share_mc_statistics(tmp_path, other):
    second = {"data": [30], "signal": [6], "background": {other: Histogram([28], variances=[9])}}
    first = {"data": [50, 41], "signal": [2, 9], "background": {"zz": Histogram([48, 40], variances=[5, 0])}}
    workspace = Workspace({"z": first, "a": second})
    assert_same_cls(workspace, *exported(workspace, tmp_path))


def test_settings_reach_pyhf(tmp_path):
    modifiers = [hepfit.Lumi(uncertainty=0.03), hepfit.NormSys("a", 1.2, 0.9), hepfit.ShapeSys("s", [4, 0])]
    modifiers += [hepfit.StatError("g", [2, 3]), hepfit.NormFactor("k")]
    samples = [Sample("s", [5, 9], [hepfit.NormFactor("mu")]), Sample("b", [50, 40], modifiers)]
    settings = {
        "lumi": {"start": 1.02, "constraint": Gaussian(0.99, 0.05)},
        "a": {"constraint": Gaussian(0.4)},
        "s[0]": {"constraint": hepfit.Poisson(90, 100)},
        "g[1]": {"constraint": Gaussian(1.05, 0.1)},
        "k": {"start": 1.1, "fixed": True},
    }
    workspace = Workspace([Channel("c", samples, [55, 47])], parameters=settings)
    model, data = exported(workspace, tmp_path)
    assert_same_likelihood(workspace, model, data)
    assert_same_cls(workspace, model, data)


def one(*modifiers, **options):
    return Workspace([Channel("c", [Sample("s", [5.0, 6.0], modifiers)], [5, 6])], **options)


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: short_form().blind(), "blinded data"),
        (lambda: short_form().scale_luminosity(2), "without data"),
        (lambda: short_form().with_background("exponential"), "shape 'exponential'"),
        (lambda: short_form().fix({"gamma[0]": 1}), "some of its bins fixed"),
        (lambda: short_form(poi=["mu", "alpha"]), "second parameter of interest"),
        (lambda: short_form(parameters={"alpha": {"constraint": Gaussian(1, 0.1)}}), "'alpha'.*constraint"),
        (lambda: short_form(parameters={"jes": {"constraint": Gaussian(0, 2)}}), "'jes'.*constraint"),
        (lambda: short_form(parameters={"jes": {"constraint": None}}), "'jes'.*constraint None"),
        (lambda: Workspace([*one().channels, Channel("v", [Sample("s", [1])], [1], masked=True)]), "masked"),
        (lambda: one(hepfit.Formula("a * b")), "Formula modifier 'a \\* b'"),
        (lambda: one(hepfit.LogNormal("n", 1.1, 0.9)), "LogNormal modifier 'n'"),
        (lambda: one(hepfit.Morph("m", [6, 5], [4, 7])), "Morph modifier 'm'"),
        (lambda: one(hepfit.BinShift("mc", [1, 1])), "BinShift modifier 'mc'"),
        (lambda: one(hepfit.Lumi("run2", 0.02)), "Lumi modifier 'run2'"),
    ],
)
def test_what_pyhf_cannot_say_is_refused_by_name(tmp_path, build, named):
    with pytest.raises(HepfitError, match=named):
        hepfit.save(build(), tmp_path / "w.json", format="pyhf")
    assert not list(tmp_path.iterdir())
