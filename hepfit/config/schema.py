"""The keys of a config and the types of their values.

What a value means is checked by the workspace that it is given to; see `building`.
"""

from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, ValidationError, create_model

from hepfit.config.analysis import PlannedStep
from hepfit.config.document import Document, is_numeric, is_within
from hepfit.config.figure_keys import FigureKeys
from hepfit.config.section import Pair, Section, optional
from hepfit.config.sources import MATRICES, ROLES
from hepfit.config.step_options import FIXED
from hepfit.config.steps import STEPS
from hepfit.errors import suggestion
from hepfit.inputs.bookings import Place

MOST_MASSES = 1000
ADDED_TO_SHARED = ("systematics", "cut")
"""A channel's add to the top level's, so an empty one means none of its own."""


class ChannelKeys(Section):
    data: Any = optional("The observed counts, as a histogram or events. Without them there are only expected results.")
    signal: Any = optional(
        "A histogram, events or a shape, or several by name. The signal strength `mu` multiplies them."
    )
    background: Any = optional(
        "A histogram, events or a shape, or several by name. They are stacked in this order, from the bottom."
    )
    window: Pair | None = optional(
        "The signal region, as `[lower, upper]` in the units of the axis. Its ends go to the nearest bin edges."
    )
    sidebands: list[Any] | None = optional(
        "A list of ranges like the window's. They free the scale `alpha` of each background that has no free "
        "factor of its own."
    )
    systematics: dict[str, Any] | None = optional("`{name: effect}`, or `{name: {sample: effect}}`.")
    label: str | None = optional(
        "The title of the axis, with its unit in brackets. By default it is that of the histograms."
    )
    variable: str | None = optional("The column or formula that events are filled by.")
    observables: dict[str, Pair] | None = optional(
        "Further observables of unbinned events, as `{name: [lower, upper]}`."
    )
    bins: list[float] | None = optional("Equal bins for events, as `[count, lower, upper]`.")
    edges: list[float] | None = optional("The edges of the bins for events, in place of `bins`.")
    cut: str | None = optional("A formula that selects events. A channel's cut adds to that of the top level.")
    luminosity: float | None = optional("It scales each sample of events that has a `cross_section`.")
    symmetrise: bool | None = optional("Whether to make every variation equal and opposite on its two sides.")
    smooth: bool | None = optional("Whether to take the Monte Carlo noise out of every variation.")
    prune: Annotated[float, Field(ge=0, lt=1)] | None = optional(
        "Drop a variation that moves no bin by more than this fraction."
    )
    split: bool | None = optional("Whether a variation is split into a normalisation and a shape. By default it is.")
    veto: list[Pair] | Pair | None = optional(
        "Ranges whose bins are left out of every fit and total. Spectra still show their prediction, and pyhf "
        "JSON cannot hold a veto."
    )


class ParameterKeys(Section):
    start: float | None = optional("Where fits begin, or the value of a fixed parameter.")
    bounds: Annotated[list[float | None], Field(min_length=2, max_length=2)] | None = optional(
        "`[lower, upper]`, where `null` is no bound."
    )
    fixed: bool | None = optional("Whether it is held at its start.")
    constraint: dict[str, float] | None = optional("A Gaussian constraint, as `{observed: 1, width: 0.1}`.")
    background: float | None = optional("Of a parameter of interest: its value without a signal; 0 by default.")
    signal: float | None = optional("Of a parameter of interest: its value for the nominal signal; 1 by default.")


class ModelKeys(Section):
    """A file, with the options of `hepfit.load`."""

    file: str | list[str] = Field(description="Any model file but a config, or a list of datacards to join.")
    measurement: str | None = optional("Which measurement of pyhf JSON or XML; by default the first.")
    mass: FiniteFloat | None = optional("What `$MASS` stands for in a datacard.")
    per_process: bool | None = optional("Whether each signal of a datacard gets its own strength.")
    keywords: dict[str, str | int] | None = optional("What other `$WORD`s stand for in a datacard.")
    patch: str | list[str] | list[float] | None = optional(
        "A JSON patch file or, with `patchset`, the name or values of a patch."
    )
    patchset: str | None = optional("A pyhf patch set.")
    pdf: str | None = optional("Which pdf of a RooWorkspace or of HS3 to fit.")
    data: str | None = optional("Which data of a RooWorkspace or of HS3 to fit.")


class CorrelationKeys(Section):
    names: list[str]
    correlation: float | list[list[float]]


