"""Bayesian results: credible intervals and limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from hepfit.errors import FitError, HepfitError, choose
from hepfit.execution.memory import require_memory
from hepfit.inference.bayes.priors import Prior, priors_of
from hepfit.inference.fits.formulas import measurable_of
from hepfit.inference.hypothesis_tests.tested import measured
from hepfit.inference.normal import ONE_SIGMA, checked_cl
from hepfit.inference.toys import Seed, seed_of
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, formatted, number, phrase, with_error

if TYPE_CHECKING:
    from hepfit.inference.bayes.chains import Chains
    from hepfit.inference.bayes.density import Density
    from hepfit.inference.bayes.marginals import Marginal, Quantile

DRAWS, TUNE, ACCEPTANCE = 500, 200, 0.8
LONGER, CAREFUL_ACCEPTANCE = 6, 0.95
"""Chains that have not converged are run once more: so many times as long, and with shorter steps."""
FEWEST_DRAWS, MOST_DRAWS = 100, 10**6
HIGHEST_R_HAT, LEAST_EFFECTIVE, MOST_DIVERGENT = 1.02, 400, 0.01
"""What converged chains meet in every parameter. The last is a share of the draws."""
MOST_STRAY = 1e-3
"""How much of the posterior may lie in the upper half of a prior whose end hepfit chose."""
MOST_ERROR = 0.1
"""Of -2 ln L, from integrals that were laid out at the best fit."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CredibleInterval(Result):
    """A range that holds a given share of the posterior. `Posterior.interval` returns it."""

    name: str
    """The parameter or formula."""
    value: float
    """The median of its posterior."""
    lower: float
    """The lower end."""
    upper: float
    """The upper end."""
    lower_error: float
    """The Monte Carlo error of the lower end, which more draws would reduce."""
    upper_error: float
    """The Monte Carlo error of the upper end."""
    cl: float
    """The probability that lies between the ends."""
    kind: str
    """Either "central" or "shortest"."""

    def __str__(self) -> str:
        return str(with_error(self.value, self.value - self.lower, self.upper - self.value))

    def _table(self) -> Table:
        ends = [["lower", measured(self.lower, self.lower_error)], ["upper", measured(self.upper, self.upper_error)]]
        rows = [["median", number(self.value, 3)], *ends]
        return Table(f"{100 * self.cl:.4g}% credible interval of {self.name} ({self.kind})", rows)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(Result):
    """Draws from the posterior of all free parameters. `hepfit.posterior` returns it.

    It is valid if its chains have converged. If they have not, `reason` says why, and it gives no limit or interval.
    Its methods refuse a level that leaves fewer than 2 draws beyond it, or 10 for a formula.
    """

    priors: dict[str, str]
    """The priors of the parameters of interest and those that you gave, in words."""
    draws: int
    """The number of draws in all chains together."""
    r_hat: float
    """The highest R-hat of any parameter. It is 1 where the chains agree, and higher where they do not."""
    effective_draws: float
    """How many independent draws the chains are worth, for the worst parameter."""
    divergences: int
    """The number of steps in which the sampler failed to follow the posterior."""
    reason: str | None
    """Why it is not valid, or `None` if it is."""
    seed: int
    """The seed of the chains. Pass it as `rng` to repeat them."""
    _density: "Density"
    _positions: Array

    @property
    def samples(self) -> dict[str, Array]:
        """For each free parameter, an array by chain and draw. arviz takes this as it is."""
        return {name: self._positions[..., place].copy() for place, name in enumerate(self._density.names)}

    @property
    def pois(self) -> list[str]:
        """The free parameters of interest or, if there are none, the parameters that were given priors."""
        return [name for name in self._density.problem.pois if name in self.priors] or list(self.priors)

    @cached_property
    def _marginals(self) -> dict[str, "Marginal"]:
        return {}

    def marginal(self, name: str | None = None) -> "Marginal":
        """The posterior of one parameter or formula, from which its limits and intervals are read."""
        from hepfit.inference.bayes.marginals import Lines, Marginal

        if not self.valid:
            raise FitError(f"the posterior is not valid: {self.reason}")
        density, positions = self._density, self._positions
        target = measurable_of(density.problem, name)
        if target.name not in self._marginals:
            if target.index is None:
                draws = np.array([list(map(target.at, density.points(chain))) for chain in positions])
                if not np.isfinite(draws).all():
                    raise HepfitError(
                        f"{name!r} is undefined for some draws; give its parameters priors within its range"
                    )
                self._marginals[target.name] = Marginal(draws)
            else:
                place = density.names.index(target.name)
                self._marginals[target.name] = Marginal(
                    positions[..., place],
                    Lines.of(density, positions, place),
                    (density.lower[place], density.upper[place]),
                )
        return self._marginals[target.name]

    def upper_limit(self, cl: float = 0.95, name: str | None = None) -> "Quantile":
        """The value below which a parameter lies with the probability `cl`: a float, with its Monte Carlo `.error`.

        `name` is a parameter or a formula, and by default the first parameter of interest.
        """
        return self.marginal(name).quantile(checked_cl(cl))

    def lower_limit(self, cl: float = 0.95, name: str | None = None) -> "Quantile":
        """The value above which a parameter lies with the probability `cl`. It is otherwise like `upper_limit`."""
        return self.marginal(name).quantile(1 - checked_cl(cl))

    def limit_of(self, name: str) -> tuple[str, "Quantile"]:
        """The side ("upper" or "lower") and the value of the 95% limit that the table shows for a parameter.

        It is the lower limit if the signal lowers the parameter.
        """
        parameter = self._density.likelihood.model.parameters.get(name)
        if parameter and parameter.signal < parameter.background:
            return "lower", self.lower_limit(name=name)
        return "upper", self.upper_limit(name=name)

    def interval(self, name: str | None = None, cl: float = ONE_SIGMA, *, kind: str = "central") -> CredibleInterval:
        """The credible interval of a parameter or a formula.

        Args:
            name: a parameter or a formula. By default it is the first parameter of interest.
            cl: the probability that the interval holds; 0.683 by default.
            kind: "central" leaves equal probabilities on both sides, and "shortest" gives the shortest interval.
        """
        choose("kind of interval", kind, ("central", "shortest"))
        marginal, cl = self.marginal(name), checked_cl(cl)
        start = (1 - cl) / 2 if kind == "central" else marginal.start_of_shortest(cl)
        lower, median, upper = map(marginal.quantile, (start, 0.5, round(start + cl, 12)))
        return CredibleInterval(
            name=measurable_of(self._density.problem, name).name,
            value=float(median),
            lower=float(lower),
            upper=float(upper),
            lower_error=lower.error,
            upper_error=upper.error,
            cl=cl,
            kind=kind,
        )

    def to_dict(self) -> dict[str, Any]:
        """The checks of the chains, and the intervals and limits of `pois`, ready for JSON. It holds no draws."""
        pois = self.pois if self.valid else []
        limits = {name: self.limit_of(name) for name in pois}
        return super().to_dict() | {
            "intervals": {name: self.interval(name).to_dict() for name in pois},
            "limits": {
                name: {"side": side, "cl": 0.95, "value": float(limit), "error": limit.error}
                for name, (side, limit) in limits.items()
            },
        }

    def _table(self) -> Table:
        rows = []
        for name in self.pois if self.valid else []:
            interval, (side, limit) = self.interval(name), self.limit_of(name)
            median = with_error(interval.value, interval.value - interval.lower, interval.upper - interval.value)
            rows += [
                [name, phrase("{} (median, central 68%)", median)],
                [f"  95% {side} limit", measured(limit, limit.error)],
            ]
        rows += [[f"prior of {name}", words] for name, words in self.priors.items()]
        checks = phrase(
            "R-hat {}, {effective} effective draws, {divergences} divergences",
            formatted(self.r_hat, ".3f"),
            effective=formatted(self.effective_draws, ",.0f"),
            divergences=number(self.divergences),
        )
        return Table(f"Posterior ({self.draws:,} draws)", [*rows, ["chains", checks]])


