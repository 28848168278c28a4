"""The compiled kernels' cache, and their memory safety."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hepfit

FIT = "import hepfit; print(round(hepfit.fit(hepfit.Workspace(data=[7], signal=[2], background=[3]))['mu'].value, 4))"
CACHE_NAME = "from hepfit.likelihood.kernels.entry import run; print(run.__qualname__, type(run._cache).__name__)"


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
    with (tmp_path / "hepfit/likelihood/kernels/costs.py").open("a") as source:
        source.write("# edited\n")
    assert python("-c", CACHE_NAME, cwd=tmp_path).stdout != before


def test_without_a_writable_folder_the_kernels_are_uncached(tmp_path):
    shutil.copytree(Path(hepfit.__file__).parent, tmp_path / "hepfit", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "hepfit/likelihood/kernels/__pycache__"
    blocked.touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert "NullCache" in python("-c", CACHE_NAME, cwd=tmp_path, **places).stdout


def test_blas_threads_are_restored():
    exec(FIT)
    with threadpool_limits(2):
        before = threadpool_info()
        exec(FIT)
        assert threadpool_info() == before


def test_blas_is_held_to_one_thread_from_any_thread():
    from hepfit.likelihood.kernels.algebra import single_thread

    def threads():
        with single_thread:
            return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads).result() == {1}


@pytest.mark.validation
def test_kernels_stay_within_their_arrays(tmp_path):
    tests = [str(Path(__file__).with_name(name)) for name in ("test_likelihood.py", "test_shapes.py")]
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
