"""The signal strength channel by channel, and whether the channels agree."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing, suggestion
from hepfit.inference.diagnostics.pulls import valid_fit
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.fits.goodness import chi2_test
from hepfit.inference.fits.interval import Interval
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.model.model import Model
from hepfit.options import checks_options
from hepfit.results import Result, Table, number
from hepfit.workspace import Workspace, editing

Groups = Mapping[str, Sequence[str] | str]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ChannelCompatibility(Result):
    """`result[channel]` is the profile interval of that channel's own signal strength."""

    poi: str
    channels: dict[str, Interval]
    combined: Interval
    statistic: float
    """-2 ln of the likelihood with one strength over that with one for each channel."""
    ndof: int
    p_value: float

    def __getitem__(self, channel: str) -> Interval:
        choose("channel with signal", channel, self.channels)
        return self.channels[channel]

    def _table(self) -> Table:
        rows = [[name, str(found)] for name, found in (*self.channels.items(), ("combined", self.combined))]
        test = f"p = {number(self.p_value, 2)} (chi2 = {self.statistic:.1f} for {self.ndof} degrees of freedom)"
        return Table(f"{self.poi} by channel", [*rows, ["compatibility", test]])


def _labels(problem: Problem, poi: str, groups: Groups) -> dict[str, str]:
    """For each channel whose fitted bins hold signal, its group or else its own name."""
    likelihood = problem.of_channels()
    known = [channel.name for channel in likelihood.model.channels]
    if not isinstance(groups, Mapping):
        raise HepfitError(f"groups must be like {{'muons': ['4mu*']}}, not {groups!r:.60}")
    labels: dict[str, str] = {}
    for group, patterns in groups.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (members := [name for name in known if name == pattern or fnmatchcase(name, str(pattern))]):
                raise HepfitError(f"group {group!r}: {pattern!r} matches no channel; {suggestion(pattern, known)}")
            if twice := [name for name in members if labels.setdefault(name, group) != group]:
                raise HepfitError(f"group {group!r}: another group has {listing(twice)}; give a channel to one only")
    start = likelihood.model.parameters[poi].start
    low, high = (likelihood.expected({poi: value}) for value in (start, start + 0.37))
    data = likelihood.by_channel(problem.counts)
    return {n: labels.get(n, n) for n in known if (low[n] != high[n])[~np.isnan(data[n])].any()}


def _split(problem: Problem, model: Model, poi: str, names: Mapping[str, str]) -> Problem:
    """With the parameter of interest under these names, by channel. Where it keeps its own it is held."""
    channels = [
        editing.renamed(Model([c], [], {}), {}, {}, {poi: names[c.name]})[0] if c.name in names else c
        for c in model.channels
    ]
    pois = dict.fromkeys([*names.values(), *(other for other in model.pois if other != poi)])
    split = Model(channels, pois, {})
    for name in split.parameters:
        index = problem.index[poi if name in names.values() else name]
        split.parameters[name] = replace(
            problem.parameters[index],
            name=name,
            start=float(problem.start[index]),
            bounds=(float(problem.bounds.lower[index]), float(problem.bounds.upper[index])),
            fixed=name == poi or bool(problem.bounds.held[index]),
        )
    apart = Workspace.of(split.configured(pois, {}), {}).problem
    if np.array_equal(problem.left_out, problem.likelihood.masked):  # the fine bins of events may be others now
        return apart
    return apart.only(~problem.left_out)


@checks_options
def channel_compatibility(
    workspace: ProblemSource, *, poi: str | None = None, groups: Groups | None = None
) -> ChannelCompatibility:
    """One fit with a signal strength for each channel and all else shared, tested against the fit with one for all.

    The p-value is asymptotic. `groups` lists, by name or pattern, channels that share a strength.
    """
    problem = problem_of(workspace)
    likelihood = problem.of_channels()
    index = problem.free_index(poi)
    poi = problem.names[index]
    if not problem.unconstrained[index] or poi in likelihood.bin_modifiers:
        raise HepfitError(f"{poi!r} is constrained or belongs to a bin, so it cannot be split; name a free factor")
    problem.require_data()
    labels, names = _labels(problem, poi, groups or {}), dict[str, str]()
    for label in dict.fromkeys(labels.values()):
        name = re.sub(r"\W", "_", f"{poi}_{label}")
        while name in problem.index or name in names.values():
            name += "_"
        names[label] = name
    if len(names) < 2:
        raise HepfitError(
            f"{poi!r} acts on the fitted data of {listing(names) if names else 'no channel'}; "
            "a comparison needs two channels, or groups, with signal that are neither masked nor blinded"
        )
    common = valid_fit(workspace)
    split = _split(common.solved, likelihood.model, poi, {channel: names[label] for channel, label in labels.items()})
    values = common.values | dict.fromkeys(names.values(), common.values[poi])
    apart = fit_of(split.starting(np.array([values[name] for name in split.names])))
    if not apart.valid:
        raise FitError(
            f"the fit with a {poi!r} for each channel failed: {apart.reason}. A control region cannot measure "
            "both its background and a signal: join it to a signal region with `groups`"
        )
    test = chi2_test(max(common.twice_nll - apart.twice_nll, 0.0), len(names) - 1)
    assert test.p_value is not None
    bounded = ("on a bound the chi-squared p-value is only approximate; widen the bounds with `configure`",)
    return ChannelCompatibility(
        poi=poi,
        channels={label: replace(apart.interval(name), name=label) for label, name in names.items()},
        combined=common.interval(poi),
        statistic=test.deviance,
        ndof=test.ndof,
        p_value=test.p_value,
        warnings=common.warnings + apart.warnings + bounded * apart.at_bound,
    ).announced()
