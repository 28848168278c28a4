"""Correlated constraints, and with them simplified likelihoods (CMS NOTE-2017/001, and arXiv:1809.05548)."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError, choose
from hepfit.model.channel import Channel
from hepfit.model.correlations import ROUNDING, correlated_constraints, loadings_of, square_matrix
from hepfit.model.histogram import Histogram
from hepfit.model.matrices import numbers_of
from hepfit.model.model import Model, Settings
from hepfit.model.modifiers import HistoSys, Parabola
from hepfit.model.parameter import CorrelatedGaussian, Gaussian
from hepfit.model.sample import Sample, refuse_repeats
from hepfit.results import Array
from hepfit.workspace import editing
from hepfit.workspace.editing import Parts
from hepfit.workspace.short_form import SIGNAL_STRENGTH

COVARIANCE, THIRD_MOMENTS = "`background_covariance`", "`background_third_moments`"
COMMON_SAMPLE = "background uncertainty"
OF_COVARIANCE = "background "
"""How the names of their constraints' groups begin."""


def correlated(model: Model, names: Sequence[str], correlation: ArrayLike) -> Settings:
    """The settings that give these parameters' Gaussian constraints one correlation, or a matrix of them."""
    if isinstance(names, str) or len(names) < 2:
        raise HepfitError("correlate takes a list of two or more parameters, as in correlate(['jes', 'jer'], 0.5)")
    refuse_repeats(list(names), "parameter")
    constraints = [_gaussian_of(model, name, names) for name in names]
    if isinstance(correlation, Real):
        correlation = np.where(np.eye(len(names)), 1.0, float(correlation))
    matrix = square_matrix(correlation, len(names), "the correlation")
    if np.any(np.abs(matrix.diagonal() - 1) > ROUNDING) or np.any(np.abs(matrix) > 1 + 1e-9):
        raise HepfitError(
            "correlations lie between -1 and 1, and are 1 on the diagonal; divide a covariance by its errors"
        )
    observed, widths = [each.observed for each in constraints], [each.width for each in constraints]
    return correlated_constraints(names, observed, widths, loadings_of(matrix, "the correlation"))


def _gaussian_of(model: Model, name: str, names: Sequence[str]) -> Gaussian:
    choose("parameter", name, model.parameters)
    constraint = model.parameters[name].constraint
    if not isinstance(constraint, Gaussian):
        raise HepfitError(f"{name!r} has no Gaussian constraint to correlate; give it one with `configure`")
    if isinstance(constraint, CorrelatedGaussian):
        for other in model.parameters.values():
            is_partner = isinstance(other.constraint, CorrelatedGaussian) and other.constraint.group == constraint.group
            if is_partner and other.name not in names:
                raise HepfitError(f"{name!r} is correlated with {other.name!r} already; give one matrix for all")
    return constraint


def with_correlations_kept(model: Model, changes: Settings) -> Settings:
    """A correlated parameter that gets another Gaussian constraint keeps its correlations."""
    if not any(isinstance(parameter.constraint, CorrelatedGaussian) for parameter in model.parameters.values()):
        return changes
    changed = model.configured(model.pois, changes).parameters
    kept = dict(changes)
    for name in changes.keys() & changed.keys():
        old, new = model.parameters[name].constraint, changed[name].constraint
        if isinstance(old, CorrelatedGaussian) and type(new) is Gaussian:
            kept[name] = {**changes[name], "constraint": replace(old, observed=new.observed, width=new.width)}
    return kept


def simplified(
    channels: Sequence[Channel], covariance: ArrayLike | None, third_moments: ArrayLike | None
) -> tuple[list[Channel], Settings]:
    """Bin i gets the background b_i + slope_i t_i + bend_i (t_i^2 - 1), with correlated unit Gaussians t."""
    if covariance is None:
        raise HepfitError(f"{THIRD_MOMENTS} need a {COVARIANCE}; give both")
    if any(channel.unbinned for channel in channels):
        raise HepfitError(f"{COVARIANCE} is that of bins; give the data `bins`")
    bins = sum(channel.bins for channel in channels)
    matrix = square_matrix(covariance, bins, f"{COVARIANCE} of all channels' bins")
    variances = matrix.diagonal()
    is_wrong = (variances < 0) | ((variances == 0) & matrix.any(axis=1))
    if is_wrong.any():
        raise HepfitError(f"{COVARIANCE}: bin {np.argmax(is_wrong)} needs a positive variance; check the matrix")
    bends = (
        np.zeros(bins) if third_moments is None else _bends(variances, numbers_of(third_moments, THIRD_MOMENTS).values)
    )
    slopes = np.sqrt(variances - 2 * bends**2)

    uncertain = np.flatnonzero(variances > 0)
    if not len(uncertain):
        return list(channels), {}
    correlation = _correlation(matrix[np.ix_(uncertain, uncertain)], slopes[uncertain], bends[uncertain])
    names = [_name_of(index) for index in uncertain.tolist()]
    settings = correlated_constraints(
        names, [0.0] * len(names), [1.0] * len(names), loadings_of(correlation, COVARIANCE), OF_COVARIANCE
    )
    firsts = np.cumsum([0, *(channel.bins for channel in channels[:-1])])
    return [_with_morphs(*each, slopes, bends) for each in zip(channels, firsts, strict=True)], settings


