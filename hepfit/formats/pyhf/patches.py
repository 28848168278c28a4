"""JSON patches (RFC 6902), and pyhf's patch sets: a signal hypothesis is a patch to a background-only workspace."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats import json_text
from hepfit.formats.pyhf.reader import required
from hepfit.model.histogram import finite
from hepfit.model.sample import refuse_repeats

DIGESTS = ("sha256", "md5")
MOST_COPIED = 16 * 2**20
"""How many characters the copies of one patch may add up to; each can double the document."""


def applied(text: str, operations: Any) -> Any:
    """The document in this JSON text, patched. Parsing text is the quickest way to a fresh copy."""
    import jsonpatch
    import jsonpointer

    if not isinstance(operations, list):
        raise HepfitError("a patch is a list of operations; give a patch set as `patchset`, and a name as `patch`")
    document, copied = json.loads(text), 0
    for number, operation in enumerate(operations, start=1):
        try:
            if operation["op"] == "copy":
                copied += len(json.dumps(jsonpointer.resolve_pointer(document, operation["from"])))
            if copied > MOST_COPIED:
                raise HepfitError(f"it copies more than {MOST_COPIED >> 20} MiB; write the values out instead")
            document = jsonpatch.apply_patch(document, [operation], in_place=True)
        except (
            *(jsonpatch.JsonPatchException, jsonpointer.JsonPointerException),
            *(TypeError, LookupError, ValueError, AttributeError, RecursionError),
        ) as error:
            raise HepfitError(
                f"operation {number}, {operation!r:.80}, fails ({error!s:.100}); "
                "check that the patch was made for this workspace"
            ) from None
    return document


class PatchSet:
    """Named patches with their values, such as masses, checked against the workspace that they were made for."""

    def __init__(self, content: bytes, background: Any) -> None:
        document = json_text.parse(content)
        metadata = required(document, "metadata", dict)
        if document.get("version", "1.0.0") != "1.0.0":
            raise HepfitError(f"this is version {document['version']!r} of pyhf's patch sets; hepfit reads 1.0.0")
        self._background = json.dumps(background)
        _verify(required(metadata, "digests", dict), background)
        self.labels = tuple(map(str, required(metadata, "labels", list)))
        patches = required(document, "patches", list)
        names = [required(required(patch, "metadata", dict), "name", str) for patch in patches]
        refuse_repeats(names, "patch")
        self.values: dict[str, tuple[Any, ...]] = {}
        self._operations = {}
        for name, patch in zip(names, patches, strict=True):
            with located(f"patch {name!r}"):
                values = required(patch["metadata"], "values", list)
                if len(values) != len(self.labels):
                    raise HepfitError(f"it has {len(values)} values; give one for each of {listing(self.labels)}")
                self.values[name] = tuple(x if isinstance(x, str) else finite(x, "a value") for x in values)
                self._operations[name] = required(patch, "patch", list)

    def name_of(self, patch: Any) -> str:
        """Of the patch with this name, or with these values."""
        if patch is None:
            raise HepfitError(
                f"name one of its patches as `patch`, or test all with patch_scan: {listing(self.values)}"
            )
        if isinstance(patch, Iterable) and not isinstance(patch, str):
            wanted = tuple(patch)
            if len(found := [name for name, values in self.values.items() if values == wanted]) != 1:
                raise HepfitError(f"{len(found)} patches have {listing(self.labels)} = {wanted}; give a patch's name")
            return found[0]
        choose("patch", patch, self.values)
        return str(patch)

    def apply(self, name: str) -> Any:
        return applied(self._background, json.loads(json.dumps(self._operations[name])))


def _verify(digests: dict[str, Any], background: Any) -> None:
    """pyhf's digest is of the parsed workspace, so a file's layout and line ends do not matter."""
    if not digests:
        raise HepfitError(f"it has no digest of its workspace; add one of {listing(DIGESTS)}")
    text = json.dumps(background, sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
    for algorithm, stated in digests.items():
        choose("digest", algorithm, DIGESTS)
        if (found := hashlib.new(algorithm, text, usedforsecurity=False).hexdigest()) != str(stated).lower():
            raise HepfitError(
                f"it was made for a workspace with the {algorithm} digest {stated}, but this one has {found}; "
                "give the background-only workspace that was published with it, unchanged"
            )
