"""Fits, intervals and scans."""
