"""Users' text in a figure. A name is always plain text; a label may hold mathtext between dollar signs."""

import re

from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

from hepfit.errors import HepfitError, shown, warn
from hepfit.results.units import unit_of

LONGEST_NAME = 28
LARGEST_FORMULA = 100
"""In font sizes. One that is wider or higher could take all memory to draw."""


def literal(text: str) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def short(name: str, longest: int = LONGEST_NAME) -> str:
    """A user's name as text that fits a legend or a tick."""
    if len(name) > longest:
        half = longest // 2
        name = f"{name[:half]}…{name[-(half - 1) :]}"
    return literal(name)


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise HepfitError(f"{what} must be text, not {shown(text)}; put it in quotes")
    return text


def typeset(label: str) -> str:
    """A label with its mathematics. Where matplotlib cannot set that, it is plain text, with a warning."""
    return "\n".join(_typeset_line(line) for line in label.split("\n"))


def _typeset_line(line: str) -> str:
    dollars = len(re.findall(r"(?<!\\)\$", line))
    if dollars == 0:
        return line
    if dollars % 2 == 1:
        return literal(line)
    if _can_be_set(line):
        return line
    warn(f"the label {line!r:.80} is not valid mathtext, so it is drawn as plain text; check it between the $ signs")
    return literal(line)


def _can_be_set(line: str) -> bool:
    font = FontProperties()
    try:
        formula = MathTextParser("path").parse(line, prop=font)
    except Exception:  # mostly a ValueError, but the parser lets others through, such as a RecursionError
        return False
    return bool(max(abs(formula.width), abs(formula.height)) < LARGEST_FORMULA * font.get_size_in_points())


def with_unit(amount: str, axis_title: str) -> str:
    """'2 GeV', for '2' and 'Mass [GeV]'."""
    return f"{amount} {typeset(unit_of(axis_title))}".strip()


def stacked(measurement: object) -> str:
    """A value as it prints, but with unequal errors one above the other."""

    def one_above_the_other(errors: re.Match[str]) -> str:
        up, down = sorted(errors.groups())  # "+" sorts before "-"
        return f"$^{{{up}}}_{{{down}}}$"

    return re.sub(r" ([+-][\d.]+) ([+-][\d.]+)(?![\w.])", one_above_the_other, str(measurement))


def letters(text: str) -> int:
    """About how many letters wide a text is when set."""
    one_for_each_command = re.sub(r"\\[a-zA-Z]+", "x", text)
    return len(re.sub(r"[${}^]", "", one_for_each_command))
