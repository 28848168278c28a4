"""The choice of a background function."""
