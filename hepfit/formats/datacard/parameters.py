"""A datacard's parameters: their settings, and the formulas of rateParams."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.datacard.card import LINEAR, Card, Nuisance
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.formula.roofit import expand, identifier
from hepfit.model.parameter import Gaussian, Poisson

SIGMAS = 7.0
"""The range of most constrained parameters."""
SHAPE_SIGMAS = 4.0
SEVEN_SIGMA = 1e-12
"""Combine's round figure for the probability beyond seven sigma."""
GAMMA_SIGMAS = 5
GAMMA_FLOOR = 0.01
"""A gmM stays within `GAMMA_SIGMAS` of 1, and above this."""


def settings_of(card: Card, pois: Sequence[str]) -> dict[str, ParameterSettings]:
    """Where several lines name a parameter, a param comes first, then the first nuisance, and a rateParam last."""
    settings: dict[str, ParameterSettings] = {}
    for nuisance in card.nuisances:
        if not nuisance.effects:
            continue
        with located(nuisance.place):
            own = _settings(nuisance)
            if nuisance.name in card.constrained:
                first = card.constrained[nuisance.name]
            else:
                first = settings.setdefault(nuisance.name, own)
            if first["constraint"] != own["constraint"] or nuisance.name in (*pois, *card.expressions):
                raise HepfitError(
                    f"{nuisance.name!r} is also a parameter of another kind, and one parameter cannot be both; "
                    "rename one"
                )
    free = {name: changes for name, changes in card.free.items() if name not in pois}
    for name in _never_negative(card).intersection(free):
        if free[name]["bounds"] == (None, None) and (free[name]["start"] or 0) > 0:
            free[name] = free[name] | ParameterSettings(bounds=(0.0, None))
    settings = {**free, **settings, **card.constrained}
    for name in card.frozen:
        settings[name] = settings.get(name, {}) | ParameterSettings(fixed=True)
    return settings


def _never_negative(card: Card) -> set[str]:
    """The rateParams whose negative side holds only valleys in which a negative background cancels the signal.

    They scale a whole channel, which may have no events to stop them; or they scale a background and enter a formula.
    """
    arguments = {name for expression in card.expressions.values() for name in expression.arguments}
    of_backgrounds: set[str] = set()
    of_channels: dict[str, set[str]] = {}
    for column in card.rates:
        own = set(card.rate_parameters.get(column, ()))
        of_channels[column.channel] = of_channels.get(column.channel, own) & own
        if not card.is_signal[column.process]:
            of_backgrounds |= own
    return (of_backgrounds & arguments).union(*of_channels.values())


def _settings(nuisance: Nuisance) -> ParameterSettings:
    entries = {entry.value for entry in nuisance.effects.values()}
    match nuisance.kind:
        case "gmN":
            count = nuisance.count
            return {"start": count + 1, "bounds": _count_bounds(count), "constraint": Poisson(count, 1.0)}
        case "gmM":
            return _gamma_settings(entries)
        case "trG":
            return {"start": 0.0, "bounds": _truncated_bounds(entries), "constraint": Gaussian()}
        case "unif":
            return {"start": sum(nuisance.ends) / 2, "bounds": nuisance.ends, "constraint": None}
        case "lnU" | "shapeU":
            return {"start": 0.0, "bounds": (-1.0, 1.0), "constraint": None}
        case "shape":
            return {"start": 0.0, "bounds": (-SHAPE_SIGMAS, SHAPE_SIGMAS), "constraint": Gaussian()}
    return {"start": 0.0, "bounds": (-SIGMAS, SIGMAS), "constraint": Gaussian()}


def _truncated_bounds(entries: set[float]) -> tuple[float, float]:
    """The range of a trG, in which no factor 1 + entry * parameter is negative."""
    lower, upper = -SIGMAS, SIGMAS
    for entry in entries:
        if entry > 0:
            lower = max(lower, -1 / entry)
        elif entry < 0:
            upper = min(upper, -1 / entry)
    return lower, upper


