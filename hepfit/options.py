"""A misspelt option of a public call is bad input like any other, and gets a suggestion."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar, Unpack, get_args, get_origin

from hepfit.errors import HepfitError, suggestion

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Class = TypeVar("Class", bound=type)


def checks_options(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make a function refuse an unknown keyword with a `HepfitError`."""

    @functools.wraps(function)
    def checking(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        if options:
            _refuse_unknown(function, options)
        return function(*arguments, **options)

    return checking


def methods_check_options(cls: Class) -> Class:
    """Make a class's constructor and public methods refuse an unknown keyword."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(checks_options(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, checks_options(member))
    return cls


def _refuse_unknown(function: Callable[..., object], names: Iterable[str]) -> None:
    known = _keywords(function)
    if known is None:
        return
    for name in names:
        if name not in known:
            call = function.__qualname__.removesuffix(".__init__").split(".")[-1]
            raise HepfitError(f"{call} has no option {name!r}; {suggestion(name, known)}")


@functools.cache
def _keywords(function: Callable[..., object]) -> list[str] | None:
    """The keywords that a function takes, or `None` if it takes any."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            if get_origin(parameter.annotation) is not Unpack:
                return None
            (typed_dict,) = get_args(parameter.annotation)
            names += list(typed_dict.__annotations__)
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            names.append(parameter.name)
    return [name for name in names if name not in ("self", "cls")]
