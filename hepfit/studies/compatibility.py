"""The signal strength channel by channel, and whether the channels agree."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing, suggestion
from hepfit.inference.diagnostics.pulls import valid_fit
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.fits.goodness import chi2_cell, chi2_test
from hepfit.inference.fits.interval import Interval
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.model.channel import data_of
from hepfit.model.model import Model
from hepfit.options import checks_options
from hepfit.results import Result, Table
from hepfit.workspace import Workspace, editing

Groups = Mapping[str, Sequence[str] | str]

PROBE_STEP = 0.37
"""An arbitrary step in the signal strength, at which a formula of it is unlikely to repeat its value."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ChannelCompatibility(Result):
    """The signal strength of each channel, and whether they agree. `hepfit.channel_compatibility` returns it.

    `result[channel]` is the profile interval of that channel's own strength.
    """

    poi: str
    """The parameter that was split."""
    channels: dict[str, Interval]
    """The profile interval of each strength, by the name of its channel or group."""
    combined: Interval
    """The profile interval of the one strength that all channels share in the usual fit."""
    statistic: float
    """-2 ln of the likelihood with one strength over that with one for each channel."""
    ndof: int
    """The degrees of freedom: one less than the number of strengths."""
    p_value: float
    """The p-value of the statistic, from chi-squared. A small one says that the channels disagree."""

    def __getitem__(self, channel: str) -> Interval:
        choose("channel with signal", channel, self.channels)
        return self.channels[channel]

    def _table(self) -> Table:
        rows = [[name, interval.cell()] for name, interval in self.channels.items()]
        rows.append(["combined", self.combined.cell()])
        rows.append(["compatibility", chi2_cell(self.p_value, self.statistic, self.ndof)])
        return Table(f"{self.poi} by channel", rows)


def _group_of_channels(groups: object, channels: Sequence[str]) -> dict[str, str]:
    """For each channel that is in a group, that group."""
    if not isinstance(groups, Mapping):
        raise HepfitError(f"groups must be like {{'muons': ['4mu*']}}, not {groups!r:.60}")
    group_of: dict[str, str] = {}
    for group, patterns in groups.items():
        if isinstance(patterns, str):
            patterns = [patterns]
        for pattern in patterns:
            members = [name for name in channels if name == pattern or fnmatchcase(name, str(pattern))]
            if not members:
                raise HepfitError(f"group {group!r}: {pattern!r} matches no channel; {suggestion(pattern, channels)}")
            taken = [name for name in members if name in group_of and group_of[name] != group]
            if taken:
                raise HepfitError(f"group {group!r}: another group has {listing(taken)}; give a channel to one only")
            for name in members:
                group_of[name] = group
    return group_of


def _labels(problem: Problem, poi: str, groups: Groups) -> dict[str, str]:
    """For each channel whose fitted bins hold signal, its group or else its own name."""
    likelihood = problem.of_channels()
    channels = [channel.name for channel in likelihood.model.channels]
    group_of = _group_of_channels(groups, channels)
    start = likelihood.model.parameters[poi].start
    at_start = likelihood.expected({poi: start})
    moved = likelihood.expected({poi: start + PROBE_STEP})
    counts = likelihood.by_channel(problem.counts)
    labels = {}
    for name in channels:
        has_signal = at_start[name] != moved[name]
        is_fitted = ~np.isnan(counts[name])
        if (has_signal & is_fitted).any():
            labels[name] = group_of.get(name, name)
    return labels


def _strength_names(problem: Problem, poi: str, labels: Iterable[str]) -> dict[str, str]:
    """For each label, a new name for its own signal strength."""
    names: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        name = re.sub(r"\W", "_", f"{poi}_{label}")
        while name in problem.index or name in names.values():
            name += "_"
        names[label] = name
    return names


