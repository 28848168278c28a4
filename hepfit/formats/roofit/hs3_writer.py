"""Writing HS3: a channel of histograms as a `histfactory_dist`, and one with shapes as a `mixture_dist`."""

import math
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from hepfit.errors import located
from hepfit.formats.json_text import JsonObject
from hepfit.formats.roofit.building import workspace_of
from hepfit.formats.roofit.functions import asymmetric_exponent, multiplied
from hepfit.formats.roofit.hs3_document import Hs3Document
from hepfit.formats.roofit.hs3_file import DEFAULT_DOMAIN, DEFAULT_VALUES, Hs3File
from hepfit.formats.roofit.hs3_formulas import cannot_hold, expression_of, standard_density
from hepfit.formula import tree
from hepfit.formula.tree import Node, call
from hepfit.model.channel import Channel
from hepfit.model.model import Model
from hepfit.model.modifiers import BinFactor, BinShift, Factor, HistoSys, LogNormal, Modifier, Morph, NormSys, Parabola
from hepfit.model.parameter import Constraint, CorrelatedGaussian, Gaussian, Poisson
from hepfit.model.placed_shape import Anchor, PlacedShape
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace import Workspace

PDF, DATA = "simPdf", "obsData"
"""ROOT's usual names of the whole."""
LIKELIHOOD = f"{PDF}_{DATA}"
PEAK_REACH = 5
"""How many widths of its constraint a peak is taken to move."""
TOLERANCE = 1e-6


def write(workspace: Workspace) -> JsonObject:
    """The HS3 file with the same likelihood. It is read back to make sure of that."""
    model = workspace.model
    if model.choices:
        raise cannot_hold("a choice between functions")
    if any(isinstance(parameter.constraint, CorrelatedGaussian) for parameter in model.parameters.values()):
        raise cannot_hold("correlated constraints")
    document = Hs3Document(model.parameters)
    writers = []
    for channel in workspace.channels:
        with located(f"channel {channel.name!r}"):
            writers.append(_ChannelWriter(channel, model, document))
    whole = _whole(workspace, document, writers)
    file = Hs3File(whole)
    _require_same_predictions(workspace, workspace_of(file, file.likelihood(None, None, None)))
    return whole


def _whole(workspace: Workspace, document: Hs3Document, channels: Sequence["_ChannelWriter"]) -> JsonObject:
    pois = [document.names[poi] for poi in workspace.pois]
    free = {document.names[name] for name, parameter in workspace.model.parameters.items() if not parameter.fixed}
    domains = {
        f"{LIKELIHOOD}_parameters_of_interest": [axis for axis in document.axes if axis["name"] in pois],
        f"{LIKELIHOOD}_nuisance_parameters": [axis for axis in document.axes if axis["name"] in free - set(pois)],
        f"{LIKELIHOOD}_global_observables": document.auxiliary,
    }
    analysis = {"name": LIKELIHOOD, "likelihood": LIKELIHOOD, "parameters_of_interest": pois, "domains": list(domains)}
    domains[DEFAULT_DOMAIN] = document.axes
    pdfs, labels = [channel.pdf for channel in channels], [channel.name for channel in channels]
    likelihood = {"name": LIKELIHOOD, "distributions": pdfs, "data": [channel.data["name"] for channel in channels]}
    categories = {"index_cat": document.new_name("channel"), "labels": labels, "indices": list(range(len(labels)))}
    return {
        "metadata": {"hs3_version": "0.2", "packages": [{"name": "hepfit", "version": version("hepfit")}]},
        "analyses": [analysis],
        "likelihoods": [likelihood | {"aux_distributions": document.remaining_constraints()}],
        "distributions": document.distributions,
        "functions": document.functions,
        "data": [channel.data for channel in channels],
        "domains": [{"name": name, "type": "product_domain", "axes": axes} for name, axes in domains.items()],
        "parameter_points": [{"name": DEFAULT_VALUES, "parameters": document.values}],
        "misc": {
            "ROOT_internal": {
                "ModelConfigs": {LIKELIHOOD: {"mcName": "ModelConfig", "pdfName": PDF}},
                "combined_distributions": {PDF: categories | {"distributions": pdfs}},
                "combined_datasets": {DATA: categories},
            },
            "hepfit": {
                "names": document.former_names,
                "floored": [each.name for each in channels if each.channel.floored],
            },
        },
    }


def _require_same_predictions(ours: Workspace, read: Workspace) -> None:
    """At the start, and with every free parameter moved a little."""
    moved = {}
    for name, parameter in ours.model.parameters.items():
        if not parameter.fixed and name in read.model.parameters:
            step = 0.7 * parameter.constraint.width if parameter.constraint else 0.01 * abs(parameter.start)
            moved[name] = min(parameter.start + step, parameter.bounds[1])
    for values in ({}, moved):
        first, second = ours.likelihood.expected(values), read.likelihood.expected(values)
        for channel in ours.channels:
            one, other = first[channel.name], second[channel.name]
            if channel.unbinned:  # whose fine bins may differ
                one, other = one.sum(), other.sum()
            if not np.allclose(one, other, rtol=TOLERANCE, atol=TOLERANCE * np.abs(one).max(), equal_nan=True):
                raise cannot_hold(f"the prediction of channel {channel.name!r} exactly")


