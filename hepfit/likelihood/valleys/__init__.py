"""The search over valleys, and the guides that say where a model can have more than one."""
