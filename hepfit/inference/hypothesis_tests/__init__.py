"""Tests of a signal strength, and the limits and intervals that follow from them."""