class ConfigKeys(ChannelKeys):
    title: str | None = optional("It stands above the summary, and above figures that have no `experiment`.")
    simulated: bool | None = optional("Whether to label the summary, the figures and `results.json` as simulated.")
    model: str | list[str] | dict[str, Any] | None = optional("Another program's model file, in place of histograms.")
    channels: dict[str, Any] | None = optional("The channels by name, each with keys of its own.")
    background_covariance: str | list[list[float]] | None = optional(
        "The background's covariance in a simplified likelihood, as numbers or a histogram."
    )
    background_third_moments: str | list[float] | None = optional(
        "The background's third moments in a simplified likelihood."
    )
    scale: dict[str, Any] | None = optional("`{samples: formula}` multiplies the samples that match by the formula.")
    define: dict[str, str | float] | None = optional("`{name: formula}` replaces a parameter, or names a new quantity.")
    with_poi: str | list[str] | dict[str, Any] | None = optional(
        "The parameters of interest, after `scale` and `define`."
    )
    correlate: list[CorrelationKeys] | None = optional(
        "Correlated constraints, as `[{names: [a, b], correlation: 0.5}]`."
    )
    simulation: dict[str, Any] | None = optional(
        "The keys that all simulated events share, such as `tree` and `weight`."
    )
    masses: Annotated[list[FiniteFloat], Field(min_length=1, max_length=MOST_MASSES)] | None = optional(
        "The masses at which a signal with `{mass}` in its inputs is read."
    )
    mass: FiniteFloat | None = optional(
        "The one of the `masses` that every step but the mass scan is for; by default the first."
    )
    cache: bool | str | None = optional(
        "The folder in which simulated histograms are kept between runs, or `false` for none."
    )
    mc_statistics: bool | Literal["all"] | None = optional(
        "By default the backgrounds' Monte Carlo statistics count wherever their variances are known. `true` "
        "insists on them, `false` leaves them out, and `all` adds the signal's."
    )
    flow: Literal["drop", "fold"] | None = optional(
        "`drop` (the default) reports under- and overflow and leaves them out. `fold` adds them to the outer bins."
    )
    fit_range: Pair | None = optional("Keep only this part of the axis.")
    blind: bool | list[str | Literal[True]] | None = optional(
        "`true` removes the data of the window and of sensitive channels. A list names channels to blind."
    )
    mask: str | list[str] | None = optional("Channels that are predicted but not fitted, such as validation regions.")
    poi: str | list[str] | None = optional("The parameters of interest; `mu` by default.")
    parameters: dict[str, Any] | None = optional("Settings of parameters, by name.")
    rebin: int | list[float] | None = optional("Merge this many bins into one, or keep only these edges.")
    groups: dict[str, list[str] | str] | None = optional(
        "`{name: [pattern, ...]}` names sets of parameters, for `fix` and `breakdown`."
    )
    fix: FIXED | None = optional(
        "Hold parameters at `{name: value}` or, for a list of names, at their starts. A name may be a group or a "
        "pattern, over which a parameter's own name wins. It acts after `rebin`, and a per-bin parameter is "
        "written `'gamma[3]'`."
    )
    rng: Annotated[int, Field(ge=0)] | None = optional(
        "The seed of every step that draws pseudo-data. By default it is a fixed one."
    )
    steps: list[Any] | None = optional("What to run, in order. By default, all the usual steps that suit the model.")
    figures: dict[str, Any] | None = optional("The file types, labels and options of the figures.")
    hepdata: bool | None = optional("Whether a run that is not blinded writes a HEPData submission.")


OF_OWN_CHANNELS = (
    *(key for key in ChannelKeys.model_fields if key != "veto"),
    *("channels", "simulation", "masses", "mass", "cache", "mc_statistics", "flow", *MATRICES),
)
"""The keys that a config with a `model` has no use for."""


def step_keys(name: str) -> type[Section]:
    fields: dict[str, Any] = {}
    for option in STEPS[name].all_options.values():
        fields[option.name] = (option.kind | None, Field(None, description=option.help))
    return create_model(name, __base__=Section, __doc__=STEPS[name].help, **fields)


def json_schema() -> dict[str, Any]:
    """The schema of a whole config, for editors."""
    options: dict[str, Any] = {name: (step_keys(name) | None, None) for name in STEPS}
    step: Any = create_model("Step", __base__=Section, **options)
    names: Any = Literal[tuple(STEPS)]
    whole = create_model(
        "hepfit config",
        __base__=ConfigKeys,
        channels=(dict[str, ChannelKeys | None] | None, None),
        parameters=(dict[str, ParameterKeys] | None, None),
        model=(str | list[str] | ModelKeys | None, None),
        figures=(FigureKeys | None, None),
        steps=(list[names | step] | None, None),
    )
    return whole.model_json_schema()


def validate(document: Document) -> dict[str, Any]:
    """Report every unknown key and wrong type, and return the config without them.

    In what is returned, `steps` maps each step's place to a `PlannedStep`.
    """
    config = _section(document, ConfigKeys, document.data, ())
    for key, keys in (("channels", ChannelKeys), ("parameters", ParameterKeys)):
        if key in config:
            config[key] = {name: _section(document, keys, item, (key, name)) for name, item in config[key].items()}
    for name, form in config.get("channels", {}).items():
        has_shared_samples = not config.keys().isdisjoint(ROLES)
        if not form and not has_shared_samples and document.sound(("channels", name)):
            document.report(("channels", name), "it is empty; give it `data`, `signal` and `background`")
        form |= _taken_away(document, config, name)
    if "model" in config:
        config["model"] = _model(document, config)
    config["figures"] = _section(document, FigureKeys, config.get("figures"), ("figures",))
    if "steps" in config:
        config["steps"] = _steps(document, config["steps"])
    return config


