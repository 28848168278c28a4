"""JSON patches (RFC 6902), and pyhf's patch sets: a signal hypothesis is a patch to a background-only workspace."""

import hashlib
import json
from collections.abc import Iterable

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formats import json_text
from hepfit.formats.pyhf.reader import VERSION, required
from hepfit.model.histogram import finite
from hepfit.model.sample import refuse_repeats

DIGESTS = ("sha256", "md5")
MIB = 2**20
MOST_COPIED = 16 * MIB
"""How many characters the copies of one patch may add up to; each can double the document."""


def applied(text: str, operations: object) -> object:
    """The document in this JSON text, patched. Parsing text is the quickest way to a fresh copy."""
    import jsonpatch
    import jsonpointer

    if not isinstance(operations, list):
        raise HepfitError("a patch is a list of operations; give a patch set as `patchset`, and a name as `patch`")
    refusals = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException)
    malformed = (TypeError, LookupError, ValueError, AttributeError, RecursionError)  # jsonpatch lets these through
    document = json.loads(text)
    copied = 0
    for number, operation in enumerate(operations, start=1):
        try:
            if operation["op"] == "copy":
                copied += len(json.dumps(jsonpointer.resolve_pointer(document, operation["from"])))
            if copied > MOST_COPIED:
                raise HepfitError(f"it copies more than {MOST_COPIED // MIB} MiB; write the values out instead")
            document = jsonpatch.apply_patch(document, [operation], in_place=True)
        except refusals + malformed as error:
            raise HepfitError(
                f"operation {number}, {operation!r:.80}, fails ({error!s:.100}); "
                "check that the patch was made for this workspace"
            ) from None
    return document


class PatchSet:
    """Named patches with their values, such as masses, checked against the workspace that they were made for."""

    def __init__(self, content: bytes, background: object) -> None:
        document = json_text.parse(content)
        metadata = required(document, "metadata", dict)
        if document.get("version", VERSION) != VERSION:
            raise HepfitError(f"this is version {document['version']!r} of pyhf's patch sets; hepfit reads {VERSION}")
        self._background = json.dumps(background)
        _verify(required(metadata, "digests", dict), background)
        self.labels = tuple(map(str, required(metadata, "labels", list)))
        patches = required(document, "patches", list)
        names = [required(required(patch, "metadata", dict), "name", str) for patch in patches]
        refuse_repeats(names, "patch")
        self.values: dict[str, tuple[str | float, ...]] = {}
        self._operations = {}
        for name, patch in zip(names, patches, strict=True):
            with located(f"patch {name!r}"):
                values = required(patch["metadata"], "values", list)
                if len(values) != len(self.labels):
                    raise HepfitError(f"it has {len(values)} values; give one for each of {listing(self.labels)}")
                self.values[name] = tuple(map(_text_or_number, values))
                self._operations[name] = required(patch, "patch", list)

    def name_of(self, patch: object) -> str:
        """Of the patch with this name, or with these values."""
        if patch is None:
            raise HepfitError(
                f"name one of its patches as `patch`, or test all with patch_scan: {listing(self.values)}"
            )
        if isinstance(patch, Iterable) and not isinstance(patch, str):
            wanted = tuple(patch)
            found = [name for name, values in self.values.items() if values == wanted]
            if len(found) != 1:
                raise HepfitError(f"{len(found)} patches have {listing(self.labels)} = {wanted}; give a patch's name")
            return found[0]
        choose("patch", patch, self.values)
        return str(patch)

    def apply(self, name: str) -> object:
        """The workspace with this patch. jsonpatch puts the operations' own values into it, so it gets copies."""
        operations = json.loads(json.dumps(self._operations[name]))
        return applied(self._background, operations)


def _text_or_number(value: object) -> str | float:
    if isinstance(value, str):
        return value
    return finite(value, "a value")


def _verify(digests: dict[str, object], background: object) -> None:
    """pyhf's digest is of the parsed workspace, so a file's layout and line ends do not matter."""
    if not digests:
        raise HepfitError(f"it has no digest of its workspace; add one of {listing(DIGESTS)}")
    text = json.dumps(background, sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
    for algorithm, stated in digests.items():
        choose("digest", algorithm, DIGESTS)
        found = hashlib.new(algorithm, text, usedforsecurity=False).hexdigest()
        if found != str(stated).lower():
            raise HepfitError(
                f"it was made for a workspace with the {algorithm} digest {stated}, but this one has {found}; "
                "give the background-only workspace that was published with it, unchanged"
            )
