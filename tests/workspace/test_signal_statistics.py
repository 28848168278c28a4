"""The signal's MC statistics in the short form."""

import math

import pytest

import hepfit
from hepfit import Histogram, Workspace


def with_signal_error(error, **options):
    return Workspace(data=[110], signal=Histogram([100], variances=[error**2]), background=[10], **options)


def test_note_says_where_they_matter():
    (note,) = with_signal_error(30).notes

    assert "about 30%" in note and "mc_statistics='all'" in note
    assert list(with_signal_error(30).parameters) == ["mu"]
    assert not with_signal_error(2).notes
    assert not with_signal_error(30, mc_statistics=False).notes


def test_all_includes_them():
    """They add in quadrature to the count's error."""
    ws = with_signal_error(30, mc_statistics="all")

    assert hepfit.fit(ws)["mu"].error == pytest.approx(math.sqrt(110 + 30**2) / 100)
    assert not ws.notes


def test_other_words_are_refused():
    with pytest.raises(hepfit.HepfitError, match="True, False or 'all'"):
        with_signal_error(30, mc_statistics="signal")
