"""What has gone wrong in a run, or needs a look. The screen and the report give the same list."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hepfit.config.analysis import Outcome

ASKED_FOR = re.compile(r"(systematic .+ is |shape |normalisation )?(pruned|symmetrised|smoothed|replaced)\b")
"""How the notes begin that are no problems. Any other may be one, since a saved workspace keeps warnings as notes."""


class Problem(NamedTuple):
    level: Literal["failure", "warning", "note"]
    label: str
    message: str


def problems_of(
    outcomes: Sequence[Outcome], errors: Mapping[str, str], issued: Sequence[str], notes: Sequence[str]
) -> list[Problem]:
    """Each once, and the worst first. `issued` are the run's warnings, and `notes` are the workspace's."""
    problems = [Problem("failure", f"{part} failed", reason) for part, reason in errors.items()]
    for outcome in outcomes:
        if outcome.result is not None and not outcome.valid:
            problems.append(Problem("failure", f"{outcome.key} is not valid", "; ".join(outcome.result.warnings)))
    for message, keys in _warnings(outcomes, issued).items():
        label = f"Warning ({', '.join(keys)})" if keys else "Warning"
        problems.append(Problem("warning", label, message))
    told = {problem.message for problem in problems}
    for note in dict.fromkeys(notes):
        if note not in told and not ASKED_FOR.match(note):
            problems.append(Problem("note", "Note", note))
    return problems


def _warnings(outcomes: Sequence[Outcome], issued: Sequence[str]) -> dict[str, list[str]]:
    """Each warning, with the valid steps that gave it. Those of invalid results stand with these."""
    of_valid: dict[str, list[str]] = {}
    of_invalid: set[str] = set()
    for outcome in outcomes:
        if outcome.result is None:
            continue
        for message in dict.fromkeys(outcome.result.warnings):
            if outcome.valid:
                of_valid.setdefault(message, []).append(outcome.key)
            else:
                of_invalid.add(message)
    of_no_step: dict[str, list[str]] = {message: [] for message in issued if message not in of_invalid}
    return of_no_step | of_valid
