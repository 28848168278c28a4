"""The histograms that a config names, each read once and blamed on its own line."""

import os
from pathlib import Path
from typing import Any

from hepfit.config.document import Document
from hepfit.errors import HepfitError
from hepfit.inputs.bookings import Place
from hepfit.inputs.events import is_change, is_events
from hepfit.inputs.histograms import is_numbers
from hepfit.inputs.patterns import Pattern, is_pattern
from hepfit.inputs.root import kept_open, split_source
from hepfit.model.histogram import Histogram
from hepfit.workspace.event_form import EventForm
from hepfit.workspace.short_form import EVENT_KEYS, is_shape, shape_of

ROLES = ("background", "signal", "data")


class Sources:
    """Replaces every 'file.root:name' and shape in a config by its object, or by `None` if it is faulty."""

    def __init__(self, document: Document, folder: Path, flow: str) -> None:
        self._document, self._folder, self._flow = document, folder, flow
        self._read: dict[str, Histogram] = {}
        self._told: set[str] = set()
        self.files: dict[str, Path | None] = {}
        """Each file as the config spells it, and where it is. A URL has no path."""

    @kept_open()
    def channel(self, form: dict[str, Any], place: Place) -> dict[str, Any]:
        """A channel's keys, or the top level's, with their histograms."""
        keys = [key for key in form if key in (*ROLES, "systematics")]
        return form | {key: self.resolved(form[key], (*place, key)) for key in keys}

    def filled(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config with histograms in place of its events, and with `notes` on them."""
        document, known = self._document, set(self._document.faults)

        def report(place: Place, message: str) -> None:
            # A key that was refused for its type is missing here, which needs no second message.
            document.report(place, None if any(fault[-1] in EVENT_KEYS for fault in known if fault) else message)

        events = EventForm(config, self._folder, report, sound=not known, files_only=True)
        config = events.filled()
        for file in events.files:
            remote = "://" in file
            self.files[file if remote else os.path.relpath(file, self._folder)] = None if remote else Path(file)
        for place in events.unfilled:
            document.report(place, None)
        return config | {"notes": events.notes}

    def resolved(self, value: Any, place: Place) -> Any:
        """A copy of a value, with its histograms."""
        if is_events(value) or ("systematics" in place and is_change(value, place[-1])):
            return value
        if is_shape(value) and ("signal" in place or "background" in place) and "systematics" not in place:
            try:
                return shape_of(value)
            except HepfitError as error:
                self._document.report(place, str(error))
                return None
        if isinstance(value, dict):
            return {key: self.resolved(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list) and not is_numbers(value):  # counts stay the object that an alias may share
            return [self.resolved(item, (*place, index)) for index, item in enumerate(value)]
        # A systematic's effect may be a word or a formula, which the workspace judges.
        if not isinstance(value, str) or ("systematics" in place and (":" not in value or place[-1] == "formula")):
            return value
        if "systematics" in place and is_pattern(value):
            return Pattern(value, self._histogram)
        try:
            return self._histogram(value)
        except HepfitError as error:
            repeated = str(error) in self._told
            self._told.add(str(error))
            self._document.report(place, None if repeated else str(error))
            return None

    def _histogram(self, source: str) -> Histogram:
        if source not in self._read:
            file, key = split_source(source)
            path = self.files[file] = None if "://" in file else self._folder / file
            self._read[source] = Histogram.read(f"{path or file}:{key}", flow=self._flow)
        return self._read[source]
