"""Long runs: the same numbers on any workers, checkpoints, progress and Ctrl-C."""

import multiprocessing
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import hepfit
from hepfit.cli import main
from hepfit.execution import internals
from hepfit.execution.checkpoint import Checkpoint
from hepfit.execution.pools import usable_cores
from hepfit.execution.run import Run

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
CONFIG = """
data: [3, 7, 4, 2]
signal: {s: [1, 3, 2, 0.5]}
background: {b: [3, 4, 3, 2]}
systematics: {rate: {b: 0.2}, efficiency: {s: 0.1}}
figures: {formats: []}
"""


class Numbers:
    """Stands where a model does, and counts its tasks and its copies."""

    fingerprint = "numbers"
    unpickled = 0

    def __init__(self):
        self.done, self.pickled = [], 0

    def __getstate__(self):
        self.pickled += 1
        return {"done": []}

    def __setstate__(self, state):
        Numbers.unpickled += 1
        vars(self).update(state)


def square(shared, task):
    shared.done.append(task)
    return np.square(task)


def cube(shared, task):
    return np.power(task, 3)


def whereabouts(shared, seconds):
    time.sleep(seconds)
    return np.array([os.getpid(), threading.get_ident(), Numbers.unpickled])


def nested(shared, count):
    return np.array([whereabouts(shared, 0), *Run(shared.executor).map(whereabouts, shared, [0.001] * count, "inner")])


def dying(shared, task):
    if task == 7 and multiprocessing.parent_process():
        os._exit(1)
    return np.square(task)


def refusing(shared, task):
    if task == 5:
        raise hepfit.FitError("no minimum")
    return square(shared, task)


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "c.yaml").write_text(CONFIG)
    return path


