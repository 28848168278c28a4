"""HS3's `histfactory_dist`. What it leaves out has ROOT's defaults."""

from collections.abc import Callable

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.roofit.distributions import ONE, Constraints, Density, Distribution, Term
from hepfit.formats.roofit.functions import multiplied
from hepfit.formats.roofit.graph import FileVariable
from hepfit.formats.roofit.hs3_data import by_name, edges_of
from hepfit.formats.roofit.translation import Part, kind
from hepfit.formula.tree import Node
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import HistoSys, Modifier, NamedFactors, NormSys, floored_like_root
from hepfit.model.parameter import Constraint, Gaussian, Poisson
from hepfit.results import Array

FACTOR, SYSTEMATIC, BIN_FACTOR = FileVariable(1, -3, 5), FileVariable(0, -5, 5), FileVariable(1, 0, 10)
GAUSSIAN, POISSON, UNCONSTRAINED = ("Gauss", "Gaussian"), ("Poisson",), ("Const", "None")


@kind("histfactory_dist")
def histfactory(part: Part) -> Distribution:
    axes = by_name(part.stored.fields, "axes")
    if len(axes) != 1:
        raise HepfitError("hepfit takes it only with one axis; unroll it")
    ((observable, axis),) = axes.items()
    channel = _Channel(part, observable, edges_of(axis))
    terms = []
    for sample in channel.samples:
        with located(f"sample {sample.text('name')!r}"):
            terms.append(channel.term(sample))
    return Distribution(terms, True, channel.constraints)


