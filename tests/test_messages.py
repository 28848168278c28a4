"""Slips in a call and trouble with a file: the message tells the true cause."""

import http.server
import inspect
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hepfit
from hepfit import HepfitError, HepfitWarning, Histogram, Shape, Workspace
from hepfit.inputs.root import split_source

SEARCH = Workspace(data=[62], signal=[8], background=[50])
GIVEN_BACK = (hepfit.Result, hepfit.Estimate, hepfit.Envelope, Exception)


def is_called_with_options(thing):
    return thing is not Shape and not (inspect.isclass(thing) and issubclass(thing, GIVEN_BACK))


CALLS = [name for name in hepfit.__all__ if is_called_with_options(getattr(hepfit, name))]


@pytest.mark.parametrize("name", CALLS)
def test_every_call_answers_a_misspelt_option_with_a_suggestion(name):
    call = getattr(hepfit, name)
    *_, right = (p.name for p in inspect.signature(call).parameters.values() if p.kind is not p.VAR_KEYWORD)
    with pytest.raises(HepfitError, match=f"no option '{right}{right[-1]}'; (did you mean|choose from).*'{right}'"):
        call(**{right + right[-1]: 1})


@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda: hepfit.upper_limit(SEARCH, ntoys=10), "toys"),
        (lambda: hepfit.significance(SEARCH, precison=0.1), "precision"),
        (lambda: hepfit.fit(SEARCH, rgn=1), "rng"),
        (lambda: hepfit.scan(SEARCH, executer=None), "executor"),
        (lambda: SEARCH.prune(sample="signal"), "samples"),
        (lambda: hepfit.fit(SEARCH).interval(nme="mu"), "name"),
        (lambda: Histogram.read([1], flows="fold"), "flow"),
        (lambda: Workspace(data=[1], signal=Shape("gaussian", sigmma=1)), "sigma"),
    ],
)
def test_so_do_methods_and_the_options_of_long_runs(call, right):
    with pytest.raises(HepfitError, match=f"did you mean '{right}'"):
        call()


def peak(**parameters):
    edges = np.linspace(100, 160, 61)
    data = 50 + 200 * np.diff(stats.norm.cdf(edges, 125, 2.5))
    signal = Shape("gaussian", **{"mass": 125, "sigma": 2.5, "events": 100} | parameters)
    return Workspace(data=(data, edges), signal=signal, background=(np.full(60, 50.0), edges))


def test_a_shapes_text_is_a_number_or_a_name():
    assert hepfit.fit(peak(sigma="2.5", events="100"))["mu"].error == hepfit.fit(peak())["mu"].error
    assert not peak(sigma="width").parameters["width"].fixed
    for parameter, text in [("mass", "125 GeV"), ("sigma", "2,5"), ("events", "")]:
        with pytest.raises(HepfitError, match=f"{parameter} is '{text}', which is neither"):
            peak(**{parameter: text})


def test_a_percentage_is_not_taken_for_a_factor():
    with pytest.raises(HepfitError, match=r"hi = 105 and lo = 95 would be far too large.*1\.05"):
        Workspace(background=[50], systematics={"rate": {"hi": 105, "lo": 95}})
    for factor in (5, 0.05):
        with pytest.warns(HepfitWarning, match=r"write 1\.05 for 5%"):
            Workspace(background=[50], systematics={"rate": {"hi": factor, "lo": factor}})


@pytest.mark.parametrize(
    "options",
    [{"points": 10**9}, {"name": ["mu", "alpha"], "points": 10**4}, {"values": range(10**12)}],
    ids=["points", "a plane", "values"],
)
def test_a_scan_that_cannot_fit_in_memory_is_refused(options):
    with pytest.raises(HepfitError, match="at most 1,000,000 points"):
        hepfit.scan(SEARCH, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Histogram(range(10**10)),
        lambda: SEARCH.rebin(range(10**10)),
        lambda: hepfit.unfold([1.0, 2.0], [0.1, 0.1], edges=np.linspace(0, 3, 10**7)),
        lambda: hepfit.recovery(dict.fromkeys(map(str, range(100)), SEARCH), toys=10**8),
    ],
)
def test_so_are_other_sizes(call):
    with pytest.raises(HepfitError, match=r"the most is|GB of memory"):
        call()


@pytest.mark.parametrize("name", ["c.yaml", "c.json", "c.xml", "c.txt"])
def test_a_huge_model_file_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(5 * 10**9)
    with pytest.raises(HepfitError, match=r"more than [\d,]+ bytes"):
        hepfit.load(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("root://host:1094//store/f.root:a/b", ("root://host:1094//store/f.root", "a/b")),
        ("https://host:8443/f.root.1:h", ("https://host:8443/f.root.1", "h")),
        ("C:\\data\\f.root:h", ("C:\\data\\f.root", "h")),
        ("2018/f.root:h;1", ("2018/f.root", "h;1")),
        ("root://host:1094//store/f.root", None),
        ("https://host.root:8443/f.root", None),
        ("https://user:word@[::1]:8443/f", None),
        ("C:\\data\\f.root", None),
    ],
)
def test_a_source_is_not_split_at_a_port_or_a_drive(source, parts):
    if parts:
        assert split_source(source) == parts
    else:
        with pytest.raises(HepfitError, match="names no object"):
            split_source(source)


@pytest.fixture
def server():
    """On this machine. It answers with the status that the file is named after."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(Path(self.path).stem))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def message_of(source, first=""):
    """In a process of its own, whose connections and imports end with it."""
    read = f"hepfit.Workspace(variable='m', bins=(1, 0, 1), data=hepfit.Events({source!r}))"
    script = f"{first}\nimport hepfit\ntry:\n    {read}\nexcept hepfit.HepfitError as error:\n    print(error)"
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment).stdout


@pytest.mark.parametrize("ending", ["root", "parquet"])
def test_a_remote_file_is_not_called_damaged(server, ending):
    without_extra = message_of(f"{server}/404.{ending}", "import sys; sys.modules['aiohttp'] = None")
    assert 'pip install "hepfit[remote]"' in without_extra
    assert "there is no such file" in message_of(f"{server}/404.{ending}")
    assert "403); check your credentials" in message_of(f"{server}/403.{ending}")


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path):
    (tmp_path / "w.json").write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    script = f"import hepfit; {limit}; hepfit.save(hepfit.Workspace(data=[1], signal=[1]), 'w.json')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert "HepfitError: cannot write to 'w.json' (File too large); files of this size" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_misspelt_field_or_axes_gets_a_suggestion():
    ws = hepfit.Workspace(data=[52], signal=[5], background=[50])
    with pytest.raises(HepfitError, match="did you mean 'observed'"):
        hepfit.significance(ws).has("obsrved")
    with pytest.raises(HepfitError, match="did you mean 'ax'"):
        ws.plot(axs=None)
