"""Prints the CPU seconds in which RooFit draws one toy of a workspace and fits it twice, by back end.

It runs in ROOT's Python, without hepfit. The usual way calls `fitTo`. The tuned way builds the likelihood once, gives
it each toy, and asks Minuit for the least that it can do.
"""

import json
import sys
import time

import ROOT

SECONDS = 3
ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
file = ROOT.TFile.Open(sys.argv[1])
workspace = file["w"]
config, data = workspace["ModelConfig"], workspace["obsData"]
pdf, poi = config.GetPdf(), config.GetParametersOfInterest().first()
parameters = pdf.getParameters(data)
poi.setVal(float(sys.argv[2]))
start = parameters.snapshot()


def usual_fit(backend):
    options = ROOT.RooFit.EvalBackend(backend), ROOT.RooFit.PrintLevel(-1), ROOT.RooFit.PrintEvalErrors(-1)
    return lambda toy, is_new: config.fitTo(toy, *options, ROOT.RooFit.Hesse(False))


def tuned_fit(backend):
    nll = config.createNLL(data, ROOT.RooFit.EvalBackend(backend))

    def fit(toy, is_new):
        if is_new:
            assert nll.setData(toy)
        minimiser = ROOT.RooMinimizer(nll)
        minimiser.setPrintLevel(-1)
        minimiser.setPrintEvalErrors(-1)
        minimiser.setStrategy(0)
        minimiser.migrad()

    return fit


def seconds_of_a_toy(fit):
    toys, began = -1, time.process_time()
    while toys < 2 or time.process_time() - began < SECONDS:
        parameters.assign(start)
        toy = pdf.generate(config.GetObservables(), Extended=True)
        for is_held in (True, False):
            poi.setConstant(is_held)
            fit(toy, is_new=is_held)
        toys += 1
        if toys == 0:  # the first may compile
            began = time.process_time()
    return (time.process_time() - began) / toys


WAYS = {"usual": usual_fit, "tuned": tuned_fit}
print(json.dumps({way: {each: seconds_of_a_toy(fit(each)) for each in ("cpu", "legacy")} for way, fit in WAYS.items()}))
