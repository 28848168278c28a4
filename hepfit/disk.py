"""Reading and writing files, with errors that tell the true cause."""

import errno
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from hepfit.errors import HepfitError

REMEDIES = {
    errno.ENOENT: "check the path",
    errno.ENOTDIR: "check the path",
    errno.ENAMETOOLONG: "check the path",
    errno.EISDIR: "name a file, not a folder",
    errno.EACCES: "check the permissions, or choose another place",
    errno.EPERM: "check the permissions, or choose another place",
    errno.EROFS: "choose a place that can be written to",
    errno.ENOSPC: "the disk is full, so free some space or choose another place",
    errno.EDQUOT: "the quota is used up, so free some space or choose another place",
    errno.EFBIG: "files of this size are not allowed, so raise the limit or choose another place",
    errno.EMFILE: "raise the limit on open files, with `ulimit -n`",
}
HTTP_REMEDIES = {
    401: "check your credentials",
    403: "check your credentials",
    404: "there is no such file, so check the URL",
}
FIRST_HTTP_ERROR = 400
MOST_CAUSES = 10
LONGEST_QUOTE = 300


def explained(error: OSError) -> str:
    """The operating system's reason, in brackets, and the remedy."""
    remedy = REMEDIES.get(error.errno or 0, "check the path and the file system")
    return f"({error.strerror or error}); {remedy}"


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HepfitError(f"cannot read '{path}' {explained(error)}") from None


@contextmanager
def decoding(file: str, kind: str) -> Iterator[None]:
    """Whatever goes wrong in a library that reads this file, or URL, becomes an error that names it."""
    try:
        yield
    except HepfitError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in its reader or in a decompressor
        explanation = _cause_and_remedy(error, kind, remote="://" in file)
        raise HepfitError(f"cannot read {file!r} {explanation}") from error


def _causes(error: BaseException) -> list[BaseException]:
    """An error and those that led to it, the first to happen first."""
    chain = [error]
    while error.__cause__ and len(chain) < MOST_CAUSES:
        error = error.__cause__
        chain.insert(0, error)
    return chain


def _cause_and_remedy(error: BaseException, kind: str, remote: bool) -> str:
    """The file is called damaged only if nothing else is to blame. Libraries wrap the true cause in others."""
    first_line, _, _ = str(error).strip().partition("\n")
    said = first_line[:LONGEST_QUOTE]
    for cause in _causes(error):
        status = getattr(cause, "status", None)  # the errors of HTTP clients, which are optional, have one
        if isinstance(cause, ImportError):
            remedy = 'install the extra, with pip install "hepfit[remote]"' if remote else "install it"
            return f"(a package is missing: {said}); {remedy}"
        if isinstance(cause, MemoryError):
            return "(there is not enough memory); close other programs, or use fewer workers"
        if isinstance(cause, UnicodeDecodeError) and kind == "text":
            return "(it is not in UTF-8); save it as UTF-8"
        if isinstance(status, int) and status >= FIRST_HTTP_ERROR:
            return f"(the server answers {status}); {HTTP_REMEDIES.get(status, 'try again later')}"
        if remote and isinstance(cause, ConnectionError | TimeoutError | socket.gaierror):
            return f"(no connection: {cause}); check the host, the port and the network"
        if isinstance(cause, OSError) and cause.errno in (*REMEDIES, errno.EIO, errno.ESTALE, errno.ENOMEM):
            return explained(cause)
    if isinstance(error, FileNotFoundError):
        return "(there is no such file); check the path"
    if remote and "protocol not known" in said.lower():
        return f"({said}); check the start of the URL"
    if remote and isinstance(error, OSError):
        return f"({said}); check the URL, the network and your credentials"
    return f"as a {kind} file ({said}); if it is truncated or damaged, copy it again"


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HepfitError(f"cannot write to '{path}' {explained(error)}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the file's place in one step. A failure leaves the old file."""
    target = Path(os.path.realpath(path))
    with writing(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".hepfit-") as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)


def try_lock(file: IO[bytes]) -> bool | None:
    """Whether this process now has the open file to itself; `None` where the file system has no locks."""
    try:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except (OSError, ImportError):
        return None
    return True


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    """Wait for up to so long until no other process is in this block. Where that cannot be told, go ahead."""
    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(path.open("ab"))
            deadline = time.monotonic() + seconds
            while try_lock(file) is False and time.monotonic() < deadline:
                time.sleep(0.1)
        yield


def read_at_most(path: Path, limit: int, remedy: str) -> bytes:
    """A file's bytes. One that is over the limit is refused without being read."""
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        if size <= limit:
            content = file.read() if size else file.read(limit + 1)  # a pipe or a device states no size
            size = len(content)
    if size > limit:
        raise HepfitError(f"it has more than {limit:,} bytes, the most for such a file; {remedy}")
    return content
