"""The keys under `figures`. But for `formats`, they are the options of `.plot()`."""

from typing import Annotated, Literal

from pydantic import Field

from hepfit.config.section import Pair, Section
from hepfit.results.figure_choices import ExperimentStyle, FigureFormat, LowerPanel

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Mass = Annotated[float, Field(strict=False)]
"""The keys of a config are read as text."""
ByMass = Positive | dict[Mass, Positive]


class SampleLookKeys(Section):
    label: str | None = None
    colour: str | None = None
    group: str | None = None


class FigureKeys(Section):
    formats: list[FigureFormat] | None = None

    # All figures
    style: ExperimentStyle | None = None
    experiment: str | None = None
    status: str | None = None
    energy: Positive | None = None
    luminosity: Positive | None = None
    note: str | None = None
    titles: bool | None = None
    samples: dict[str, SampleLookKeys] | None = None
    channels: dict[str, str] | None = None
    parameters: dict[str, str] | None = None

    # Spectra
    x_range: Pair | None = None
    log: bool | None = None
    per_width: bool | Positive | None = None
    overlay: bool | Positive | None = None
    curves: bool | None = None
    panel: LowerPanel | None = None
    regions: bool | None = None

    # The ranking
    top: Annotated[int, Field(ge=1)] | None = None

    # Mass scans
    mass_label: str | None = None
    cross_section: ByMass | None = None
    branching_fraction: ByMass | None = None
    quantity: str | None = None
    theory: ByMass | Literal[False] | None = None
    theory_uncertainty: float | Pair | dict[Mass, float | Pair] | None = None
    theory_label: str | None = None
