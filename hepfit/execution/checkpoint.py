"""The results of finished tasks, in an SQLite file, each under a hash of all that it depends on."""

import errno
import hashlib
import io
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from hepfit.disk import try_lock
from hepfit.errors import HepfitError, warn
from hepfit.results import Array

FORMAT_VERSION = 1
MAGIC = b"hepf"
"""SQLite's application id, which is bytes 68 to 71 of the file."""
_CREATE = f"""
    BEGIN IMMEDIATE;
    PRAGMA application_id = {int.from_bytes(MAGIC)};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, seconds REAL, npy BLOB, checksum BLOB);
    COMMIT;
"""
_ONE_THREAD = threading.Lock()
"""Closing a file drops all of the process's locks on it, SQLite's too, so threads take turns."""


@cache
def hepfit_version() -> str:
    return version("hepfit")


def task_key(function: Callable[..., Any], fingerprint: str, task: Any) -> bytes:
    return _digest((hepfit_version(), fingerprint, function.__module__, function.__qualname__, task))


def _digest(value: Any) -> bytes:
    """A hash of content alone. That of a pickle would depend on which objects are shared."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list):
        kind, content = type(value).__qualname__, b"".join(map(_digest, value))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        kind, content = f"{value.dtype}{value.shape}", value.tobytes()
    elif isinstance(value, FunctionType):
        kind, content = "function", f"{value.__module__}.{value.__qualname__}".encode()
    elif isinstance(value, bytes):
        kind, content = "bytes", value
    elif isinstance(value, int | float | str | None):
        kind, content = type(value).__qualname__, repr(value).encode()
    else:
        raise TypeError(f"a task holds numbers, text, arrays and tuples of them, not {value!r:.60}")
    return hashlib.sha256(kind.encode() + b"\0" + content).digest()


class _DiskTrouble(Exception):
    """The checkpoint is the right file, but the disk will not take it."""


def _is_disk_trouble(error: OSError | sqlite3.OperationalError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE)
    troubles = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_READONLY_DBMOVED")
    return getattr(error, "sqlite_errorname", "").startswith(troubles)


class Checkpoint:
    """A file of results. It is made, or else checked, at once, and several runs may share it.

    It only saves time. If the disk is full or failing, it warns, and from then on holds and keeps nothing.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise HepfitError(f"checkpoint must be the path of a file, not {path!r:.60}")
        self.path = Path(path).expanduser().absolute()
        self._is_lost = False
        with self._tolerating_the_disk(), self._opened():
            pass

    def load(self, keys: Iterable[bytes]) -> dict[int, Array]:
        """The results that it has, by the position of their keys."""
        found: dict[int, Array] = {}
        if self._is_lost:
            return found
        with self._tolerating_the_disk(), self._opened() as database:
            database.execute("BEGIN")
            for position, key in enumerate(keys):
                for npy, checksum in database.execute("SELECT npy, checksum FROM results WHERE key = ?", [key]):
                    if checksum != _digest((key, npy)):
                        raise self._damaged("a result does not match its checksum")
                    found[position] = np.load(io.BytesIO(npy), allow_pickle=False)
        return found

    def save(self, results: Iterable[tuple[bytes, float, Array]]) -> None:
        """Add results, each with its key and the seconds that it took: all of them, or if killed, none."""
        if self._is_lost:
            return
        with self._tolerating_the_disk(), self._opened() as database:
            for key, seconds, result in results:
                np.save(file := io.BytesIO(), result, allow_pickle=False)
                row = key, seconds, file.getvalue(), _digest((key, file.getvalue()))
                database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    @property
    def seconds(self) -> float:
        """How long its results took on one core."""
        seconds = 0.0
        if not self._is_lost:
            with self._tolerating_the_disk(), self._opened() as database:
                [seconds] = database.execute("SELECT total(seconds) FROM results").fetchone()
        return float(seconds)

    @contextmanager
    def _tolerating_the_disk(self) -> Iterator[None]:
        try:
            yield
        except _DiskTrouble as trouble:
            self._is_lost = True
            warn(f"cannot keep work in the checkpoint ({trouble}); the run goes on, but could not be resumed")

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with _ONE_THREAD, closing(self._connect()) as database, database:
                # Waiting for the disk would guard against a power cut too, but costs more than a small job.
                database.execute("PRAGMA synchronous = OFF")
                [found] = database.execute("PRAGMA user_version").fetchone()
                if not found:
                    database.executescript(_CREATE)
                elif found != FORMAT_VERSION:
                    raise HepfitError(
                        f"checkpoint '{self.path}' has format {found}, and this hepfit reads {FORMAT_VERSION}; "
                        "use the hepfit that wrote it, or another path"
                    )
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", error)
            if _is_disk_trouble(error):
                raise _DiskTrouble(cause) from None
            raise HepfitError(
                f"cannot use checkpoint '{self.path}' ({cause}); name a file in a folder that exists and is writable"
            ) from None
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from None

    def _connect(self) -> sqlite3.Connection:
        with self.path.open("a+b") as file:
            file.seek(0)
            header = file.read(72)
            has_locks = try_lock(file) is not None
        if header and header[68:] != MAGIC:
            raise HepfitError(f"'{self.path}' is not a hepfit checkpoint, and is left as it is; use another path")
        if has_locks or sys.platform == "win32":
            return sqlite3.connect(self.path, timeout=60)
        return sqlite3.connect(f"{self.path.as_uri()}?nolock=1", uri=True)

    def _damaged(self, cause: str) -> HepfitError:
        return HepfitError(f"checkpoint '{self.path}' is damaged ({cause}); delete it to start afresh")
