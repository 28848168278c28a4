"""The unit of an axis."""


def unit_of(axis_title: str) -> str:
    """'GeV' for 'Mass [GeV]', and nothing for a title that does not end in brackets."""
    _, bracket, rest = axis_title.rpartition("[")
    if bracket and rest.endswith("]"):
        return rest.removesuffix("]")
    return ""
