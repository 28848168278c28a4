"""What all mappings of a config have in common."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Pair = Annotated[list[float], Field(min_length=2, max_length=2)]


class Section(BaseModel):
    """A mapping with fixed keys. Each is optional, and an empty value is the same as none."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


def optional(meaning: str) -> Any:
    """A key that may be left out. Editors and the manual show what it means."""
    return Field(None, description=meaning)
