"""The minimiser: its descent, its step and its search over valleys."""
