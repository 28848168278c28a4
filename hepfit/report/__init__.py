"""A run as one self-contained web page."""

from hepfit.report.page import page

__all__ = ["page"]
