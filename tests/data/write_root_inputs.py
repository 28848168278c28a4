"""Writes root_inputs.root for test_root_inputs.py, and prints what ROOT reads from it. Needs PyROOT (6.38 was used)."""

import os
from array import array
from pathlib import Path

import ROOT

os.chdir(Path(__file__).parent)


def write_weighted_tree():
    x = array("d", [0])
    tree = ROOT.TTree("weighted", "")
    tree.Branch("x", x, "x/D")
    for x[0] in [0.5] * 60 + [1.5] * 40:
        tree.Fill()
    tree.SetWeight(0.25)
    tree.Write()


def write_buffered_histogram():
    histogram = ROOT.TH1D("buffered", "", 3, 0, 3)
    histogram.SetBuffer(1000)
    for x in [0.5] * 35 + [1.5] * 40 + [2.5] * 27:
        histogram.Fill(x)
    histogram.Write()


def write_split_objects():
    first, second = ROOT.Math.PtEtaPhiMVector(75, 0, 0, 0), ROOT.Math.PtEtaPhiMVector(25, 0, 0, 0)
    tree = ROOT.TTree("leptons", "")
    tree.Branch("lep1", first)
    tree.Branch("lep2", second)
    for _ in range(10):
        tree.Fill()
    tree.Write()


def write_leaf_list_and_alias():
    track, x, y = array("f", [0, 0]), array("d", [0]), array("d", [0])
    tree = ROOT.TTree("tracks", "")
    tree.Branch("track", track, "px/F:py/F")
    tree.Branch("x", x, "x/D")
    tree.Branch("y", y, "y/D")
    for px, py in [(0.25, 1.25)] * 3 + [(0.25, 0.25)] * 7:
        track[0], track[1], x[0], y[0] = px, py, px, py
        tree.Fill()
    tree.SetAlias("total", "x + y")
    tree.Write()


with ROOT.TFile("root_inputs.root", "RECREATE"):
    write_weighted_tree()
    write_buffered_histogram()
    write_split_objects()
    write_leaf_list_and_alias()

with ROOT.TFile("root_inputs.root") as file:
    print("buffered", [file["buffered"].GetBinContent(i) for i in (1, 2, 3)])
    for name, variable, upper in [
        ("weighted", "x", 2),
        ("leptons", "lep2.fCoordinates.fPt", 100),
        ("tracks", "track.py", 2),
        ("tracks", "2 * total", 4),
    ]:
        file[name].Draw(f"{variable} >> drawn(2, 0, {upper})", "", "goff")
        print(name, variable, [ROOT.gDirectory.Get("drawn").GetBinContent(i) for i in (1, 2)])
