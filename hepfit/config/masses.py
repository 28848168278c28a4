"""A config's signal at several masses. All are filled as samples of one workspace, which is then taken apart."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from hepfit.config.document import Document
from hepfit.errors import HepfitError, listing
from hepfit.model.histogram import finite
from hepfit.workspace import Workspace
from hepfit.workspace.expansion import mass_text, name_at


class Masses(NamedTuple):
    all: Sequence[float] = ()
    chosen: float | None = None
    """That of every step but the mass scan."""
    signals: Collection[str] = ()
    """The names of those that depend on the mass."""

    def at(self, mass: float, joint: Workspace) -> Workspace:
        present = {sample.name for sample in joint.model.samples}
        others = {name_at(name, other) for name in self.signals for other in self.all if other != mass}
        names = {name_at(name, mass): name for name in self.signals if name_at(name, mass) in present}
        return joint.prune(samples=others & present).rename(samples=names)


def masses_of(document: Document, config: dict[str, Any], asked: float | None) -> Masses:
    """`asked` is a mass from outside the config, which replaces its `mass`."""
    listed = list(dict.fromkeys(config.get("masses", [])))
    chosen = config.get("mass") if asked is None else finite(asked, "the mass")
    if chosen is None:
        return Masses(listed, listed[0] if listed else None)
    if listed and chosen not in listed:
        problem = f"{chosen:g} is none of the config's masses; choose from {listing(map(mass_text, listed), 20)}"
        if asked is not None:
            raise HepfitError(problem)
        document.report(("mass",), problem)
        chosen = listed[0]
    return Masses(listed or [chosen], chosen)
