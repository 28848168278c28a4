"""A folder that holds a HEPData submission: tables of results, the likelihood, and the archive to upload."""

import gzip
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hepfit.disk import writing
from hepfit.errors import HepfitError, listing, located, shown, warn
from hepfit.formats.hepdata import library
from hepfit.formats.hepdata.tables import DataTable, tables_of
from hepfit.formats.pyhf import writer as pyhf_writer
from hepfit.options import checks_options
from hepfit.results import Result
from hepfit.workspace import Workspace

ARCHIVE = "submission.tar.gz"
LIKELIHOOD = "likelihood.json"


@checks_options
def save_hepdata(
    folder: str | os.PathLike[str], workspace: Workspace, results: Mapping[str, Result], *, comment: str = ""
) -> list[str]:
    """Write a HEPData submission, and return the names of its files. It needs the extra `hepdata`.

    It writes `submission.yaml`, a file for each table and `likelihood.json`, has HEPData's validator check them, and
    packs them as `submission.tar.gz`, which is the file to upload.

    Args:
        folder: a new or empty folder, or one with an earlier submission. That is replaced whole, and only once the new
            submission is valid. A folder that holds other files is refused.
        workspace: the model, which is attached as pyhf JSON without its masked channels. A blinded one is refused.
        results: each result by the name of its table. One that is not valid is refused.
        comment: the text that heads the record.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100])
        >>> hepfit.save_hepdata("hepdata", ws, {"fit": hepfit.fit(ws)})
        ['fit.yaml', 'likelihood.json', 'submission.tar.gz', 'submission.yaml']
    """
    if not isinstance(folder, str | os.PathLike) or not isinstance(workspace, Workspace):
        raise HepfitError(f"save_hepdata takes a folder and a Workspace, not {shown(folder)} and {shown(workspace)}")
    if not isinstance(comment, str):
        raise HepfitError(f"the comment must be text, not {shown(comment)}")
    if workspace.blinded:
        raise HepfitError("the workspace is blinded, so it has nothing to publish; write HEPData once it is unblinded")
    library.require_library()
    tables = _tables(results)
    with _replacing_folder(Path(folder).expanduser()) as draft:
        resources = _attach_likelihood(workspace, draft)
        library.write_yaml(draft, tables, comment, resources)
        library.validate(draft)
        _pack(draft)
        return sorted(path.name for path in draft.iterdir())


def _tables(results: Mapping[str, Result]) -> list[DataTable]:
    """A result without numbers, such as that of `check`, has none."""
    if not isinstance(results, Mapping):
        raise HepfitError(f"give the results by name, as in {{'fit': hepfit.fit(ws)}}, not {shown(results)}")
    tables = []
    for key, result in results.items():
        with located(f"result {key!r}"):
            if not isinstance(result, Result):
                raise HepfitError(f"{shown(result)} is no result; give what a call such as hepfit.fit returns")
            if not result.valid:
                raise HepfitError("it is not valid, so it cannot be published; mend it, or leave it out")
            for table in tables_of(str(key), result):
                if table.quantities:  # a table's name may be cut short, so its description has the key in full
                    tables.append(table._replace(description=f"{table.description} ({key})"))
    if not tables:
        raise HepfitError("a HEPData submission needs a table of numbers; give a result, such as the fit or the yields")
    return tables


def _attach_likelihood(workspace: Workspace, folder: Path) -> list[Mapping[str, str]]:
    """Write it, and return its entry for the submission, unless pyhf JSON cannot hold it."""
    masked = [channel.name for channel in workspace.channels if channel.masked]
    try:
        spec, _ = pyhf_writer.write(workspace.prune(channels=masked) if masked else workspace)
    except HepfitError as refusal:
        warn(f"the HEPData submission has no likelihood: {refusal}")
        return []
    (folder / LIKELIHOOD).write_text(json.dumps(spec, allow_nan=False) + "\n", encoding="utf-8")
    return [{"description": "The likelihood, as pyhf JSON", "location": LIKELIHOOD, "type": "HistFactory"}]


def _pack(folder: Path) -> None:
    """The archive tells neither who made it nor when, so the same results give the same bytes."""
    files = sorted(folder.iterdir())
    with gzip.GzipFile(folder / ARCHIVE, "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for file in files:
            entry = tarfile.TarInfo(file.name)
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(entry, content)


@contextmanager
def _replacing_folder(folder: Path) -> Iterator[Path]:
    """A draft to fill, which then takes the folder's place. A failure leaves the old one."""
    target = Path(os.path.realpath(folder))
    with writing(folder):
        _refuse_other_files(folder)
        if target == Path.cwd():
            raise HepfitError(
                "a submission takes the place of its folder, which is the working directory; name another"
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".hepfit-") as scratch:
            draft, old = Path(scratch, "new"), Path(scratch, "old")
            draft.mkdir()
            yield draft
            _refuse_other_files(folder)
            try:
                if target.exists():
                    target.rename(old)
                draft.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)


def _refuse_other_files(folder: Path) -> None:
    """The files of an earlier submission are those in its archive."""
    if not folder.exists():
        return
    present = {path.name for path in folder.iterdir()}
    try:
        with tarfile.open(folder / ARCHIVE) as archive:
            earlier = {ARCHIVE, *archive.getnames()}
    except (OSError, EOFError, tarfile.TarError):
        earlier = set()
    if present - earlier:
        raise HepfitError(
            f"'{folder}' holds {listing(sorted(present - earlier))}, which no earlier submission wrote; "
            "move that, or name another folder"
        )
