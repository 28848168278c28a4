"""The commands that convert a model, and that test a patch set."""

import json
from pathlib import Path
from typing import Any

from hepfit.cli.figures import save_titled
from hepfit.cli.screen import Screen
from hepfit.config.analysis import Analysis
from hepfit.errors import HepfitError, listing, warn
from hepfit.formats import saving
from hepfit.json_files import patch_scan

DESCRIPTIONS = {"pyhf": "pyhf JSON", "hepfit": "a saved workspace"}


def convert(analysis: Analysis, out: Path, format: str | None, show: Screen) -> None:
    out = out.expanduser()
    if out.exists() and any(file and file.exists() and out.samefile(file) for file in analysis.files.values()):
        raise HepfitError(f"'{out}' is an input of this model, and would be lost; give another name")
    written = saving.write(analysis.workspace(), out, format, prefer_pyhf=True)
    if others := analysis.other_measurements:
        warn(f"'{out}' holds one measurement, and leaves out {listing(others)}; convert each with --measurement")
    show(f"Wrote {out} as {DESCRIPTIONS[written]}.")


def scan(background: Path, patchset: Path, as_json: bool, plot: Path | None, show: Screen, **options: Any) -> bool:
    """Returns whether the result is valid."""
    result = patch_scan(background, patchset, **{key: value for key, value in options.items() if value is not None})
    show(json.dumps(result.to_dict(), indent=2) if as_json else f"{patchset.name}\n\n{result!r}")
    if plot:
        save_titled(result, patchset.name, {}, [plot])
    return result.valid
