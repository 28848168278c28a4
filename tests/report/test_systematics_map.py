"""The map of what each systematic acts on."""

import re

import pytest

import hepfit
from hepfit import Channel, Sample, Workspace
from hepfit.model.modifiers import Formula, HistoSys, LogNormal, Lumi, Morph, NormFactor, NormSys, StatError
from hepfit.report import page
from hepfit.report.systematics_map import systematics_map


def letters(workspace):
    """Each systematic's row, with a space between channels."""
    found = systematics_map(workspace.model)
    return {name: " ".join("".join(block.letters(name)) for block in found.blocks) for name in found.systematics}


@pytest.mark.parametrize(
    ("nominal", "modifiers", "letter"),
    [
        ([10, 20], [NormSys("a", 1.1, 0.9)], "N"),
        ([10, 20], [NormSys("a", 1 + 1e-15, 1)], "."),
        ([0, 0], [NormSys("a", 1.1, 0.9)], "."),
        ([10, 20], [Lumi("a", 0.02)], "N"),
        ([10, 20], [HistoSys("a", [11, 22], [9, 18])], "N"),
        ([10, 20], [HistoSys("a", [11, 19.0000001], [9, 21])], "S"),
        ([10, 20], [HistoSys("a", [10, 20], [9, 20])], "B"),
        ([10, 20], [HistoSys("a", [10, 20], [10, 20])], "."),
        ([10, 20], [HistoSys("a", [11, 19], [9, 21]), NormSys("a", 1.1, 0.9)], "B"),
        ([10, 20], [Morph("a", [12, 20], [9, 20])], "S"),
        ([10, 20], [Morph("a", [11, 19], [9, 21]), LogNormal("a", 1.1, 0.9)], "B"),
        ([10], [HistoSys("a", [12], [9])], "N"),
        ([0, 0], [HistoSys("a", [1, 0], [0, 0])], "B"),
    ],
)
def test_each_kind_of_effect_has_its_letter(nominal, modifiers, letter, quiet):
    assert letters(Workspace(channels=[Channel("c", [Sample("s", nominal, modifiers)])])) == {"a": letter}


def test_rows_are_the_constrained_parameters_in_reading_order():
    signal = Sample("signal", [5], [NormFactor("mu"), Formula("1 + 0.1 * np_10")])
    top = Sample("top", [50], [NormSys("np_10", 1.1, 0.9), NormSys("np_2", 1.1, 0.9), StatError(errors=[2])])
    workspace = Workspace(channels=[Channel("sr", [signal, top]), Channel("cr", [top])])
    assert list(letters(workspace).items()) == [("np_2", ".N N"), ("np_10", "NN N")]


def test_what_is_pruned_is_a_dot():
    systematics = {"jes": {"top": 0.1, "z": 0.001}}
    workspace = Workspace(signal=[5], background={"top": [50], "z": [9]}, systematics=systematics, prune=0.01)
    assert letters(workspace) == {"jes": ".N."}


def test_a_constrained_parameter_of_a_shape_moves_its_shape():
    workspace = Workspace(
        signal=hepfit.Shape("gaussian", mass="2 + 0.1 * scale", sigma=0.5, events=10),
        background=[50, 50, 50, 50],
        parameters={"scale": {"start": 0, "constraint": {"observed": 0, "width": 1}}},
    )
    assert letters(workspace) == {"scale": "S."}


def test_a_very_large_model_has_a_letter_for_each_channel():
    many = [NormSys(f"np_{index}", 1.1, 0.9) for index in range(400)]
    others = [Sample(f"other_{index}", [1, 1]) for index in range(130)]
    tilted = Sample("tilted", [10, 20], [HistoSys("np_0", [11, 19], [9, 21])])
    channels = [Channel("a", [Sample("top", [5, 5], many), tilted, *others]), Channel("b", [tilted, *others])]
    rows = letters(Workspace(channels=channels))
    assert (len(rows), rows["np_0"], rows["np_1"]) == (400, "BS", "N.")


def test_the_map_of_a_published_model_is_small(reference, quiet):
    workspace = hepfit.load(reference / "pyhf/atlas_3L_offshell_250_230_composite.json")
    record = dict.fromkeys(["config", "valid", "simulated", "blinded", "seed"])
    record |= {"workspace": workspace, "inputs": {}, "versions": {}}
    html = page(title="", command="", record=record, outcomes=[], problems=[], suspects=None, pictures=[])
    table = re.search('<details id="map">.*?</details>', html, re.DOTALL)[0]
    assert len(workspace.channels) > 30 and table.count('scope="row"') > 100
    assert len(table) < 150_000
