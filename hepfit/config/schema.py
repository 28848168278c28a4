"""The keys of a config and the types of their values.

What a value means is checked by the workspace that it is given to; see `building`.
"""

from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, ValidationError, create_model

from hepfit.config.analysis import PlannedStep
from hepfit.config.document import Document, is_numeric, is_within
from hepfit.config.figure_keys import FigureKeys
from hepfit.config.section import Pair, Section
from hepfit.config.sources import MATRICES, ROLES
from hepfit.config.step_options import FIXED
from hepfit.config.steps import STEPS
from hepfit.errors import suggestion
from hepfit.inputs.bookings import Place

MOST_MASSES = 1000
ADDED_TO_SHARED = ("systematics", "cut")
"""A channel's add to the top level's, so an empty one means none of its own."""


class ChannelKeys(Section):
    data: Any = None
    signal: Any = None
    background: Any = None
    window: Pair | None = None
    sidebands: list[Any] | None = None
    systematics: dict[str, Any] | None = None
    label: str | None = None
    variable: str | None = None
    observables: dict[str, Pair] | None = None
    bins: list[float] | None = None
    edges: list[float] | None = None
    cut: str | None = None
    luminosity: float | None = None
    symmetrise: bool | None = None
    smooth: bool | None = None
    prune: Annotated[float, Field(ge=0, lt=1)] | None = None
    split: bool | None = None
    veto: list[Pair] | Pair | None = None


class ParameterKeys(Section):
    start: float | None = None
    bounds: Annotated[list[float | None], Field(min_length=2, max_length=2)] | None = None
    fixed: bool | None = None
    constraint: dict[str, float] | None = None
    background: float | None = None
    signal: float | None = None


class ModelKeys(Section):
    """A file, with the options of `hepfit.load`."""

    file: str | list[str]
    measurement: str | None = None
    mass: FiniteFloat | None = None
    per_process: bool | None = None
    keywords: dict[str, str | int] | None = None
    patch: str | list[str] | list[float] | None = None
    patchset: str | None = None
    pdf: str | None = None
    data: str | None = None


class CorrelationKeys(Section):
    names: list[str]
    correlation: float | list[list[float]]


class ConfigKeys(ChannelKeys):
    title: str | None = None
    simulated: bool | None = None
    model: str | list[str] | dict[str, Any] | None = None
    channels: dict[str, Any] | None = None
    background_covariance: str | list[list[float]] | None = None
    background_third_moments: str | list[float] | None = None
    scale: dict[str, Any] | None = None
    define: dict[str, str | float] | None = None
    with_poi: str | list[str] | dict[str, Any] | None = None
    correlate: list[CorrelationKeys] | None = None
    simulation: dict[str, Any] | None = None
    masses: Annotated[list[FiniteFloat], Field(min_length=1, max_length=MOST_MASSES)] | None = None
    mass: FiniteFloat | None = None
    cache: bool | str | None = None
    mc_statistics: bool | Literal["all"] | None = None
    flow: Literal["drop", "fold"] | None = None
    fit_range: Pair | None = None
    blind: bool | list[str | Literal[True]] | None = None
    mask: str | list[str] | None = None
    poi: str | list[str] | None = None
    parameters: dict[str, Any] | None = None
    rebin: int | list[float] | None = None
    groups: dict[str, list[str] | str] | None = None
    fix: FIXED | None = None
    rng: Annotated[int, Field(ge=0)] | None = None
    steps: list[Any] | None = None
    figures: dict[str, Any] | None = None
    hepdata: bool | None = None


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
