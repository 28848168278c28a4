"""Writing a model in another format."""

from pathlib import Path

from hepfit.cli.screen import Screen
from hepfit.config.analysis import Analysis
from hepfit.errors import HepfitError, listing, warn
from hepfit.formats import saving

DESCRIPTIONS = {"hs3": "HS3", "pyhf": "pyhf JSON", "hepfit": "a saved workspace"}


def convert(analysis: Analysis, out: Path, format: str | None, show: Screen) -> None:
    out = out.expanduser()
    inputs = [file for file in analysis.files.values() if file is not None and file.exists()]
    if out.exists() and any(out.samefile(file) for file in inputs):
        raise HepfitError(f"'{out}' is an input of this model, and would be lost; give another name")
    written = saving.write(analysis.workspace(), out, format, prefer_pyhf=True)
    others = analysis.other_measurements
    if others:
        warn(f"'{out}' holds one measurement, and leaves out {listing(others)}; convert each with --measurement")
    show(f"Wrote {out} as {DESCRIPTIONS[written]}.")
