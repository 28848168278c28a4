"""What a figure calls the samples, channels and parameters, where the user has said."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from matplotlib.colors import is_color_like

from hepfit.errors import HepfitError, choose, located, shown, warn
from hepfit.inference.diagnostics.bin_parameters import BinParameter
from hepfit.model.model import Model
from hepfit.plots.text import LONGEST_NAME, checked_text, short, typeset


class SampleLook(NamedTuple):
    """What is not given is empty."""

    label: str = ""
    colour: str = ""
    group: str = ""
    """Samples of one group are drawn as their sum, with this as its label."""


@dataclass(frozen=True)
class Labels:
    """Each by name. The methods return text that is ready to draw: the label, or else the name as plain text."""

    samples: Mapping[str, SampleLook]
    channels: Mapping[str, str]
    parameters: Mapping[str, str]

    @classmethod
    def of(cls, samples: object, channels: object, parameters: object) -> Self:
        """From the options of these names. One set serves many figures, so it may name what a figure lacks."""
        looks = {}
        for name, given in _mapping(samples, "samples", "{'zz': {'label': 'ZZ'}}").items():
            with located(f"samples: {name!r}"):
                looks[name] = _sample_look(given)
        return cls(looks, _texts(channels, "channels"), _texts(parameters, "parameters"))

    def warn_of_misspelt(self, model: Model) -> None:
        _warn_of_misspelt("samples", self.samples, {sample.name for sample in model.samples})
        _warn_of_misspelt("channels", self.channels, {channel.name for channel in model.channels})

    def look(self, sample: str) -> SampleLook:
        return self.samples.get(sample, SampleLook())

    def sample(self, name: str) -> str:
        return typeset(self.look(name).label) or short(name)

    def channel(self, name: str) -> str:
        return typeset(self.channels.get(name, "")) or short(name)

    def parameter(self, name: str, longest: int = LONGEST_NAME) -> str:
        return typeset(self.parameters.get(name, "")) or short(name, longest)

    def bin_parameter(self, parameter: BinParameter) -> str:
        """Its kind is the name of its modifier, unless that is one of MC statistics."""
        kind = self.parameter(parameter.kind, longest=2 * LONGEST_NAME)
        return str(BinParameter(kind, self.channel(parameter.channel), short(parameter.bin), typeset(parameter.unit)))


def _warn_of_misspelt(option: str, labelled: Collection[str], known: Collection[str]) -> None:
    """An unknown name is taken for a slip if it is nearly one that has no label."""
    unlabelled = {name.casefold(): name for name in known if name not in labelled}
    for name in labelled:
        near = difflib.get_close_matches(str(name).casefold(), unlabelled, n=1, cutoff=0.8)
        if name not in known and near:
            warn(f"`{option}` names {name!r}, which the model lacks; did you mean {unlabelled[near[0]]!r}?")


def _mapping(given: object, option: str, example: str) -> dict[str, object]:
    """Without its empty values."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise HepfitError(f"{option} must be a mapping such as {example}, not {shown(given)}")
    return {name: value for name, value in given.items() if value is not None}


def _texts(given: object, option: str) -> dict[str, str]:
    labels = _mapping(given, option, "{'name': 'label'}")
    return {name: checked_text(label, f"{option}: the label of {name!r}") for name, label in labels.items()}


def _sample_look(given: object) -> SampleLook:
    fields = {}
    for key, value in _mapping(given, "it", "{'label': 'ZZ', 'colour': 'orange'}").items():
        choose("key", key, SampleLook._fields)
        fields[key] = checked_text(value, f"its {key}")
    look = SampleLook(**fields)
    if look.colour and not is_color_like(look.colour):
        warn(f"{look.colour!r:.60} is no colour, so another is used; write a name such as 'orange', or '#f89c20'")
        return look._replace(colour="")
    return look
