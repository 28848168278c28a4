"""Fits side by side, against closed forms."""

import csv
import io
import json

import pytest

import hepfit
from hepfit import FitError, HepfitError, Workspace

pytestmark = pytest.mark.usefixtures("quiet")


def counted(events, **systematics):
    return Workspace(data=[events, 100], signal=[20, 0], background=[50, 100], systematics=systematics)


def test_each_fit_has_a_column():
    comparison = hepfit.compare_fits({"low": counted(60), "high": hepfit.fit(counted(90, lumi={"signal": 0.1}))})
    rows = {row["parameter"]: row for row in csv.DictReader(io.StringIO(comparison.table().csv()))}

    assert (float(rows["mu"]["low"]), float(rows["mu"]["high"])) == pytest.approx((0.5, 2.0), abs=1e-4)
    assert float(rows["mu"]["low error up"]) == pytest.approx((60**0.5 + 1 / 3) / 20, rel=1e-3)
    assert (rows["lumi"]["low"], float(rows["lumi"]["high error up"])) == ("", pytest.approx(1, abs=1e-3))
    assert (
        comparison["high"]["mu"].value
        == json.loads(json.dumps(comparison.to_dict()))["fits"]["high"]["parameters"]["mu"]["value"]
    )


def test_parameters_that_differ_most_come_first_unless_they_are_chosen():
    ws = counted(90, small={"background": 0.01}, large={"background": 0.1})
    fits = {"free": ws, "background only": ws.fix(mu=0)}
    assert hepfit.compare_fits(fits).parameters == ("mu", "large", "small")
    assert hepfit.compare_fits(fits, parameters=["s*", "mu"]).parameters == ("small", "mu")


def test_bad_input_is_named():
    with pytest.raises(HepfitError, match="by name"):
        hepfit.compare_fits([counted(60)])
    with pytest.raises(HepfitError, match="fit 'b': this takes a Workspace"):
        hepfit.compare_fits({"a": counted(60), "b": 3})
    with pytest.raises(HepfitError, match="'nu'"):
        hepfit.compare_fits({"a": counted(60)}, parameters="nu")
    twice = hepfit.Sample("s", [5], [hepfit.NormFactor("a"), hepfit.NormFactor("b")])
    with pytest.raises(FitError, match="fit 'vague': it is not valid"):
        hepfit.compare_fits({"vague": Workspace([hepfit.Channel("c", [twice], data=[5])])})
