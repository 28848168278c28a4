"""A small HistFactory model that uses most of what the XML can say."""

import hist
import numpy as np
import uproot

TOP = """<!DOCTYPE Combination SYSTEM 'HistFactorySchema.dtd'>
<Combination OutputFilePrefix="results/own">
  <Function Name="both" Expression="mu*pow(k,2)" Dependents="mu[1,0,8],k[1.1]"/>
  <Input>a.xml</Input>
  <Input>b.xml</Input>
  <Measurement Name="plain" Lumi="2" LumiRelErr="0.05"><POI>mu</POI></Measurement>
  <Measurement Name="set" Lumi="2" LumiRelErr="0.05"><POI>mu</POI>
    <ParamSetting Const="True" Val="0.5">alpha_jes</ParamSetting>
    <ParamSetting Const="True">Lumi gamma_stat_a_bin_1</ParamSetting>
  </Measurement>
  <Measurement Name="uniform" Lumi="2" LumiRelErr="0.05"><POI>mu</POI>
    <ConstraintTerm Type="Uniform" RelativeUncertainty="1">jes</ConstraintTerm>
  </Measurement>
  <Measurement Name="gamma" Lumi="2" LumiRelErr="0.05"><POI>mu</POI>
    <ConstraintTerm Type="Gamma" RelativeUncertainty="0.25">rate</ConstraintTerm>
  </Measurement>
  <Measurement Name="lognormal" Lumi="2" LumiRelErr="0.05"><POI>mu</POI>
    <ConstraintTerm Type="LogNormal" RelativeUncertainty="0.25">rate</ConstraintTerm>
  </Measurement>
</Combination>"""
A = """<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
<Channel Name="a" InputFile="own.root" HistoPath="a/">
  <Data HistoName="data"/>
  <Sample Name="s" HistoName="s"><NormFactor Name="both" Val="1" Low="0" High="8"/></Sample>
  <Sample Name="b" HistoName="b">
    <StatError Activate="True"/>
    <OverallSys Name="rate" High="1.2" Low="0.9"/>
    <HistoSys Name="jes" HistoNameHigh="up" HistoNameLow="down"/>
  </Sample>
  <Sample Name="c" HistoName="c">
    <StatError Activate="True" HistoName="relative"/>
  </Sample>
</Channel>"""
B = """<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
<Channel Name="b" InputFile="own.root">
  <Data HistoName="data" HistoPath="b/"/>
  <StatErrorConfig RelErrorThreshold="0" ConstraintType="Gaussian"/>
  <Sample Name="b" HistoName="b" HistoPath="a/">
    <StatError Activate="True"/>
    <OverallSys Name="rate" High="1.1" Low="0.8"/>
  </Sample>
  <Sample Name="c" HistoName="c" HistoPath="a/">
    <ShapeSys Name="form" HistoName="relative" ConstraintType="Poisson"/>
  </Sample>
  <Sample Name="d" HistoName="s" HistoPath="a/"><ShapeSys Name="other" HistoName="relative"/></Sample>
</Channel>"""
HISTOGRAMS = {
    "a/data": ([130, 121, 70], None),
    "a/s": ([2, 9, 4], None),
    "a/b": ([50, 40, 20], [2, 30, 16]),
    "a/c": ([10, 12, 14], None),
    "a/up": ([58, 42, 17], None),
    "a/down": ([45, 39, 24], None),
    "a/relative": ([0.1, 0.2, 0.3], None),
    "b/data": ([140, 118, 90], None),
}


def write(folder):
    with uproot.recreate(folder / "own.root") as file:
        for key, (values, variances) in HISTOGRAMS.items():
            histogram = hist.Hist.new.Reg(3, 0, 3).Weight()
            histogram[...] = np.stack([values, variances or values], axis=-1)
            file[key] = histogram
    for name, text in {"top.xml": TOP, "a.xml": A, "b.xml": B}.items():
        (folder / name).write_text(text)
    return folder / "top.xml"
