"""The compiled kernels' cache, and their memory safety."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching
from threadpoolctl import threadpool_info, threadpool_limits

import hepfit

FIT = "import hepfit; print(round(hepfit.fit(hepfit.Workspace(data=[7], signal=[2], background=[3]))['mu'].value, 4))"
CACHE_NAME = "from hepfit.likelihood.kernels.entry import run; print(run.__qualname__)"
SMALL = """
from hepfit.likelihood.kernels.compiler import entry_point


@entry_point
def twice(x):
    return 2 * x


print(twice(1.5))
"""
NO_LOCKS = """
import errno, fcntl

def refuse(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")

fcntl.lockf = fcntl.flock = refuse
"""


def python(*arguments, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_second_process_compiles_nothing():
    exec(FIT)
    done = python("-c", FIT)
    assert (done.stdout, done.stderr) == ("2.0\n", "")


def test_every_kind_of_call_has_one_signature():
    from hepfit.likelihood.kernels.entry import run

    exec(FIT)
    assert len(run.signatures) == 1


def test_editing_a_callee_changes_the_cache_key(tmp_path):
    shutil.copytree(Path(hepfit.__file__).parent, tmp_path / "hepfit", ignore=shutil.ignore_patterns("__pycache__"))
    before = python("-c", CACHE_NAME, cwd=tmp_path).stdout
    with (tmp_path / "hepfit/likelihood/kernels/evaluation/costs.py").open("a") as source:
        source.write("# edited\n")
    assert python("-c", CACHE_NAME, cwd=tmp_path).stdout != before


def test_a_damaged_file_counts_as_none_and_is_replaced(tmp_path):
    """On a small function, which compiles at once. Its file is cut short, emptied, and zeroed in the middle."""
    (tmp_path / "small.py").write_text(SMALL)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert "compiling" in python("small.py", cwd=tmp_path, **cache).stderr
    (file,) = (tmp_path / "cache").rglob("*.kernel")
    intact = file.read_bytes()
    for damaged in (intact[: len(intact) // 2], b"", intact[:500] + bytes(500) + intact[1000:]):
        file.write_bytes(damaged)
        rebuilt, again = (python("small.py", cwd=tmp_path, **cache) for _ in range(2))
        assert (rebuilt.stdout, again.stdout, again.stderr) == ("3.0\n", "3.0\n", "")
        assert "compiling" in rebuilt.stderr


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", "File too large"),
        (NO_LOCKS, "compiling"),
    ],
    ids=["full quota", "no locks"],
)
def test_trouble_with_the_disk_still_gives_a_result(tmp_path, trouble, said):
    (tmp_path / "small.py").write_text(f"{trouble}\n{SMALL}")
    done = python("small.py", cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert done.stdout == "3.0\n" and said in done.stderr


def test_without_a_writable_folder_there_is_a_result_and_the_remedy(tmp_path):
    (tmp_path / "small.py").write_text(SMALL)
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    done = python(
        "small.py", cwd=tmp_path, **dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    )
    assert done.stdout == "3.0\n" and "NUMBA_CACHE_DIR" in done.stderr


def test_numba_still_has_the_private_attributes_that_the_cache_uses():
    """Setting `_cache` would succeed even if numba no longer read it, and every process would then compile."""
    dispatcher = numba.njit(python)
    assert isinstance(dispatcher._cache, caching.NullCache)
    implementation = caching.FunctionCache(python)._impl
    assert callable(implementation.reduce) and callable(implementation.rebuild)


def test_kernels_are_compiled_without_reference_counts():
    """numba's option `_nrt` is private too. Where it works, a kernel cannot allocate."""
    from hepfit.likelihood.kernels.compiler import kernel

    def allocates():
        return np.empty(3).size

    assert numba.njit(allocates)() == 3
    with pytest.raises(numba.NumbaError):
        kernel(allocates).compile(())


def test_blas_threads_are_restored():
    exec(FIT)
    with threadpool_limits(2):
        before = threadpool_info()
        exec(FIT)
        assert threadpool_info() == before


def test_blas_is_held_to_one_thread_from_any_thread():
    """From threadpoolctl 3.8 on, this fails without its private `_real_set_num_threads`."""
    from hepfit.likelihood.kernels.algebra import single_thread

    def threads():
        with single_thread:
            return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads).result() == {1}


def test_kernels_give_the_same_numbers_uncompiled():
    """With shapes, per-bin factors, and a bin whose yield stops at zero."""
    script = """
import hepfit
counts = hepfit.Histogram([9, 5, 4, 1], variances=[1, 1, 1, 0.2])
peak = hepfit.Shape("crystal_ball", mass=2.5, sigma=0.5, alpha=1, n=3, events=3)
ws = hepfit.Workspace(data=[12, 6, 0, 0], signal=peak, background=counts, systematics={"scale": 0.1})
fit = hepfit.fit(ws)
print(f"{fit.twice_nll:.6f} {fit['mu'].value:.5f} {fit['scale'].error:.5f} {fit.at_bound}")
"""
    compiled, plain = python("-c", script), python("-c", script, NUMBA_DISABLE_JIT="1")
    assert plain.stdout == compiled.stdout
    assert plain.stdout.endswith("True\n")
    assert "compiling" not in plain.stderr


@pytest.mark.validation
def test_kernels_stay_within_their_arrays(tmp_path):
    tests = [
        str(Path(__file__).parents[1] / name) for name in ("likelihood/test_likelihood.py", "model/test_shapes.py")
    ]
    assert "passed" in python("-m", "pytest", "-q", *tests, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path)).stdout


@pytest.mark.validation
def test_processes_that_start_together_from_a_read_only_install_compile_once(tmp_path):
    shutil.copytree(Path(hepfit.__file__).parent, tmp_path / "hepfit", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "hepfit/likelihood/kernels/__pycache__").touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    with ThreadPoolExecutor(3) as pool:
        done = list(pool.map(lambda _: python("-c", FIT, cwd=tmp_path, **home), range(3)))
    assert [process.stdout for process in done] == ["2.0\n"] * 3
    assert sum("compiling" in process.stderr for process in done) == 1