@checks_options
def posterior(
    workspace: ProblemSource, priors: Mapping[str, Any] | None = None, *, draws: int | None = None, rng: Seed = None
) -> Posterior:
    """Draw from the Bayesian posterior of all free parameters, with four Markov chains. It needs the extra `bayes`.

    A constraint is its parameter's prior. Every other parameter has a flat prior within its bounds. That of a signal
    strength starts at the background's value. Without a stated upper bound it ends at ten times the two-sigma interval,
    and a warning says if that end matters.

    A blinded workspace, an envelope and a shape written in Python are refused. There are no Bayes factors.

    Args:
        workspace: a workspace, or its fit.
        priors: `{parameter: prior}`. A range `(lower, upper)` is a flat prior, and replaces the bounds. A formula such
            as "1 / sqrt(mu)" is a density within the default range. A distribution of `scipy.stats` is taken as it is.
            A prior on a constrained parameter multiplies its constraint. A range is cut to where the prior is positive
            and no yield need be negative. A prior with no finite integral at an end, such as "1 / mu" at 0, is refused.
        draws: the number of draws in each chain, from 100 to a million. By default it is 500, or 3,000 if those have
            not converged.
        rng: the seed of the chains.

    Example:
        >>> ws = hepfit.Workspace(data=[3], signal=[1], background=[2])
        >>> limit = hepfit.posterior(ws, rng=1).upper_limit(0.95)
        >>> round(limit)
        6
    """
    from hepfit.inference.bayes.chains import CHAINS, libraries, sampled  # late, since they import numba
    from hepfit.inference.bayes.density import Density

    problem, seed = problem_of(workspace), seed_of(rng)
    if draws is not None and not (isinstance(draws, Integral) and FEWEST_DRAWS <= draws <= MOST_DRAWS):
        raise HepfitError(f"draws must be a whole number from {FEWEST_DRAWS} to {MOST_DRAWS:,}, not {draws!r}")
    if not problem.is_complete:
        raise HepfitError("there is no observed posterior: the workspace is blinded or has no data; use `asimov` data")
    if problem.bounds.held.all():
        raise HepfitError("all parameters are fixed, so there is no posterior; free one")
    libraries()
    chosen = priors_of(problem, priors)
    density = Density(problem, chosen)
    for factor, acceptance in ((1, ACCEPTANCE), (LONGER, CAREFUL_ACCEPTANCE)):
        count = draws or factor * DRAWS
        require_memory(4 * CHAINS * count * len(density.free), f"{count:,} draws", "ask for fewer")
        result = _checked(density, sampled(density, count, factor * TUNE, acceptance, seed), chosen, seed)
        if result.valid:
            break
    return result.announced()


