"""The true spectrum behind smeared measurements."""
