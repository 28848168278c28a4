"""Patches, patch sets and the exclusion contour."""

import json
import pickle

import numpy as np
import pyhf
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

import hepfit
from hepfit import HepfitError
from hepfit.cli import main

BACKGROUND = {
    "channels": [{"name": "région", "samples": [{"name": "b", "data": [1e6], "modifiers": []}]}],
    "observations": [{"name": "région", "data": [1e6]}],
    "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}


def signal(events):
    sample = {"name": "s", "data": [events], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
    return [{"op": "add", "path": "/channels/0/samples/0", "value": sample}]


@pytest.fixture
def files(tmp_path):
    """A signal of x + y sigma."""
    patches = [
        {"metadata": {"name": f"p_{i}_{j}", "values": [x, y, 60]}, "patch": signal(1000 * (x + y))}
        for i, x in enumerate([0.5, 1, 1.5, 2])
        for j, y in enumerate([0.25, 0.75, 1.25])
    ]
    metadata = {"digests": {"sha256": pyhf.utils.digest(BACKGROUND)}, "labels": ["x", "y", "z"]}
    text = json.dumps(BACKGROUND, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "b.json").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "set.json").write_text(json.dumps({"metadata": metadata, "patches": patches, "version": "1.0.0"}))
    return tmp_path / "b.json", tmp_path / "set.json"


def test_a_patch_by_name_by_values_and_from_files(files, tmp_path):
    (tmp_path / "1.json").write_text(json.dumps(signal(1)))
    (tmp_path / "2.json").write_text('[{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 1750}]')
    for options in (
        {"patchset": files[1], "patch": "p_1_1"},
        {"patchset": files[1], "patch": (1, 0.75, 60)},
        {"patch": [tmp_path / "1.json", tmp_path / "2.json"]},
    ):
        assert hepfit.load(files[0], **options).likelihood.expected()["région"] == pytest.approx([1e6 + 1750])


def test_bad_choices_and_digests_are_refused(files):
    background, patchset = files
    for patch, message in ((None, "name one of"), ("p_1_9", "did you mean"), ((9, 9, 9), "0 patches have")):
        with pytest.raises(HepfitError, match=message):
            hepfit.load(background, patchset=patchset, patch=patch)
    with pytest.raises(HepfitError, match="this is a patch or a patch set"):
        hepfit.load(patchset)
    background.write_text(json.dumps(BACKGROUND).replace("1000000.0", "1000001.0", 1))
    for call in (lambda: hepfit.load(background, patchset=patchset, patch="p_1_1"), lambda: hepfit.patch_scan(*files)):
        with pytest.raises(HepfitError, match="sha256 digest"):
            call()


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ([{"op": "remove", "path": "/channels/7"}], "operation 1.*fails"),
        ([{"op": "test", "path": "/version", "value": "2"}], "operation 1.*fails"),
        ([{"op": "run", "path": "/version"}], "operation 1.*fails"),
        ([3], "operation 1.*fails"),
        ({}, "list of operations"),
        ([{"op": "copy", "from": "/channels", "path": "/channels/0"}] * 60, "copies more than 16 MiB"),
    ],
)
def test_bad_patches_are_refused(files, tmp_path, patch, message):
    padding = {"op": "add", "path": "/channels/0/padding", "value": "x" * 100_000}
    (tmp_path / "p.json").write_text(json.dumps([padding, *patch] if "copies" in message else patch))
    with pytest.raises(HepfitError, match=f"p.json.*{message}"):
        hepfit.load(files[0], patch=tmp_path / "p.json")


def test_a_scan_can_be_pickled(files):
    scan = hepfit.patch_scan(*files, patches=["p_0_0", "p_2_0"])
    assert pickle.loads(pickle.dumps(scan)).to_dict() == scan.to_dict()


def test_scan_and_contours_against_the_gaussian_limit(files):
    scan = hepfit.patch_scan(*files, limits=True)
    strength = np.sum(scan.values, axis=1) - 60
    assert scan.cls == pytest.approx(2 * norm.sf(strength), rel=0.02)
    assert scan.limits == pytest.approx(1.96 / strength, rel=0.002)
    for curve, edge in (("observed", 1.96), ("expected", 1.96), ("expected+1", 2.727), ("expected-1", 1.412)):
        (line,) = scan.contour(curve)
        assert line.sum(axis=1) == pytest.approx(edge, abs=0.02)
    assert "6 excluded" in repr(scan)
    assert "Observed" in [text.get_text() for text in scan.plot(Figure().add_subplot()).get_legend().get_texts()]


def test_patches_along_a_line_have_no_contour(files):
    scan = hepfit.patch_scan(*files, patches=["p_0_0", "p_2_0"])
    assert scan.to_dict()["contours"] is None
    assert scan.plot(Figure().add_subplot()).get_ylabel() == "CLs"
    with pytest.raises(HepfitError, match="exactly two"):
        scan.contour()


def test_commands(files, tmp_path, capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), "--json", "--method", "toys", "--toys", "500", "--rng", "3"])
        return json.loads(capsys.readouterr().out)

    scan = printed("patch-scan", *files, "--patches", "p_0_1,p_1_1,p_0_0", "--plot", tmp_path / "c.png", "--workers", 2)
    assert scan["cls"][1] == printed("exclusion", files[0], "--patchset", files[1], "--patch", "p_1_1")["cls"]
    assert (scan["methods"], (tmp_path / "c.png").exists()) == (["toys"] * 3, True)


@pytest.mark.usefixtures("quiet")
def test_sbottom_patches_have_pyhfs_cls(reference):
    known = {"sbottom_1500_850_60": 0.0453672, "sbottom_1400_950_60": 0.0213733}
    files = (reference / f"pyhf/patchset/sbottom_A_{name}.json" for name in ("BkgOnly", "patchset"))
    scan = hepfit.patch_scan(*files, patches=list(known), method="asymptotic")
    assert scan.cls == pytest.approx(list(known.values()), rel=1e-3)
