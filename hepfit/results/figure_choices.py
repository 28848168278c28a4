"""What a figure can be asked for. Configs are checked against these without importing matplotlib."""

from typing import Literal

ExperimentStyle = Literal["ALICE", "ATLAS", "CMS", "DUNE", "LHCb", "ROOT"]
FigureFormat = Literal["png", "pdf", "svg"]
LowerPanel = Literal["ratio", "ratio_to_total", "pulls", "none"]
