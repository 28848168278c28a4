"""Backgrounds from side-bands and control regions."""
