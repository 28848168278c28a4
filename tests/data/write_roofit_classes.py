"""Writes roofit_classes.root and .json: a pdf of each class, its data, and RooFit's -2 ln L.

It also writes roofit_plain.root, a small workspace that is not compressed, and roofit_conditional.root with its fit.

Run it in this folder with a Python that has ROOT and Combine. Each pdf has the one free parameter `p`.
"""

import json
from array import array
from pathlib import Path

import numpy as np
import ROOT

ROOT.gSystem.Load("libHiggsAnalysisCombinedLimit")
ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
ROOT.RooRandom.randomGenerator().SetSeed(1)
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-10)
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-10)
VALUES = (1.0, 0.8, 1.3)
FACTORY = """
x[1,9]
y[0,2]
p[1,0.5,2]
Gaussian::peak(x,5,p)
Exponential::fall(x,-0.2)
Uniform::flat(x)
prod::half(p,0.4)
BifurGauss::bifurcated(x,5,p,2)
BreitWigner::breit_wigner(x,5,p)
Voigtian::voigt(x,5,p,0.7)
Landau::landau(x,3,p)
Johnson::johnson(x,5,p,0.5,1.2,-1000)
Lognormal::lognormal(x,4,sum::kappa(p,0.5))
ArgusBG::argus(x,8.5,prod::slope(p,-2),0.5)
CBShape::tail_above(x,5,p,-1.1,3)
CrystalBall::two_widths(x,5,p,1.5,1.2,3,0.9,4)
CrystalBall::one_tail(x,5,p,-1.2,3,0)
Polynomial::polynomial(x,{p,0.1})
Polynomial::from_constant(x,{p,0.1},0)
Chebychev::chebyshev(x,{half,0.1,-0.1})
Bernstein::bernstein(x,{p,0.3,2})
PowerSum::power_sum(x,{p,0.1},{-1,1})
LegacyExpPoly::exp_polynomial(x,{half,-0.08},1)
EXPR::generic('x^p+TMath::Erf(x-4)+1',x,p)
SUM::fractions(half*peak,0.1*flat,fall)
RSUM::recursive(half*peak,0.3*flat,fall)
SUM::yields(prod::many(p,90)*peak,200*fall)
ExtendPdf::extended(peak,many)
ExtendPdf::extended_fall(fall,150)
AddPdf::of_extended({extended,extended_fall})
SUM::nested(many*fractions,100*fall)
PROD::overlapping(peak,fall)
EffProd::efficiency(fractions,expr::turn_on('x/10',x))
ASUM::amplitudes(half*expr::square('x*x',x),expr::line('10*x',x))
Gaussian::drifting(x,PolyVar::centre(y,{4,p}),1.5)
Exponential::of_y(y,-1)
PROD::conditional(drifting|y,of_y)
PROD::joint(drifting,of_y)
PROD::mixture_in_product(fractions,of_y)
Gaussian::constraint(observed[1.1],p,0.2)
PROD::constrained(peak,constraint)
BifurGauss::lopsided(p,observed,0.1,0.3)
PROD::lopsided_constraint(peak,lopsided)
Poisson::count(n[12],prod::mean(p,10))
PROD::poisson_constraint(peak,count)
GaussModel::core(x,4,0.5)
GaussModel::wide(x,4,1.5)
AddModel::resolution({core,wide},{0.7})
Decay::both_sides(x,p,core,DoubleSided)
Decay::flipped(x,p,resolution,Flipped)
"""
HELPERS = "constraint lopsided count core wide resolution of_y fall flat histogram straight extended_fall"

w = ROOT.RooWorkspace("w")
for line in FACTORY.split():
    assert w.factory(line), line
x, p = w["x"], w["p"]
x.setBins(8)


def add(part):
    w.Import(part, Silence=True, RecycleConflictNodes=True)


def add_as_width(function):
    add(function)
    w.factory(f"Gaussian::with_{function.GetName()}(x,5,{function.GetName()})")


one, two, three = (ROOT.RooFit.RooConst(value) for value in (1.0, 2.0, 3.0))
add(ROOT.RooDoubleCBFast("double_crystal_ball", "", x, w.factory("sum::at(p,4)"), one, one, three, two, two))
for style in ("CSPLINE", "LINEAR", "AKIMA"):
    knots, heights = array("d", [0.5, 0.7, 0.9, 1.2, 1.6, 2]), array("d", [1, 1.4, 1.1, 2, 1.7, 2.2])
    add_as_width(ROOT.RooSpline1D(style.lower(), "", p, 6, knots, heights, style))
