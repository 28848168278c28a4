"""The same tests on many signal hypotheses."""
