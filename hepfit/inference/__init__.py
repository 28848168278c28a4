"""Fits, intervals, scans, tests and limits."""
