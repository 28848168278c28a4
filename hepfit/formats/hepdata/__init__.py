"""Submissions to HEPData."""

from hepfit.formats.hepdata.submission import save_hepdata

__all__ = ["save_hepdata"]
