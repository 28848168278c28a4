"""An analysis: a workspace, and the steps to run on it."""

import fnmatch
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from hepfit.config.scenario import Scenario, scenario_of
from hepfit.config.step_options import FUNCTIONS, METHOD, RNG, checked_seed
from hepfit.config.steps import STEPS, free_pois
from hepfit.errors import HepfitError, located
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.envelope import Envelope, envelope
from hepfit.results import Result, Table
from hepfit.workspace import Workspace
from hepfit.workspace.workspace import Held, held_values

DEFAULT_SEED = 0
DETAILS = ("yields", "pulls", "impacts", "correlations", "breakdown")
"""The steps that diagnose a fit. They follow the others in the report, and are printed only if a config lists them."""


class PlannedStep(NamedTuple):
    name: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What a step gave: a result, or the reason why there is none."""

    step: str
    key: str
    """The step's name, with a number from its second use on."""
    table: Table
    result: Result | None = None
    record: Mapping[str, Any] | None = None
    error: str | None = None
    scenario: Scenario = field(default_factory=Scenario)
    conditions: str = ""
    """What sets it apart from the plain step, in words."""

    @property
    def file_stem(self) -> str:
        """A file of numbers has no title to say that they are for Asimov data."""
        return f"{self.key}_asimov" if self.scenario.asimov else self.key

    @property
    def valid(self) -> bool:
        return self.result is not None and self.result.valid

    @property
    def is_detail(self) -> bool:
        return self.step in DETAILS


