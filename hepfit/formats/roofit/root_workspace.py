"""A RooWorkspace in a ROOT file, as a graph."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from hepfit.disk import decoding
from hepfit.errors import HepfitError, choose, listing, suggestion
from hepfit.formats.roofit.data_stores import events_of
from hepfit.formats.roofit.graph import FileChannel, FileData, FileLikelihood, FileObject, FileVariable
from hepfit.formats.roofit.stream import Stored, Stream
from hepfit.inputs import root
from hepfit.results import Array

MOST_BYTES = 2**30
MOST_BINS = 10**6
"""Of a variable."""
UNBOUNDED = 1e30
"""RooFit's infinity."""
USUAL_DATA = ("obsData", "data_obs", "combData")


class RootWorkspace:
    def __init__(self, file: str, key: str | None = None) -> None:
        """Without a key, the file must hold one workspace."""
        self.file = file
        with root.opened(file) as directory:
            keys = directory.keys(filter_classname="RooWorkspace", cycle=False)
            if key is None and not keys:
                raise HepfitError("it holds no RooWorkspace; for its histograms or trees, name it in a config")
            if key is None and len(keys) > 1:
                raise HepfitError(f"it holds the RooWorkspaces {listing(keys)}; choose one, as in 'file.root:name'")
            if key is not None and key.partition(";")[0] not in keys:
                raise HepfitError(f"it has no RooWorkspace {key!r}; {suggestion(key, keys)}")
            found = directory.key(key or keys[0])
            if found.fObjlen > MOST_BYTES:
                raise HepfitError(
                    f"its workspace has over {MOST_BYTES:,} bytes; write it without its toys or snapshots"
                )
            chunk, _ = found.get_uncompressed_chunk_cursor()
            stream = Stream(bytes(found.fKeylen) + chunk.raw_data.tobytes(), directory.file.streamers)
            self._top = Stored(stream, "RooWorkspace", found.fKeylen)
            self._nodes = {node.name: node for node in self._top["_allOwnedNodes"].items}
            self._data = {data.name: data for data in self._top["_dataList"].items}
        self._auxiliary: dict[str, float] = {}
        """The global observables that the chosen data bring, which come before the workspace's."""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with decoding(self.file, "ROOT"):
            yield

    @property
    def names(self) -> list[str]:
        return [*self._nodes, *self._data]

    def has_data(self, name: str) -> bool:
        return name in self._data

    # The graph

    def variable(self, name: str) -> FileVariable | None:
        node = self._nodes.get(name)
        if node is None or node.class_name not in ("RooRealVar", "RooCategory"):
            return None
        with self._reading():
            is_constant = "Constant" in (node["_boolAttrib"] or ())
            if node.class_name == "RooCategory":
                index = node["_currentIndex"] if "_currentIndex" in node.members else node["_value"]["_value"]
                return FileVariable(float(index), is_constant=is_constant)
            if name in self._auxiliary:
                return FileVariable(self._auxiliary[name], is_constant=True)
            lower, upper = _range_of(node)
            label = f"{name} [{node['_unit']}]" if node["_unit"] else name
            return FileVariable(float(node["_value"]), lower, upper, is_constant, _edges_of(node), label)

    def object(self, name: str) -> FileObject | None:
        node = self._nodes.get(name)
        if node is None:
            return None
        with self._reading():
            fields = {member: _plain(value) for member, value in node.members.items()}
            if node.class_name == "RooProdPdf":
                fields["_pdfNSetList"] = _conditions(node)
            if "_dataHist" in fields:
                fields["_dataHist"] = _binned(node["_dataHist"])
        return FileObject(node.class_name, fields)

    # Its data

    def data(self, name: str) -> FileData:
        with self._reading():
            stored = self._data[name]
            return (
                _binned(stored)
                if stored.class_name == "RooDataHist"
                else events_of(stored["_dstore"], self.file).data()
            )

    def _data_by_state(self, name: str, category: Stored) -> dict[str, FileData]:
        stored, states = self._data[name], _states(category)
        if stored.class_name == "RooDataHist":
            return _binned_by_state(stored, category.name, list(states))
        store = stored["_dstore"]
        if store.class_name == "RooCompositeDataStore":
            parts = store["_dataMap"]
            return {
                label: events_of(parts[index], self.file).data() for label, index in states.items() if index in parts
            }
        events = events_of(store, self.file)
        if category.name not in events.categories:
            raise HepfitError(f"the data {name!r} lack the category {category.name!r}; choose others with `data`")
        return {label: events.data(events.categories[category.name] == index) for label, index in states.items()}

    # What is to be fitted

    @cached_property
    def _configs(self) -> dict[str, Stored]:
        configs = {}
        for wrapper in self._top["_genObjects"].items:
            for stored in wrapper["_list"].items if wrapper.class_name == "RooTObjWrap" else [wrapper]:
                if stored.class_name == "RooStats::ModelConfig":
                    configs[stored.name] = stored
        return configs

    def _named_set(self, config: Stored, member: str) -> list[str]:
        sets = self._top["_namedSets"] or {}
        name = config.members.get(member)
        return [item.name for item in sets[name].items] if name in sets else []

    def likelihood(self, measurement: str | None, pdf: str | None, data: str | None) -> FileLikelihood:
        """As a ModelConfig has it, but for the pdf and the data that are given."""
        with self._reading():
            if measurement is not None:
                choose("ModelConfig", measurement, self._configs)
            config = self._configs.get(measurement or "ModelConfig") or next(iter(self._configs.values()), None)
            if pdf is None:
                if config is None:
                    raise HepfitError("it has no ModelConfig; name its `pdf`, and its `data`")
                pdf = str(config["fPdfName"])
            choose("pdf", pdf, self._nodes)
            data = self._chosen_data(data)
            auxiliary = self._data[data].members.get("_globalObservables")
            self._auxiliary = {each.name: float(each["_value"]) for each in auxiliary.items} if auxiliary else {}
            channels = self._channels(self._nodes[pdf], data)
            if config is None:
                return FileLikelihood(channels)
            channels = [each._replace(conditional=self._named_set(config, "fConditionalObsName")) for each in channels]
            return FileLikelihood(channels, self._named_set(config, "fPOIName"), self._external_constraints(config))

    def _external_constraints(self, config: Stored) -> list[str]:
        """Also a density that is no factor of anything, and yet has a global observable for an input."""
        stated = self._named_set(config, "fExtConstraintsName")
        auxiliary = set(self._named_set(config, "fGlobalObsName"))
        for name, node in self._nodes.items():
            inputs = [node["x"], node["mean"]] if node.class_name in ("RooGaussian", "RooPoisson") else []
            if not auxiliary.isdisjoint(map(_plain, inputs)):
                stated.append(name)
        return stated

    def _chosen_data(self, data: str | None) -> str:
        if data is not None:
            choose("data set", data, self._data)
            return data
        usual = [name for name in USUAL_DATA if name in self._data]
        if not usual and len(self._data) != 1:
            remedy = f"name one of {listing(self._data)} as `data`" if self._data else "import the data into it"
            raise HepfitError(f"it is not clear which data are the observed ones; {remedy}")
        return str(next(iter(usual or self._data)))

    def _channels(self, pdf: Stored, data: str) -> list[FileChannel]:
        if pdf.class_name not in ("RooSimultaneous", "RooSimultaneousOpt"):
            return [FileChannel("main", pdf.name, self.data(data))]
        by_state = self._data_by_state(data, pdf["_indexCat"]["_arg"])
        return [
            FileChannel(each.name, each["_arg"].name, by_state.get(each.name)) for each in pdf["_pdfProxyList"].items
        ]


