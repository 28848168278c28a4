"""Prints the CPU seconds in which RooFit draws one toy of a workspace and fits it twice, by back end.

It runs in ROOT's Python, without hepfit. The likelihood is built once, and given each toy.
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


def seconds_of_a_toy(backend):
    nll, toys, began = config.createNLL(data, ROOT.RooFit.EvalBackend(backend)), -1, time.process_time()
    while toys < 2 or time.process_time() - began < SECONDS:
        parameters.assign(start)
        toy = pdf.generate(config.GetObservables(), Extended=True)
        assert nll.setData(toy)
        for is_held in (True, False):
            poi.setConstant(is_held)
            minimiser = ROOT.RooMinimizer(nll)
            minimiser.setPrintLevel(-1)
            minimiser.setPrintEvalErrors(-1)
            minimiser.setStrategy(0)
            minimiser.migrad()
        toys += 1
        if toys == 0:  # the first may compile
            began = time.process_time()
    return (time.process_time() - began) / toys


print(json.dumps({backend: seconds_of_a_toy(backend) for backend in ("cpu", "legacy")}))
