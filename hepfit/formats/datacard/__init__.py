"""Combine's datacards."""

from hepfit.formats.datacard.building import read

__all__ = ["read"]
