"""A problem: a likelihood with the data to fit, and the bounds to fit them in. All inference starts from one."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hepfit.errors import HepfitError, choose, shown
from hepfit.formula.functions import evaluate
from hepfit.formula.text import text_of
from hepfit.formula.tree import Node
from hepfit.likelihood.base import Bounds, Likelihood, Mask, Minimum
from hepfit.model.dataset import Dataset
from hepfit.model.parameter import Parameter
from hepfit.model.strengths import StrengthScale
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood


class ProblemSource(ABC):
    """What fits and tests take: a workspace, an envelope, or a fit."""

    @property
    @abstractmethod
    def problem(self) -> "Problem": ...

    def fitted_values(self) -> dict[str, float]:
        """Those of a valid fit."""
        raise HepfitError(f"this takes a fit or values by name, not {shown(self)}; give hepfit.fit of it")


def problem_of(source: ProblemSource) -> "Problem":
    """The problem of whatever a user has passed. A fit gives back the one that it solved."""
    if not isinstance(source, ProblemSource):
        raise HepfitError(f"this takes a Workspace, not {shown(source)}; hepfit.load reads one from a file")
    return source.problem


@dataclass(frozen=True, eq=False)
class Problem(ProblemSource):
    """It is immutable: its methods return a new one, around the same likelihood."""

    likelihood: Likelihood
    data: Dataset
    """A bin is NaN if it is left out, blinded or without data."""
    left_out: Mask
    """The bins that take no part, in pseudo-data either. A blinded bin does take part: it has an expectation."""
    bounds: Bounds
    start: Array
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Named sets of parameters."""
    scatter_ndof: int | None = None
    """Where the data's errors are estimated from their scatter, with how many degrees of freedom."""

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """The problem as the likelihood's model declares it."""
        return cls(likelihood, likelihood.observed, likelihood.masked, likelihood.bounds, likelihood.start)

    @property
    def problem(self) -> Self:
        return self

    def of_channels(self) -> "CompiledLikelihood":
        """Its likelihood, for a call that needs channels and samples."""
        return self.likelihood.of_channels()

    # Other problems

    def holding(self, *indices: int) -> Self:
        """With these parameters held at their start."""
        return replace(self, bounds=self.bounds.holding(*indices)) if indices else self

    def bounding(self, index: int, lower: float, upper: float) -> Self:
        return replace(self, bounds=self.bounds.bounding(index, lower, upper))

    def starting(self, point: Array) -> Self:
        return replace(self, start=point)

    def with_data(self, data: Dataset) -> Self:
        return replace(self, data=data.only(~self.left_out))

    def only(self, bins: Mask) -> Self:
        """With all other bins left out, as in a fit of side-bands."""
        return replace(self, left_out=self.left_out | ~bins).with_data(self.data)

    def as_strength(self, index: int) -> Self:
        """With a parameter counted so that it is 0 for the background and 1 for the signal."""
        scale = StrengthScale.of(self.parameters[index])
        if scale.is_plain:
            return self
        start = self.start_with(index, scale.strength(self.start[index]))
        ends = sorted(scale.strength(end[index]) for end in (self.bounds.lower, self.bounds.upper))
        return replace(
            self.bounding(index, *ends), likelihood=self.likelihood.as_strength(self.names[index]), start=start
        )

    # The parameters

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.likelihood.parameters

    @property
    def names(self) -> tuple[str, ...]:
        return self.likelihood.names

    @property
    def index(self) -> Mapping[str, int]:
        return self.likelihood.index

    @property
    def pois(self) -> tuple[str, ...]:
        return self.likelihood.pois

    @property
    def free_pois(self) -> list[str]:
        return [name for name in self.pois if not self.bounds.held[self.index[name]]]

    @property
    def unconstrained(self) -> Mask:
        return self.likelihood.unconstrained

    @property
    def free_count(self) -> int:
        """The parameters that cost a degree of freedom: those that are neither held nor constrained."""
        return int((self.unconstrained & ~self.bounds.held).sum())

    def free_index(self, name: str | None) -> int:
        """The index of a parameter that is to be measured or tested; by default, the one of interest."""
        if name is None and not self.pois:
            raise HepfitError("the model has no parameter of interest; give it a signal, or name a parameter")
        name = self.pois[0] if name is None else name
        if name not in self.index:
            self._refuse_defined(name)
        choose("parameter", name, self.index)
        if self.bounds.held[self.index[name]]:
            raise HepfitError(f"parameter {name!r} is fixed, so it cannot be measured or tested; free it first")
        return self.index[name]

    def _refuse_defined(self, name: str) -> None:
        try:
            model = self.of_channels().model
        except HepfitError:  # only a workspace has definitions
            return
        if name in model.definitions:
            raise HepfitError(
                f"{name!r} is defined as {text_of(model.definitions[name]):.60}, so it is no parameter; name one of "
                f"that formula, use `interval` or `scan`, which take {name!r}, or take the workspace without `define`"
            )

    def value_of(self, formula: Node, point: Array) -> float:
        return float(evaluate(formula, {name: point[self.index[name]] for name in formula.names()}))

    def start_with(self, index: int, value: float) -> Array:
        """The start, with one parameter at another value."""
        point = self.start.copy()
        point[index] = value
        return point

    def is_flat_at_zero(self, index: int) -> bool:
        """Whether the prediction has no slope in this parameter at 0, as with a signal of kappa^2."""
        return index in self.likelihood.idle(self.start_with(index, 0.0), ~self.left_out)

    # The data

    @property
    def counts(self) -> Array:
        """The data of the bins."""
        return self.data.bins

    def events_in(self, bins: Array) -> Array:
        """How many events these contents of its bins hold, whatever their weights. Of a batch, in each line."""
        noise, size = self.likelihood.noise, self.likelihood.bins
        weights = np.where(noise.is_count[:size], noise.widths[:size], 1.0)
        return np.asarray(np.nansum(bins / weights, axis=-1))

    @cached_property
    def is_complete(self) -> bool:
        """Whether no bin that takes part is blinded or without data."""
        return not np.isnan(self.counts[~self.left_out]).any()

    @property
    def has_data(self) -> bool:
        return self.is_complete or not np.isnan(self.counts).all()

    def require_data(self) -> None:
        if not self.has_data:
            raise HepfitError("the workspace has no data to fit; give it some, or ask for an expected result")

    def pseudo_data(self, values: Array) -> Dataset:
        """Data of these bins and auxiliary data, or a batch of such lines."""
        return Dataset(values, self.likelihood.bins)

    def asimov(self, point: Array) -> Dataset:
        """The mean of the data at this point."""
        return self.pseudo_data(self.likelihood.mean(point)).only(~self.left_out)

    def mean(self, point: Array) -> Array:
        """The same as one line of numbers, which toys are drawn about."""
        return self.asimov(point).values

    def informative(self) -> Mask:
        """The data that bear on a likelihood ratio: no bin that is left out, and no constraint of a held parameter."""
        of_constraints = ~self.bounds.held[~self.unconstrained]
        for group in self.likelihood.correlated:  # each datum tells of all
            of_constraints[group.constraints] = True
        return np.concatenate([~self.left_out, of_constraints])

    # Solving it

    def minimise(self, start: Array | None = None, *, errors: bool = False) -> Minimum:
        return self.likelihood.minimise(self.bounds, self.start if start is None else start, self.data, errors=errors)

    @property
    def effort(self) -> float:
        return self.likelihood.effort

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a result can depend on."""
        digest = hashlib.sha256(self.likelihood.fingerprint.encode())
        for array in (*self.data.arrays(), self.left_out, *self.bounds, self.start):
            digest.update(array.tobytes())
        return digest.hexdigest()
