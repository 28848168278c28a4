"""hepfit's own saved workspace."""

from hepfit.formats.saved.document import is_saved, read, write

__all__ = ["is_saved", "read", "write"]
