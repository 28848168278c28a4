"""What a datacard takes from RooWorkspaces: pdfs with their normalisations, events, and rateParams."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.datacard.card import DATA, Card, CardColumn, Shapes
from hepfit.formats.datacard.templates import CardTemplates
from hepfit.formats.roofit.building import by_parameter_of
from hepfit.formats.roofit.channels import centres_note, channel_of, ranges_of, settings_of
from hepfit.formats.roofit.distributions import ONE, Constraints, Density, Ranges, Term
from hepfit.formats.roofit.graph import FileVariable
from hepfit.formats.roofit.root_workspace import RootWorkspace
from hepfit.formats.roofit.translation import Translation
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.model.sample import Sample

MASS = "MH"


class CardWorkspaces:
    """A name is one parameter in all of them, and in the card, whose settings come first."""

    def __init__(
        self, card: Card, templates: CardTemplates, settings: Mapping[str, ParameterSettings], mass: float | None
    ) -> None:
        self.card, self.templates = card, templates
        self.constraints: Constraints = {}
        self.variables = {name: _variable_of(own) for name, own in settings.items() if "start" in own}
        if mass is not None:
            self.variables.setdefault(MASS, FileVariable(mass, is_constant=True))

    def _found(self, shapes: Shapes | None, column: CardColumn) -> tuple[RootWorkspace, str]:
        found = shapes and self.templates.in_workspace(shapes, column)
        if not found:
            raise HepfitError(f"beside a pdf or events, {column.process!r} must be in a RooWorkspace too")
        workspace, name = found
        choose("object", name, workspace.names)
        return found

    def _translation(self, workspace: RootWorkspace, ranges: Ranges) -> Translation:
        return Translation(workspace, ranges, self.variables, self.card.new_names)

    def imported(self) -> dict[str, tree.Node]:
        """The formulas of the rateParams and extArgs that are their objects."""
        formulas = {}
        for name, shapes in self.card.imported.items():
            with located(f"{shapes.place}: {name!r}"):
                workspace, own_name = self._found(shapes, CardColumn("", name))
                formulas[name] = self._translation(workspace, {}).formula(own_name)
        return formulas

    def needs_pdfs(self, channel: str, samples: Sequence[Sample]) -> bool:
        """Whether it has a pdf, or events for data."""
        if any(self.templates.is_pdf(CardColumn(channel, sample.name)) for sample in samples):
            return True
        column = CardColumn(channel, DATA)
        shapes = self.card.shapes_of(column) if channel in self.card.observed else None
        found = shapes and self.templates.in_workspace(shapes, column)
        return bool(found and found[0].has_data(found[1]) and not found[0].data(found[1]).axes)

    def channel(self, name: str, samples: Sequence[Sample]) -> Channel:
        """The samples have the card's rates and modifiers. Its data say what the observables are."""
        column = CardColumn(name, DATA)
        workspace, data_name = self._found(self.card.shapes_of(column), column)
        if not workspace.has_data(data_name):
            raise HepfitError(f"{data_name!r} is no data set; name a RooDataSet or a RooDataHist")
        data = workspace.data(data_name)
        ranges = ranges_of(data, workspace)
        terms = []
        for sample in samples:
            with located(f"process {sample.name!r}"):
                terms += self._terms(CardColumn(name, sample.name), sample, ranges)
        channel = channel_of(name, terms, data, workspace, self.variables, floored=True)
        self.card.notes += filter(None, [centres_note(channel)])
        return channel

    def _terms(self, column: CardColumn, sample: Sample, ranges: Ranges) -> list[Term]:
        """A pdf's events are its rate times the object NAME_norm, if there is one."""
        workspace, name = self._found(self.card.shapes_of(column), column)
        if not self.templates.is_pdf(column):
            flat = Density(ONE, sample.histogram.label)
            return [Term(sample.name, ONE, (flat,), tuple(sample.modifiers), sample.histogram)]
        translation = self._translation(workspace, ranges)
        distribution = translation.distribution(name)
        if not distribution.terms:
            raise HepfitError(f"{name!r} depends on none of the data's observables; use the same in both")
        self.constraints |= distribution.constraints
        if distribution.constraints:
            kept = listing(distribution.constraints)
            self.card.notes.append(f"the pdf {name!r} has the constraint {kept}, which hepfit keeps and Combine drops")
        events = translation.formula(f"{name}_norm") if f"{name}_norm" in workspace.names else ONE
        terms = []
        for term in distribution.with_yield(events).terms:
            own_name = sample.name if len(distribution.terms) == 1 else f"{sample.name} ({term.name})"
            term = replace(term, name=own_name, modifiers=(*term.modifiers, *sample.modifiers))
            terms.append(term.times(tree.constant(sample.histogram.values.item())))
        return terms

    def settings(self, model: Model, of_card: Mapping[str, ParameterSettings]) -> dict[str, ParameterSettings]:
        """With those of the workspaces' own variables. An index that no `discrete` line names stays as it is."""
        for name, place in self.card.discrete.items():
            with located(place):
                choose("index of a RooMultiPdf", name, model.choices)
        settings = {name: settings_of(own) for name, own in self.variables.items() if name in model.parameters}
        for name in model.choices:
            settings[name] |= ParameterSettings(fixed=name not in self.card.discrete)
        for name, constraint in by_parameter_of(self.constraints).items():
            if of_card.get(name, {}).get("constraint"):
                raise HepfitError(f"{name!r} has a constraint in a pdf, and one in the card; keep one")
            if name in settings:
                settings[name] |= ParameterSettings(constraint=constraint)
        return {name: settings.get(name, {}) | of_card.get(name, {}) for name in (*settings, *of_card)}


def _variable_of(settings: ParameterSettings) -> FileVariable:
    lower, upper = settings.get("bounds", (None, None))
    ends = -math.inf if lower is None else lower, math.inf if upper is None else upper
    return FileVariable(settings["start"], *ends, settings.get("fixed", False))
