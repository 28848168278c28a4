"""A formula's text parses back to its tree."""

import numpy as np
import pytest

from hepfit import HepfitError
from hepfit.formula.functions import FUNCTIONS, evaluate
from hepfit.formula.parser import parse
from hepfit.formula.text import text_of
from hepfit.formula.tree import call, constant, name

VALUES = {"a": 0.7, "b-tag": 1.9, "gamma[3]": -0.4, "or": 2.0}


def random_formula(rng, depth):
    if depth == 0:
        return name(str(rng.choice(list(VALUES)))) if rng.random() < 0.6 else constant(rng.choice([-2, 3, 1e-7, 0.5]))
    operation = str(rng.choice(list(FUNCTIONS)[:6] if rng.random() < 0.8 else list(FUNCTIONS)))
    return call(operation, *(random_formula(rng, rng.integers(depth)) for _ in range(FUNCTIONS[operation][0])))


def test_random_formulas_keep_their_value():
    rng = np.random.default_rng(0)
    for _ in range(300):
        formula = random_formula(rng, 4)
        np.testing.assert_equal(evaluate(parse(text_of(formula)), VALUES), evaluate(formula, VALUES))


@pytest.mark.parametrize("text", ["a * (b + c) / 2", "a - (b - c)", "(-a)^2 - a^(-2)", "sqrt(1 + `b-tag`)"])
def test_only_the_brackets_that_are_needed(text):
    assert text_of(parse(text)) == text


def test_a_name_that_no_formula_can_hold():
    with pytest.raises(HepfitError, match="cannot hold the name 'pi'"):
        text_of(name("pi"))
