"""The histograms that a config names, each read once and blamed on its own line."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hepfit.config.analysis import Analysis
from hepfit.config.document import Document
from hepfit.errors import HepfitError
from hepfit.inputs.bookings import Place
from hepfit.inputs.events import is_change, is_events
from hepfit.inputs.histograms import is_numbers
from hepfit.inputs.root import kept_open, split_source
from hepfit.model.histogram import Histogram
from hepfit.model.matrices import numbers_of
from hepfit.model.shape import Shape, has_shape, shape_of
from hepfit.workspace import Workspace
from hepfit.workspace.event_form import EventForm
from hepfit.workspace.short_form import EVENT_KEYS, is_shape

ROLES = ("background", "signal", "data")
MATRICES = ("background_covariance", "background_third_moments")
Loader = Callable[..., Analysis]
"""Reads another program's model, as `hepfit.load` does."""


def _is_url(file: str) -> bool:
    return "://" in file


class Sources:
    """Replaces every 'file.root:name' and shape in a config by its object, or by `None` if it is faulty."""

    def __init__(self, document: Document, folder: Path, flow: str) -> None:
        self._document = document
        self._folder = folder
        self._flow = flow
        self._read: dict[str, Histogram] = {}
        self._told: set[str] = set()
        self.files: dict[str, Path | None] = {}
        """Each file as the config spells it, and where it is. A URL has no path."""

    @kept_open()
    def channel(self, form: dict[str, Any], place: Place) -> dict[str, Any]:
        """A channel's keys, or the top level's, with their histograms."""
        keys = [key for key in form if key in (*ROLES, "systematics")]
        return form | {key: self.resolved(form[key], (*place, key)) for key in keys}

    def matrices(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config with numbers in place of the histograms that hold its matrices, which may be negative."""
        config = dict(config)
        for key in MATRICES:
            if isinstance(config.get(key), str):
                try:
                    config[key] = numbers_of(self._located(config[key]), "it").values.tolist()
                except HepfitError as error:
                    self._document.report((key,), str(error).removeprefix("it: "))
        return config

    def model(self, keys: dict[str, Any], load: Loader) -> Workspace | None:
        """That of another file."""
        if not self._document.sound(("model",)):
            return None
        options = {key: self._beside(value) if key in ("file", "patchset") else value for key, value in keys.items()}
        if "patch" in keys and "patchset" not in keys:
            options["patch"] = self._beside(keys["patch"])
        try:
            loaded = load(options.pop("file"), **options)
        except HepfitError as error:
            self._document.report(("model",), str(error))
            return None
        self.files |= loaded.files
        return loaded.base

    def _beside(self, file: object) -> object:
        """A path, a card's `label=path` or a list of them, from the config's folder."""
        if isinstance(file, list):
            return [self._beside(each) for each in file]
        label, sign, path = str(file).partition("=")
        if sign and not (self._folder / str(file)).exists():
            return f"{label}={self._folder / Path(path).expanduser()}"
        return str(self._folder / Path(str(file)).expanduser())

    def filled(self, config: dict[str, Any], cache: Path | None) -> dict[str, Any]:
        """The config with histograms in place of its events, and with `notes` on them."""
        document = self._document
        # A key that was refused for its type is missing here, which needs no second message.
        lacks_event_key = any(fault[-1] in EVENT_KEYS for fault in document.faults if fault)

        def report(place: Place, message: str) -> None:
            document.report(place, None if lacks_event_key else message)

        events = EventForm(
            config, self._folder, report, sound=not document.faults, files_only=True, written=document.written
        )
        config = events.filled(cache=cache)
        for file in events.files:
            if _is_url(file):
                self.files[file] = None
            else:
                self.files[os.path.relpath(file, self._folder)] = Path(file)
        for place in events.unfilled:
            document.report(place, None)
        return config | {"notes": events.notes}

    def resolved(self, value: Any, place: Place) -> object:
        """A copy of a value, with its histograms."""
        in_systematic = "systematics" in place
        in_sample = not in_systematic and ("signal" in place or "background" in place)
        if is_events(value) or (in_systematic and is_change(value, place[-1])):
            return value
        if in_sample and is_shape(value):
            return self._shape(value, place)
        if isinstance(value, dict):
            return {key: self.resolved(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list) and not is_numbers(value):  # counts stay the object that an alias may share
            return [self.resolved(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if in_systematic and (":" not in value or place[-1] == "formula"):  # a word or a formula, for the workspace
            return value
        try:
            return self._histogram(value)
        except HepfitError as error:
            self._report_once(place, str(error))
            return None

    def _shape(self, description: dict[str, Any], place: Place) -> Shape | None:
        try:
            return shape_of({key: self._with_template(item) for key, item in description.items()})
        except HepfitError as error:
            self._document.report(place, str(error))
            return None

    def _with_template(self, part: Any) -> object:
        """The density of a further observable may be a histogram in a file."""
        if has_shape(part) and isinstance(part["shape"], str) and ".root:" in part["shape"]:
            return part | {"shape": self._histogram(part["shape"])}
        return part

    def _report_once(self, place: Place, message: str) -> None:
        self._document.report(place, None if message in self._told else message)
        self._told.add(message)

    def _histogram(self, source: str) -> Histogram:
        if source not in self._read:
            self._read[source] = Histogram.read(self._located(source), flow=self._flow)
        return self._read[source]

    def _located(self, source: str) -> str:
        """With the path of its file, which is noted as an input."""
        file, key = split_source(source)
        path = None if _is_url(file) else self._folder / file
        self.files[file] = path
        return f"{path or file}:{key}"
