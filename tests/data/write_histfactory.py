"""Writes histfactory/ for test_model_names.py, and prints ROOT's fit of each model. Needs PyROOT (6.38 was used)."""

import math
import os
import shutil
from pathlib import Path

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
FOLDER = Path(__file__).resolve().parent / "histfactory"
FOLDER.mkdir(exist_ok=True)
os.chdir(FOLDER)
shutil.copy(Path(str(ROOT.TROOT.GetEtcDir()), "HistFactorySchema.dtd"), FOLDER)

AXIS = (0, 3)
OTHER_AXES = {"errors_on_other_axis": (0, 30)}
HISTOGRAMS = {
    "data": [78, 62, 36],
    "signal": [5, 10, 4],
    "first": [40, 25, 10],
    "second": [15, 15, 20],
    "errors": [0.02, 0.3, 0.05],
    "errors_on_other_axis": [0.1, 0.15, 0.05],
    "folder/first": [40, 25, 10],
    "folder/errors": [0.3, 0.02, 0.1],
}

CHANNEL = """<!DOCTYPE Channel SYSTEM "HistFactorySchema.dtd">
<Channel Name="region" InputFile="histograms.root">
  <Data HistoName="data"/>
  <StatErrorConfig RelErrorThreshold="0" ConstraintType="Poisson"/>
  <Sample Name="signal" HistoName="signal"><NormFactor Name="mu" Val="1" Low="0" High="10"/>{signal}</Sample>
  <Sample Name="second" HistoName="second">{second}</Sample>
  <Sample Name="first" HistoName="first" HistoPath="{first_path}">{first}</Sample>
</Channel>
"""

COMBINATION = """<!DOCTYPE Combination SYSTEM "HistFactorySchema.dtd">
<Combination OutputFilePrefix="{name}">
  {function}<Input>{name}_channel.xml</Input>
  <Measurement Name="fit" Lumi="1" LumiRelErr="0.05"><POI>mu</POI>{setting}</Measurement>
</Combination>
"""

RATE = '<OverallSys Name="rate" High="1.2" Low="0.85"/>'
SCALED = '<NormFactor Name="scale" Val="1" Low="0" High="10"/>'
FIXED_LUMINOSITY = '<ParamSetting Const="True">Lumi</ParamSetting>'

MODELS = {
    "systematic_named_Lumi": {"first": '<OverallSys Name="Lumi" High="1.2" Low="0.8"/>', "setting": FIXED_LUMINOSITY},
    "systematic_in_lower_case": {"first": '<OverallSys Name="lumi" High="1.1" Low="0.9"/>'},
    "function_of_alpha": {
        "function": '<Function Name="scale" Expression="1+0.1*alpha_rate" Dependents="alpha_rate[0,-5,5]"/>',
        "first": SCALED,
        "second": RATE,
    },
    "function_of_luminosity": {
        "function": '<Function Name="scale" Expression="1/Lumi" Dependents="Lumi[1,0,10]"/>',
        "first": SCALED,
    },
    "factor_named_Lumi": {"first": '<NormFactor Name="Lumi" Val="1" Low="0" High="10"/>'},
    "empty_histo_path": {
        "first_path": "folder/",
        "first": '<StatError Activate="True" HistoName="errors" HistoPath=""/>',
    },
    "const_in_lower_case": {"first": RATE, "setting": '<ParamSetting Const="true">alpha_rate</ParamSetting>'},
    "factor_twice": {"signal": '<NormFactor Name="mu" Val="1" Low="0" High="10"/>'},
    "factor_and_systematic": {"first": RATE, "second": '<NormFactor Name="rate" Val="1" Low="0" High="10"/>'},
    "errors_on_other_axis": {
        "first": '<ShapeSys Name="shape" HistoName="errors_on_other_axis" ConstraintType="Poisson"/>',
    },
}


def write_histograms():
    with ROOT.TFile("histograms.root", "RECREATE") as file:
        for path, contents in HISTOGRAMS.items():
            folder, _, name = path.rpartition("/")
            if folder and not file.GetDirectory(folder):
                file.mkdir(folder)
            file.cd(folder)
            histogram = ROOT.TH1D(name, "", len(contents), *OTHER_AXES.get(path, AXIS))
            for index, content in enumerate(contents):
                histogram.SetBinContent(index + 1, content)
            histogram.Write()


def write_model(name, signal="", first="", second="", first_path="", function="", setting=""):
    Path(f"{name}_channel.xml").write_text(
        CHANNEL.format(signal=signal, first=first, second=second, first_path=first_path)
    )
    Path(f"{name}.xml").write_text(COMBINATION.format(name=name, function=function, setting=setting))


def fit(name):
    """The best mu, and the root of q0."""
    factory = ROOT.RooStats.HistFactory
    measurements = factory.ConfigParser().GetMeasurementsFromXML(f"{name}.xml")
    measurements[0].CollectHistograms()
    workspace = factory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurements[0])
    ROOT.SetOwnership(workspace, False)
    config, mu = workspace["ModelConfig"], workspace["mu"]
    nll = config.GetPdf().createNLL(workspace["obsData"], GlobalObservables=config.GetGlobalObservables())

    def minimum():
        minimiser = ROOT.RooMinimizer(nll)
        minimiser.setPrintLevel(-1)
        minimiser.setStrategy(2)
        minimiser.setEps(1e-4)
        minimiser.migrad()
        return minimiser.save().minNll(), mu.getVal()

    best, best_mu = minimum()
    mu.setVal(0)
    mu.setConstant()
    return best_mu, math.sqrt(2 * (minimum()[0] - best))


write_histograms()
for name, parts in MODELS.items():
    write_model(name, **parts)
    print("ROOT gives {}: mu = {:.4f}, Z = {:.4f}".format(name, *fit(name)))
Path("HistFactorySchema.dtd").unlink()
