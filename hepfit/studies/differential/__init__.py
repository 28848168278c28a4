"""Differential cross-sections, unfolded in the likelihood."""
