"""Histograms from files and objects."""
