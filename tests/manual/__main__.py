"""Write all of the manual that is generated: `python -m manual [PAGE ...]`, with `tests` on the path."""

import contextlib
import sys
import tempfile
from pathlib import Path

import matplotlib

from manual.examples import PAGES, outcomes_of, rewrite

matplotlib.use("Agg")
for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rewrite(page, outcomes_of(page))
