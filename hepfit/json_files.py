"""Models in JSON files: saved workspaces, and pyhf JSON with its patches."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from hepfit.config.analysis import Analysis
from hepfit.errors import HepfitError, listing, located, warn
from hepfit.formats import json_text, saved
from hepfit.formats.pyhf import reader as pyhf_json
from hepfit.formats.pyhf.patches import PatchSet, applied
from hepfit.inference.hypothesis_tests.calculators.calculator import TestOptions
from hepfit.options import checks_options
from hepfit.studies.signal_scans.patch_scan import PatchScan, scan_patches


def read(path: Path, measurement: str | None = None, patch: Any = None, patchset: Any = None) -> Analysis:
    """The content tells the two formats apart."""
    files, place = [path], str(path)
    with located(place):
        document = json_text.parse(json_text.read(path))
        if saved.is_saved(document):
            options = {"measurement": measurement, "patch": patch, "patchset": patchset}
            if unused := [name for name, value in options.items() if value is not None]:
                raise HepfitError(f"a saved workspace has no use for {listing(unused)}; leave it out")
            return Analysis(saved.read(document), {path.name: path})
        if isinstance(document, list) or (isinstance(document, dict) and "patches" in document):
            raise HepfitError("this is a patch or a patch set; load its workspace, with this as `patch` or `patchset`")
    if patchset is not None:
        files.append(_path(patchset))
        with located(str(patchset)):
            patches = PatchSet(json_text.read(files[-1]), document)
            name = patches.name_of(patch)
            with located(f"patch {name!r}"):
                document, place = patches.apply(name), f"{place} with patch {name!r}"
    elif patch is not None:
        for file in map(_path, patch if isinstance(patch, list | tuple) else [patch]):
            with located(f"patch file '{file}'"):
                document = applied(json.dumps(document), json_text.parse(json_text.read(file)))
            files, place = [*files, file], f"{place} with {file}"
    with located(place):
        workspace = pyhf_json.read(document, measurement=measurement)
    names = [file.name for file in files]
    inputs = {file.name if names.count(file.name) == 1 else str(file): file for file in files}
    measurements = [each["name"] for each in document["measurements"]]
    measurements.remove(measurements[0] if measurement is None else measurement)
    return Analysis(workspace, inputs, other_measurements=measurements)


@checks_options
def patch_scan(
    background: str | os.PathLike[str],
    patchset: str | os.PathLike[str],
    *,
    patches: Sequence[Any] | None = None,
    measurement: str | None = None,
    cl: float = 0.95,
    limits: bool = False,
    **options: Unpack[TestOptions],
) -> PatchScan:
    """CLs for every patch of a pyhf patch set, and the exclusion contour.

    Args:
        background: the background-only workspace that the patch set was made for.
        patches: test only those with these names or values.
        limits: also find each patch's upper limit on the signal strength.
        cl: the confidence level of the contour and the limits.

    Other options are those of `exclusion` and `upper_limit`.
    """
    with located(str(background)):
        document = json_text.parse(json_text.read(_path(background)))
    with located(str(patchset)):
        found = PatchSet(json_text.read(_path(patchset)), document)
        chosen = found.values if patches is None else [patches] if isinstance(patches, str) else patches
        workspaces = {}
        for name in map(found.name_of, chosen):
            with located(f"patch {name!r}"):
                workspaces[name] = pyhf_json.build(found.apply(name), measurement=measurement)
        if not workspaces:
            raise HepfitError("there is no patch to test; give one or more")
    for note in dict.fromkeys(note for workspace in workspaces.values() for note in workspace.notes):
        warn(note)
    return scan_patches(workspaces, found.labels, [found.values[name] for name in workspaces], cl, limits, **options)


def _path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise HepfitError(f"{given!r:.60} is no path; give a file, or with `patchset` a patch's name or values")
    return Path(given).expanduser()
