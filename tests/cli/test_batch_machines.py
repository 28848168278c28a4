"""A limit on threads, a busy pool, a disk that is full or has no locks, and runs that share a folder."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from likelihood.test_kernel_cache import NO_LOCKS

import hepfit
from cli.test_cli import QUICK, cli, record  # noqa: F401
from hepfit.cli import output
from hepfit.execution.pools import usable_cores

MODEL = "hepfit.Workspace(data=[9], signal=[4], background=[3], systematics={'b': {'background': 0.2}})"
SEARCH = eval(MODEL)


def significance(executor=None):
    return hepfit.significance(SEARCH, method="toys", toys=3000, executor=executor).observed


@pytest.mark.parametrize(
    ("value", "most"), [("1", 1), ("1,4", 1), ("", None), ("0", None), ("all", None), ("999", None)]
)
def test_omp_num_threads_limits_the_default_threads(monkeypatch, value, most):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = usable_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert usable_cores() == (most or cores)


def test_a_call_may_use_the_pool_that_it_runs_in():
    pool = ThreadPoolExecutor(2)
    try:
        assert list(pool.map(significance, [pool, pool], timeout=120)) == [significance()] * 2
    finally:
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(
    ("trouble", "is_kept"),
    [(NO_LOCKS, True), ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))", False)],
    ids=["no locks", "full quota"],
)
def test_a_checkpoint_on_a_troubled_disk_changes_no_number(tmp_path, trouble, is_kept):
    wanted = significance()
    call = f"hepfit.significance({MODEL}, method='toys', toys=3000, checkpoint='work.checkpoint')"
    script = f"import hepfit\n{trouble}\nprint({call}.observed)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert float(done.stdout) == wanted
    assert ("cannot keep work in the checkpoint" not in done.stderr) == is_kept


def test_a_run_that_another_has_overtaken_keeps_both(cli, capsys):  # noqa: F811
    cli("run", "c.yaml", "--out", "late", config=QUICK + "title: late")
    late = output.Output(Path("shared"), blinded=False)
    cli("run", "c.yaml", "--out", "shared", config=QUICK + "title: early")
    with late.staged() as stage:
        for file in Path("late").iterdir():
            file.replace(stage / file.name)
    assert [record(folder)["config"]["title"] for folder in ("shared", "shared/overlapped")] == ["early", "late"]
    assert "another run has written to 'shared'" in capsys.readouterr().err


def test_runs_that_start_together_lose_nothing_unnoticed(tmp_path):
    significance()  # so that neither compiles
    runs = []
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"{QUICK}title: {name}")
        command = [sys.executable, "-m", "hepfit", "run", f"{name}.yaml", "--out", "out"]
        runs.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        )
    said = "".join(run.communicate()[1] for run in runs)
    titles = {json.loads(path.read_text())["config"]["title"] for path in tmp_path.rglob("results.json")}
    assert [run.returncode for run in runs] == [0, 0]
    assert (titles == {"a", "b"} and "another run has written" in said) or "has replaced that of" in said


def test_replacing_the_run_of_another_model_is_told(cli):  # noqa: F811
    Path("other.yaml").write_text(QUICK)
    assert cli("run", "c.yaml", config=QUICK).err == cli("run", "c.yaml").err == ""
    assert "has replaced that of 'c.yaml'" in cli("run", "other.yaml").err
