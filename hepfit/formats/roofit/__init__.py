"""RooFit's models: a graph of functions and densities, from a RooWorkspace or from HS3, as a workspace.

Importing these modules fills the table of kinds.
"""

from hepfit.formats.roofit import combinations, densities, functions, hs3_templates, templates

__all__ = ["combinations", "densities", "functions", "hs3_templates", "templates"]
