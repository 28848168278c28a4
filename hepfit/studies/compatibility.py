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


def _labels(workspace: Workspace, poi: str, groups: Groups) -> dict[str, str]:
    """For each channel whose fitted bins hold signal, its group or else its own name."""
    likelihood, known = workspace.likelihood, [channel.name for channel in workspace.channels]
    if not isinstance(groups, Mapping):
        raise HepfitError(f"groups must be like {{'muons': ['4mu*']}}, not {groups!r:.60}")
    labels: dict[str, str] = {}
    for group, patterns in groups.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (members := [name for name in known if name == pattern or fnmatchcase(name, str(pattern))]):
                raise HepfitError(f"group {group!r}: {pattern!r} matches no channel; {suggestion(pattern, known)}")
            if twice := [name for name in members if labels.setdefault(name, group) != group]:
                raise HepfitError(f"group {group!r}: another group has {listing(twice)}; give a channel to one only")
    start = workspace.parameters[poi].start
    low, high = (likelihood.expected({poi: value}) for value in (start, start + 0.37))
    data = likelihood.by_channel(likelihood.data)
    return {n: labels.get(n, n) for n in known if (low[n] != high[n])[~np.isnan(data[n])].any()}


def _split(workspace: Workspace, poi: str, names: Mapping[str, str]) -> Workspace:
    """With the parameter of interest under these names, by channel. Where it keeps its own it is held."""
    channels = [
        editing.renamed(Model([c], [], {}), {}, {}, {poi: names[c.name]})[0] if c.name in names else c
        for c in workspace.channels
    ]
    original = workspace.parameters[poi]
    settings = {name: changes for name, changes in workspace.settings.items() if name != poi}
    settings |= {name: {"start": original.start, "bounds": original.bounds} for name in names.values()}
    if any(poi in sample.parameter_names() for channel in channels for sample in channel.samples):
        settings[poi] = {"fixed": True}
    pois = dict.fromkeys([*names.values(), *(other for other in workspace.pois if other != poi)])
    return Workspace.of(Model(channels, pois, settings), settings, workspace.notes)


@checks_options
def channel_compatibility(
    workspace: Workspace, *, poi: str | None = None, groups: Groups | None = None
) -> ChannelCompatibility:
    """One fit with a signal strength for each channel and all else shared, tested against the fit with one for all.

    The p-value is asymptotic. `groups` lists, by name or pattern, channels that share a strength.
    """
    if not isinstance(workspace, Workspace):
        raise HepfitError(f"channel_compatibility takes a workspace, not {type(workspace).__name__}")
    poi = workspace.likelihood.names[workspace.likelihood.free_index(poi)]
    if workspace.parameters[poi].constraint or any(poi in names for names in workspace.model.bin_parameters.values()):
        raise HepfitError(f"{poi!r} is constrained or belongs to a bin, so it cannot be split; name a free factor")
    workspace.likelihood.require_data()
    labels, names = _labels(workspace, poi, groups or {}), dict[str, str]()
    for label in dict.fromkeys(labels.values()):
        name = re.sub(r"\W", "_", f"{poi}_{label}")
        while name in workspace.parameters or name in names.values():
            name += "_"
        names[label] = name
    if len(names) < 2:
        raise HepfitError(
            f"{poi!r} acts on the fitted data of {listing(names) if names else 'no channel'}; "
            "a comparison needs two channels, or groups, with signal that are neither masked nor blinded"
        )
    common = valid_fit(workspace)
    problem = _split(workspace, poi, {channel: names[label] for channel, label in labels.items()}).likelihood
    values = common.values | dict.fromkeys(names.values(), common.values[poi])
    apart = fit_of(problem, problem.limits, problem.data, np.array([values[name] for name in problem.names]))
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
