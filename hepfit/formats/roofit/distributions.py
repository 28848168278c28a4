"""What a pdf of the graph comes to: a sum of terms, each a weight times a product of densities.

Formulas here have the file's names, for observables too.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.integrals import integral
from hepfit.formula.tree import Node
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Modifier
from hepfit.model.parameter import Constraint

MOST_TERMS = 2000
ONE = tree.constant(1)

Ranges = Mapping[str, tuple[float, float]]
"""Of the observables."""
Constraints = dict[str, tuple[str, Constraint]]
"""By the name of a density of auxiliary data: its parameter, and its constraint on that."""


@dataclass(frozen=True)
class Density:
    """A formula that is still to be divided by its integral."""

    formula: Node
    variable: str | None = None
    """What it is a density of, where its kind has one input for that."""
    area: Callable[[Node, Node], Node] | None = None
    """Its integral over that variable, where a closed form is at hand."""
    given: frozenset[str] = frozenset()
    """The observables that it is conditional on, and so is not normalised over."""
    has_threshold: bool = False
    histogram: Histogram | None = None
    """The contents of its bins, if it is flat in each."""

    def own_observables(self, ranges: Ranges) -> list[str]:
        names = [name for name in ranges if name in self.formula.names() or name == self.variable]
        return [name for name in names if name not in self.given]

    def normalised(self, ranges: Ranges) -> Node:
        """The formula over its integral."""
        total, rest = self.formula, self.own_observables(ranges)
        if self.area is not None and self.variable in rest:
            closed = self.area(*map(tree.constant, ranges[self.variable]))
            if self.variable not in closed.names():
                total = closed
                rest.remove(self.variable)
        for name in rest:
            total = integral(total, name, ranges[name])
        return self.formula / total


@dataclass(frozen=True)
class Term:
    """It becomes a sample."""

    name: str
    weight: Node = ONE
    densities: tuple[Density, ...] = ()
    """Each has observables of its own."""
    modifiers: tuple[Modifier, ...] = ()
    template: Histogram | None = None
    """In place of densities, the events in each bin, on which the modifiers act."""
    is_integrated: bool = False
    """Whether it is integrated over the data's bins, and not taken at their centres."""

    def times(self, factor: Node) -> "Term":
        if factor == ONE:
            return self
        return replace(self, weight=factor if self.weight == ONE else factor * self.weight)

    def normalised(self, ranges: Ranges) -> Node:
        """Its density of all observables. It is flat in one that it does not use."""
        factors = [density.normalised(ranges) for density in self.densities]
        covered = {name for density in self.densities for name in density.own_observables(ranges)}
        factors += [
            tree.constant(1 / (upper - lower)) for name, (lower, upper) in ranges.items() if name not in covered
        ]
        return tree.paired("multiply", factors)


@dataclass(frozen=True)
class Distribution:
    terms: Sequence[Term]
    """There are none if it is only of auxiliary data."""
    is_extended: bool = False
    """Whether the weights are numbers of events. If not, they add up to 1."""
    constraints: Constraints = field(default_factory=dict)
    counts: Mapping[str, Node] = field(default_factory=dict)
    """The mean of each observable that is a number of events."""

    def __post_init__(self) -> None:
        if len(self.terms) > MOST_TERMS:
            raise HepfitError(f"written out, it is a sum of over {MOST_TERMS:,} densities; simplify it")

    @property
    def total(self) -> Node:
        return tree.paired("add", [term.weight for term in self.terms])

    def with_yield(self, events: Node) -> "Distribution":
        """Its shape, with so many events in all."""
        if self.is_extended and events == self.total:
            return self
        if self.is_extended and any(term.template is not None for term in self.terms):
            raise HepfitError("a sum of HistFactory's templates cannot be normalised again; give it as it is")
        if self.is_extended and len(self.terms) == 1:
            return replace(self, terms=[replace(self.terms[0], weight=events)])
        factor = events / self.total if self.is_extended else events
        return replace(self, terms=[term.times(factor) for term in self.terms], is_extended=True)

    def as_one_density(self, ranges: Ranges) -> Density:
        if not self.terms or any(term.template is not None or term.modifiers for term in self.terms):
            raise HepfitError("templates, constraints and choices of functions cannot be the input of this kind")
        first, *others = self.terms
        if not others and len(first.densities) == 1:
            return first.densities[0]
        densities = [density for term in self.terms for density in term.densities]
        used = {name: ranges[name] for density in densities for name in density.own_observables(ranges)}
        formula = tree.paired("add", [term.weight * term.normalised(used) for term in self.terms])
        return Density(formula, has_threshold=any(density.has_threshold for density in densities))

    def given(self, observables: Iterable[str]) -> "Distribution":
        """Conditional on these."""
        given = frozenset(observables)
        terms = []
        for term in self.terms:
            terms.append(replace(term, densities=tuple(replace(d, given=d.given | given) for d in term.densities)))
        return replace(self, terms=terms)

    def own_observables(self, ranges: Ranges) -> set[str]:
        return {name for term in self.terms for density in term.densities for name in density.own_observables(ranges)}