@pytest.fixture
def workspace(config):
    return hepfit.load(config)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def toys(workspace, count=3000, **options):
    return hepfit.exclusion(workspace, 1.0, method="toys", toys=count, **options).to_dict()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def saved(path):
    """The seconds of each task in a checkpoint, which tell one computation of it from another."""
    Checkpoint(path)
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT key, seconds FROM results"))


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def status(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_the_numbers_do_not_depend_on_the_workers(workspace):
    def numbers(executor):
        line = hepfit.scan(workspace, points=600, executor=executor)
        plane = hepfit.scan(workspace, ["mu", "rate"], points=25, executor=executor)
        return toys(workspace, executor=executor), line.to_dict(), plane.to_dict()

    expected = numbers(None)
    for executor in (ThreadPoolExecutor(1), ThreadPoolExecutor(3), processes(2)):
        with executor:
            assert numbers(executor) == expected


def test_a_scan_in_many_patches_keeps_the_order_of_its_values():
    counts = hepfit.Workspace(data=[60, 110], signal=[10, 0], background=[50, 100], sidebands=[(1, 2)])
    rng = np.random.default_rng(0)
    mu, alpha = rng.uniform(0, 3, 3), rng.uniform(0.8, 1.4, 600)
    expected = [[counts.likelihood.twice_nll({"mu": m, "alpha": a}) for a in alpha] for m in mu]
    scan = hepfit.scan(counts, ["mu", "alpha"], [mu, alpha])
    assert scan.twice_delta_nll == pytest.approx(np.array(expected), abs=1e-7)


def test_threads_use_every_core_and_one_task_needs_none():
    threads = {line[1] for line in Run().map(whereabouts, Numbers(), [0.02] * 4 * usable_cores(), "")}
    assert len(threads) == usable_cores()
    assert Run().map(whereabouts, Numbers(), [0], "")[0][1] == threading.get_ident()


def test_a_job_within_a_task_stays_on_its_thread():
    shared = Numbers()
    with ThreadPoolExecutor(2) as shared.executor:
        for lines in Run(shared.executor).map(nested, shared, [5] * 4, "outer"):
            assert len(set(lines[:, 1])) == 1


def test_the_standard_executors_still_have_the_private_attributes_that_are_read():
    with ThreadPoolExecutor(3) as threads, ThreadPoolExecutor(1) as others, processes(5) as pool:
        assert (internals.most_workers(threads), internals.most_workers(pool)) == (3, 5)
        assert threads.submit(internals.owns_this_thread, threads).result()
        assert not others.submit(internals.owns_this_thread, threads).result()
        assert not internals.owns_this_thread(threads)


def test_dasks_executor_still_has_the_private_attributes_that_are_read(client):
    assert internals.client_and_options(client.get_executor(retries=2)) == (client, {"retries": 2})


def test_a_model_is_pickled_once_and_unpickled_once_a_worker():
    shared = Numbers()
    with processes(2) as executor:
        run = Run(executor)
        lines = np.array([run.map(whereabouts, shared, [0.005] * 30, "") for _ in range(3)])
        with pytest.raises(hepfit.HepfitError, match="cannot be sent to another process"):
            run.map(square, lambda: 0, [1, 2], "")
    assert shared.pickled == 1
    assert os.getpid() not in lines[..., 0]
    assert (lines[..., 2] == 1).all()


def test_a_broken_process_pool_loses_nothing():
    with processes(1) as executor, pytest.warns(hepfit.HepfitWarning, match="a worker has died"):
        assert Run(executor).map(dying, Numbers(), range(20), "") == [i * i for i in range(20)]


def test_a_result_outlives_its_executor(workspace):
    with ThreadPoolExecutor(2) as executor:
        result = hepfit.exclusion(workspace, 1.0, method="toys", toys=1000, executor=executor)
    expected = toys(workspace, 2000)
    assert pickle.loads(pickle.dumps(result)).add_toys(1000).to_dict() == expected
    with pytest.warns(hepfit.HepfitWarning, match="shut down"):
        assert result.add_toys(1000).to_dict() == expected


@posix
def test_a_dask_worker_killed_in_mid_run_changes_no_number(client, workspace, tmp_path):
    count, path = 60_000, tmp_path / "saved"
    victim, pid = client.run(os.getpid).popitem()
    with ThreadPoolExecutor(1) as background:
        result = background.submit(toys, workspace, count, executor=client.get_executor(), checkpoint=path)
        wait_until(lambda: result.done() or (saved(path) and client.processing().get(victim)))
        os.kill(pid, signal.SIGKILL)
        done_before = len(saved(path))
        assert result.result() == toys(workspace, count)
    assert 0 < done_before < len(saved(path))
    assert victim not in client.nthreads()


def test_a_cluster_gets_batches_and_the_model_once(client):
    def submitted():
        groups = client.cluster.scheduler.task_prefixes
        return sum(prefix.state_counts["memory"] for prefix in groups.values())

    client.wait_for_workers(2)
    before, shared = submitted(), Numbers()
    run = Run(client)
    lines = np.array([run.map(whereabouts, shared, [0.002] * 200, "") for _ in range(2)])
    assert 2 < submitted() - before < 40
    assert (shared.pickled, lines[..., 2].max()) == (1, 1)
    with pytest.raises(hepfit.FitError, match="no minimum"):
        run.map(refusing, shared, range(9), "")


def test_the_command_line_gives_the_same_numbers_on_a_cluster(client, config, capsys):
    printed = []
    for where in (["--workers", 1], ["--scheduler", client.scheduler.address]):
        assert status("exclusion", config, "--method", "toys", "--toys", 3000, "--json", *where) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


@posix
def test_a_killed_run_resumes(config, tmp_path):
    config.write_text(CONFIG + "steps: [{exclusion: {method: toys, toys: 100000}}]")
    out, copy = tmp_path / "out", tmp_path / "copy"
    own = out / "unfinished.checkpoint"
    with started("-m", "hepfit", "run", config, "--out", out, "--workers", 1) as process:
        wait_until(lambda: process.poll() is not None or (own.exists() and saved(own)))
    assert process.returncode == -signal.SIGKILL
    before = saved(own)
    copy.hardlink_to(own)
    assert status("run", config, "--out", out) == 0
    assert before.items() < saved(copy).items()
    assert {path.suffix for path in out.iterdir()} == {".json", ".html", ".tex", ".csv"}
    assert status("run", config, "--out", tmp_path / "fresh") == 0
    assert (out / "results.json").read_text() == (tmp_path / "fresh/results.json").read_text()


@posix
@pytest.mark.parametrize(
    "call",
    [
        "hepfit.exclusion(hepfit.load(config), 1.0, method='toys', toys=10**6, checkpoint=path)",
        "Run(ThreadPoolExecutor(2), path).map(nested, Numbers(), [2, 10**5, 10**5], '')",
    ],
)
def test_ctrl_c_stops_at_once_and_keeps_what_is_done(config, tmp_path, call):
    path = tmp_path / "saved"
    script = f"""import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from execution.test_execution import *
config, path = sys.argv[1:]
Numbers.executor = None
{call}"""
    with started("-c", script, config, path) as process:
        wait_until(lambda: process.poll() is not None or saved(path))
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=3)[1]
    assert saved(path)


