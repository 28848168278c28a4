"""Suspect inputs of a model, found without a fit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from hepfit.likelihood.base import Mask
from hepfit.model.channel import Channel
from hepfit.model.modifiers import HistoSys, NormSys
from hepfit.model.sample import Sample
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table
from hepfit.workspace import Workspace
from hepfit.workspace.mc_noise import shape_if_noise
from hepfit.workspace.variations import Variation, mc_variances
from hepfit.workspace.workspace import as_workspace

KINDS = ("negative bin", "huge variation", "MC noise", "thin simulation", "one-sided variation", "no effect")
HUGE_FACTOR = 2.0
"""A variation is huge if it multiplies or divides a bin by more than this."""
LEAST_SHIFT = 0.005
"""A variation is one-sided only if both sides move the sample by more than this fraction."""
FEWEST_EVENTS = 10.0
"""A simulation is thin in a bin with fewer effective events."""
CONSTRAINED = 0.9
"""Noise matters if it alone would bring a systematic's error below this."""
MOST_OF_A_KIND = 3
"""How many findings of each kind a screen shows."""


@dataclass(frozen=True)
class Finding:
    """One suspect input, with its kind, its place and what is wrong with it."""

    kind: str
    message: str
    size: float
    """The effect as a fraction of the bin's total prediction, by which findings of a kind are ranked."""
    channel: str | None = None
    sample: str | None = None
    parameter: str | None = None
    bin: int | None = None

    @property
    def place(self) -> str:
        parts = {"channel": self.channel, "sample": self.sample, "parameter": self.parameter, "bin": self.bin}
        return ", ".join(f"{key} {value!r}" for key, value in parts.items() if value is not None)

    def to_dict(self) -> dict[str, object]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    """The suspect inputs of a model. `hepfit.check` returns it.

    The table shows the worst three of each kind. Findings are advice: the result is valid whatever they are.
    """

    findings: tuple[Finding, ...]
    """By kind and the worst first. Each has `.kind`, `.message`, `.channel`, `.sample`, `.parameter` and `.bin`."""

    def _table(self) -> Table:
        rows: list[list[str]] = []
        shown: set[int] = set()
        for kind in KINDS:
            found = [finding for finding in self.findings if finding.kind == kind]
            for rank, finding in enumerate(found):
                if rank < MOST_OF_A_KIND:
                    shown.add(len(rows))
                heading = f"{kind} ({len(found)})" if rank == 0 else ""
                rows.append([heading, f"{finding.place}: {finding.message}"])
        title = f"Suspect inputs: {len(self.findings) or 'none'}"
        return Table(title, rows, shown=shown)


class _Suspect(NamedTuple):
    """The bins of a sample that have one kind of fault, and its effect in events."""

    kind: str
    bins: Mask
    effect: Array

    def worst(self, total: Array) -> tuple[int, float]:
        """The bin with the largest effect as a fraction of the total prediction, and that fraction."""
        sizes = np.abs(self.effect) / total
        index = int(np.argmax(np.where(self.bins, sizes, -1.0)))
        return index, float(sizes[index])

    def other_bins(self) -> str:
        """What a message about the worst bin ends with."""
        others = int(self.bins.sum()) - 1
        if others == 0:
            return ""
        if others == 1:
            return " (and 1 more bin)"
        return f" (and {others} more bins)"


def _negative_prediction(channel: Channel, sample: Sample, total: Array) -> Iterator[Finding]:
    nominal = sample.histogram.values
    suspect = _Suspect("negative bin", nominal < 0, nominal)
    if suspect.bins.any():
        index, size = suspect.worst(total)
        message = f"it predicts {nominal[index]:.3g} events{suspect.other_bins()}"
        yield Finding(suspect.kind, message, size, channel.name, sample.name, bin=index)


def _suspects(nominal: Array, hi: Array, lo: Array) -> list[_Suspect]:
    """Of a variation, whose two sides have these contents."""
    most, least = np.maximum(hi, lo), np.minimum(hi, lo)
    effect = np.maximum(most - nominal, nominal - least)
    margin = LEAST_SHIFT * np.abs(nominal)

    turns_negative = (least < 0) & (nominal >= 0)
    is_huge = (nominal > 0) & ((most > HUGE_FACTOR * nominal) | (least < nominal / HUGE_FACTOR))
    both_go_one_way = (least > nominal + margin) | (most < nominal - margin)
    only_one_moves = ((hi == nominal) != (lo == nominal)) & (effect > margin) & (nominal != 0)
    return [
        _Suspect("negative bin", turns_negative, least),
        _Suspect("huge variation", is_huge, effect),
        _Suspect("one-sided variation", both_go_one_way | only_one_moves, effect),
    ]


def _variation_findings(channel: Channel, sample: Sample, total: Array) -> Iterator[Finding]:
    """At most one of a kind for each of the sample's systematics, in its worst bin."""
    nominal = sample.histogram.values
    for modifier in sample.modifiers:
        if isinstance(modifier, NormSys):
            hi, lo = modifier.hi * nominal, modifier.lo * nominal
        elif isinstance(modifier, HistoSys):
            hi, lo = modifier.hi, modifier.lo
        else:
            continue
        for suspect in _suspects(nominal, hi, lo):
            if not suspect.bins.any():
                continue
            index, size = suspect.worst(total)
            if isinstance(modifier, NormSys):
                message = f"its factors are {modifier.hi:.3g} and {modifier.lo:.3g}"
                yield Finding(suspect.kind, message, size, channel.name, sample.name, modifier.name)
            else:
                message = f"{nominal[index]:.3g} events become {hi[index]:.3g} and {lo[index]:.3g}"
                message += suspect.other_bins()
                yield Finding(suspect.kind, message, size, channel.name, sample.name, modifier.name, index)


