"""The compiled kernels on disk. Whatever is wrong with the disk, they are compiled again and the fit goes on.

numba finds the folder and turns compiled code into bytes. It would load damaged bytes as machine code, so the file is
ours, with a checksum. This is the one place that uses numba's private attributes, and the reason for the upper bound on
its version.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numba
from numba.core import caching, serialize

from hepfit.disk import locked, replacing, writing
from hepfit.errors import HepfitError

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.codegen import Codegen
    from numba.core.compiler import CompileResult
    from numba.core.dispatcher import Dispatcher
    from numba.core.types import Type

WAIT_SECONDS = 300
"""How long a process waits for another to compile, before it does so itself."""
CHECKSUM_BYTES = 32


def cache_on_disk(kernel: "Dispatcher[Callable[..., object]]") -> None:
    """Give a numba function this cache."""
    kernel._cache = _Cache(kernel.py_func)  # type: ignore[attr-defined]


class _Cache(caching.NullCache):  # type: ignore[misc]
    """One file for each signature, processor and version. Of processes that start together, only one compiles."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._lock = function, ExitStack()
        self._numba: caching.FunctionCache | None = None
        with suppress(RuntimeError):  # no folder is writable
            self._numba = caching.FunctionCache(function)

    def _path(self, signature: Sequence["Type"], codegen: "Codegen") -> Path:
        assert self._numba
        key = tuple(signature), codegen.magic_tuple(), numba.__version__, sys.version_info[:2]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return Path(self._numba.cache_path, f"{self._function.__qualname__}-{digest[:16]}.kernel")

    def load_overload(self, signature: Sequence["Type"], context: "BaseContext") -> "CompileResult | None":
        """The compiled function, or `None` to have numba compile it and call `save_overload`."""
        if self._numba:
            path = self._path(signature, context.codegen())
            content = _intact(path)
            if content is None:
                self._lock.close()  # if a compilation was interrupted
                self._lock.enter_context(locked(path.with_name("hepfit.lock"), WAIT_SECONDS))
                content = _intact(path)
            if content is not None:
                self._lock.close()
                return self._numba._impl.rebuild(context, pickle.loads(content))
        print("hepfit: compiling the likelihood; this happens once and takes about half a minute", file=sys.stderr)
        return None

    def save_overload(self, signature: Sequence["Type"], compiled: "CompileResult") -> None:
        with self._lock:
            try:
                self._save(signature, compiled)
            except HepfitError as error:
                print(f"hepfit: every process will compile again: {error}. NUMBA_CACHE_DIR sets it", file=sys.stderr)

    def _save(self, signature: Sequence["Type"], compiled: "CompileResult") -> None:
        if not self._numba:
            raise HepfitError("no folder for the compiled code is writable; choose another place")
        content = serialize.dumps(self._numba._impl.reduce(compiled))
        path = self._path(signature, compiled.codegen)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(hashlib.sha256(content).digest() + content)


def _intact(path: Path) -> bytes | None:
    """The file's content, unless it is missing or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None
