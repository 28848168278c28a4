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

import numpy as np

from hepfit.disk import try_lock
from hepfit.errors import HepfitError, warn
from hepfit.results import Array

FORMAT_VERSION = 1
MAGIC = b"hepf"
"""SQLite's application id."""
MAGIC_IN_FILE = slice(68, 72)
WAIT_SECONDS = 60
"""For another run that is writing to the file."""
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


def task_key(function: Callable[..., object], fingerprint: str, task: object) -> bytes:
    return _digest((hepfit_version(), fingerprint, function.__module__, function.__qualname__, task))


def _digest(value: object) -> bytes:
    """A hash of content alone. That of a pickle would depend on which objects are shared."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list):
        return _hash(type(value).__qualname__, b"".join(_digest(item) for item in value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return _hash(f"{value.dtype}{value.shape}", value.tobytes())
    if isinstance(value, FunctionType):
        return _hash("function", f"{value.__module__}.{value.__qualname__}".encode())
    if isinstance(value, bytes):
        return _hash("bytes", value)
    if isinstance(value, int | float | str | None):
        return _hash(type(value).__qualname__, repr(value).encode())
    raise TypeError(f"a task holds numbers, text, arrays and tuples of them, not {value!r:.60}")


def _hash(kind: str, content: bytes) -> bytes:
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
                file = io.BytesIO()
                np.save(file, result, allow_pickle=False)
                npy = file.getvalue()
                checksum = _digest((key, npy))
                database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", (key, seconds, npy, checksum))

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
                [format_version] = database.execute("PRAGMA user_version").fetchone()
                if not format_version:
                    database.executescript(_CREATE)
                elif format_version != FORMAT_VERSION:
                    raise HepfitError(
                        f"checkpoint '{self.path}' has format {format_version}, "
                        f"and this hepfit reads {FORMAT_VERSION}; use the hepfit that wrote it, or another path"
                    )
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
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
            header = file.read(MAGIC_IN_FILE.stop)
            has_locks = try_lock(file) is not None
        if header and header[MAGIC_IN_FILE] != MAGIC:
            raise HepfitError(f"'{self.path}' is not a hepfit checkpoint, and is left as it is; use another path")
        if has_locks or sys.platform == "win32":
            return sqlite3.connect(self.path, timeout=WAIT_SECONDS)
        return sqlite3.connect(f"{self.path.as_uri()}?nolock=1", uri=True)

    def _damaged(self, cause: str) -> HepfitError:
        return HepfitError(f"checkpoint '{self.path}' is damaged ({cause}); delete it to start afresh")
