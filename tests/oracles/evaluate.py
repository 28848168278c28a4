"""Prints what Combine or ROOT makes of the model in this folder, as JSON. It runs in their Python, without hepfit.

For each parameter: its start, bounds and whether it is fixed. Then -2 ln L at a few points, less that at the start.
"""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.RooRealVar.enableSilentClipping()


def from_cards(cards):
    if len(cards) > 1:
        with Path("card.txt").open("wb") as joined:
            subprocess.run(["combineCards.py", "--force-shape", *cards], stdout=joined, check=True)
    subprocess.run(["text2workspace.py", "card.txt", "-o", "w.root"], stdout=subprocess.DEVNULL, check=True)
    ROOT.gSystem.Load("libHiggsAnalysisCombinedLimit")
    file = ROOT.TFile.Open("w.root")
    ROOT.SetOwnership(file, False)
    workspace = file.Get("w")
    config, data = workspace["ModelConfig"], workspace["data_obs"]
    return config, data, config.GetPdf().createNLL(data, Constrain=config.GetNuisanceParameters() or ROOT.RooArgSet())


def from_xml(top):
    shutil.copy(Path(str(ROOT.TROOT.GetEtcDir()), "HistFactorySchema.dtd"), ".")
    measurements = ROOT.RooStats.HistFactory.ConfigParser().GetMeasurementsFromXML(top)
    measurements[0].CollectHistograms()
    workspace = ROOT.RooStats.HistFactory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurements[0])
    ROOT.SetOwnership(workspace, False)
    config, data = workspace["ModelConfig"], workspace["obsData"]
    return config, data, config.GetPdf().createNLL(data, GlobalObservables=config.GetGlobalObservables())


def is_idle(variable, config):
    """Whether a factor acts on no events, as in an empty bin, where hepfit has no parameter."""
    value, totals = variable.getVal(), []
    for each in (0.5 * value, value):
        variable.setVal(each)
        totals.append(config.GetPdf().expectedEvents(config.GetObservables()))
    return abs(totals[0] - totals[1]) < 1e-9


def main(paths):
    config, data, nll = from_xml(paths[0]) if paths[0].endswith(".xml") else from_cards(paths)
    auxiliary = {variable.GetName() for variable in config.GetGlobalObservables() or ()}
    variables = [v for v in config.GetPdf().getParameters(data) if v.InheritsFrom("RooRealVar")]
    free = {v.GetName(): v for v in variables if not v.isConstant() and v.GetName() not in auxiliary}
    parameters = {name: [v.getVal(), v.getMin(), v.getMax()] for name, v in sorted(free.items())}
    rng, start, points = random.Random(0), nll.getVal(), []
    for _ in range(3):
        for name, (value, lower, upper) in parameters.items():
            reach = 0.2 * abs(value) if value else 0.3 if name.startswith("prop_") else 1.6
            free[name].setVal(
                round(value + min(reach, 0.5 * (value - lower), 0.5 * (upper - value)) * rng.uniform(-1, 1), 4)
            )
        for name, variable in free.items():
            if name.startswith("gamma_") and is_idle(variable, config):
                variable.setVal(1)
        points.append([[free[name].getVal() for name in parameters], round(2 * (nll.getVal() - start), 5)])
    rounded = {name: [float(f"{number:.6g}") for number in numbers] for name, numbers in parameters.items()}
    Path("answer.json").write_text(json.dumps({"parameters": rounded, "points": points}))


main(sys.argv[1:])