theta = w.factory("sum::theta(p,-1.1)")
add_as_width(ROOT.AsymPow("power", "", ROOT.RooFit.RooConst(0.6), two, theta))
normalisation = ROOT.ProcessNormalization("normalisation", "", 1.5)
normalisation.addLogNormal(1.2, theta)
normalisation.addAsymmLogNormal(0.7, 1.1, p)
add_as_width(normalisation)
for code in (0, 1, 4):
    interpolated = ROOT.RooStats.HistFactory.FlexibleInterpVar(f"code_{code}", "", [p], 1.5, [1.0], [1.8])
    interpolated.setAllInterpCodes(code)
    add_as_width(interpolated)
counts = w["fall"].generateBinned([x], 500)
add(ROOT.RooHistPdf("histogram", "", [x], counts))
w.factory("SUM::with_histogram(half*peak,histogram)")
add(ROOT.RooHistPdf("straight", "", [x], counts, 1))
w.factory("SUM::with_straight(half*peak,straight)")
p.setBins(4)
widths = ROOT.RooDataHist.from_numpy(np.array([1.0, 3.0, 2.0, 4.0]), [p])
add_as_width(ROOT.RooHistFunc("between_bins", "", [p], widths, 1))
expected = {}


def record(name, pdf, data):
    """ROOT's newer back end does not normalise the product `joint`."""
    data.SetName(f"d_{name}")
    w.Import(data, Silence=True)
    nll, heights = pdf.createNLL(data, GlobalObservables=[w["observed"], w["n"]], EvalBackend="legacy"), []
    for value in VALUES:
        p.setVal(value)
        heights.append(2 * nll.getVal())
    p.setVal(VALUES[0])
    expected[name] = {"pdf": pdf.GetName(), "values": VALUES, "rises": [height - heights[0] for height in heights]}


for pdf in list(w.allPdfs()):
    if pdf.GetName() not in HELPERS.split() and "_conv_" not in pdf.GetName():
        record(pdf.GetName(), pdf, pdf.generate(pdf.getObservables(ROOT.RooArgSet(x, w["y"])), 60))
record("binned", w["yields"], w["yields"].generateBinned([x], 300))

w.factory("SIMUL::both(c[low,high],low=yields,high=nested)")
events = {label: w[name].generate([x], 200) for label, name in {"low": "yields", "high": "nested"}.items()}
record("imported", w["both"], ROOT.RooDataSet("d", "", [x], Index=w["c"], Import=events))
record("linked", w["both"], ROOT.RooDataSet("d", "", [x], Index=w["c"], Link=events))
record("binned_by_state", w["both"], w["d_imported"].binnedClone())
w.factory("Gamma::unknown(x,p,1,0)")
w.factory("SUM::uses_unknown(half*unknown,fall)")

w.writeToFile("roofit_classes.root")
Path("roofit_classes.json").write_text(json.dumps(expected) + "\n")

small = ROOT.RooWorkspace("w")
for name in ("both", "d_imported"):
    small.Import(w.obj(name), Silence=True)
config = ROOT.RooStats.ModelConfig("ModelConfig", small)
config.SetPdf("both")
config.SetParametersOfInterest("p")
small.Import(config)
with ROOT.TFile("roofit_plain.root", "RECREATE", "", 0) as uncompressed:
    uncompressed.WriteObject(small, "w")

# A ModelConfig that is conditional on y, with data that bring their own global observable.
given = ROOT.RooWorkspace("w")
for line in (
    "Gaussian::peak(x[0,10],p[5,4,6],expr::width('0.1+0.2*y',y[0,5]))",
    "SUM::both(s[100,0,500]*peak,b[200,0,900]*Exponential::fall(x,-0.2))",
    "PROD::model(both,Gaussian::constraint(observed[5,0,10],p,0.05))",
    "Exponential::errors(y,-1)",
):
    given.factory(line)
events = given["both"].generate([given["x"]], ProtoData=given["errors"].generate([given["y"]], 300))
events.SetName("obsData")
events.setGlobalObservables([ROOT.RooRealVar("observed", "", 5.2)])
given.Import(events)
config = ROOT.RooStats.ModelConfig("ModelConfig", given)
config.SetPdf("model")
config.SetParametersOfInterest("s")
config.SetConditionalObservables("y")
given.Import(config)
given.writeToFile("roofit_conditional.root")
given["model"].fitTo(events, ConditionalObservables=[given["y"]], PrintLevel=-1)
fitted = {name: [given[name].getVal(), given[name].getError()] for name in ("s", "b", "p")}
Path("roofit_conditional.json").write_text(json.dumps(fitted) + "\n")
