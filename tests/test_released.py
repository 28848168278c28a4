"""What users stored with a released version opens, whole. Never write these files again."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import hepfit
from hepfit.cli import main

STORED = Path(__file__).with_name("data") / "released/0.1"
REFERENCE = json.loads((STORED / "reference.json").read_text())
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.mark.parametrize("name", REFERENCE)
def test_a_saved_workspace_keeps_its_likelihood_and_can_be_saved_again(name, tmp_path):
    reference, first = REFERENCE[name], hepfit.load(STORED / f"{name}.hepfit")
    hepfit.save(first, tmp_path / "again.hepfit")
    for workspace in (first, hepfit.load(tmp_path / "again.hepfit")):
        assert list(workspace.parameters) == reference["parameters"]
        assert (workspace.poi, workspace.blinded) == (reference["poi"], reference["blinded"])
        assert {group: list(names) for group, names in workspace.groups.items()} == reference["groups"]
        expected = workspace.likelihood.expected(reference["point"])
        assert expected.keys() == reference["expected"].keys()
        for channel, yields in reference["expected"].items():
            assert expected[channel] == pytest.approx(yields, rel=1e-10)
        if all(channel.data is not None for channel in workspace.channels):
            assert workspace.likelihood.twice_nll(reference["point"]) == pytest.approx(reference["twice_nll"], rel=1e-9)


def test_results_open_whole():
    assert hepfit.load_results(STORED) == json.loads((STORED / "results.json").read_text())


def test_a_checkpoint_opens_and_keeps_its_results_but_they_are_not_reused(tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "toys.checkpoint")) as database:
            return set(database.execute("SELECT key, npy FROM results"))

    shutil.copy(STORED / "toys.checkpoint", tmp_path)
    before, workspace = stored(), hepfit.load(STORED / "short_form.hepfit")
    options = {"method": "toys", "toys": 200, "rng": 1}
    resumed = hepfit.significance(workspace, **options, checkpoint=tmp_path / "toys.checkpoint")
    assert resumed.observed == hepfit.significance(workspace, **options).observed
    assert stored() > before


def key_paths(value, path=()):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in key_paths(item, (*path, key))} | {path}
    return {path}


def test_a_run_of_the_same_config_still_records_every_key(tmp_path):
    released = hepfit.load_results(STORED)
    (tmp_path / "search.yaml").write_text(json.dumps(released["config"]))
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "search.yaml"), "--out", str(tmp_path / "out")])
    today = hepfit.load_results(tmp_path / "out")
    assert released.keys() <= today.keys()
    assert key_paths(released["results"]) <= key_paths(today["results"])


def test_every_released_name_is_still_there():
    assert set((STORED / "names.txt").read_text().split()) <= set(hepfit.__all__)


def test_a_range_still_cuts_the_fixed_yield_of_a_saved_shape():
    workspace = hepfit.load(STORED / "shapes.hepfit")
    (channel,) = workspace.channels
    cut = workspace.with_channels([replace(channel, window=None, sidebands=())]).fit_range(125, channel.edges[-1])
    kept = workspace.nominal(channel)["signal"][channel.edges[:-1] >= 125]
    assert cut.nominal(cut.channels[0])["signal"] == pytest.approx(kept)
