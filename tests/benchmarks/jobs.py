"""Each program's way to do each job. One is run in a process of its own, which prints its time and answer as JSON.

    python jobs.py PROGRAM JOB MODEL.json SETTINGS

A job is set up, done once to warm it, and timed; one that takes seconds is timed on that first go alone, unless the
program compiles. The answer is a list of numbers.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np


def hepfit_jobs(path, settings):
    import hepfit

    workspace = hepfit.load(path)
    hepfit.fit(workspace)

    def fit(model=workspace):
        result = hepfit.fit(model)
        np.asarray(result.covariance)
        return [result.values[model.poi]]

    def limit():
        result = hepfit.upper_limit(workspace, method="asymptotic")
        return [result.observed, result.expected[2]]

    def scan():
        rises = hepfit.scan(workspace, values=settings["values"]).twice_delta_nll
        return list(np.sqrt(rises - rises.min()))

    # The peers keep a bound of 0 that the file does not state, which hepfit's ranking would lift.
    bounded = workspace.configure({workspace.poi: {"bounds": tuple(workspace.parameters[workspace.poi].bounds)}})

    def impacts():
        ranked = hepfit.impacts(bounded).parameters.values()
        return [max(abs(impact.pull or 0) for impact in ranked if "[" not in impact.name)]

    return {
        "fit": fit,
        "limit": limit,
        "scan": scan,
        "toys": lambda: [hepfit.exclusion(workspace, settings["limit"], method="toys", toys=settings["toys"]).cl_sb],
        "impacts": impacts,
        "load": lambda: fit(hepfit.load(path)),
    }


def nextstat_jobs(path, settings):
    import nextstat

    model = nextstat.from_pyhf(path.read_text())

    def fit(model=model):
        return [nextstat.fit(model).parameters[model.poi_index()]]

    def limit():
        observed, expected = nextstat.upper_limit(model, method="root", hi=settings["reach"])
        return [observed, expected[2]]

    def scan():
        values = np.array([2 * point["nll_mu"] for point in nextstat.profile_scan(model, settings["values"])["points"]])
        return list(np.sqrt(values - values.min()))

    def toys():
        return [nextstat.hypotest_toys(settings["limit"], model, n_toys=settings["toys"], return_tail_probs=True)[1][0]]

    return {
        "fit": fit,
        "limit": limit,
        "scan": scan,
        "toys": toys,
        "impacts": lambda: [
            max(abs(entry["pull"]) for entry in nextstat.ranking(model) if entry["name"] in settings["systematics"])
        ],
        "load": lambda: fit(nextstat.from_pyhf(path.read_text())),
    }


def pyhf_jobs(path, settings):
    import pyhf

    pyhf.set_backend("jax", "minuit")
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    model = workspace.model()
    data = workspace.data(model)
    return {"fit": lambda: [pyhf.infer.mle.fit(data, model, return_uncertainties=True)[model.config.poi_index][0]]}


def cabinetry_jobs(path, settings):
    import cabinetry

    model, data = cabinetry.model_utils.model_and_data(json.loads(path.read_text()))
    return {"fit": lambda: [cabinetry.fit.fit(model, data).bestfit[model.config.poi_index]]}


def root_jobs(backend):
    def jobs(path, settings):
        import ROOT

        ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
        with tempfile.TemporaryDirectory() as folder:
            convert = [str(Path(settings["python"]).with_name("pyhf")), "json2xml", str(path), "--output-dir", folder]
            build = [str(Path(sys.executable).with_name("hist2workspace")), "FitConfig.xml"]
            for command in (convert, build):
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
            workspace = ROOT.TFile.Open(str(next(Path(folder).rglob("*combined*model.root")))).Get("combined")
        config = workspace["ModelConfig"]
        nll = config.GetPdf().createNLL(
            workspace["obsData"], GlobalObservables=config.GetGlobalObservables(), EvalBackend=backend
        )
        parameters = nll.getVariables()
        start = parameters.snapshot()

        def fit():
            parameters.assign(start)
            minimiser = ROOT.RooMinimizer(nll)
            minimiser.setPrintLevel(-1)
            minimiser.setStrategy(0)
            minimiser.minimize("Minuit2")
            minimiser.hesse()
            return [config.GetParametersOfInterest().first().getVal()]

        return {"fit": fit}

    return jobs


PROGRAMS = {
    "hepfit": hepfit_jobs,
    "NextStat": nextstat_jobs,
    "pyhf with JAX": pyhf_jobs,
    "cabinetry": cabinetry_jobs,
    "ROOT cpu": root_jobs("cpu"),
    "ROOT codegen": root_jobs("codegen"),
}
COMPILING = ("pyhf with JAX", "ROOT codegen")

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    program, name, model_path, given = sys.argv[1:]
    job, times = PROGRAMS[program](Path(model_path), json.loads(given))[name], []
    while sum(times) < 0.5 or (program in COMPILING and len(times) < 2):
        begin = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - begin)
    print(f"\n{json.dumps([statistics.median(times[1:] or times), [float(x) for x in answer]])}", flush=True)
