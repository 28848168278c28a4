"""The base of all results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, warn
from hepfit.options import methods_check_options
from hepfit.results.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = NDArray[np.float64]
T = TypeVar("T")


class _NoData:
    """The value of an observed quantity where the data are blinded or missing."""

    def __reduce__(self) -> str:
        return "NO_DATA"


NO_DATA: Any = _NoData()


class Observed(Generic[T]):
    """A result's field that rests on observed data. Reading it where there are none is an error."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: object, owner: type) -> T:
        if result is None:  # a dataclass asks its class for the field's default
            default: T = NO_DATA
            return default
        value: T = vars(result)[self.name]
        if value is NO_DATA:
            raise HepfitError(
                f"there is no observed result ('{self.name}'): the workspace is blinded or has no data; "
                "read the expected result, or use a workspace with all its data"
            )
        return value

    def __set__(self, result: object, value: T) -> None:
        vars(result)[self.name] = value


@runtime_checkable
class Serialisable(Protocol):
    """A result, a workspace, or a part of one that chooses its own form in JSON."""

    def to_dict(self) -> Mapping[str, object]: ...


def plain(value: object) -> Any:
    """A value as JSON holds it. What is missing or not finite becomes `None`."""
    if value is None or value is NO_DATA:
        return None
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    if isinstance(value, Serialisable):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


class Displayed:
    """Something that shows as a table, in text and in a notebook, and may have a figure."""

    def __init_subclass__(cls) -> None:
        methods_check_options(cls)

    def table(self) -> Table:
        """The table that it prints as."""
        raise NotImplementedError

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw on the matplotlib axes `ax`, or in a new figure, and return the axes."""
        from hepfit.plots import draw

        return draw(self, ax, **options)

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(Displayed):
    """The base class of all results.

    A result cannot be changed, and prints as a table, in a notebook too.
    """

    valid: bool = True
    """Whether the numbers can be used."""
    warnings: tuple[str, ...] = ()
    """What you should know about the result. The call also issues each message as a `HepfitWarning`."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def _table(self) -> Table:
        raise NotImplementedError

    def table(self) -> Table:
        """The table that the result prints as. Its `text()`, `html()`, `latex()` and `csv()` give it in those forms."""
        table = self._table()
        title = table.title if self.valid else f"{table.title}: NOT VALID"
        return replace(table, title=title, notes=(*table.notes, *self.warnings))

    def has(self, field: str = "observed") -> bool:
        """Whether there were data for this field. Reading a field that had none raises `HepfitError`."""
        choose("field", field, [name for name in vars(self) if not name.startswith("_")])
        return vars(self)[field] is not NO_DATA

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, ready for JSON. What is missing or infinite becomes `None`."""
        public = [field.name for field in fields(self) if not field.name.startswith("_")]
        return {name: plain(vars(self)[name]) for name in public}

    def announced(self) -> Self:
        """Issue the result's warnings and return it. hepfit's calls end with this, so you do not need to call it."""
        for message in self.warnings:
            warn(message)
        return self
