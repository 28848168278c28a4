"""The results.json of a run."""

import os
from pathlib import Path
from typing import Any

from hepfit.errors import HepfitError, located
from hepfit.formats import json_text
from hepfit.options import checks_options

FORMAT = "hepfit-results"
VERSION = 1
NAME = "results.json"


@checks_options
def load_results(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a run recorded, from its results.json or its output folder, in today's format."""
    path = Path(path)
    if path.is_dir():
        path /= NAME
    with located(str(path)):
        record = json_text.parse(json_text.read(path))
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise HepfitError(f"it holds no results of hepfit; give the {NAME} that `hepfit run` wrote")
        version = record.get("format_version")
        if version != VERSION:
            raise HepfitError(f"it has format {version!r}, and this hepfit reads {VERSION}; upgrade hepfit")
    return record
