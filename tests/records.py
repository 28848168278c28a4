"""Comparing results through their records."""


def numbers(value, path=()):
    """All numbers in a result's record, by their place."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key != "covariance":  # its order changes with a masked channel's parameters
                yield from numbers(item, (*path, key))
    elif isinstance(value, int | float):
        yield path, float(value)
