"""Formulas of columns against the answers of TTree::Draw."""

import random

import awkward as ak
import numpy as np
import pytest
import uproot

import hepfit
from hepfit import Events, HepfitError, Workspace

COLUMNS = {
    "x": np.array([1.5, -2.5, 3.0, 0.25, 7.0]),
    "n": np.array([0, 1, 2, 3, 6], dtype=np.int32),
    "pi": np.array([1.0, 2, 3, 4, 5]),
    "a": ak.Array([[], [4.0], [1.0, 5.0], [3.0, 2.0, 6.0], [7.0, 0.5]]),
    "b": ak.Array([[2.0], [], [3.0, 1.0, 8.0], [4.0], [1.0, 9.0]]),
    "i": ak.Array([[], [0], [1, 0], [2], [1]]),
    "word": np.array([2**62 + 1, 2**62, 1, 0, 2], dtype=np.uint64),
}
EDGES = np.arange(-60, 60, 0.01) + 0.0042

# Draw(variable, selection) in ROOT on COLUMNS: the values of GetV1, and those of GetW unless all are 1.
DRAWN = [
    ("x", "n && x > 0", [3.0, 0.25, 7.0], None),
    ("x", "!n", [1.5], None),
    ("x", "(n>1)+(x>2)", [3.0, 0.25, 7.0], [2.0, 1.0, 2.0]),
    ("pi", "", [1.0, 2.0, 3.0, 4.0, 5.0], None),
    ("a", "", [4.0, 1.0, 5.0, 3.0, 2.0, 6.0, 7.0, 0.5], None),
    ("a+b", "", [4.0, 6.0, 7.0, 8.0, 9.5], None),
    ("x", "a>2", [-2.5, 3.0, 0.25, 0.25, 7.0], None),
    ("a[1]", "", [5.0, 2.0, 0.5], None),
    ("x", "n<2 || a[1]>1", [3.0, 0.25], None),
    ("a[0]+b", "", [4.0, 2.0, 9.0, 7.0, 8.0, 16.0], None),
    ("a[i]", "", [4.0, 5.0, 1.0, 6.0, 0.5], None),
    ("a[i[0]]", "", [4.0, 5.0, 6.0, 0.5], None),
    ("Sum$(a)", "", [0.0, 4.0, 6.0, 11.0, 7.5], None),
    ("Sum$(a>2)", "", [0.0, 1.0, 1.0, 2.0, 1.0], None),
    ("Sum$(a*b)", "", [0.0, 0.0, 8.0, 12.0, 11.5], None),
    ("Sum$(a[1])", "", [0.0, 0.0, 5.0, 2.0, 0.5], None),
    ("Sum$(x)", "", [1.5, -2.5, 3.0, 0.25, 7.0], None),
    ("Length$(a)", "", [0.0, 1.0, 2.0, 3.0, 2.0], None),
    ("Length$(a+b)", "", [0.0, 0.0, 2.0, 1.0, 2.0], None),
    ("Length$(a[1])", "", [0.0, 0.0, 1.0, 1.0, 1.0], None),
    ("Max$(a)", "", [0.0, 4.0, 5.0, 6.0, 7.0], None),
    ("Min$(a)", "", [0.0, 4.0, 1.0, 2.0, 0.5], None),
    ("Max$(-a)", "", [0.0, -4.0, -1.0, -2.0, -0.5], None),
    ("MaxIf$(a,a<5)", "", [0.0, 4.0, 1.0, 3.0, 0.5], None),
    ("MinIf$(a,a>2)", "", [0.0, 4.0, 5.0, 3.0, 7.0], None),
    ("a", "a==Max$(a)", [4.0, 5.0, 6.0, 7.0], None),
    ("Alt$(a[1],-1)", "", [-1.0, -1.0, 5.0, 2.0, 0.5], None),
    ("Alt$(a,-1)", "", [-1.0, 4.0, 1.0, 3.0, 7.0], None),
    ("b+Alt$(a,0)", "", [2.0, 4.0, 6.0, 8.0, 7.0, 8.0, 9.5], None),
    ("Entry$", "Entry$%2==0", [0.0, 2.0, 4.0], None),
    ("Entries$", "", [5.0, 5.0, 5.0, 5.0, 5.0], None),
    ("Iteration$", "a>2", [0.0, 1.0, 0.0, 2.0, 0.0], None),
    ("a", "Iteration$==1", [5.0, 2.0, 0.5], None),
    ("x", "n&2", [3.0, 0.25, 7.0], [2.0, 2.0, 2.0]),
    ("n|4", "", [4.0, 5.0, 6.0, 7.0, 6.0], None),
    ("n&0x3", "", [0.0, 1.0, 2.0, 3.0, 2.0], None),
    ("n%4", "", [0.0, 1.0, 2.0, 3.0, 2.0], None),
    ("2*n%4", "", [0.0, 2.0, 0.0, 2.0, 0.0], None),
    ("12/2%4", "", [2.0, 2.0, 2.0, 2.0, 2.0], None),
    ("n+1%4", "", [1.0, 2.0, 3.0, 4.0, 7.0], None),
    ("n/2", "", [0.0, 0.5, 1.0, 1.5, 3.0], None),
    ("x^2", "", [2.25, 6.25, 9.0, 0.0625, 49.0], None),
    ("-x^2", "", [-2.25, -6.25, -9.0, -0.0625, -49.0], None),
    ("x^-1", "", [0.666667, -0.4, 0.333333, 4.0, 0.142857], None),
    ("TMath::ATan2(x,n)", "", [1.570796, -1.19029, 0.982794, 0.083141, 0.86217], None),
    ("TMath::Hypot(x,n)", "", [1.5, 2.692582, 3.605551, 3.010399, 9.219544], None),
    ("TMath::Sign(2,x)", "", [2.0, -2.0, 2.0, 2.0, 2.0], None),
    ("int(x)", "", [1.0, -2.0, 3.0, 0.0, 7.0], None),
    ("TMath::Floor(x)", "", [1.0, -3.0, 3.0, 0.0, 7.0], None),
    ("fmod(x,2)", "", [1.5, -0.5, 1.0, 0.25, 1.0], None),
    ("n>1 ? x : -x", "", [-1.5, 2.5, 3.0, 0.25, 7.0], None),
    ("n>1 ? a[1] : -1", "", [5.0, 2.0, 0.5], None),
    ("x", "n!=0 && x/n>0.5", [3.0, 7.0], None),
    ("!n+1", "", [2.0, 1.0, 1.0, 1.0, 1.0], None),
    ("!n==2", "", [0.0, 0.0, 0.0, 0.0, 0.0], None),
    ("x-n-1", "", [0.5, -4.5, 0.0, -3.75, 0.0], None),
    ("x/2/2", "", [0.375, -0.625, 0.75, 0.0625, 1.75], None),
    ("x/2*4", "", [3.0, -5.0, 6.0, 0.5, 14.0], None),
    ("x", "n>1 || x>0 && n<1", [1.5, 3.0, 0.25, 7.0], None),
    ("n&1+1", "", [0.0, 0.0, 2.0, 2.0, 2.0], None),
    ("a", "x", [4.0, 1.0, 5.0, 3.0, 2.0, 6.0, 7.0, 0.5], [-2.5, 3.0, 3.0, 0.25, 0.25, 0.25, 7.0, 7.0]),
    ("x", "a", [-2.5, 3.0, 3.0, 0.25, 0.25, 0.25, 7.0, 7.0], [4.0, 1.0, 5.0, 3.0, 2.0, 6.0, 7.0, 0.5]),
    ("sq(x)", "", [2.25, 6.25, 9.0, 0.0625, 49.0], None),
]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    path = tmp_path_factory.mktemp("draw") / "tree.root"
    with uproot.recreate(path) as file:
        file.mktree("t", {name: ak.Array(values).type.content for name, values in COLUMNS.items()}).extend(COLUMNS)
    return path


