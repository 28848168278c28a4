"""Writes roofit_stores.root, in ROOT's Python: events in vectors and in a tree, counts, and pdfs with ranges."""

import ROOT

workspace = ROOT.RooWorkspace("w")
for line in (
    "SIMUL::both(side[low,high], low=Gaussian::one(x[0,10],p[4,0,10],1), high=Gaussian::other(x,p,2))",
    "Poisson::on(n_on[0,100], sum::mean(prod::signal(mu[1,0,20],efficiency[1,0,2],3), b[4,0,100]))",
    "Poisson::off(n_off[0,100], prod::scaled(b,2.5))",
    "PROD::counting(on, off, Gaussian::known(nominal[1], efficiency, 0.1))",
):
    workspace.factory(line)
variables = ROOT.RooArgSet(workspace["x"], workspace["side"])
for name, storage in (("vectors", ROOT.RooAbsData.Vector), ("tree", ROOT.RooAbsData.Tree)):
    ROOT.RooAbsData.setDefaultStorageType(storage)
    ROOT.gRandom.SetSeed(1)
    events = ROOT.RooDataSet(name, "", variables)
    for number in range(1200):  # several baskets
        workspace["x"].setVal(ROOT.gRandom.Uniform(2, 7))
        workspace["side"].setIndex(number % 3 == 0)
        events.add(variables)
    workspace.Import(events)

ROOT.RooAbsData.setDefaultStorageType(ROOT.RooAbsData.Vector)
workspace["n_on"].setVal(9)
workspace["n_off"].setVal(11)
counts = ROOT.RooDataSet("counts", "", [workspace["n_on"], workspace["n_off"]])
counts.add([workspace["n_on"], workspace["n_off"]])
workspace.Import(counts)
workspace["x"].setRange("window", 3, 5)
workspace.factory('ExtendPdf::in_window(one, b, "window")')
workspace.factory("Chebychev::of_window(x, {0.1})").selectNormalizationRange("window", True)
workspace.factory("SUM::shares_in_window(0.3*one, other)").fixCoefRange("window")
workspace.factory("SUM::over_window(0.3*one, other)").setNormRange("window")
workspace.writeToFile("roofit_stores.root")
