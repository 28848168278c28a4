"""An HS3 file, of the standard or in ROOT's dialect, as a graph."""

import math
from collections.abc import Mapping
from typing import Any

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats.roofit.graph import FileChannel, FileData, FileLikelihood, FileObject, FileVariable
from hepfit.formats.roofit.hs3_data import by_name, data_of, names, number, record

DEFAULT_VALUES, DEFAULT_DOMAIN = "default_values", "default_domain"
AUXILIARY = "global_observables"
"""How ROOT ends the name of their domain."""


class Hs3File:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        self._objects = by_name(document, "functions") | by_name(document, "distributions")
        self._data, self._analyses = by_name(document, "data"), by_name(document, "analyses")
        self._likelihoods = by_name(document, "likelihoods")
        misc = document.get("misc")
        self._of_root = record(misc.get("ROOT_internal", {}) if isinstance(misc, dict) else {}, "'ROOT_internal'")
        self._of_hepfit = record(misc.get("hepfit", {}) if isinstance(misc, dict) else {}, "'hepfit'")
        self._is_from_root = bool(self._of_root) or "ROOT" in str(document.get("metadata"))
        self._variables: dict[str, FileVariable] = {}
        self.notes: list[str] = []

    # The graph

    def variable(self, name: str) -> FileVariable | None:
        return None if name in self._objects else self._variables.get(name)

    def object(self, name: str) -> FileObject | None:
        entry = self._objects.get(name)
        if entry is None:
            return None
        if not isinstance(entry.get("type"), str):
            raise HepfitError(
                f"{name!r} has no type, as ROOT writes a class that it cannot export; load the RooWorkspace itself"
            )
        return FileObject(entry["type"], {**entry, "is_from_root": self._is_from_root})

    def _read_variables(self, analyses: list[Mapping[str, Any]]) -> None:
        """An analysis's own values and domains come after the default ones."""
        points, domains = by_name(self.document, "parameter_points"), by_name(self.document, "domains")
        wanted_points = [DEFAULT_VALUES if DEFAULT_VALUES in points else next(iter(points), "")]
        wanted_domains = [DEFAULT_DOMAIN] if DEFAULT_DOMAIN in domains or analyses else list(domains)[:1]
        for analysis in analyses:
            wanted_points += names(analysis, "init")
            wanted_domains += names(analysis, "domain") + names(analysis, "domains")
        for point in wanted_points:
            for name, entry in by_name(points.get(point, {}), "parameters").items():
                with located(f"parameter {name!r}"):
                    self._variables[name] = FileVariable(number(entry, "value"), is_constant=bool(entry.get("const")))
        for domain in wanted_domains:
            for name, axis in by_name(domains.get(domain, {}), "axes").items():
                with located(f"domain {domain!r}, axis {name!r}"):
                    lower, upper = number(axis, "min", -math.inf), number(axis, "max", math.inf)
                known = self._variables.get(name) or FileVariable(min(max(1.0, lower), upper))
                is_constant = known.is_constant or domain.endswith(AUXILIARY)
                self._variables[name] = known._replace(lower=lower, upper=upper, is_constant=is_constant, label=name)

    # What is to be fitted

    def likelihood(self, measurement: str | None, pdf: str | None, data: str | None) -> FileLikelihood:
        if pdf is not None or data is not None or not self._likelihoods:
            analyses = list(self._analyses.values())[:1]
            self._read_variables(analyses)
            return FileLikelihood(self._pairs(pdf, data), _pois(analyses), new_names=self._new_names())
        chosen = self._chosen_likelihoods(measurement)
        analyses = [each for name, each in self._analyses.items() if each.get("likelihood") in chosen]
        if measurement in self._analyses:
            analyses = [self._analyses[measurement]]
        self._read_variables(analyses)
        channels, constraints = [], []
        for name in chosen:
            with located(f"likelihood {name!r}"):
                entry = self._likelihoods[name]
                if entry.get("data") == [0]:
                    raise HepfitError("ROOT has written no name for its data; choose them with `pdf` and `data`")
                pdfs, sets = names(entry, "distributions"), names(entry, "data")
                if len(pdfs) != len(sets):
                    raise HepfitError("it needs data for each of its distributions")
                channels += [self._channel(*pair) for pair in zip(pdfs, sets, strict=True)]
                constraints += names(entry, "aux_distributions")
        return FileLikelihood(channels, _pois(analyses), constraints, self._new_names())

    def _new_names(self) -> Mapping[str, str]:
        new_names = record(self._of_hepfit.get("names", {}), "'names'")
        if not all(isinstance(name, str) and name for name in new_names.values()):
            raise HepfitError("hepfit's 'names' must be texts")
        return new_names

    def _chosen_likelihoods(self, measurement: str | None) -> list[str]:
        """Those of observed data. Several are multiplied if they share neither data nor a distribution."""
        if measurement is not None:
            choose("analysis or likelihood", measurement, [*self._analyses, *self._likelihoods])
            name = self._analyses[measurement].get("likelihood") if measurement in self._analyses else measurement
            choose("likelihood", name, self._likelihoods)
            return [str(name)]
        observed = [name for name in self._likelihoods if "asimov" not in name.lower()] or list(self._likelihoods)
        if len(observed) == 1:
            return observed
        used = [
            each
            for name in observed
            for key in ("distributions", "data")
            for each in names(self._likelihoods[name], key)
        ]
        if len(set(used)) < len(used):
            raise HepfitError(f"it has the likelihoods {listing(observed)}; choose one as `measurement`")
        self.notes.append(f"the likelihoods {listing(observed)} are multiplied; `measurement` chooses one alone")
        return observed

    def _combined(self, kind: str) -> Mapping[str, Any]:
        return record(self._of_root.get(kind, {}), repr(kind))

    def _pairs(self, pdf: str | None, data: str | None) -> list[FileChannel]:
        """ROOT's simultaneous pdfs and their data have names too."""
        combined = self._combined("combined_distributions")
        if pdf is None:
            pdf = _only("pdf", list(combined) or self._unused_distributions())
        if data is None:
            data = _only("data", list(self._combined("combined_datasets") or self._data))
        choose("pdf", pdf, [*self._objects, *combined])
        if pdf in self._objects:
            return [self._channel(pdf, data)]
        entry = record(combined[pdf], repr(pdf))
        pairs = zip(names(entry, "distributions"), names(entry, "labels"), strict=False)
        return [self._channel(part, f"{data}_{label}") for part, label in pairs]

    def _unused_distributions(self) -> list[str]:
        used: set[str] = set()
        for entry in self._objects.values():
            for key, value in entry.items():
                items = value if isinstance(value, list) else [value]
                used.update(item for item in items if isinstance(item, str) and key != "name")
        return [name for name in by_name(self.document, "distributions") if name not in used]

    def _channel(self, pdf: str, data: str) -> FileChannel:
        choose("data set", data, self._data)
        with located(f"data {data!r}"):
            found: FileData = data_of(self._data[data])
        for combined in self._combined("combined_distributions").values():
            entry = record(combined, "a combined distribution")
            pairs = zip(names(entry, "distributions"), names(entry, "labels"), strict=False)
            labels = [label for own_pdf, label in pairs if own_pdf == pdf]
            if len(labels) > 1:  # one pdf serves several states
                labels = [label for label in labels if data.endswith(f"_{label}")]
            if labels:
                label = max(labels, key=len)
                return FileChannel(label, pdf, found, label in names(self._of_hepfit, "floored"))
        return FileChannel(pdf.removeprefix("model_") or pdf, pdf, found)


def _only(option: str, candidates: list[str]) -> str:
    if len(candidates) != 1:
        raise HepfitError(f"it does not say what to fit; name one of {listing(candidates, 12) or 'none'} as `{option}`")
    return candidates[0]


def _pois(analyses: list[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(poi for analysis in analyses for poi in names(analysis, "parameters_of_interest")))
