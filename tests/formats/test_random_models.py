"""Random small models in each format, against the program that defines it.

pyhf runs here. ROOT's (6.38) and Combine's (10.6) answers were recorded by `oracles/record.py`.
"""

import json
import random
import re
from pathlib import Path

import numpy as np
import pyhf
import pytest
from oracles import random_cards, random_xml

import hepfit

pytestmark = pytest.mark.usefixtures("quiet")
ANSWERS = Path(__file__).parents[1] / "data"
COMBINE, ROOT = (json.loads((ANSWERS / f"{name}_answers.json").read_text()) for name in ("combine", "root"))


def assert_same_likelihood(workspace, answer, names):
    """`names` has, for each of their parameters, ours and the factor from theirs to ours."""
    for theirs, (start, _, _) in answer["parameters"].items():
        if theirs in names:
            ours, factor = names[theirs]
            assert workspace.parameters[ours].start == pytest.approx(start * factor, rel=1e-5), theirs
    assert {ours for ours, _ in names.values()} == {name for name, p in workspace.parameters.items() if not p.fixed}
    twice_nll = workspace.likelihood.twice_nll
    for values, rise in answer["points"]:
        point = {
            names[n][0]: names[n][1] * value
            for n, value in zip(answer["parameters"], values, strict=True)
            if n in names
        }
        assert twice_nll(point) - twice_nll({}) == pytest.approx(rise, abs=0.005, rel=2e-4)


def card_name(theirs, start):
    """Combine's Poisson parameters of autoMCStats are counts, where ours are factors."""
    found = re.fullmatch(r"(prop_bin.+)_bin(\d+)(_.+)?", theirs)
    if not found:
        return theirs, 1
    name = found[1] + (found[3] or "")
    return (f"{name}_poisson[{found[2]}]", 1 / start) if start else (f"{name}[{found[2]}]", 1)


@pytest.mark.parametrize("seed", COMBINE)
def test_a_datacard_is_what_it_is_to_combine(seed, tmp_path):
    paths, answer = random_cards.write(int(seed), tmp_path), COMBINE[seed]
    workspace = hepfit.load(paths if len(paths) > 1 else paths[0])
    names = {name: card_name(name, start) for name, (start, _, _) in answer["parameters"].items()}
    names = {theirs: ours for theirs, ours in names.items() if ours[0] in workspace.parameters}
    assert_same_likelihood(workspace, answer, names)
    for theirs, (ours, factor) in names.items():
        if theirs != "r":
            _, *bounds = answer["parameters"][theirs]
            found = np.clip(workspace.parameters[ours].bounds, -1e30, 1e30)
            assert found == pytest.approx(factor * np.clip(bounds, -1e30, 1e30), rel=1e-3, abs=1e-5), theirs


def xml_name(path, theirs):
    """Our name for a parameter of ROOT's, from the model in which it is the parameter of interest."""
    renamed = path.with_name("renamed.xml")
    renamed.write_text(path.read_text().replace("<POI>mu<", f"<POI>{theirs}<"))
    try:
        return hepfit.load(renamed).poi
    except hepfit.HepfitError:  # ROOT has factors on bins that stay empty, which do nothing
        return None


@pytest.mark.parametrize("seed", ROOT)
def test_xml_is_what_it_is_to_root(seed, tmp_path):
    (path,), answer = random_xml.write(int(seed), tmp_path), ROOT[seed]
    workspace = hepfit.load(path)
    names = {name: (xml_name(path, name), 1) for name in answer["parameters"]}
    assert_same_likelihood(workspace, answer, {theirs: ours for theirs, ours in names.items() if ours[0]})


def random_json(seed):
    """Names that look like hepfit's own or like each other, bins that are empty or negative, and a variation that
    fills them. Per-bin errors stay off negative yields, where hepfit differs from pyhf on purpose."""
    rng = random.Random(seed)
    names = ["gamma", "alpha", "x", "pi", "a b", "é-1", "2j", "Lumi", "mu_", "k*2", "signal", "gamma_0", "r", "e", "t"]
    rng.shuffle(names)
    systematics, factor, poi = [names.pop() for _ in range(3)], names.pop(), names.pop()
    bins = rng.randint(1, 3)
    poi_kind = rng.choice(["normfactor", "shapefactor"]) if bins == 1 else "normfactor"

    def sample(channel, name):
        values = [rng.uniform(100, 200) if name == "main" else rng.choice([0.0, -0.5, 3.0, 7.0]) for _ in range(bins)]
        errors = [rng.choice([0.0, 0.1, 0.3]) * max(value, 0) for value in values]
        modifiers = [(poi, poi_kind, None)] if name == "mu" else []
        for systematic in systematics:
            if rng.random() < 0.4:
                modifiers.append((systematic, "normsys", {"hi": rng.uniform(0.9, 1.2), "lo": rng.uniform(0.8, 1.1)}))
            if rng.random() < 0.4:
                hi, lo = ([value + rng.choice([0, 1.5, -1]) for value in values] for _ in range(2))
                modifiers.append((systematic, "histosys", {"hi_data": hi, "lo_data": lo}))
        extras = [(factor, "normfactor", None), ("lumi", "lumi", None), (f"{names[0]}", "shapefactor", None)]
        extras += [(f"{names[1]}{channel}{name}", "shapesys", errors), (f"{names[2]}{channel}", "staterror", errors)]
        modifiers += [extra for extra in extras if rng.random() < 0.4 and (min(values) >= 0 or not extra[2])]
        listed = [dict(zip(("name", "type", "data"), modifier, strict=True)) for modifier in modifiers]
        return {"name": name, "data": values, "modifiers": listed}

    channels = rng.sample(["z", "A", "main", "a.b"], rng.randint(1, 2))
    lumi = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.05], "inits": [1.0], "bounds": [[0.5, 1.5]]}
    return {
        "version": "1.0.0",
        "channels": [{"name": c, "samples": [sample(c, name) for name in ("mu", "main", "data")]} for c in channels],
        "observations": [{"name": c, "data": [rng.choice([0, 150, 170]) for _ in range(bins)]} for c in channels],
        "measurements": [{"name": "fit", "config": {"poi": poi, "parameters": [lumi]}}],
    }


@pytest.mark.filterwarnings("ignore:.*RefResolver:DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(100))
def test_json_is_what_it_is_to_pyhf(seed, tmp_path):
    spec, rng = random_json(seed), random.Random(seed)
    (tmp_path / "model.json").write_text(json.dumps(spec))
    workspace, theirs = hepfit.load(tmp_path / "model.json"), pyhf.Workspace(spec)
    model = theirs.model()
    data, start = theirs.data(model), model.config.suggested_init()
    point, values = list(start), {}
    for index, (name, fixed) in enumerate(zip(model.config.par_names, model.config.suggested_fixed(), strict=True)):
        ours = name if name in workspace.parameters else name.removesuffix("[0]")
        if not fixed:
            point[index] += rng.uniform(-0.1, 0.1) if start[index] else rng.uniform(-1.5, 1.5)
        if ours in workspace.parameters:
            values[ours] = point[index]
    assert workspace.poi == model.config.poi_name
    assert values.keys() == workspace.parameters.keys()
    rise = -2 * (model.logpdf(point, data)[0] - model.logpdf(start, data)[0])
    assert workspace.likelihood.twice_nll(values) - workspace.likelihood.twice_nll({}) == pytest.approx(rise, abs=1e-7)
