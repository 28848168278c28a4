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
    """Read the `results.json` that `hepfit run` wrote, and return it as a dict.

    Its key "results" holds each step's `to_dict()` under the step's name, and "valid" says whether every step and
    figure succeeded. The manual's reference page on runs lists the other keys. Files from earlier versions of hepfit
    are returned in the current format, and a file in a newer format is an error.

    Args:
        path: the file, or the output folder that holds it.

    Example:
        >>> record = hepfit.load_results("hepfit-output")  # doctest: +SKIP
        >>> limit = record["results"]["upper_limit"]["observed"]  # doctest: +SKIP
    """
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
