"""The workspace: its short form, its edits and its blinding."""

from hepfit.workspace.workspace import Workspace, with_common_bins

__all__ = ["Workspace", "with_common_bins"]
