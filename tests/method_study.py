"""The study behind `method="auto"`: asymptotic and default results against many toys, on a grid of models,
and against toys in plain numpy on models that are hard though their counts are high.

python tests/method_study.py [grid] [hard]
"""

import itertools
import sys
import warnings
from typing import NamedTuple

import numpy as np
import plain_toys
from hard_models import HARD_MODELS

import hepfit
from hepfit import Channel, NormFactor, NormSys, Sample, ShapeSys, Workspace
from hepfit.inference.hypothesis_tests.calculators import choice
from hepfit.inference.hypothesis_tests.calculators.evidence import evidence_of
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses

NUISANCES = ("none", "10%", "30%", "control", "bins")
GRID = list(itertools.product((1, 5, 50), (0.1, 1, 5, 20, 60, 200, 1000), NUISANCES))
MOST_PLAIN_SIGMAS = 3.0


def model(bins, events, nuisance, strength, seed):
    """A peak on a falling background, scaled to about 2.5 sigma at mu = 1, with data drawn at `strength`."""
    x = (np.arange(bins) + 0.5) / bins
    background, peak = np.exp(-2 * x), np.exp(-0.5 * ((x - 0.5) / 0.12) ** 2)
    background *= events / background.sum()
    modifiers = {
        "none": [],
        "10%": [NormSys("b", 1.1, 0.9)],
        "30%": [NormSys("b", 1.3, 1 / 1.3)],
        "control": [NormFactor("b")],
        "bins": [ShapeSys("b", 0.2 * background)],
    }[nuisance]

    def workspace(signal, data=None):
        efficiency = [NormSys("s", 1.1, 0.9)] * nuisance.endswith("%")
        samples = [Sample("s", signal, [NormFactor("mu"), *efficiency]), Sample("b", background, modifiers)]
        control = (
            Channel("control", [Sample("b", [2 * events], modifiers[:1])], data and data[1])
            if nuisance == "control"
            else None
        )
        return Workspace([Channel("peak", samples, data and data[0]), *[control] * bool(control)])

    signal = peak * 1.25 * hepfit.upper_limit(workspace(peak), method="asymptotic").expected[2]
    rng = np.random.default_rng(seed)
    return workspace(signal, (rng.poisson(background + strength * signal), rng.poisson([2 * events])))


def compare(bins, events, nuisance, seed):
    """How far the asymptotic and default results are off: limits relatively, significances in sigma."""
    line = {}
    for name, test, strength, precision in (
        ("limit", hepfit.upper_limit, 0.0, 0.008),
        ("significance", hepfit.significance, 1.0, 0.02),
    ):
        workspace = model(bins, events, nuisance, strength, seed)
        default = test(workspace, progress=False)
        truth = test(workspace, method="toys", precision=precision, rng=1, progress=False)
        ours = [np.array([r.observed, np.median(r.expected)]) for r in (default.asymptotic or default, default, truth)]
        errors = [values / ours[2] - 1 if name == "limit" else values - ours[2] for values in ours[:2]]
        hypotheses = Hypotheses(workspace, None)
        line[name] = {
            "events": evidence_of(hypotheses).events,
            "bend": choice.bend(hypotheses),
            "method": default.method,
            "beyond": name == "significance" and default.method == "asymptotic" and default.reason is not None,
            "asymptotic": errors[0],
            "default": errors[1],
        }
    return line


class Deviation(NamedTuple):
    """By how much more a result claims than the plain toys: a limit relatively, a significance in sigma."""

    asymptotic: float
    default: float
    is_asymptotic: bool
    """Whether that is the default."""


def _deviation(result, excess):
    formulae = result.asymptotic or result
    return Deviation(excess(formulae.observed), excess(result.observed), formulae is result)


def hard_limit(model):
    """On the median data without signal."""
    data = model.plain.nominal(0.0)
    result = hepfit.upper_limit(model.workspace(data.counts[0]), progress=False)
    truth = plain_toys.upper_limit(model.plain, data, (result.asymptotic or result).observed)
    return _deviation(result, lambda limit: 1 - limit / truth)


def hard_significance(model):
    """On the median data with signal; `None` where the plain toys are too few."""
    data = model.plain.nominal(1.0)
    workspace = model.workspace(data.counts[0])
    if hepfit.significance(workspace, method="asymptotic").observed > MOST_PLAIN_SIGMAS:
        return None
    truth = plain_toys.significance(model.plain, data)
    return _deviation(hepfit.significance(workspace, progress=False), lambda sigmas: sigmas - truth)


def print_hard_models():
    print(
        "| Family | Test | Models | Left asymptotic | Asymptotic | Default |", "|---|---" + "|--:" * 4 + "|", sep="\n"
    )
    for family in ("lopsided", "bound", "thin"):
        models = [model for model in HARD_MODELS if model.family == family]
        for name, test, form in (("limit", hard_limit, "+.1%"), ("significance", hard_significance, "+.2f")):
            found = [deviation for deviation in map(test, models) if deviation]
            cells = [family, name, str(len(found)), str(sum(each.is_asymptotic for each in found))]
            for column in ([each.asymptotic for each in found], [each.default for each in found]):
                cells.append(f"{min(column):{form}} to {max(column):{form}}")
            print("|", " | ".join(cells), "|", flush=True)


def print_grid():
    lines = [compare(*point, seed) for seed, point in enumerate(GRID)]
    print(
        "| Effective events | Models | Asymptotic limit | Default | Asymptotic sigma | Default |",
        "|---" + "|--:" * 5 + "|",
        sep="\n",
    )
    for low, high in itertools.pairwise((0, 3, 10, 25, choice.ENOUGH_EVENTS, np.inf)):
        limits, sigmas = (
            [x[name] for x in lines if low <= x[name]["events"] < high and not x[name]["beyond"]]
            for name in ("limit", "significance")
        )
        worst = [
            max(np.abs(x[key]).max() for x in group) for group in (limits, sigmas) for key in ("asymptotic", "default")
        ]
        print(f"| {low:g} to {high:g} | {len(limits)} |", "{:.1%} | {:.1%} | {:.2f} | {:.2f} |".format(*worst))


if __name__ == "__main__":
    warnings.simplefilter("ignore", hepfit.HepfitWarning)
    studies = {"grid": print_grid, "hard": print_hard_models}
    for study in sys.argv[1:] or studies:
        studies[study]()