def _noisy_variations(channel: Channel, sample: Sample, variances: Array) -> Iterator[Finding]:
    """Shapes that noise alone could have made, and that bins with these variances would constrain all the same."""
    for modifier in sample.modifiers:
        if not isinstance(modifier, HistoSys):
            continue
        variation = Variation.of_sample(sample, modifier.name)
        if variation.noise is None:
            continue
        shapes = [shape_if_noise(variation.nominal, side, variation.noise) for side in variation.sides]
        noisy = [shape for shape in shapes if shape is not None]
        if len(noisy) < len(shapes):
            continue
        error = float(1 + np.mean([np.sum(shape**2 / variances) for shape in noisy])) ** -0.5
        if error < CONSTRAINED:
            message = f"its shape is only MC noise, yet data would constrain it to about {error:.2f}; smooth it"
            yield Finding("MC noise", message, 1 - error, channel.name, sample.name, modifier.name)


def _thin_simulation(channel: Channel, backgrounds: list[Sample]) -> Iterator[Finding]:
    """Bins whose background rests on few effective simulated events, (sum of weights)^2 / sum of their squares."""
    contents = np.zeros(channel.bins)
    for sample in backgrounds:
        contents += sample.histogram.values
    variances = mc_variances(backgrounds, channel.bins)
    is_thin = contents**2 < FEWEST_EVENTS * variances * (1 - 1e-9)  # exactly ten, but for rounding, are enough
    for index in np.flatnonzero(is_thin).tolist():
        events = contents[index] ** 2 / variances[index]
        relative_error = float(max(events, 1e-12) ** -0.5)
        message = f"the background rests on {events:.2g} effective simulated events"
        yield Finding("thin simulation", message, relative_error, channel.name, bin=index)


def _acting_parameters(sample: Sample) -> set[str]:
    """The names of the parameters that can change this sample."""
    nominal = sample.histogram.values
    is_empty = not nominal.any() and not sample.shape
    names = set(sample.shape.starts) if sample.shape else set()
    for modifier in sample.modifiers:
        if isinstance(modifier, HistoSys):
            if np.array_equal(modifier.hi, nominal) and np.array_equal(modifier.lo, nominal):
                continue
            is_empty = False
        if isinstance(modifier, NormSys) and modifier.hi == 1 and modifier.lo == 1:
            continue
        names.update(modifier.names())
    return set() if is_empty else names


def _channel_findings(workspace: Workspace, channel: Channel) -> Iterator[Finding]:
    total = np.zeros(channel.bins)
    for sample in channel.samples:
        total += np.abs(sample.histogram.values)
    total[total == 0] = 1.0
    yield from _thin_simulation(channel, [sample for sample in channel.samples if not workspace.is_signal(sample)])
    variances = total + mc_variances(channel.samples, channel.bins)
    for sample in channel.samples:
        yield from _noisy_variations(channel, sample, variances)
        yield from _negative_prediction(channel, sample, total)
        yield from _variation_findings(channel, sample, total)


def _idle_parameters(workspace: Workspace) -> Iterator[Finding]:
    acting: set[str] = set()
    for names in workspace.model.bin_parameters.values():
        acting.update(names)
    for channel in workspace.channels:
        for sample in channel.samples:
            acting.update(_acting_parameters(sample))
    for name, parameter in workspace.parameters.items():
        if name not in acting and not parameter.fixed:
            size = 1.0 if parameter.constraint is None else 0.0  # a free one is worse: no fit can determine it
            yield Finding("no effect", "it changes no yield", size, parameter=name)


@checks_options
def check(workspace: Workspace) -> Check:
    """Look for suspect inputs in a model, without fitting it or reading its data.

    | Kind of finding | It is reported where | The worst has |
    |---|---|---|
    | negative bin | a sample, or its variation at one sigma, is below zero | the largest share of its bin |
    | huge variation | one sigma more than doubles or halves a sample in a bin | the largest share of its bin |
    | MC noise | a variation's shape is only noise, yet data would constrain it | the strongest constraint |
    | thin simulation | a bin's background has under 10 effective simulated events | the fewest events |
    | one-sided variation | both sides move a bin the same way, or only one moves it, by over 0.5% | the largest share |
    | no effect | a parameter that is not fixed changes no yield | no constraint |

    Args:
        workspace: the workspace to check.

    Example:
        >>> ws = hepfit.Workspace(data=[30, 9], signal=[5, 2], background={"top": [25, 9], "fakes": [2, -1]})
        >>> [(finding.kind, finding.sample, finding.bin) for finding in hepfit.check(ws).findings]
        [('negative bin', 'fakes', 1)]
    """
    workspace = as_workspace(workspace)
    found: list[Finding] = []
    for channel in workspace.channels:
        found += _channel_findings(workspace, channel)
    found += _idle_parameters(workspace)
    found.sort(key=lambda finding: (KINDS.index(finding.kind), -finding.size))
    return Check(findings=tuple(found))
