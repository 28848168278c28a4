"""Immutable descriptions of a statistical model."""
