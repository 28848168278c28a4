"""What reading a model's file gives."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hepfit.workspace import Workspace


class ModelFile(NamedTuple):
    workspace: Workspace
    files: Mapping[str, Path | None]
    """Those that went into it."""
    other_measurements: Sequence[str] = ()