def _checked(density: "Density", chains: "Chains", priors: Mapping[str, Prior], seed: int) -> Posterior:
    from hepfit.inference.bayes.chains import effective_draws, r_hat

    series = np.moveaxis(chains.positions, -1, 0)
    r_hats, effective, draws = list(map(r_hat, series)), list(map(effective_draws, series)), series[0].size
    missed = [each for each in density.peaks if not each.are_visited(series[density.names.index(each.name)])]
    reason = None
    if missed:
        name, highest = missed[0].name, missed[0].highest.point[density.problem.index[missed[0].name]]
        reason = (
            f"{name!r} has peaks near {highest:.4g} and {missed[0].rival:.4g}, and the chains seldom pass between "
            "them; give it a prior that holds one, or ask for more `draws`"
        )
    elif max(r_hats) > HIGHEST_R_HAT:
        reason = (
            f"the chains disagree about {density.names[np.argmax(r_hats)]!r} (R-hat {max(r_hats):.3g}); if it has "
            "several peaks or no end, give it a prior that holds one, and else ask for more `draws`"
        )
    elif min(effective) < LEAST_EFFECTIVE:
        reason = (
            f"{density.names[np.argmin(effective)]!r} has {min(effective):.0f} effective draws; ask for more `draws`"
        )
    elif chains.divergences > MOST_DIVERGENT * draws and not density.rows.walls(density.data).any():
        reason = f"{chains.divergences} steps diverged, so a narrow part may be missed; give free parameters priors"
    elif _integrals_fail(density, chains.positions):
        reason = "its shapes move too far for their integrals; give their parameters narrower priors"
    warnings = [f"the posterior is not valid: {reason}"] if reason else []
    for name, prior in priors.items():
        own = series[density.names.index(name)]
        if prior.is_cut_by_default and np.mean(own > (prior.lower + prior.upper) / 2) > MOST_STRAY:
            warnings.append(f"the result depends on where the prior of {name!r} ends; choose that in `priors`")
    return Posterior(
        valid=reason is None,
        warnings=tuple(warnings),
        priors={name: str(prior) for name, prior in priors.items()},
        draws=draws,
        r_hat=max(r_hats),
        effective_draws=min(effective),
        divergences=chains.divergences,
        reason=reason,
        seed=seed,
        _density=density,
        _positions=chains.positions,
    )


def _integrals_fail(density: "Density", positions: Array) -> bool:
    """At the draws in which a parameter of a shape is furthest out."""
    points = density.points(positions.reshape(-1, len(density.free)))
    shaping = points[:, density.likelihood.shaping]
    extremes = points[np.union1d(shaping.argmin(axis=0), shaping.argmax(axis=0))]
    changes = [density.rows.change_with_finer_rows(point, density.problem.data) for point in extremes]
    return any(change > MOST_ERROR for change in changes)
