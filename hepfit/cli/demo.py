"""The demo's inputs: a simulated four-lepton search."""

from pathlib import Path

from hepfit.cli.output import scratch
from hepfit.examples import four_leptons

ROOT_FILE = "simulated_four_leptons.root"
CONFIG_FILE = "simulated_four_leptons.yaml"
CONFIG = f"""\
# A simulated search for H -> ZZ -> 4 leptons. Edit it, and run it again with `hepfit run`.
title: Four-lepton demo
simulated: true
data: {ROOT_FILE}:data
signal:
  Higgs: {ROOT_FILE}:higgs
background:
  ZZ: {ROOT_FILE}:zz
window: [119, 131]
sidebands: [[80, 110], [140, 260]]
systematics:
  signal_efficiency: {{Higgs: 0.05}}
mc_statistics: false
rebin: 3
"""


def write(out: Path) -> Path:
    """Write the ROOT file and its config, and return the config. Files that are there already are kept."""
    with scratch(out) as stage:
        _simulate(stage / ROOT_FILE)
        (stage / CONFIG_FILE).write_text(CONFIG, encoding="utf-8")
        for name in (ROOT_FILE, CONFIG_FILE):
            if (out / name).exists():
                print(f"Keeping {out / name}; delete it for a fresh one.")
            else:
                (stage / name).replace(out / name)
    return out / CONFIG_FILE


def _simulate(path: Path) -> None:
    import uproot

    with uproot.recreate(path) as file:
        for name, histogram in four_leptons().items():
            file[name] = histogram
