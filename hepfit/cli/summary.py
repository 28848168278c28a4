"""What a run prints: its results and then its problems, on one screen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hepfit.config.analysis import Outcome
from hepfit.report import Problem
from hepfit.results import Table
from hepfit.studies.check import Check
from hepfit.workspace import Workspace

SCREEN_LINES = 40
CLOSING_LINES = 2
"""A blank one, and the one that says where the files are."""
MOST_ROWS_OF_YIELDS = 10


def opening(title: str, workspace: Workspace) -> str:
    """With the yields, if they leave room for the results."""
    yields = replace(workspace.table(), notes=())
    if len(yields.rows) > MOST_ROWS_OF_YIELDS:
        yields = Table(yields.title, [["`hepfit check` lists the yields"]])
    return f"{title}\n\n{yields.text()}"


def step_text(outcome: Outcome) -> str:
    """A valid result's warnings wait for the list of problems. A failure gives its reason at once."""
    if outcome.result is None or not outcome.valid:
        return outcome.table.text()
    notes = [note for note in outcome.table.notes if note not in outcome.result.warnings]
    return replace(outcome.table, notes=notes).text()


def details_text(details: Sequence[Outcome], lines_taken: int) -> str:
    """The tables of diagnostics, if the screen has room for them all, and otherwise their names."""
    text = "\n".join(step_text(outcome) for outcome in details)
    if lines_taken + len(text.splitlines()) + CLOSING_LINES <= SCREEN_LINES:
        return text
    return f"In the report: {', '.join(outcome.key for outcome in details)}"


def problems_text(problems: Sequence[Problem], suspects: Check | None) -> str:
    """Every problem, however many there are, and a count of the suspect inputs. Without any it is empty."""
    lines = [f"{problem.label}: {problem.message}" for problem in problems]
    if suspects is not None:
        kinds = Counter(finding.kind for finding in suspects.findings)
        counts = ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
        lines.append(f"Suspect inputs: {counts}; `hepfit check` lists them")
    if not lines:
        return ""
    return "\n" + Table("Problems", [], notes=lines).text()