def _model(document: Document, config: dict[str, Any]) -> dict[str, Any]:
    for key in [key for key in config if key in OF_OWN_CHANNELS]:
        document.report((key,), "the channels are those of the `model`, which this cannot change; leave it out")
        del config[key]
    given = config["model"]
    return _section(document, ModelKeys, given, ("model",)) if isinstance(given, dict) else {"file": given}


def _taken_away(document: Document, config: dict[str, Any], channel: str) -> dict[str, None]:
    """A channel's `null` takes the shared data or samples away. Against any other shared key it is ambiguous."""
    written = document.data["channels"][channel]
    if not isinstance(written, dict):
        return {}
    empty = [key for key in ChannelKeys.model_fields if key in written and written[key] is None and key in config]
    for key in empty:
        if key not in ROLES and key not in ADDED_TO_SHARED:
            document.report(
                ("channels", channel, key),
                f"it is empty, but the top level's `{key}` would apply; "
                "remove it here, or move the top level's into the channels that need it",
            )
    return dict.fromkeys(key for key in empty if key in ROLES)


def _steps(document: Document, items: list[object]) -> dict[Place, PlannedStep]:
    steps: dict[Place, PlannedStep] = {}
    for index, item in enumerate(items):
        place = ("steps", index)
        if isinstance(item, str):
            item = {item: None}
        if not isinstance(item, dict) or len(item) != 1:
            document.report(place, "write a step as '- fit', or with its options as '- upper_limit: {cl: 0.9}'")
            continue
        name, given = next(iter(item.items()))
        if name not in STEPS:
            document.report(place, f"unknown step {name!r}; {suggestion(name, STEPS)}")
            continue
        options = _section(document, step_keys(name), given, (*place, name))
        steps[*place, name] = PlannedStep(name, options)
    return steps


def _section(document: Document, keys: type[Section], given: object, place: Place) -> dict[str, Any]:
    """Report what is wrong in one mapping, and return its sound keys that have values."""
    if given is None:
        return {}
    if not isinstance(given, dict):
        document.report(place, f"it needs keys with values; {suggestion('', keys.model_fields)}")
        return {}
    refused = set()
    complaints: dict[Place, list[str]] = defaultdict(list)
    try:
        keys.model_validate(given)
    except ValidationError as failure:
        for error in failure.errors():
            key, *_ = error["loc"]
            refused.add(key)
            if error["type"] == "extra_forbidden" and len(error["loc"]) > 1:
                document.report((*place, *error["loc"]), "unknown key; leave it out")
            elif error["type"] == "extra_forbidden":
                document.report((*place, key), _about_unknown_key(str(key), keys))
            elif error["type"] == "missing":
                inner, _ = _follow(given, error["loc"])
                document.report((*place, *inner), f"it needs the key `{error['loc'][-1]}`")
            else:
                inner, _ = _follow(given, error["loc"])
                complaints[inner].append(error["msg"])
    for inner, messages in complaints.items():
        # Of a union's complaints, the one that got furthest into the value is the true one.
        if not any(other != inner and is_within(other, inner) for other in complaints):
            _, value = _follow(given, inner)
            document.report((*place, *inner), f"found {_described(value)}, but {_what_it_should_be(messages)}")
    return {key: value for key, value in given.items() if value is not None and key not in refused}


def _about_unknown_key(key: str, keys: type[Section]) -> str:
    if is_numeric(key):
        return "a number stands where a key belongs; write `key: value`, and put a list in square brackets"
    return f"unknown key; {suggestion(key, keys.model_fields)}"


def _what_it_should_be(messages: list[str]) -> str:
    """pydantic's complaints about one value, as one clause."""
    text = " or ".join(dict.fromkeys(messages))
    text = text.replace(" or Input should be", " or")
    text = text.replace("Input should", "it should")
    return text.replace(" after validation", "").lower()


def _described(value: object) -> str:
    """A value for a message. One that could hold misplaced data is not quoted."""
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return f"a mapping of {len(value)}"
    if isinstance(value, str) and "data" in value:
        return "text"
    return f"{value!r:.60}"


def _follow(value: Any, location: Place) -> tuple[Place, object]:
    """The place and value of an error. In its location, pydantic also names the members of unions."""
    place: Place = ()
    for part in location:
        is_key = isinstance(value, dict) and part in value
        is_index = isinstance(value, list) and isinstance(part, int)
        if is_key or is_index:
            place = (*place, part)
            value = value[part]
    return place, value
