"""Fits of one curve: points, efficiencies and spectra."""