def all_constraints(parts: Iterable[Distribution]) -> Constraints:
    return {name: each for part in parts for name, each in part.constraints.items()}


def mixture(parts: Sequence[Distribution], weights: Sequence[Node], is_extended: bool) -> Distribution:
    if any(part.counts for part in parts):
        raise HepfitError("a Poisson pdf of an observable can only be a factor of a product; add up its means instead")
    terms = [term for part, weight in zip(parts, weights, strict=True) for term in part.with_yield(weight).terms]
    return Distribution(terms, is_extended, all_constraints(parts))


def joint(name: str, parts: Sequence[Distribution], ranges: Ranges) -> Distribution:
    """The product. Factors that share an observable are normalised together."""
    factors = [part for part in parts if part.terms]
    counts = {observable: mean for part in parts for observable, mean in part.counts.items()}
    if counts and (factors or len(counts) < sum(len(part.counts) for part in parts)):
        raise HepfitError(
            "a Poisson pdf of an observable can be multiplied only by those of others, and by constraints"
        )
    if len(factors) <= 1:
        alone = factors[0] if factors else Distribution([])
        return replace(alone, constraints=all_constraints(parts), counts=counts)
    extended = [part for part in factors if part.is_extended]
    if len(extended) > 1:
        raise HepfitError("several of its factors have a number of events; extend only one")

    independent: list[Distribution] = []
    for factor in factors:
        for other in [each for each in independent if each.own_observables(ranges) & factor.own_observables(ranges)]:
            independent.remove(other)
            factor = _together(name, other, factor, ranges)
        independent.append(factor)
    terms = [Term(name)]
    for factor in independent:
        Distribution([Term(name)] * (len(terms) * len(factor.terms)))  # which refuses too many
        terms = [_times(first, second, len(factor.terms) > 1) for first, second in product(terms, factor.terms)]
    return Distribution(terms, bool(extended), all_constraints(parts))


def _together(name: str, first: Distribution, second: Distribution, ranges: Ranges) -> Distribution:
    one, other = first.as_one_density(ranges), second.as_one_density(ranges)
    density = Density(
        one.formula * other.formula,
        given=one.given & other.given,
        has_threshold=one.has_threshold or other.has_threshold,
    )
    whole = Distribution([Term(name, densities=(density,))])
    extended = [part for part in (first, second) if part.is_extended]
    return whole.with_yield(extended[0].total) if extended else whole


def _times(first: Term, second: Term, is_one_of_several: bool) -> Term:
    if second.template is not None:
        raise HepfitError("HistFactory's templates can be multiplied only by constraints")
    name = f"{first.name} ({second.name})" if is_one_of_several else first.name
    both = Term(name, first.weight, first.densities + second.densities, first.modifiers + second.modifiers)
    return both.times(second.weight)