def test_a_checkpoint_serves_the_same_function_and_task_and_survives_an_error(tmp_path):
    path, shared = tmp_path / "saved", Numbers()
    with ThreadPoolExecutor(1) as executor, pytest.raises(hepfit.FitError):
        Run(executor, path).map(refusing, shared, range(9), "")
    shared.done.clear()
    assert Run(checkpoint=path).map(refusing, shared, [0, 9], "") == [0, 81]
    assert shared.done == [9]
    assert Run(checkpoint=path).map(cube, shared, [9], "") == [729]
    tasks = [np.ones(4), np.ones((2, 2)), np.ones(4).view(int), (1.0, 1.0, 1.0, 2.0)]
    for task in tasks * 2:
        assert np.array_equal(Run(checkpoint=path).map(square, shared, [task], "")[0], np.square(task))
    assert len(shared.done) == 1 + len(tasks)


def test_more_toys_reuse_a_checkpoint_and_another_model_does_not(workspace, config, tmp_path):
    path = tmp_path / "saved"
    toys(workspace, 2000, checkpoint=path)
    first = saved(path)
    assert toys(workspace, 4000, checkpoint=path) == toys(workspace, 4000)
    assert first.items() < saved(path).items()
    assert len(saved(path)) == 2 * len(first)
    for old, new in (("b: 0.2", "b: 0.21"), ("[3, 7,", "[4, 7,")):
        config.write_text(CONFIG.replace(old, new))
        other, before = hepfit.load(config), len(saved(path))
        assert toys(other, 2000, checkpoint=path) == toys(other, 2000)
        assert len(saved(path)) == before + len(first)


def changed(sql):
    def change(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(sql)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_text("my thesis"), "not a hepfit checkpoint"),
        (changed("PRAGMA application_id = 0"), "not a hepfit checkpoint"),
        (changed("PRAGMA user_version = 2"), "has format 2"),
        (changed("UPDATE results SET npy = zeroblob(136)"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_and_left_alone(tmp_path, change, message):
    path = tmp_path / "saved"
    Run(checkpoint=path).map(square, Numbers(), [1, 2], "")
    change(path)
    before = path.read_bytes()
    with pytest.raises(hepfit.HepfitError, match=message):
        Run(checkpoint=path).map(square, Numbers(), [1, 2, 3], "")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "option", [{"executor": 4}, {"progress": "yes"}, {"checkpoint": True}, {"checkpoint": "."}, {"checkpoint": "no/c"}]
)
def test_a_bad_option_is_named(workspace, option):
    with pytest.raises(hepfit.HepfitError, match=next(iter(option))):
        hepfit.scan(workspace, **option)


@posix
@pytest.mark.parametrize(
    ("terminal", "progress", "seconds", "shown"),
    [(True, None, 1.3, True), (True, None, 0.3, False), (True, False, 1.3, False), (False, None, 1.3, False)],
)
def test_a_bar_is_for_a_long_job_on_a_terminal(monkeypatch, terminal, progress, seconds, shown):
    reading, writing = os.openpty() if terminal else os.pipe()
    if terminal:
        pytest.importorskip("termios").tcsetwinsize(writing, (24, 80))
    with os.fdopen(writing, "w") as stream, os.fdopen(reading, "rb", 0) as screen, ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr(sys, "stderr", stream)
        Run(executor, progress=progress).map(whereabouts, Numbers(), [seconds / 10] * 10, "toys")
        print("end", file=stream, flush=True)
        assert (b"toys: " in screen.readline()) == shown


def test_an_announcement_divides_by_the_workers(capsys):
    for progress in (None, False):
        Run(ThreadPoolExecutor(4), progress=progress).announce("toys", 1200)
    assert capsys.readouterr().err == "hepfit: toys, for about 5 min on 4 cores\n"
