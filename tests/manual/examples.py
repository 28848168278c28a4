"""Running the examples of a page, in order and in one folder.

| A block of | Is |
|---|---|
| `python`, `sh` | run |
| `text`, straight after one of those | what that prints |
| any kind, whose first line is a comment such as `# search.yaml` | written to that file |
| `sh setup`, or a kind followed by `batch-system` | not run: it installs something, or needs a cluster |

A picture straight after a `python` block, or after its output, is the figure that the block has drawn.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot

import hepfit
from hepfit.cli import main
from manual.inputs import INPUTS, ROOT

PAGES = [ROOT / "README.md", ROOT / "analyses/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<kind>[^\n]+)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?!# \S+\n)(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\)\n)?",
    re.S | re.M,
)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
DOTS_PER_INCH = 90


class Outcome(NamedTuple):
    example: re.Match
    printed: str
    png: bytes | None


def examples_of(page):
    return list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))


def _run_shell(code):
    """Plain commands of hepfit stay in this process, which saves a second each."""
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["hepfit"] and {">", "|", "&&"}.isdisjoint(words):
            try:
                main(words[1:])
            except SystemExit as end:
                assert end.code == 0, line
        elif words:
            command = f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"; {line}'
            print(subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout, end="")


def _run(example, names):
    kind, code = example["kind"], example["code"]
    file_name = FILE_NAME.match(code)
    if file_name:
        Path(file_name[1]).parent.mkdir(parents=True, exist_ok=True)
        Path(file_name[1]).write_text(code, encoding="utf-8")
    elif kind == "python":
        exec(code, names)
    elif kind == "sh":
        _run_shell(code)


def outcomes_of(page):
    """It writes to the current folder."""
    for name, write in INPUTS.items():
        if name in page.read_text(encoding="utf-8"):
            write()
    names, outcomes = {}, []
    for example in examples_of(page):
        printed, png = io.StringIO(), None
        with (
            contextlib.redirect_stdout(printed),
            warnings.catch_warnings(action="ignore", category=hepfit.HepfitWarning),
        ):
            _run(example, names)
        if example["picture"] and example["kind"] == "python":
            assert pyplot.get_fignums(), f"nothing is drawn for {example['picture']}"
            pyplot.savefig(picture := io.BytesIO(), format="png", dpi=DOTS_PER_INCH)
            png = picture.getvalue()
        pyplot.close("all")
        outcomes.append(Outcome(example, printed.getvalue(), png))
    return outcomes


def rewrite(page, outcomes):
    """With today's outputs and figures."""
    text = page.read_text(encoding="utf-8")
    for example, printed, png in reversed(outcomes):
        if example["output"] is not None and example["kind"] in ("python", "sh"):
            text = text[: example.start("output")] + printed + text[example.end("output") :]
        if png:
            (page.parent / example["picture"]).write_bytes(png)
    page.write_text(text, encoding="utf-8")
