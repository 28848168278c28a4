"""Prints ROOT's -2 ln L of an HS3 file, at the points of a JSON list. It runs in ROOT's Python, without hepfit."""

import json
import sys

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-10)
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-10)
workspace = ROOT.RooWorkspace("w")
ROOT.RooJSONFactoryWSTool(workspace).importJSON(sys.argv[1])
nll, heights = workspace["ModelConfig"].createNLL(workspace["obsData"]), []
for point in json.loads(sys.argv[2]):
    for name, value in point.items():
        workspace[name].setVal(value)
    heights.append(2 * nll.getVal())
print(json.dumps(heights))
