"""Configs: their schema, the workspace that they describe, and the steps that they run."""