def kept_apart(sources: Sequence[Parts]) -> list[Parts]:
    """For a combination. Each covariance is of its own bins, so names that are taken get their channel's in front."""
    taken: set[str] = set()
    apart = []
    for parts in sources:
        own = {
            name: parameter.constraint
            for name, parameter in parts.model.parameters.items()
            if isinstance(parameter.constraint, CorrelatedGaussian)
            and parameter.constraint.group.startswith(OF_COVARIANCE)
        }
        if not taken.isdisjoint(own):
            channel = parts.model.channels[0].name
            names = {name: f"{channel}_{name}" for name in own}
            parts = editing.rebuilt([parts], editing.renamed(parts, {}, {}, names), {}, names)
            groups = {names[name]: replace(each, group=f"{each.group} {channel}") for name, each in own.items()}
            parts = editing.configured(parts, {name: {"constraint": each} for name, each in groups.items()})
        taken.update(parts.model.parameters)
        apart.append(parts)
    return apart


def _name_of(index: int) -> str:
    return f"background_{index}"


def _bends(variances: Array, third_moments: Array) -> Array:
    """The root c of 6 c (variance - 2 c^2) + 8 c^3 = third moment that vanishes with the third moment."""
    if third_moments.shape != variances.shape or not np.isfinite(third_moments).all():
        raise HepfitError(f"{THIRD_MOMENTS} must be a finite number for each of the {len(variances)} bins")
    largest = np.sqrt(8 * variances**3)
    is_too_skewed = (np.abs(third_moments) >= largest) & (third_moments != 0)
    if is_too_skewed.any():
        first = np.argmax(is_too_skewed)
        raise HepfitError(
            f"{THIRD_MOMENTS}: that of bin {first} must be below {largest[first]:.4g}, the root of 8 variance^3; "
            "check that it is the central moment, and no skewness"
        )
    shares = third_moments / np.where(largest > 0, largest, 1.0)
    return np.asarray(np.sqrt(2 * variances) * np.sin(np.arcsin(shares) / 3))


def _correlation(covariance: Array, slopes: Array, bends: Array) -> Array:
    """The root rho of slope_i slope_j rho + 2 bend_i bend_j rho^2 = covariance."""
    linear, square = np.outer(slopes, slopes), 2 * np.outer(bends, bends)
    discriminants = linear**2 + 4 * square * covariance
    if np.any(discriminants < 0):
        first, second = np.argwhere(discriminants < 0)[0]
        raise HepfitError(f"{THIRD_MOMENTS} do not allow the covariance of bins {first} and {second}; leave them out")
    return np.asarray(2 * covariance / (linear + np.sqrt(discriminants)))


def _with_morphs(channel: Channel, first: int, all_slopes: Array, all_bends: Array) -> Channel:
    """They act on its one background or, if it has several, on a sample of their own."""
    slopes, bends = all_slopes[first : first + channel.bins], all_bends[first : first + channel.bins]
    backgrounds = [sample for sample in channel.samples if SIGNAL_STRENGTH not in sample.parameter_names()]
    samples = list(channel.samples)
    if len(backgrounds) == 1 and not backgrounds[0].shape and not backgrounds[0].modifiers:
        (sample,) = backgrounds
    else:
        sample = Sample(COMMON_SAMPLE, Histogram(np.zeros(channel.bins), channel.edges, origins=()))
        samples.append(sample)
    nominal, morphs = sample.histogram.values - bends, []
    for index in np.flatnonzero(slopes).tolist():
        hi, lo = nominal.copy(), nominal.copy()
        hi[index] += bends[index] + slopes[index]
        lo[index] += bends[index] - slopes[index]
        kind = Parabola if bends[index] else HistoSys
        morphs.append(kind(_name_of(first + index), hi, lo, origins=()))
    samples[samples.index(sample)] = Sample(sample.name, replace(sample.histogram, values=nominal), morphs)
    return replace(channel, samples=tuple(samples))
