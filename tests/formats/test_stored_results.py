"""Results that users have stored open in every later version."""

import json
from pathlib import Path

import pytest

import hepfit

STORED = Path(__file__).parents[1] / "data/results_version_1.json"


def test_version_1_opens_whole():
    record = hepfit.load_results(STORED)
    assert record == json.loads(STORED.read_text())
    assert record["results"]["upper_limit"]["observed"] == pytest.approx(2.148, abs=1e-3)


@pytest.mark.parametrize(("change", "message"), [({"format_version": 2}, "upgrade"), ({"format": "x"}, "no results")])
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "results.json").write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(hepfit.HepfitError, match=message):
        hepfit.load_results(tmp_path)
