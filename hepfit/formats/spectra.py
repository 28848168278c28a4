"""Pre- and post-fit spectra, with the covariance between their bins, in a ROOT file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hepfit.disk import replacing
from hepfit.errors import HepfitError, shown, warn
from hepfit.model.hist_objects import Hist
from hepfit.options import checks_options
from hepfit.studies.spectra import PREDICTIONS
from hepfit.studies.yield_tables import ChannelYields, Yields

MOST_BINS = 2000
"""Of a covariance in the file. It then takes 32 MB."""


@checks_options
def save_spectra(path: str | os.PathLike[str], yields: Yields) -> None:
    """Write the pre- and post-fit spectra, and the covariances between their bins, as histograms in a ROOT file.

    `prefit/CHANNEL` and `postfit/CHANNEL` hold `samples/SAMPLE`, `background`, `total`, `data`, `background_covariance`
    and `total_covariance`. With several channels, `prefit` and `postfit` also hold the two covariances between all
    their bins.

    Args:
        path: the file, whose name ends in `.root`. A file that is there already is replaced.
        yields: the result of `hepfit.yields`.

    Example:
        >>> import uproot
        >>> ws = hepfit.Workspace({"search": {"data": [31, 52], "signal": [9, 4], "background": [20, 45]}})
        >>> hepfit.save_spectra("spectra.root", hepfit.yields(ws))
        >>> with uproot.open("spectra.root") as file:
        ...     print(file["prefit/search/total"].values())
        [29. 49.]
    """
    import uproot

    if not isinstance(path, str | os.PathLike) or not isinstance(yields, Yields):
        raise HepfitError(
            f"save_spectra takes a path and the result of hepfit.yields, not {shown(path)} and {shown(yields)}"
        )
    path = Path(path).expanduser()
    if path.suffix != ".root":
        raise HepfitError(f"cannot save spectra as '{path}'; give a name that ends in .root")

    folders = _root_names(yields.prefit, taken=[f"{of}_covariance" for of in PREDICTIONS])
    histograms = {}
    for stage, channels in yields.stages.items():
        for name, channel in channels.items():
            for key, histogram in _spectra(channel).items():
                histograms[f"{stage}/{folders[name]}/{key}"] = histogram
        histograms |= _covariances(yields, stage, folders)
    with replacing(path) as draft, draft.open("w+b") as stream, uproot.recreate(stream) as file:
        file.update(histograms)

    bins = sum(len(channel.counts) for channel in yields.prefit.values())
    if bins > MOST_BINS:
        warn(f"{path}: covariances of over {MOST_BINS:,} bins are left out; the yields' `covariance` gives them")


def _root_names(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """In a ROOT file, some characters would start a folder or a version. Names stay distinct without them."""
    used = set(taken)
    root_names = {}
    for name in names:
        root_name = re.sub(r"[/;:\x00-\x1f]", "_", name)
        while root_name in used:
            root_name += "_"
        used.add(root_name)
        root_names[name] = root_name
    return root_names


def _spectra(channel: ChannelYields) -> dict[str, Hist]:
    histograms = {"background": channel.background.to_hist(), "total": channel.total.to_hist()}
    for name, root_name in _root_names(channel.samples).items():
        histograms[f"samples/{root_name}"] = channel[name].to_hist()
    if any(count is not None for count in channel.counts):
        histograms["data"] = channel.data_to_hist()
    return histograms


def _covariances(yields: Yields, stage: str, folders: dict[str, str]) -> dict[str, Hist]:
    bins = {name: len(channel.counts) for name, channel in yields.prefit.items()}
    histograms = {}
    for of in PREDICTIONS:
        if sum(bins.values()) <= MOST_BINS:
            whole = yields.covariance(stage, of=of)
            by_channel = {name: whole.of_channel(name) for name in bins}
            if len(bins) > 1:
                histograms[f"{stage}/{of}_covariance"] = whole.to_hist()
        else:
            by_channel = {name: yields.covariance(stage, name, of=of) for name in bins if bins[name] <= MOST_BINS}
        for name, covariance in by_channel.items():
            histograms[f"{stage}/{folders[name]}/{of}_covariance"] = covariance.to_hist()
    return histograms
