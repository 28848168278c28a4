"""The workspace: its short form, its edits and its blinding."""

from hepfit.workspace.workspace import Workspace

__all__ = ["Workspace"]