def _plain(value: object) -> object:
    """A member as JSON would have it: a proxy is the name of what it stands for, or a list of those."""
    if not isinstance(value, Stored):
        return value
    if value.class_name == "TNamed":  # as the name of a range is
        return value.name
    if "Proxy" not in value.class_name:
        return None
    if "_arg" in value.members:
        return value["_arg"] and _reference(value["_arg"])
    return [_reference(item) for item in value.items]


def _reference(node: Stored) -> str | float:
    return float(node["_value"]) if node.class_name == "RooConstVar" else node.name


def _conditions(product: Stored) -> list[Mapping[str, object]]:
    """For each factor, the observables that it is normalised over, or those that it is conditional on."""
    sets = product["_pdfNSetList"]
    conditions: list[Mapping[str, object]] = []
    for each in sets.items if isinstance(sets, Stored) else sets:
        conditions.append({"are_given": each["_name"] == "cset", "names": [item.name for item in each.items]})
    return conditions


def _states(category: Stored) -> dict[str, int]:
    if "_stateNames" in category.members:
        return {label: int(index) for label, index in category["_stateNames"].items()}
    states = {}
    for state in category["_types"].items:
        states[state["_label"].tobytes().partition(b"\0")[0].decode("latin-1")] = int(state["_value"])
    return states


def _range_of(variable: Stored) -> tuple[float, float]:
    binning = variable["_binning"]
    if binning.class_name == "RooParamBinning":
        raise HepfitError(f"the range of {variable.name!r} depends on other variables; give it a fixed one")
    lower, upper = binning["_range"] if "_range" in binning.members else (binning["_xlo"], binning["_xhi"])
    return -math.inf if lower <= -UNBOUNDED else float(lower), math.inf if upper >= UNBOUNDED else float(upper)


def _edges_of(variable: Stored) -> Array | None:
    binning, (lower, upper) = variable["_binning"], _range_of(variable)
    if "_boundaries" in binning.members:
        edges = np.array(sorted(binning["_boundaries"]), dtype=float)
        return edges[(edges >= lower) & (edges <= upper)]
    bins = binning.members.get("_nbins", 0)
    return np.linspace(lower, upper, bins + 1) if 0 < bins <= MOST_BINS and math.isfinite(upper - lower) else None


def _binned(stored: Stored) -> FileData:
    variables = stored["_vars"].items
    if any(variable.class_name != "RooRealVar" for variable in variables):
        raise HepfitError(f"the data {stored.name!r} have a category; fit them with a RooSimultaneous")
    return _with_contents(variables, stored["_wgt"], stored["_sumw2"])


def _with_contents(variables: list[Stored], contents: Array, variances: Array | None) -> FileData:
    axes = [edges for edges in map(_edges_of, variables) if edges is not None]
    if len(axes) != len(variables) or math.prod(len(edges) - 1 for edges in axes) != len(contents):
        raise HepfitError("the bins of a RooDataHist are not those of its variables; write it anew")
    known = np.array(variances, dtype=float) if variances is not None and len(variances) else None
    return FileData([each.name for each in variables], None, np.array(contents, dtype=float), axes, known)


def _binned_by_state(stored: Stored, category: str, labels: list[str]) -> dict[str, FileData]:
    """The category is one more axis, whose bins are its states in the order in which they were defined."""
    variables = stored["_vars"].items
    position = [variable.name for variable in variables].index(category)
    labels = variables[position].members.get("_insertionOrder") or labels
    others = [variable for variable in variables if variable.name != category]
    shape = [len(_edges_of(variable)) - 1 for variable in others]  # type: ignore[arg-type]
    shape.insert(position, len(labels))
    contents = np.moveaxis(stored["_wgt"].reshape(shape), position, 0)
    return {label: _with_contents(others, own.ravel(), None) for label, own in zip(labels, contents, strict=True)}