class _Channel:
    def __init__(self, part: Part, observable: str, edges: Array) -> None:
        self.part, self.observable, self.edges = part, observable, edges
        self.samples = [part.inner(sample) for sample in part.items("samples")]
        self.constraints: Constraints = {}

    def _bins(self, holder: Part, key: str) -> Array:
        values = holder.numbers(key)
        if len(values) != len(self.edges) - 1:
            raise HepfitError(f"its {key!r} has {len(values)} numbers for {len(self.edges) - 1} bins")
        return values

    def _contents(self, holder: Part, key: str = "data") -> Array:
        return self._bins(holder.inner(holder.field(key)), "contents")

    def _modifiers(self, sample: Part) -> list[Part]:
        return [sample.inner(modifier) for modifier in sample.items("modifiers")] if sample.get("modifiers") else []

    def term(self, sample: Part) -> Term:
        nominal = self._contents(sample)
        readers: dict[str, Callable[[Part, Array], Node | Modifier]] = {
            "normfactor": self._factor,
            "custom": self._factor,
            "normsys": self._normsys,
            "histosys": self._histosys,
            "shapefactor": self._bin_factors,
            "shapesys": self._bin_factors,
            "staterror": self._bin_factors,
        }
        effects = []
        for modifier in self._modifiers(sample):
            with located(f"modifier {modifier.get('name', 'parameter')!r}"):
                choose("type of modifier", modifier.field("type"), readers)
                effects.append(readers[modifier.field("type")](modifier, nominal))
        weight = multiplied([effect for effect in effects if isinstance(effect, Node)])
        modifiers = [effect for effect in effects if isinstance(effect, Modifier)]
        if all(modifier.get("positive") is not False for modifier in self._modifiers(sample)):
            modifiers = floored_like_root(modifiers, nominal)
        template = Histogram(nominal, self.edges, origins=())
        return Term(sample.text("name"), weight, (Density(ONE, self.observable),), tuple(modifiers), template)

    def _declared(self, name: object, default: FileVariable) -> str:
        translation = self.part.translation
        if not isinstance(name, str) or translation.graph.object(name) is not None:
            raise HepfitError("its parameter must be the name of a variable")
        new_name = translation.new_names.get(name, name)
        translation.variables.setdefault(new_name, translation.graph.variable(name) or default)
        return new_name

    def _constrain_by_name(self, modifier: Part) -> bool:
        """Whether it names its constraint's density."""
        name = modifier.get("constraint_name", "constraint")
        if not isinstance(name, str) or self.part.translation.graph.object(name) is None:
            return False
        self.constraints |= self.part.translation.distribution(name).constraints
        return True

    def _constraint_type(self, modifier: Part, default: str, known: tuple[str, ...]) -> str:
        stated: str = modifier.get("constraint_type", "constraint") or default
        choose("constraint", stated, known + UNCONSTRAINED)
        return stated

    def _factor(self, modifier: Part, nominal: Array) -> Node:
        name, translation = modifier.text("parameter", "name"), self.part.translation
        if translation.graph.object(name) is None:
            self._declared(name, FACTOR)
        self._constrain_by_name(modifier)
        formula = translation.formula(name)
        if self.observable in formula.names():
            raise HepfitError("it depends on the observable, which hepfit does not have")
        return formula

    def _systematic(self, modifier: Part, usual_interpolations: tuple[object, ...]) -> str:
        if modifier.get("interpolation") not in (None, 4, *usual_interpolations):
            raise HepfitError(f"hepfit has only the usual interpolation, and not {modifier.get('interpolation')!r:.40}")
        name = self._declared(modifier.get("parameter") or f"alpha_{modifier.text('name')}", SYSTEMATIC)
        if not self._constrain_by_name(modifier) and self._constraint_type(modifier, "Gauss", GAUSSIAN) in GAUSSIAN:
            self.constraints[f"{name}Constraint"] = name, Gaussian()
        return name

    def _normsys(self, modifier: Part, nominal: Array) -> Modifier:
        factors = modifier.inner(modifier.field("data"))
        return NormSys(self._systematic(modifier, ("poly6exp",)), factors.number("hi"), factors.number("lo"))

    def _histosys(self, modifier: Part, nominal: Array) -> Modifier:
        """The standard has the shifts, and ROOT the varied histograms. They lie around zero, or around the nominal."""
        sides = modifier.inner(modifier.field("data"))
        high, low = self._contents(sides, "hi"), self._contents(sides, "lo")
        middle = (high + low) / 2
        if not self.part.get("is_from_root") and np.abs(middle).sum() < np.abs(middle - nominal).sum():
            high, low = nominal + high, nominal + low
        return HistoSys(self._systematic(modifier, ("poly6",)), high, low, origins=())

    def _bin_factors(self, modifier: Part, nominal: Array) -> Modifier:
        kind, channel = modifier.field("type"), self.part.name.removeprefix("model_")
        name = f"stat_{channel}" if kind == "staterror" else modifier.text("name")
        stated = modifier.items("parameters") if modifier.get("parameters") else None
        names = stated or [f"gamma_{name}_bin_{index}" for index in range(len(nominal))]
        if len(names) != len(nominal):
            raise HepfitError(f"it has {len(names)} parameters for {len(nominal)} bins")
        names = [self._declared(each, BIN_FACTOR) for each in names]
        if kind == "staterror":
            self._constrain_bins(modifier, names, self._relative_errors())
        elif kind == "shapesys":
            self._constrain_bins(modifier, names, self._bins(modifier.inner(modifier.field("data")), "vals"))
        return NamedFactors(self.part.translation.new_names.get(name, name), tuple(names))

    def _relative_errors(self) -> Array:
        """Of the sum of the samples that have a staterror."""
        contents, variances = np.zeros((2, len(self.edges) - 1))
        for sample in self.samples:
            if any(modifier.get("type") == "staterror" for modifier in self._modifiers(sample)):
                contents += self._contents(sample)
                variances += self._bins(sample.inner(sample.field("data")), "errors") ** 2
        return np.divide(np.sqrt(variances), contents, out=np.zeros_like(contents), where=contents > 0)

    def _constrain_bins(self, modifier: Part, names: list[str], errors: Array) -> None:
        """A factor without an error is constant."""
        how, variables = self._constraint_type(modifier, "Poisson", GAUSSIAN + POISSON), self.part.translation.variables
        if how in UNCONSTRAINED:
            return
        for name, error in zip(names, errors.tolist(), strict=True):
            if error < 1e-100:
                variables[name] = variables[name]._replace(is_constant=True)
                continue
            constraint: Constraint = Gaussian(1.0, error) if how in GAUSSIAN else Poisson(error**-2, error**-2)
            self.constraints[f"{name}_constraint"] = name, constraint