def filled(path, variable, **options):
    return (
        Workspace(signal=Events(path, **options), variable=variable, edges=EDGES).channels[0].samples[0].nominal.values
    )


@pytest.mark.parametrize(("variable", "selection", "values", "weights"), DRAWN)
def test_equals_draw(tree, variable, selection, values, weights):
    found = filled(tree, variable, **{"weight" if weights else "cut": selection or None})
    assert found == pytest.approx(np.histogram(values, EDGES, weights=weights)[0])


@pytest.mark.parametrize(
    ("variable", "cut", "values"),
    [
        ("x", "(n > 0) & ~(x < 1) | (n == 0)", [1.5, 3, 7]),
        ("x", "0 < x <= 3", [1.5, 3, 0.25]),
        ("np.abs(a[:, 1])", None, [5, 2, 0.5]),
        ("a", "b > 2", [1, 3, 0.5]),
        ("x", "(n >> 1) & 1", [3, 0.25, 7]),
        ("x", "word & 1", [1.5, 3]),
        ("x", "word == 4611686018427387905", [1.5]),
        ("sqrt(x)", "x > 2 && x < 4", [3**0.5]),
    ],
)
def test_other_spellings(tree, variable, cut, values):
    assert filled(tree, variable, cut=cut) == pytest.approx(np.histogram(values, EDGES)[0])


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("n > 1 & x > 2", "brackets"),
        ("n % 4 * 2 > 1", "brackets"),
        ("n^2 > 1", "disagree"),
        ("2^x^2 > 1", "disagree"),
        ("~n", "flips"),
        ("x % 2 == 1", "undefined in entry 0"),
        ("x / n > 1", "undefined in entry 0"),
        ("sqrt(x) > 1", "undefined in entry 1"),
        ("a[n - 1] > 1", "undefined in entry 0"),
        ("a[-1] > 1", "negative"),
        ("x[0] > 1", "not an array"),
        ("x * (n > 1)", "as a weight"),
        ("1 < x > 2", "rise or fall"),
        ("x == 'a'", "text"),
    ],
)
def test_refuses_what_root_and_numpy_read_differently(tree, cut, message):
    with pytest.raises(HepfitError, match=message):
        filled(tree, "x", cut=cut)


@pytest.mark.parametrize("text", ["x % 2", "x[0]", "Sum$(x)", "x & 1", "floor(x)", "x + Entry$", "x + 'a'"])
def test_shapes_refuse_operations_without_derivatives(text):
    with pytest.raises(HepfitError, match="no derivative"):
        hepfit.Shape(text)


def test_mangled_formulas_raise_only_hepfit_errors(tree, quiet):
    rng, refused = random.Random(1), 0
    for _ in range(300):
        text = list(rng.choice([row[0] for row in DRAWN]))
        text.insert(rng.randrange(len(text) + 1), rng.choice([*"a[]()$%&|^~!<-,'`1", "a+", "'s'", "1e99"]))
        try:
            filled(tree, "".join(text))
        except HepfitError:
            refused += 1
    assert 100 < refused < 300
