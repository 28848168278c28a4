"""Write all of the manual that is generated: `python -m manual [PAGE ...]`, with `tests` on the path."""

import contextlib
import sys
import tempfile
from pathlib import Path

import matplotlib

from manual.examples import PAGES, outcomes_of, rewrite
from manual.references import generated_pages

matplotlib.use("Agg")
if not sys.argv[1:]:
    for path, text in generated_pages().items():
        path.write_text(text, encoding="utf-8")
for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rewrite(page, outcomes_of(page))
