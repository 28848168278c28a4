"""The keys of a config and the types of their values.

What a value means is checked by the workspace that it is given to; see `building`.
"""

from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from hepfit.config.document import Document, is_numeric
from hepfit.config.steps import COMMON_OPTIONS, STEPS
from hepfit.errors import suggestion
from hepfit.inputs.bookings import Place
from hepfit.results.figure_choices import ExperimentStyle, FigureFormat

Pair = Annotated[list[float], Field(min_length=2, max_length=2)]


class Section(BaseModel):
    """A mapping with fixed keys. Each is optional, and an empty value is the same as none."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class ChannelKeys(Section):
    data: Any = None
    signal: Any = None
    background: Any = None
    window: Pair | None = None
    sidebands: list[Any] | None = None
    systematics: dict[str, Any] | None = None
    label: str | None = None
    variable: str | None = None
    bins: list[float] | None = None
    edges: list[float] | None = None
    cut: str | None = None
    luminosity: float | None = None
    symmetrise: bool | None = None
    prune: Annotated[float, Field(ge=0, lt=1)] | None = None


class ParameterKeys(Section):
    start: float | None = None
    bounds: Annotated[list[float | None], Field(min_length=2, max_length=2)] | None = None
    fixed: bool | None = None
    constraint: dict[str, float] | None = None


class FigureKeys(Section):
    formats: list[FigureFormat] | None = None
    x_range: Pair | None = None
    log: bool | None = None
    style: ExperimentStyle | None = None


class ConfigKeys(ChannelKeys):
    title: str | None = None
    simulated: bool | None = None
    channels: dict[str, Any] | None = None
    mc_statistics: bool | None = None
    flow: Literal["drop", "fold"] | None = None
    fit_range: Pair | None = None
    blind: bool | list[str | Literal[True]] | None = None
    mask: str | list[str] | None = None
    poi: str | list[str] | None = None
    parameters: dict[str, Any] | None = None
    rebin: int | list[float] | None = None
    fix: dict[str, float] | None = None
    rng: Annotated[int, Field(ge=0)] | None = None
    steps: list[Any] | None = None
    figures: dict[str, Any] | None = None


def step_keys(name: str) -> type[Section]:
    options = (*STEPS[name].options, *COMMON_OPTIONS)
    fields: dict[str, Any] = {o.name: (o.kind | None, Field(None, description=o.help)) for o in options}
    return create_model(name, __base__=Section, __doc__=STEPS[name].help, **fields)


def json_schema() -> dict[str, Any]:
    """The schema of a whole config, for editors."""
    options: dict[str, Any] = {name: (step_keys(name) | None, None) for name in STEPS}
    step: Any = create_model("Step", __base__=Section, **options)
    names: Any = Literal[tuple(STEPS)]
    whole = create_model(
        "hepfit config",
        __base__=ConfigKeys,
        channels=(dict[str, ChannelKeys] | None, None),
        parameters=(dict[str, ParameterKeys] | None, None),
        figures=(FigureKeys | None, None),
        steps=(list[names | step] | None, None),
    )
    return whole.model_json_schema()


def validate(document: Document) -> dict[str, Any]:
    """Report every unknown key and wrong type, and return the config without them.

    In what is returned, `steps` maps each step's place to its name and options.
    """
    config = _section(document, ConfigKeys, document.data, ())
    for key, keys in (("channels", ChannelKeys), ("parameters", ParameterKeys)):
        if key in config:
            config[key] = {name: _section(document, keys, item, (key, name)) for name, item in config[key].items()}
    for name, form in config.get("channels", {}).items():
        if not form and document.sound(("channels", name)):
            document.report(("channels", name), "it is empty; give it `data`, `signal` and `background`")
    config["figures"] = _section(document, FigureKeys, config.get("figures"), ("figures",))
    if "steps" in config:
        steps = (_step(document, item, ("steps", index)) for index, item in enumerate(config["steps"]))
        config["steps"] = dict(step for step in steps if step)
    return config


def _step(document: Document, item: Any, place: Place) -> tuple[Place, tuple[str, dict[str, Any]]] | None:
    if isinstance(item, str):
        item = {item: None}
    if not isinstance(item, dict) or len(item) != 1:
        document.report(place, "write a step as '- fit', or with its options as '- upper_limit: {cl: 0.9}'")
        return None
    ((name, options),) = item.items()
    if name not in STEPS:
        document.report(place, f"unknown step {name!r}; {suggestion(name, STEPS)}")
        return None
    return (*place, name), (name, _section(document, step_keys(name), options, (*place, name)))


def _section(document: Document, keys: type[Section], given: Any, place: Place) -> dict[str, Any]:
    if not isinstance(given, dict):
        if given is not None:
            document.report(place, f"it needs keys with values; {suggestion('', keys.model_fields)}")
        return {}
    wanted: dict[Place, list[str]] = defaultdict(list)
    try:
        keys.model_validate(given)
    except ValidationError as failure:
        for error in failure.errors():
            key = error["loc"][0]
            if error["type"] == "extra_forbidden" and is_numeric(str(key)):
                document.report(
                    (*place, key),
                    "a number stands where a key belongs; write `key: value`, and put a list in square brackets",
                )
            elif error["type"] == "extra_forbidden":
                document.report((*place, key), f"unknown key; {suggestion(key, keys.model_fields)}")
            else:
                wanted[_inside(given, error["loc"])[0]].append(error["msg"])
    for inner, messages in wanted.items():
        # Of a union's complaints, the one that got furthest into the value is the true one.
        if not any(other != inner and other[: len(inner)] == inner for other in wanted):
            expected = " or ".join(dict.fromkeys(messages)).replace(" or Input should be", " or")
            expected = expected.replace("Input should", "it should").replace(" after validation", "")
            document.report((*place, *inner), f"found {_described(_inside(given, inner)[1])}, but {expected.lower()}")
    return {
        key: value
        for key, value in given.items()
        if value is not None and key in keys.model_fields and not any(inner[0] == key for inner in wanted)
    }


def _described(value: Any) -> str:
    """A value for a message. One that could hold misplaced data is not quoted."""
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value)}"
    if isinstance(value, str) and "data" in value:
        return "text"
    return f"{value!r:.60}"


def _inside(value: Any, location: Place) -> tuple[Place, Any]:
    """The place and value of an error. In its location, pydantic also names the members of unions."""
    place: Place = ()
    for part in location:
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
            place, value = (*place, part), value[part]  # type: ignore[index]
    return place, value
