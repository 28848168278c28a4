"""Studies built on inference."""