def _refuse_other_data(channel: Channel) -> None:
    if channel.masked or channel.masked_bins.any() or channel.blinded.any():
        raise cannot_hold("masked or blinded data")
    if channel.data is None or not channel.samples:
        raise cannot_hold("a channel without data or samples")
    if channel.event_weights is not None:
        raise cannot_hold("weighted data")
    if channel.observables:
        raise cannot_hold("several observables")


class _ChannelWriter:
    def __init__(self, channel: Channel, model: Model, document: Hs3Document) -> None:
        _refuse_other_data(channel)
        self.channel, self.model, self.document = channel, model, document
        self._written_bin_factors: dict[str, JsonObject] = {}
        self.name = document.name_for(channel.name)
        self.observable = document.new_name(f"obs_x_{self.name}")
        lower, upper = channel.span
        span = {"name": self.observable, "min": lower, "max": upper}
        document.axes.append(span)
        document.values.append({"name": self.observable, "value": (lower + upper) / 2})

        self.data: JsonObject = {"name": f"{DATA}_{self.name}"}
        assert channel.data is not None
        if channel.data.events is None:
            self.data |= {"type": "binned", **self._binned(channel.counts)}
        else:
            self.data |= {"type": "unbinned", "axes": [span], "entries": channel.data.events.x[:, None].tolist()}
        self.pdf = document.new_name(f"model_{self.name}")
        if channel.shapes:
            self._write_mixture()
        else:
            samples = [self._template(sample) for sample in channel.samples]
            document.distribution(self.pdf, "histfactory_dist", axes=self.data["axes"], samples=samples)

    def _binned(self, contents: Array) -> JsonObject:
        edges = np.asarray(self.channel.edges)
        axis: JsonObject = {"name": self.observable, "edges": edges.tolist()}
        if np.array_equal(edges, np.linspace(edges[0], edges[-1], len(edges))):
            axis = {"name": self.observable, "min": float(edges[0]), "max": float(edges[-1]), "nbins": len(contents)}
        return {"axes": [axis], "contents": contents.tolist()}

    # Histograms

    def _template(self, sample: Sample) -> JsonObject:
        name = self.document.name_for(sample.name, f"{self.name}_")
        with located(f"sample {sample.name!r}"):
            modifiers = [self._modifier(modifier, name) for modifier in sample.modifiers]
        return {"name": name, "data": {"contents": sample.histogram.values.tolist()}, "modifiers": modifiers}

    def _modifier(self, modifier: Modifier, sample: str) -> JsonObject:
        if isinstance(modifier, Factor | LogNormal):
            formula = _formula_of(modifier)
            name = self.document.reference(formula, f"{sample}_factor")
            if formula.arguments:
                return {"name": name, "type": "custom"}
            return {"name": name, "type": "normfactor", "parameter": name}
        if isinstance(modifier, NormSys):
            return self._systematic(modifier, "normsys", modifier.hi, modifier.lo)
        if isinstance(modifier, HistoSys) and not isinstance(modifier, Parabola) and not _is_combines(modifier):
            sides = ({"contents": side.tolist()} for side in (modifier.hi, modifier.lo))
            return self._systematic(modifier, "histosys", *sides) | {"positive": isinstance(modifier, Morph)}
        if isinstance(modifier, BinFactor) and not isinstance(modifier, BinShift):
            return self._bin_factors(modifier)
        raise cannot_hold(f"the {type(modifier).__name__} {modifier.name!r}")

    def _systematic(self, modifier: Modifier, type: str, high: object, low: object) -> JsonObject:
        name = self.document.names[modifier.name]
        constraint = {"constraint_type": "Const"}
        if self.model.parameters[modifier.name].constraint:
            constraint = {"constraint_name": self.document.constraint_of(modifier.name)}
        return {"name": name, "type": type, "parameter": name, "data": {"hi": high, "lo": low}, **constraint}

    def _bin_factors(self, modifier: BinFactor) -> JsonObject:
        """A `shapesys`, if that can hold their constraints. If not, they stand apart."""
        if modifier.name in self._written_bin_factors:
            return self._written_bin_factors[modifier.name]
        own_names = self.model.bin_parameters[self.channel.name, modifier.name]
        names = [self.document.names.get(name) or self.document.constant("one", 1.0) for name in own_names]
        name = self.document.name_for(modifier.name, f"{self.name}_")
        written: JsonObject = {"name": name, "type": "shapefactor", "parameters": names}

        parameters = [self.model.parameters.get(name) for name in own_names]
        free = {each.name: each.constraint for each in parameters if each and not each.fixed}
        kinds = {type(constraint) for constraint in free.values()}
        if kinds in ({Gaussian}, {Poisson}) and all(each and each.centre == 1 for each in free.values()):
            errors = {name: _relative_error(constraint) for name, constraint in free.items() if constraint}
            written["type"], written["data"] = "shapesys", {"vals": [errors.get(name, 0.0) for name in own_names]}
            written["constraint_type"] = "Gauss" if kinds == {Gaussian} else "Poisson"
            self.document.implied.update(own_names)
        self._written_bin_factors[modifier.name] = written
        return written

    # Shapes

    def _write_mixture(self) -> None:
        summands, coefficients = [], []
        for sample in self.channel.samples:
            with located(f"sample {sample.name!r}"):
                name = self.document.name_for(sample.name, f"{self.name}_")
                events = self._write_shape(sample.shape, name) if sample.shape else self._write_histogram(sample, name)
                factors = [self.document.reference(events, f"{name}_nominal")]
                factors += [self._factor(modifier, name) for modifier in sample.modifiers]
                summands.append(name)
                coefficients.append(self.document.function(f"{name}_yield", "product", factors=factors))

        is_integrated = not (self.channel.unbinned or self.channel.at_centres)
        name = self.document.new_name(f"{self.name}_density") if is_integrated else self.pdf
        self.document.distribution(name, "mixture_dist", summands=summands, coefficients=coefficients, extended=True)
        if is_integrated:
            self.document.distribution(self.pdf, "binsampling_dist", pdf=name, observable=self.observable, epsilon=1e-9)

    def _write_histogram(self, sample: Sample, name: str) -> Node:
        """Returns its events."""
        contents = sample.histogram.values
        if np.any(contents < 0) or not contents.any():
            raise cannot_hold("an empty or negative histogram beside a shape")
        self.document.distribution(name, "histogram_dist", data=self._binned(contents))
        return tree.constant(contents.sum())

    def _write_shape(self, shape: PlacedShape, name: str) -> Node:
        """Returns its events."""
        standard = standard_density(shape.formula)
        if standard is None:
            expression = expression_of(shape.formula, self.document.names | {"x": self.observable})
            if "x" in shape.formula.names():
                self.document.distribution(name, "generic_dist", expression=expression)
            else:
                self.document.distribution(name, "uniform_dist", x=[self.observable])
        else:
            type, fields = standard
            references = {
                field: self.observable if formula == tree.name("x") else self.document.reference(formula, name)
                for field, formula in fields.items()
            }
            self.document.distribution(name, type, **references)
        scale = shape.scale * self._share_on_axis(shape)
        return multiplied([tree.constant(scale), *filter(None, [shape.events])])

    def _share_on_axis(self, shape: PlacedShape) -> float:
        """HS3's yield is that on the axis. A peak of stated yield must lose the same share wherever it may go."""
        shape = shape.anchored_for(self.model.parameters).starting(self.model.starts)
        if shape.anchor in (None, Anchor(shape.span)):
            return 1.0
        share = float(shape.fractions().sum())
        for name in set(shape.formula.names()) - {"x"}:
            for end in self._reach(name):
                if not math.isfinite(end) or abs(shape.starting({name: end}).fractions().sum() - share) > TOLERANCE:
                    raise cannot_hold(f"a stated yield of which {name!r} can move events off the axis (fix it)")
        return share

    def _reach(self, name: str) -> Sequence[float]:
        parameter = self.model.parameters[name]
        if parameter.fixed:
            return ()
        if parameter.constraint is None:
            return parameter.bounds
        centre, reach = parameter.constraint.centre, PEAK_REACH * parameter.constraint.width
        return max(centre - reach, parameter.bounds[0]), min(centre + reach, parameter.bounds[1])

    def _factor(self, modifier: Modifier, sample: str) -> str:
        if isinstance(modifier, Factor | LogNormal):
            return self.document.reference(_formula_of(modifier), f"{sample}_factor")
        if not isinstance(modifier, NormSys):
            raise cannot_hold(f"the {type(modifier).__name__} {modifier.name!r} beside a shape")
        variation = {"vars": [self.document.names[modifier.name]], "high": [modifier.hi], "low": [modifier.lo]}
        return self.document.function(f"{sample}_factor", "interpolation0d", nom=1, interpolationCodes=[4], **variation)


def _formula_of(modifier: Factor | LogNormal) -> Node:
    if isinstance(modifier, Factor):
        return modifier.formula
    return call("exp", asymmetric_exponent(tree.name(modifier.name), math.log(modifier.hi), math.log(modifier.lo)))


def _relative_error(constraint: Constraint) -> float:
    return 1 / math.sqrt(constraint.scale) if isinstance(constraint, Poisson) else constraint.width


def _is_combines(morph: HistoSys) -> bool:
    return isinstance(morph, Morph) and (morph.normalised or morph.logarithmic or morph.smooth_range != 1)
