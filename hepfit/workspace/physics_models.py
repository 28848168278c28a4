"""Physics models: samples that are scaled by formulas, and the parameters of interest that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, shown, suggestion
from hepfit.formula import tree
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel
from hepfit.model.definitions import formula_of
from hepfit.model.histogram import finite
from hepfit.model.model import Model
from hepfit.model.modifiers import BinFormula, Formula, NormFactor
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace import editing
from hepfit.workspace.editing import Parts

Scaling = str | float | Sequence[str | float] | Mapping[str, Any]
"""A formula; one for each bin; or terms, each with a coefficient or with one for each bin, which are added to 1."""
Place = tuple[str, str]
"""The names of a channel, and of a sample in it."""
Values = float | Mapping[str, float] | None

MOST_TERMS = 2000
MOST_UNSCALED = 0.1
"""A share of the signal. If no more is left to the former strength alone, as outside a fiducial region, it is held."""


def places_matching(pattern: object, model: Model) -> list[Place]:
    """For "sample" or "channel/sample", either of which may be a pattern. A name itself comes before those."""
    if not isinstance(pattern, str):
        raise HepfitError(f"a sample is named by text such as 'ggH*' or 'sr/ggH', not by {shown(pattern)}")
    places = [(channel.name, sample.name) for channel in model.channels for sample in channel.samples]
    named = [place for place in places if pattern in (place[1], "/".join(place))]
    channels, _, samples = pattern.rpartition("/")
    found = named or [
        each for each in places if fnmatchcase(each[0], channels or "*") and fnmatchcase(each[1], samples)
    ]
    if not found:
        known = ["/".join(place) if channels else place[1] for place in places]
        raise HepfitError(f"{pattern!r} matches no sample; {suggestion(pattern, dict.fromkeys(known))}")
    return found


def scaled(parts: Parts, scalings: Mapping[str, Scaling]) -> Parts:
    if not isinstance(scalings, Mapping):
        raise HepfitError("scale takes samples with formulas, as in scale({'ggH*': 'kappa_t^2'})")
    model = parts.model
    samples = {(channel.name, sample.name): sample for channel in model.channels for sample in channel.samples}
    coefficients: set[str] = set()
    for pattern, scaling in scalings.items():
        for place in places_matching(pattern, model):
            with located(f"the scaling of {'/'.join(place)!r}"):
                modifier = _modifier_of(scaling, samples[place])
                _refuse_bin_parameters(modifier.names(), model)
                samples[place] = with_factor(samples[place], modifier)
            if isinstance(scaling, Mapping):
                coefficients.update(modifier.names())
    new = editing.rebuilt([parts], with_samples(parts.channels, samples), {}, {})
    unset = coefficients.intersection(new.model.parameters).difference(model.parameters)
    return editing.configured(new, {name: {"start": 0.0, "signal": 0.0} for name in sorted(unset)})


def with_samples(channels: Sequence[Channel], samples: Mapping[Place, Sample]) -> list[Channel]:
    changed = []
    for channel in channels:
        own = tuple(samples.get((channel.name, sample.name), sample) for sample in channel.samples)
        changed.append(channel if own == channel.samples else replace(channel, samples=own))
    return changed


def _refuse_bin_parameters(names: Sequence[str], model: Model) -> None:
    for name in names:
        if name in model.bin_modifiers or name in model.bin_modifiers.values():
            raise HepfitError(f"{name!r} belongs to single bins, so no formula can use it; choose another name")


def with_factor(sample: Sample, factor: Formula | BinFormula) -> Sample:
    """One that it has already is squared."""
    if sample.shape and "x" in factor.names():
        raise HepfitError("x is the axis, which a factor on a whole sample cannot depend on; use another name")
    same = [each for each in sample.modifiers if type(each) is type(factor) and each.name == factor.name]
    if not same:
        return replace(sample, modifiers=(*sample.modifiers, factor))
    if isinstance(factor, BinFormula):
        raise HepfitError("it has this scaling already; give it once")
    others = [each for each in sample.modifiers if each not in same]
    return with_factor(replace(sample, modifiers=others), Formula.of(factor.formula * factor.formula))


def _modifier_of(scaling: Scaling, sample: Sample) -> Formula | BinFormula:
    if isinstance(scaling, str | Real):
        return Formula.of(formula_of(scaling))
    if not isinstance(scaling, Mapping | list | tuple | np.ndarray) or not 0 < len(scaling) <= MOST_TERMS:
        raise HepfitError(
            f"it must be a formula, a list with one for each bin, or up to {MOST_TERMS:,} terms as in "
            "{'c': [0.1, 0.4], 'c^2': [0.01, 0.3]}"
        )
    contents = sample.histogram.values
    if not isinstance(scaling, Mapping):
        if len(scaling) != len(contents):
            raise HepfitError(f"it has {len(scaling)} formulas for {len(contents)} bins; give one for each")
        return BinFormula.of([formula_of(each) - 1 for each in scaling], list(np.eye(len(contents))), contents)

    terms = list(map(formula_of, scaling))
    if not all(term.names() for term in terms):
        raise HepfitError("its terms are added to 1, so each must hold a parameter; leave the constant one out")
    if all(isinstance(given, Real) for given in scaling.values()):
        products = [finite(given, "a coefficient") * term for term, given in zip(terms, scaling.values(), strict=True)]
        return Formula.of(1 + tree.paired("add", products))
    return BinFormula.of(terms, [_in_each_bin(*each, len(contents)) for each in scaling.items()], contents)


def _in_each_bin(term: str, given: object, bins: int) -> Array:
    coefficients = numbers(given, f"the coefficients of {term!r}")
    if len(coefficients) != bins and not isinstance(given, Real):
        raise HepfitError(f"{term!r} has {len(coefficients)} coefficients for {bins} bins; give one for each")
    return np.broadcast_to(coefficients, bins).copy()


def with_pois(parts: Parts, pois: Sequence[str], background: Values, signal: Values) -> Parts:
    model = parts.model
    if not pois:
        raise HepfitError("with_poi takes the names of one or more parameters")
    for poi in pois:
        if poi in model.definitions:
            raise HepfitError(
                f"{poi!r} is defined by a formula, so it is no parameter; name those of its formula, and give "
                f"{poi!r} to `measure`, `interval` or `impacts`"
            )
        choose("parameter", poi, model.parameters)
    settings = _settings_of_hypotheses(model, pois, {"background": background, "signal": signal})
    replaced = [name for name in model.pois if name not in pois and _is_replaced(name, model, pois)]
    settings |= {name: {"start": model.parameters[name].signal, "fixed": True} for name in replaced}
    chosen = editing.configured(parts._replace(model=model.with_pois(dict.fromkeys(pois))), settings)
    if not replaced:
        return chosen
    note = f"replaced by the new parameters of interest, and so held at the nominal signal: {listing(replaced)}"
    return chosen._replace(notes=(*chosen.notes, note))


def _settings_of_hypotheses(model: Model, pois: Sequence[str], hypotheses: Mapping[str, Values]) -> dict[str, Any]:
    """A free parameter starts at its signal's value."""
    settings: dict[str, Any] = {}
    for hypothesis, given in hypotheses.items():
        if given is None:
            continue
        for name, value in (given if isinstance(given, Mapping) else dict.fromkeys(pois, given)).items():
            choose("parameter of interest", name, pois)
            parameter, value = model.parameters[name], finite(value, f"the {hypothesis} value of {name!r}")
            lower, upper = parameter.bounds
            if not lower <= value <= upper:
                raise HepfitError(
                    f"{name} = {value:g} lies outside its bounds [{lower:g}, {upper:g}]; widen them first"
                )
            settings.setdefault(name, {})[hypothesis] = value
            if hypothesis == "signal" and not parameter.fixed:
                settings[name]["start"] = value
    return settings


def _is_replaced(strength: str, model: Model, pois: Sequence[str]) -> bool:
    """Whether it is a plain factor, and nearly all of its events have a formula that could do its job."""
    all_rivals: set[str] = set()
    events = events_without_rival = 0.0
    for sample in model.samples:
        if strength not in sample.parameter_names():
            continue
        if not any(type(each) is NormFactor and each.name == strength for each in sample.modifiers):
            return False
        names = {name for each in sample.modifiers if isinstance(each, Formula | BinFormula) for name in each.names()}
        rivals = {name for name in names - {strength} if name in pois or not model.parameters[name].constraint}
        all_rivals |= rivals
        size = np.abs(sample.histogram.values).sum()
        events += size
        if not rivals:
            events_without_rival += size
    if model.parameters[strength].fixed or all_rivals.isdisjoint(pois):
        return False
    return events_without_rival <= MOST_UNSCALED * events
