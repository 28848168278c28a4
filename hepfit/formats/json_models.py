"""Models in JSON files: saved workspaces, and pyhf JSON with its patches."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from hepfit.errors import HepfitError, listing, located, warn
from hepfit.formats import json_text, saved
from hepfit.formats.model_file import ModelFile
from hepfit.formats.pyhf import reader as pyhf_json
from hepfit.formats.pyhf.patches import PatchSet, applied
from hepfit.inference.hypothesis_tests.calculators.calculator import TestOptions
from hepfit.options import checks_options
from hepfit.studies.signal_scans.patch_scan import PatchScan, scan_patches
from hepfit.workspace import Workspace

PatchChoice = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | float]
"""A patch file or several; or, within a patch set, a patch's name or its values."""


def read(
    path: Path,
    measurement: str | None = None,
    patch: PatchChoice | None = None,
    patchset: str | os.PathLike[str] | None = None,
    pdf: str | None = None,
    data: str | None = None,
) -> ModelFile:
    """The content tells the two formats apart."""
    with located(str(path)):
        document = json_text.parse(json_text.read(path))
        if saved.is_saved(document):
            _refuse_options(
                "a saved workspace", measurement=measurement, patch=patch, patchset=patchset, pdf=pdf, data=data
            )
            return ModelFile(saved.read(document), {path.name: path})
        if is_hs3(document):
            _refuse_options("HS3", patch=patch, patchset=patchset)
            return ModelFile(_hs3(document, measurement, pdf, data), {path.name: path})
        _refuse_options("pyhf JSON", pdf=pdf, data=data)
        is_patch_set = isinstance(document, dict) and "patches" in document
        if isinstance(document, list) or is_patch_set:
            raise HepfitError("this is a patch or a patch set; load its workspace, with this as `patch` or `patchset`")

    files = [path]
    place = str(path)
    if patchset is not None:
        file = _path(patchset)
        with located(str(patchset)):
            patches = PatchSet(json_text.read(file), document)
            name = patches.name_of(patch)
            with located(f"patch {name!r}"):
                document = patches.apply(name)
        files.append(file)
        place += f" with patch {name!r}"
    elif patch is not None:
        for file in _patch_files(patch):
            with located(f"patch file '{file}'"):
                document = applied(json.dumps(document), json_text.parse(json_text.read(file)))
            files.append(file)
            place += f" with {file}"

    with located(place):
        workspace = pyhf_json.read(document, measurement=measurement)
    others = [each["name"] for each in document["measurements"]]
    if measurement is None:
        measurement = others[0]
    others.remove(measurement)
    return ModelFile(workspace, _by_short_name(files), others)


def is_hs3(document: object) -> bool:
    return isinstance(document, dict) and "distributions" in document


def _hs3(document: json_text.JsonObject, measurement: str | None, pdf: str | None, data: str | None) -> Workspace:
    from hepfit.formats.roofit.building import workspace_of
    from hepfit.formats.roofit.hs3_file import Hs3File

    file = Hs3File(document)
    likelihood = file.likelihood(measurement, pdf, data)
    return workspace_of(file, likelihood, file.notes)


def _refuse_options(format: str, **options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise HepfitError(f"{format} has no use for {listing(given)}; leave it out")


def _patch_files(patch: PatchChoice) -> list[Path]:
    if isinstance(patch, list | tuple):
        return [_path(each) for each in patch]
    return [_path(patch)]


def _by_short_name(files: list[Path]) -> dict[str, Path | None]:
    """Files by their names, or by their paths where two have one name."""
    names = [file.name for file in files]
    inputs: dict[str, Path | None] = {}
    for file in files:
        is_unique = names.count(file.name) == 1
        inputs[file.name if is_unique else str(file)] = file
    return inputs


@checks_options
def patch_scan(
    background: str | os.PathLike[str],
    patchset: str | os.PathLike[str],
    *,
    patches: Sequence[str | Sequence[str | float]] | None = None,
    measurement: str | None = None,
    cl: float = 0.95,
    limits: bool = False,
    **options: Unpack[TestOptions],
) -> PatchScan:
    """Test every signal in a pyhf patch set, and find the contour of those that are excluded.

    Each patch is applied to the background-only workspace, and gets its CLs for a signal strength of 1. If a patch's
    fit fails, the scan goes on: that patch's numbers are NaN, and the result is not valid.

    Args:
        background: the file of the background-only workspace that the patch set was made for.
        patchset: the file of the patch set.
        patches: a list of the patches to test, each by its name or its values; all by default.
        measurement: which of the workspace's measurements to take; the first by default.
        cl: the confidence level of the contour and of the limits.
        limits: also find each patch's upper limit on the signal strength.
        poi: the parameter to test, in place of the measurement's parameter of interest.
        method: "auto", "asymptotic", "exact" or "toys". The default, "auto", chooses for each patch, and takes exact
            sums or toys where events are few. "asymptotic" is what pyhf does by default.
        statistic: "profile" (the default) or "simple", as for `exclusion`.
        toys: the number of toys for each hypothesis, where toys are used.
        precision: what twice the Monte Carlo error should come down to, in place of `toys`; 0.02 means 2%.
        rng: a seed or a numpy generator for the toys. The default is a fixed seed.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> scan = hepfit.patch_scan("BkgOnly.json", "patchset.json", method="asymptotic")  # doctest: +SKIP
        >>> excluded = [name for name, cls in zip(scan.names, scan.cls) if cls < 0.05]  # doctest: +SKIP
        >>> lines = scan.contour("expected")  # doctest: +SKIP
    """
    with located(str(background)):
        document = json_text.parse(json_text.read(_path(background)))
    with located(str(patchset)):
        patch_set = PatchSet(json_text.read(_path(patchset)), document)
        if patches is None:
            patches = list(patch_set.values)
        elif isinstance(patches, str):
            patches = [patches]
        workspaces = {}
        for name in map(patch_set.name_of, patches):
            with located(f"patch {name!r}"):
                workspaces[name] = pyhf_json.build(patch_set.apply(name), measurement=measurement)
        if not workspaces:
            raise HepfitError("there is no patch to test; give one or more")
    notes: list[str] = []
    for workspace in workspaces.values():
        notes += workspace.notes
    for note in dict.fromkeys(notes):
        warn(note)
    values = [patch_set.values[name] for name in workspaces]
    return scan_patches(workspaces, patch_set.labels, values, cl, limits, **options)


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise HepfitError(f"{given!r:.60} is no path; give a file, or with `patchset` a patch's name or values")
    return Path(given).expanduser()
