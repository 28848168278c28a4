"""A run as one self-contained web page, and the problems that it lists."""

from hepfit.report.page import Picture, page
from hepfit.report.problems import Problem, problems_of

__all__ = ["Picture", "Problem", "page", "problems_of"]
