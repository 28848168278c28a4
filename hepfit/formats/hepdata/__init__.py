"""Submissions to HEPData."""

from hepfit.formats.hepdata.library import require_library
from hepfit.formats.hepdata.submission import save_hepdata

__all__ = ["require_library", "save_hepdata"]