def _split(problem: Problem, poi: str, names: Mapping[str, str]) -> Problem:
    """With the parameter of interest under these names, by channel. Where it keeps its own it is held."""
    channels = []
    for channel in problem.of_channels().channels:
        if channel.name in names:
            channels += editing.renamed(editing.Parts.of([channel], [], {}, {}), {}, {}, {poi: names[channel.name]})
        else:
            channels.append(channel)
    other_pois = [name for name in problem.pois if name != poi]
    pois = dict.fromkeys([*names.values(), *other_pois])
    split = Model(channels, pois, {})
    for name in split.parameters:
        old_name = poi if name in names.values() else name
        index = problem.index[old_name]
        split.parameters[name] = replace(
            problem.parameters[index],
            name=name,
            start=float(problem.start[index]),
            bounds=(float(problem.bounds.lower[index]), float(problem.bounds.upper[index])),
            fixed=name == poi or bool(problem.bounds.held[index]),
        )
    apart = Workspace.of(split.configured(pois, {}), data_of(channels), {}).problem
    if np.array_equal(problem.left_out, problem.likelihood.masked):  # the fine bins of events may be others now
        return apart
    return apart.only(~problem.left_out)


@checks_options
def channel_compatibility(
    workspace: ProblemSource, *, poi: str | None = None, groups: Groups | None = None
) -> ChannelCompatibility:
    """Fit a signal strength for each channel, and test whether they agree with a common one.

    All other parameters stay shared between the channels. A channel with no signal in its fitted bins gets no strength.
    The p-value is that of the likelihood ratio to the common fit, from chi-squared. It is only approximate when a
    strength ends on a bound.

    Args:
        workspace: a workspace, or its fit.
        poi: the free factor to split. By default it is the first parameter of interest.
        groups: channels that share a strength, by name or pattern, as in `{"muons": ["4mu*"]}`. Put a control region
            that has a little signal in one group with its signal region.

    Example:
        >>> electrons = {"data": [130], "signal": [25], "background": [100]}
        >>> muons = {"data": [95], "signal": [30], "background": [80]}
        >>> found = hepfit.channel_compatibility(hepfit.Workspace({"ee": electrons, "mumu": muons}))
        >>> round(found["ee"].value, 2), round(found["mumu"].value, 2), round(found.p_value, 2)
        (1.2, 0.5, 0.21)
    """
    problem = problem_of(workspace)
    likelihood = problem.of_channels()
    index = problem.free_index(poi)
    poi = problem.names[index]
    if not problem.unconstrained[index] or poi in likelihood.bin_modifiers:
        raise HepfitError(f"{poi!r} is constrained or belongs to a bin, so it cannot be split; name a free factor")
    problem.require_data()
    labels = _labels(problem, poi, groups or {})
    names = _strength_names(problem, poi, labels.values())
    if len(names) < 2:
        raise HepfitError(
            f"{poi!r} acts on the fitted data of {listing(names) or 'no channel'}; "
            "a comparison needs two channels, or groups, with signal that are neither masked nor blinded"
        )

    common = valid_fit(workspace)
    names_by_channel = {channel: names[label] for channel, label in labels.items()}
    split = _split(common.solved, poi, names_by_channel)
    values = common.values | dict.fromkeys(names.values(), common.values[poi])
    apart = fit_of(split.starting(np.array([values[name] for name in split.names])))
    if not apart.valid:
        raise FitError(
            f"the fit with a {poi!r} for each channel failed: {apart.reason}. A control region cannot measure "
            "both its background and a signal: join it to a signal region with `groups`"
        )

    test = chi2_test(max(common.twice_nll - apart.twice_nll, 0.0), len(names) - 1)
    assert test.p_value is not None
    warnings = common.warnings + apart.warnings
    if apart.at_bound:
        warnings += ("on a bound the chi-squared p-value is only approximate; widen the bounds with `configure`",)
    return ChannelCompatibility(
        poi=poi,
        channels={label: replace(apart.interval(name), name=label) for label, name in names.items()},
        combined=common.interval(poi),
        statistic=test.deviance,
        ndof=test.ndof,
        p_value=test.p_value,
        warnings=warnings,
    ).announced()
