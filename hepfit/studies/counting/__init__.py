"""Counting experiments."""
