"""The error and warning classes, and the wording that messages share."""

import difflib
import inspect
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from types import FrameType

Patterns = str | Iterable[str]
"""A name, a shell pattern, or several of these."""


class HepfitError(Exception):
    """The error for input that hepfit cannot use. Its message names the place, the cause and the remedy.

    Example:
        >>> ws = hepfit.Workspace(data=[26], signal=[4], background=[20])
        >>> try:
        ...     ws.fix(muu=1)
        ... except hepfit.HepfitError as error:
        ...     print(error)
        unknown parameter 'muu'; did you mean 'mu'?
    """


class FitError(HepfitError):
    """The error for a failed fit that a test, limit or interval depends on, which leaves no number to give.

    It is a kind of `HepfitError`, so `except hepfit.HepfitError` catches both.
    """


class HepfitWarning(UserWarning):
    """The category of hepfit's warnings, which tell you something about an input or a result.

    Python's `warnings` module controls them. For example, `warnings.simplefilter("error", hepfit.HepfitWarning)` turns
    each into an exception.
    """


def warn(message: str) -> None:
    """Warn, pointing at the user's line rather than at hepfit's."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and _package_of(frame) in ("hepfit", "functools", "contextlib"):
        level += 1
        frame = frame.f_back
    warnings.warn(message, HepfitWarning, stacklevel=level)


def _package_of(frame: FrameType) -> str:
    module: str = frame.f_globals.get("__name__", "")
    return module.split(".")[0]


def shown(value: object) -> str:
    """A value for a message: its beginning or, if it prints as a table, its kind."""
    text = repr(value)
    return f"the {type(value).__name__} that was given" if "\n" in text else text[:60]


def listing(names: Iterable[object], most: int = 6) -> str:
    """Quoted names, cut short after `most`."""
    quoted = [repr(name) for name in names]
    text = ", ".join(quoted[:most])
    if len(quoted) > most:
        text += f" and {len(quoted) - most} more"
    return text


def suggestion(name: object, known: Iterable[str]) -> str:
    """The remedy for an unknown name: its near matches, or else the names there are."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if not by_folded:
        return "there are none"
    near = difflib.get_close_matches(str(name).casefold(), by_folded)
    if near:
        alternatives = " or ".join(repr(by_folded[match]) for match in near)
        return f"did you mean {alternatives}?"
    return f"choose from {listing(by_folded.values(), most=12)}"


def choose(what: str, name: object, known: Iterable[str]) -> None:
    """Refuse a name that is not among the known ones."""
    if not isinstance(name, str) or name not in known:
        raise HepfitError(f"unknown {what} {name!r}; {suggestion(name, known)}")


def matching(what: str, pattern: str, known: Collection[str]) -> list[str]:
    """The name itself, or else those that fit it as a shell pattern. One that fits none is refused."""
    if pattern in known:
        return [pattern]
    found = [name for name in known if fnmatchcase(name, pattern)]
    if not found:
        raise HepfitError(f"{pattern!r} matches no {what}; {suggestion(pattern, known)}")
    return found


def chosen(what: str, patterns: Patterns, known: Collection[str]) -> list[str]:
    """The names that fit a pattern or any of several, in the order of the patterns."""
    if isinstance(patterns, Mapping) or not isinstance(patterns, Iterable):
        raise HepfitError(f"give a {what}'s name, a pattern such as 'tt*', or a list of these, not {shown(patterns)}")
    names: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        names += matching(what, str(pattern), known)
    if not names:
        raise HepfitError(f"the list names no {what}; name one, or leave it out for all")
    return list(dict.fromkeys(names))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the place in front of any `HepfitError` raised inside."""
    try:
        yield
    except HepfitError as error:
        error.args = (f"{place}: {error}",)
        raise
