"""The events of a RooDataSet, which RooFit keeps in vectors or in a tree."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formats.roofit.graph import FileData
from hepfit.formats.roofit.stream import Stored
from hepfit.inputs import root
from hepfit.results import Array


@dataclass(frozen=True)
class StoredEvents:
    columns: dict[str, Array]
    categories: dict[str, Any]
    weights: Array | None

    def data(self, chosen: Any = slice(None)) -> FileData:
        coordinates = np.column_stack(list(self.columns.values()))[chosen]
        return FileData(list(self.columns), coordinates, None if self.weights is None else self.weights[chosen])


def events_of(store: Stored, file: str) -> StoredEvents:
    if store.class_name == "RooVectorDataStore":
        vectors = [*store["_realStoreList"], *store["_realfStoreList"]]
        columns = {vector["_nativeReal"].name: np.array(vector["_vec"], dtype=float) for vector in vectors}
        categories = {each["_cat"].name: each["_vec"] for each in store["_catStoreList"] if each["_vec"] is not None}
    elif store.class_name == "RooTreeDataStore":
        columns, categories = {}, {}
        for variable in store["_varsww"].items:
            if variable.class_name == "RooCategory":
                categories[variable.name] = _branch(store, file, f"{variable.name}_idx", ">i4")
            else:
                columns[variable.name] = _branch(store, file, variable.name, ">f8").astype(float)
    else:
        raise _unreadable(f"a {store.class_name:.40}, which hepfit cannot read")
    weights = columns.pop(store["_wgtVar"].name) if store["_wgtVar"] else None
    return StoredEvents(columns, categories, weights)


def _branch(store: Stored, file: str, name: str, dtype: str) -> NDArray[Any]:
    """ROOT 6 writes the tree beside the workspace, and ROOT 5 within it."""
    tree = store.members.get("_tree")
    if tree is None:
        with root.opened(file) as directory:
            key = re.sub("[ ;/#-]", "_", f"RooTreeDataStore_{store.name}_{store['fTitle']}")
            if key not in directory:
                raise _unreadable(f"the tree {key!r}, which the file lacks")
            return np.asarray(directory[key][name].array(library="np"))
    branches = [branch for branch in tree["fBranches"].items if branch.name == name]
    content = b"".join(basket["content"] for branch in branches for basket in branch["fBaskets"]["items"] if basket)
    if len(content) != tree["fEntries"] * np.dtype(dtype).itemsize:
        raise _unreadable(f"a tree whose branch {name!r} lies outside the workspace")
    return np.frombuffer(content, dtype)


def _unreadable(where: str) -> HepfitError:
    return HepfitError(
        f"its data are in {where}; in ROOT 6, call convertToVectorStore() on them and write the workspace again"
    )
