"""Suspect inputs of a model, found without a fit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.model.channel import Channel
from hepfit.model.modifiers import BinErrors, HistoSys, NormSys, Systematic
from hepfit.model.sample import Sample
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table
from hepfit.workspace import Workspace

KINDS = ("negative bin", "huge variation", "thin simulation", "one-sided variation", "no effect")
HUGE_FACTOR = 2.0
LEAST_SHIFT = 0.005
"""A variation is one-sided only if both sides move the sample by more than this fraction."""
FEWEST_EVENTS = 10.0
MOST_OF_A_KIND = 3


@dataclass(frozen=True)
class Finding:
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
        parts = ((key, getattr(self, key)) for key in ("channel", "sample", "parameter", "bin"))
        return ", ".join(f"{key} {value!r}" for key, value in parts if value is not None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    """`findings` has all, by kind and the worst first. They are advice: the result is valid whatever they are."""

    findings: tuple[Finding, ...]

    def _table(self) -> Table:
        rows: list[list[str]] = []
        shown: set[int] = set()
        for kind in KINDS:
            found = [finding for finding in self.findings if finding.kind == kind]
            shown |= {len(rows) + i for i in range(min(len(found), MOST_OF_A_KIND))}
            for i, finding in enumerate(found):
                rows.append([f"{kind} ({len(found)})" * (i == 0), f"{finding.place}: {finding.message}"])
        title = f"Suspect inputs: {len(self.findings) or 'none'}"
        return Table(title, rows, shown=shown)


def _varied(modifier: Systematic, nominal: Array) -> tuple[Array, Array]:
    scale = nominal if isinstance(modifier, NormSys) else 1.0
    return modifier.hi * scale, modifier.lo * scale


def _sample_findings(channel: Channel, sample: Sample, total: Array) -> Iterator[Finding]:
    """At most one of a kind for the sample and for each systematic, in its worst bin."""
    nominal = sample.histogram.values

    def worst(kind: str, where: Any, effect: Array, text: str, name: str | None = None) -> Iterator[Finding]:
        if where.any():
            b = int(np.argmax(np.where(where, np.abs(effect) / total, -1.0)))
            whole = name is not None and isinstance(modifier, NormSys)
            message = text.format(nominal=nominal[b], hi=hi[b], lo=lo[b])
            if whole:
                message = f"its factors are {modifier.hi:.3g} and {modifier.lo:.3g}"
            elif (others := int(where.sum()) - 1) > 0:
                message += f" (and {others} more bin{'s' * (others > 1)})"
            size = float(abs(effect[b]) / total[b])
            yield Finding(kind, message, size, channel.name, sample.name, name, None if whole else b)

    hi = lo = nominal
    yield from worst("negative bin", nominal < 0, nominal, "it predicts {nominal:.3g} events")
    text = "{nominal:.3g} events become {hi:.3g} and {lo:.3g}"
    for modifier in (m for m in sample.modifiers if isinstance(m, NormSys | HistoSys)):
        hi, lo = _varied(modifier, nominal)
        most, least, name = np.maximum(hi, lo), np.minimum(hi, lo), modifier.name
        effect, margin = np.maximum(most - nominal, nominal - least), LEAST_SHIFT * np.abs(nominal)
        huge = (nominal > 0) & ((most > HUGE_FACTOR * nominal) | (least < nominal / HUGE_FACTOR))
        yield from worst("negative bin", (least < 0) & (nominal >= 0), least, text, name)
        yield from worst("huge variation", huge, effect, text, name)
        one_sided = (least > nominal + margin) | (most < nominal - margin)
        one_sided |= ((hi == nominal) != (lo == nominal)) & (effect > margin) & (nominal != 0)
        yield from worst("one-sided variation", one_sided, effect, text, name)


def _thin(channel: Channel, backgrounds: list[Sample]) -> Iterator[Finding]:
    """Bins whose background rests on few effective simulated events, (sum of weights)^2 / sum of their squares."""
    contents, variances = np.zeros((2, channel.bins))
    for sample in backgrounds:
        stated = [m.errors**2 for m in sample.modifiers if isinstance(m, BinErrors)]
        own = sample.histogram.variances
        contents += sample.histogram.values
        variances += sum(stated) if stated or own is None else own
    for b in np.flatnonzero(contents**2 < FEWEST_EVENTS * variances * (1 - 1e-9)).tolist():
        events = contents[b] ** 2 / variances[b]
        message = f"the background rests on {events:.2g} effective simulated events"
        yield Finding("thin simulation", message, float(max(events, 1e-12) ** -0.5), channel.name, bin=b)


def _acting(sample: Sample) -> set[str]:
    """The names of the parameters that can change this sample."""
    nominal, names = sample.histogram.values, set(sample.shape.starts if sample.shape else ())
    shifts = [m for m in sample.modifiers if isinstance(m, HistoSys) and (np.array([m.hi, m.lo]) != nominal).any()]
    for modifier in sample.modifiers if nominal.any() or shifts or sample.shape else ():
        idle = isinstance(modifier, NormSys) and modifier.hi == modifier.lo == 1
        if not idle and (not isinstance(modifier, HistoSys) or modifier in shifts):
            names.update(modifier.names())
    return names


@checks_options
def check(workspace: Workspace) -> Check:
    """Negative bins, huge and one-sided variations, thin simulation and parameters that do nothing. Reads no data."""
    if not isinstance(workspace, Workspace):
        raise HepfitError(f"check takes a workspace, not {workspace!r:.60}; read a file with hepfit.load")
    found: list[Finding] = []
    acting = {name for names in workspace.model.bin_parameters.values() for name in names}
    for channel in workspace.channels:
        total = sum((np.abs(sample.histogram.values) for sample in channel.samples), np.zeros(channel.bins))
        found += _thin(channel, [sample for sample in channel.samples if not workspace.is_signal(sample)])
        for sample in channel.samples:
            found += _sample_findings(channel, sample, np.where(total > 0, total, 1.0))
            acting |= _acting(sample)
    found += (
        Finding("no effect", "it changes no yield", float(parameter.constraint is None), parameter=name)
        for name, parameter in workspace.parameters.items()
        if name not in acting and not parameter.fixed
    )
    return Check(findings=tuple(sorted(found, key=lambda finding: (KINDS.index(finding.kind), -finding.size))))