def _count_bounds(count: float) -> tuple[float, float]:
    """Combine's seven sigma for a gmN: it steps outwards by 20% until the count's probability is that low."""

    def is_likely(mean: float) -> bool:
        return count * math.log(mean) - mean - math.lgamma(count + 1) > math.log(SEVEN_SIGMA)

    lower, upper = count + 1, count + 1
    while is_likely(upper):
        upper *= 1.2
    if count == 0:
        return 0.0, upper
    while is_likely(lower):
        lower *= 0.8
    return lower, upper


def _gamma_settings(entries: set[float]) -> ParameterSettings:
    """A gamma density of mean 1 and this relative error, which is the likelihood of a count of 1 / error^2 - 1."""
    if len(entries) > 1:
        raise HepfitError(f"a gmM has one uncertainty, not {listing(sorted(entries))}; give each its own line and name")
    (error,) = entries
    if error < 1e-100:
        raise HepfitError(f"the uncertainty {error:g} is as good as none; write - in its place")
    constraint = Poisson(max(error**-2 - 1, 0.0), error**-2)
    bounds = max(GAMMA_FLOOR, 1 - GAMMA_SIGMAS * error), 1 + GAMMA_SIGMAS * error
    return {"start": 1.0, "bounds": bounds, "constraint": constraint}


def formulas_of(
    card: Card, pois: Sequence[str], mass: float | None, imported: Mapping[str, tree.Node]
) -> dict[str, tree.Node]:
    """Each rateParam that is not a plain free factor, as a formula of parameters.

    `imported` are those from RooWorkspaces, and the variables there that formulas may use too.
    """
    definitions = {**imported, **{name: tree.name(name) for name in (*card.parameter_names(), *pois)}}
    if mass is not None:
        definitions.setdefault("MH", tree.constant(mass))
    for name in _in_order_of_use(card):
        expression = card.expressions[name]
        with located(f"{expression.place}: rateParam {name!r}"):
            for argument in expression.arguments:
                if argument == "MH" and argument not in definitions:
                    raise HepfitError("it depends on MH; give mass (--mass)")
                choose("parameter", argument, definitions)
            definitions[name] = expand(expression.text, expression.arguments, definitions)
    return {name: definitions[name] for name in (*card.expressions, *_free_nuisances(card), *card.imported)}


def _free_nuisances(card: Card) -> set[str]:
    """The names that are both a rateParam and a nuisance."""
    return card.free.keys() & {nuisance.name for nuisance in card.nuisances}


def rename_for_formulas(card: Card, pois: Sequence[str]) -> None:
    """The parameters that stand in a formula, and whose names are no identifiers."""
    used = _free_nuisances(card)
    used.update(nuisance.name for nuisance in card.nuisances if nuisance.kind in LINEAR)
    for expression in card.expressions.values():
        used.update(expression.arguments)
    for name in sorted(used.intersection(card.parameter_names())):
        plain = identifier(name)
        if plain == name:
            continue
        if plain in (*card.parameter_names(), *card.expressions, *pois):
            raise HepfitError(f"a formula cannot hold the name {name!r}, and {plain!r} is taken; rename one")
        card.rename(name, plain)
        card.notes.append(f"{name!r} is called {plain!r}, since a formula uses it")


def _in_order_of_use(card: Card) -> list[str]:
    """The names of the formulas, each after those that it uses."""
    arguments = {name: expression.arguments for name, expression in card.expressions.items()}
    try:
        return [name for name in TopologicalSorter(arguments).static_order() if name in card.expressions]
    except CycleError as error:
        _message, path = error.args
        circle = path[1:]  # the path starts and ends with one name
        place = card.expressions[circle[0]].place
        raise HepfitError(f"{place}: {listing(circle)} depend on themselves; break the circle") from None
