"""The files that some pages take a reader to have already."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import uproot

ROOT = Path(__file__).parents[2]


def write_diphoton():
    edges = np.linspace(100, 160, 31)
    mean = -12_000 * np.diff(np.exp(-(edges - 100) / 30))
    with uproot.recreate("diphoton.root") as file:
        file["data"], file["continuum"] = (np.random.default_rng(1).poisson(mean) * 1.0, edges), (mean, edges)


def write_datacard():
    Path("card.txt").write_text(
        "imax 2\njmax 1\nkmax 1\nbin search control_1\nobservation 25 98\n"
        "bin search search control_1\nprocess higgs zz zz\nprocess 0 1 1\nrate 6 20 100\n"
        "scale lnN - 1.1 1.1\ntheory group = scale\n"
    )


def write_histfactory():
    Path("config").mkdir()
    with uproot.recreate("config/example.root") as file:
        for name, counts in {"data": [25.0, 12.0], "signal": [6.0, 1.0], "background": [20.0, 10.0]}.items():
            file[name] = np.array(counts), np.arange(3.0)
    Path("config/channel.xml").write_text(
        '<Channel Name="search" InputFile="config/example.root"><Data HistoName="data"/>'
        '<Sample Name="signal" HistoName="signal"><NormFactor Name="mu" Val="1" Low="0" High="5"/></Sample>'
        '<Sample Name="background" HistoName="background"/></Channel>'
    )
    Path("config/example.xml").write_text(
        '<Combination OutputFilePrefix="results"><Input>config/channel.xml</Input>'
        '<Measurement Name="GaussExample" Lumi="1" LumiRelErr="0.1"><POI>mu</POI></Measurement></Combination>'
    )


def write_patches():
    def adding(events):
        signal = {"name": "signal", "data": [events], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
        return [{"op": "add", "path": "/channels/0/samples/0", "value": signal}]

    background = {
        "channels": [{"name": "search", "samples": [{"name": "top", "data": [50], "modifiers": []}]}],
        "observations": [{"name": "search", "data": [52]}],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    digest = hashlib.sha256(json.dumps(background, sort_keys=True).encode()).hexdigest()
    patches = [
        {"metadata": {"name": f"sbottom_{heavy}_{light}_60", "values": [heavy, light, 60]}, "patch": adding(events)}
        for heavy, light, events in [(1000, 500, 40), (1000, 950, 30), (1400, 500, 10), (1400, 950, 5)]
    ]
    metadata = {"digests": {"sha256": digest}, "labels": ["sbottom", "neutralino2", "neutralino1"]}
    patchset = {"metadata": metadata, "patches": patches, "version": "1.0.0"}
    for name, content in {"BkgOnly": background, "signal": adding(10), "patchset": patchset}.items():
        Path(f"{name}.json").write_text(json.dumps(content))


def write_rooworkspace():
    shutil.copy(ROOT / "tests/data/roofit_plain.root", "workspace.root")


INPUTS = {
    "diphoton.root": write_diphoton,
    "card.txt": write_datacard,
    "BkgOnly.json": write_patches,
    "config/example.xml": write_histfactory,
    "workspace.root": write_rooworkspace,
}
"""They are laid out for a page that names them."""