@dataclass(frozen=True)
class Analysis:
    """What a config describes. Another program's model is an analysis with the default steps."""

    base: Workspace
    """The workspace on the inputs' own bins."""
    files: Mapping[str, Path | None]
    """Every input, the config or model first."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The config as it was written."""
    listed: Sequence[PlannedStep] | None = None
    """The steps that the config lists, with their options."""
    other_measurements: Sequence[str] = ()
    """Those of the file that were not chosen."""
    method: str | None = None
    """Replaces the method of every test and limit."""
    by_mass: Mapping[float, Workspace] = field(default_factory=dict)
    """As `base`, for each of the config's `masses`."""

    @property
    def file_name(self) -> str:
        """That of the config or the model."""
        return next(iter(self.files))

    @property
    def seed(self) -> int:
        seed = self.config.get("rng")
        return DEFAULT_SEED if seed is None else int(seed)

    @property
    def mass(self) -> float | None:
        """That of the signal in `base`, if the config has masses."""
        return next((mass for mass, workspace in self.by_mass.items() if workspace is self.base), None)

    def edited(self, edit: Callable[[Workspace], Workspace]) -> "Analysis":
        by_mass = {mass: edit(workspace) for mass, workspace in self.by_mass.items()}
        return replace(self, base=edit(self.base) if self.mass is None else by_mass[self.mass], by_mass=by_mass)

    def workspace(
        self, rebin: int | Sequence[float] | None = None, fix: Held | None = None, mass: float | None = None
    ) -> Workspace:
        """The workspace that steps run on. `rebin` replaces the config's, and `fix` adds to it."""
        workspace = self.base if mass is None else self.by_mass[mass]
        if rebin is None:
            rebin = self.config.get("rebin")
        if rebin is not None:
            workspace = workspace.rebin(rebin)
        for held in (self.config.get("fix"), fix):
            if held:
                workspace = workspace.fix(self._held_at(workspace, held))
        return workspace

    def _held_at(self, workspace: Workspace, held: Held) -> Held:
        """Without the names that only other masses have, such as a systematic that was pruned at this one."""
        if not self.by_mass:
            return held
        return {
            name: value
            for name, value in held_values(held).items()
            if _knows(workspace, name) or not any(_knows(other, name) for other in self.by_mass.values())
        }

    def steps(self) -> Sequence[PlannedStep]:
        """The listed steps, or else all that suit the workspace."""
        if self.listed is not None:
            return self.listed
        workspace = self.workspace()
        names = [name for name, step in STEPS.items() if step.by_default(workspace)]
        if len(self.by_mass) > 1:
            names.append("mass_scan")
        steps = [PlannedStep(name, {}) for name in names]
        pois = free_pois(workspace)
        if "scan" in names and len(pois) == 2:
            steps.insert(names.index("scan") + 1, PlannedStep("scan", {"name": pois}))
        return steps

    def scans_own_masses(self, name: str, options: Mapping[str, Any]) -> bool:
        return name == "mass_scan" and bool(self.by_mass) and options.keys().isdisjoint(["signals", "parameter"])

    def table(self, name: str, options: Mapping[str, Any], result: Result) -> Table:
        """A result's table, whose title says which data and which of several signals it is for."""
        words = [_conditions(options)]
        if self.mass is not None and name != "mass_scan":
            words.append(f"mass {self.mass:g}")
        table, said = result.table(), ", ".join(filter(None, words))
        return replace(table, title=f"{table.title} [{said}]") if said else table

    def checked_workspace(self) -> Workspace:
        """The workspace, or the error that every step would meet, such as data where nothing is predicted."""
        workspace = self.workspace()
        # A listed step may bring its own background function to a workspace that has only data.
        has_samples = any(channel.samples for channel in workspace.channels)
        if self.steps() and (self.listed is None or has_samples):
            with located(self.file_name):
                workspace.likelihood  # noqa: B018
        return workspace

    def options(self, name: str) -> Mapping[str, Any]:
        """The options of the first listed step of this name."""
        for step in self.listed or ():
            if step.name == name:
                return step.options
        return {}

    def result(self, name: str, options: Mapping[str, Any], **how: Unpack[RunOptions]) -> Result:
        """Run one step. Only long ones take an executor, a checkpoint and progress."""
        step = STEPS[name]
        options = dict(options)
        changes = options.pop("rebin", None), options.pop("fix", None)
        functions = options.pop(FUNCTIONS.name, None) if FUNCTIONS in step.options else None
        scenario = scenario_of(options)
        workspace = scenario.applied(self.workspace(*changes))
        model: object = _with_functions(workspace, functions)
        if self.scans_own_masses(name, options):
            others = {mass: scenario.applied_as_to(workspace, self.workspace(*changes, mass)) for mass in self.by_mass}
            model = {mass: _with_functions(other, functions) for mass, other in others.items()}
            options["label"] = (self.config.get("figures") or {}).get("mass_label") or "mass"
        if self.method and METHOD in step.options:
            options["method"] = self.method
        if RNG in step.options:
            options["rng"] = checked_seed(options.get("rng", self.seed))
        if step.long:
            options.update(how)
        return step.run(model, **options)

    def outcomes(self, **how: Unpack[RunOptions]) -> Iterator[Outcome]:
        """Run all steps. One that fails does not stop the others."""
        uses: Counter[str] = Counter()
        for name, options in self.steps():
            uses[name] += 1
            key = name if uses[name] == 1 else f"{name}_{uses[name]}"
            try:
                result = self.result(name, options, **how)
                # A result computes some numbers only when they are read, and that too can fail.
                table = self.table(name, options, result)
                scenario, conditions = scenario_of(dict(options)), _conditions(options)
                outcome = Outcome(name, key, table, result, result.to_dict(), scenario=scenario, conditions=conditions)
            except Exception as error:
                outcome = Outcome(name, key, Table(f"{key}: FAILED", [], notes=[reason(error)]), error=reason(error))
            yield outcome


def _conditions(options: Mapping[str, Any]) -> str:
    words = [scenario_of(dict(options)).words]
    for name, value in held_values(options.get("fix")).items():
        words.append(f"{name} fixed" if value is None else f"{name} fixed at {value:g}")
    return ", ".join(filter(None, words))


def _knows(workspace: Workspace, pattern: str) -> bool:
    """Whether a name, a group or a pattern stands for any of its parameters."""
    names = [*workspace.parameters, *workspace.model.bin_modifiers.values(), *workspace.groups]
    return pattern in names or bool(fnmatch.filter(names, pattern))


def _with_functions(workspace: Workspace, functions: str | Sequence[str] | None) -> Workspace | Envelope:
    """With one background function, or the envelope of several."""
    if not functions:
        return workspace
    if isinstance(functions, str):
        functions = [functions]
    if len(functions) == 1:
        return workspace.with_background(functions[0])
    return envelope(workspace, functions)


def reason(error: Exception) -> str:
    """Why a part of a run failed, for a run that goes on without it."""
    if isinstance(error, HepfitError):
        return str(error)
    return f"unexpected {type(error).__name__}: {error}"
