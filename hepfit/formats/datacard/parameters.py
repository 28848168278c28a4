"""A datacard's parameters: their settings, and the formulas of rateParams."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.datacard.card import Card, Expression, Nuisance
from hepfit.formula.parser import parse
from hepfit.model.parameter import Gaussian, Poisson


def settings_of(card: Card, pois: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Where several lines name a parameter, a constraint comes before a rateParam's start and range."""
    settings: dict[str, dict[str, Any]] = {}
    for nuisance in card.nuisances:
        own = _settings(nuisance)
        first = card.constrained.get(nuisance.name) or settings.setdefault(nuisance.name, own)
        if first["constraint"] != own["constraint"] or nuisance.name in (*pois, *card.expressions):
            raise HepfitError(
                f"line {nuisance.line}: {nuisance.name!r} is also a parameter of another kind, and one parameter "
                "cannot be both; rename one"
            )
    free = {name: changes for name, changes in card.free.items() if name not in pois}
    settings = {**free, **settings, **card.constrained}
    return settings | {name: {**settings.get(name, {}), "fixed": True} for name in card.frozen}


def _settings(nuisance: Nuisance) -> dict[str, Any]:
    if nuisance.kind == "gmN":
        return {"start": nuisance.count + 1, "bounds": (0.0, None), "constraint": Poisson(nuisance.count, 1.0)}
    if "U" in nuisance.kind:
        return {"start": 0.0, "bounds": (-1.0, 1.0), "constraint": None}
    reach = 4.0 if nuisance.kind == "shape" else 7.0
    return {"start": 0.0, "bounds": (-reach, reach), "constraint": Gaussian()}


def formulas_of(card: Card, pois: Sequence[str], mass: float | None) -> dict[str, str]:
    """Each rateParam that is a formula, written out in parameters. Names that a formula cannot hold are changed."""
    for name in dict.fromkeys(card.parameter_names()):
        if name in card.free and any(nuisance.name == name for nuisance in card.nuisances):
            card.expressions[f"{name} as a factor"] = Expression(card.rate_line, "@0", (name,))
            for names in card.rate_parameters.values():
                names[:] = [f"{name} as a factor" if each == name else each for each in names]
    used = {argument for expression in card.expressions.values() for argument in expression.arguments}
    for name in sorted(used.intersection(card.parameter_names())):
        if (plain := identifier(name)) != name:
            if plain in (*card.parameter_names(), *card.expressions, *pois):
                raise HepfitError(f"a formula cannot hold the name {name!r}, and {plain!r} is taken; rename one")
            card.rename(name, plain)
            card.notes.append(f"{name!r} is called {plain!r}, since a formula uses it")
    texts = {name: name for name in (*card.parameter_names(), *pois)}
    if mass is not None:
        texts.setdefault("MH", f"({mass!r})")
    try:
        order = list(TopologicalSorter({name: e.arguments for name, e in card.expressions.items()}).static_order())
    except CycleError as error:
        line = card.expressions[error.args[1][0]].line
        raise HepfitError(f"line {line}: {listing(error.args[1][1:])} depend on themselves; break the circle") from None
    for name in (name for name in order if name in card.expressions):
        with located(f"line {card.expressions[name].line}: rateParam {name!r}"):
            texts[name] = _written_out(card.expressions[name], texts)
    return {name: texts[name] for name in card.expressions}


def identifier(name: str) -> str:
    """The nearest name that a formula can hold."""
    plain = re.sub(r"\W", "_", name)
    return f"_{plain}" if plain in ("pi", "and", "or", "not") or plain[0].isdigit() else plain


def _written_out(expression: Expression, texts: dict[str, str]) -> str:
    for argument in expression.arguments:
        if argument == "MH" and argument not in texts:
            raise HepfitError("it depends on MH; give mass (--mass)")
        choose("parameter", argument, texts)
    places = {f"_{index}": argument for index, argument in enumerate(expression.arguments)}
    places |= {argument: argument for argument in expression.arguments}
    text = re.sub(r"@(\d+)|\bx\[(\d+)\]", lambda found: f"_{found[1] or found[2]}", expression.text)
    if stray := [re.sub(r"^_(?=\d+$)", "@", name) for name in parse(text).names() if name not in places]:
        raise HepfitError(
            f"its formula uses {listing(stray)}, but lists {listing(expression.arguments)}; add to the list"
        )
    text = re.sub(
        r"(?<![\w.:])[^\W\d]\w*(?![\w(:.])",
        lambda found: texts[places[found[0]]] if found[0] in places else found[0],
        text,
    )
    parse(f"({text})")
    return f"({text})"
