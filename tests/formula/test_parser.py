"""Long formulas, and RooFit's spellings outside RooFit."""

import math

import pytest

from hepfit import HepfitError
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse

TERMS = range(1, 5001)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("+".join(f"{n}*x" for n in TERMS), 2 * sum(TERMS)),
        ("0" + "".join(f"-{n}*x" for n in TERMS), -2 * sum(TERMS)),
        ("0" + "".join(f"{(-1) ** n * n:+}*x" for n in TERMS), 2 * sum((-1) ** n * n for n in TERMS)),
        ("(" * len(TERMS) + "x" + "".join(f"+{n})" for n in TERMS), 2 + sum(TERMS)),
        ("".join(f"{n}+(" for n in TERMS) + "x" + ")" * len(TERMS), 2 + sum(TERMS)),
        ("*".join(f"(1+x/{n})" for n in TERMS), math.prod(1 + 2 / n for n in TERMS)),
    ],
    ids=["sum", "difference", "alternating", "brackets on the left", "brackets on the right", "product"],
)
def test_thousands_of_terms(text, value):
    assert evaluate(parse(text), {"x": 2.0}) == pytest.approx(value, rel=1e-12)


def test_a_position_needs_a_list_of_arguments():
    with pytest.raises(HepfitError, match=r"'@0' has a meaning only in a datacard"):
        parse("2 * @0")
