"""Statistics for particle-physics searches: side-bands, fits, significances and limits."""

from hepfit.errors import FitError, HepfitError, HepfitWarning
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import HistoSys, Lumi, NormFactor, NormSys, ShapeFactor, ShapeSys, StatError
from hepfit.model.parameter import Gaussian, Parameter, Poisson
from hepfit.model.sample import Sample
from hepfit.workspace import Workspace
