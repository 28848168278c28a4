"""What a step runs on, other than the data with a free signal: Asimov data, or the background alone."""

from dataclasses import dataclass, replace
from typing import Any

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.fitting import fit
from hepfit.workspace import Workspace

ASIMOV_KINDS = ("prefit", "postfit")


@dataclass(frozen=True)
class Scenario:
    asimov: str | None = None
    strength: float | None = None
    """That of the signal in the Asimov data."""
    background_only: bool = False

    def __post_init__(self) -> None:
        if self.asimov is not None:
            choose("kind of Asimov data", self.asimov, ASIMOV_KINDS)
        elif self.strength is not None:
            raise HepfitError("`strength` is that of Asimov data; give `asimov` too, as prefit or postfit")

    @property
    def _strength(self) -> float:
        if self.strength is not None:
            return self.strength
        return 0.0 if self.background_only else 1.0

    @property
    def words(self) -> str:
        """What a result's title must say of it."""
        words = ["background only"] if self.background_only else []
        if self.asimov:
            words.append(f"{self.asimov} Asimov data of signal strength {self._strength:g}")
        return ", ".join(words)

    @property
    def figure_note(self) -> str:
        """What a figure must say of it. That of a fit says by itself that it is of the background only."""
        return f"Asimov data, signal strength {self._strength:g}" if self.asimov else ""

    def applied(self, workspace: Workspace) -> Workspace:
        if not workspace.pois and (self.background_only or self.strength is not None):
            raise HepfitError("the model has no signal strength to set; give it a signal, or name its `poi`")
        if self.asimov:
            strengths = workspace.model.hypothesis(self._strength)
            workspace = workspace.asimov(fit(workspace.fix(strengths)) if self.asimov == "postfit" else strengths)
        return self._held(workspace)

    def applied_as_to(self, done: Workspace, workspace: Workspace) -> Workspace:
        """For a model of another signal, which must be tested on the same data as one that it was `applied` to."""
        if self.asimov:
            channels = zip(workspace.channels, done.channels, strict=True)
            workspace = workspace.with_channels(replace(own, data=other.data) for own, other in channels)
            shared = [
                each for name, each in done.parameters.items() if each.constraint and name in workspace.parameters
            ]
            workspace = workspace.configure({each.name: {"constraint": each.constraint} for each in shared})
        return self._held(workspace)

    def _held(self, workspace: Workspace) -> Workspace:
        return workspace.fix(workspace.model.hypothesis(0.0)) if self.background_only else workspace


def scenario_of(options: dict[str, Any]) -> Scenario:
    """Takes its own out of a step's options."""
    return Scenario(**{key: options.pop(key) for key in vars(Scenario()) if key in options})
