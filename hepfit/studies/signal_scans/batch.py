"""The same tests on each of many signal hypotheses, through the executor."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Unpack

import numpy as np

from hepfit.errors import FitError, HepfitError, listing, located
from hepfit.inference.common_toys import Problems
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.choice import doubt
from hepfit.inference.hypothesis_tests.exclusion import exclusion_of
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.hypothesis_tests.limits import upper_limit_of
from hepfit.inference.hypothesis_tests.significance import significance_of
from hepfit.inference.normal import BANDS
from hepfit.likelihood.problem import ProblemSource, problem_of
from hepfit.results import NO_DATA, Array

Record = dict[str, Any]
"""A test's result, as its `to_dict` gives it."""

NEGLIGIBLE_SIGNAL = 1e-12
"""Of the prediction in a bin. A smaller signal is lost in its rounding."""
MEDIAN = BANDS.index(0)
"""The median's place among the bands of an expected result."""
MOST_PLACES = 4
"""How many of its places a warning names."""

# For a rough estimate of the time that tests by toys take.
USUAL_TOYS = 1000
TESTS_PER_LIMIT = 3

NO_LIMIT: Record = {
    "valid": True,
    "method": "skipped",
    "observed": math.inf,
    "observed_error": 0.0,
    "expected": [math.inf] * len(BANDS),
    "expected_errors": [0.0] * len(BANDS),
    "failed_toys": 0,
    "warnings": ["there is no signal in the fitted bins, so there is no limit"],
}


class _SignalTask(NamedTuple):
    """One test of one signal hypothesis, with the options of its `Calculator`."""

    problem: int
    place: str
    test: str
    """One of "significance", "exclusion" and "upper_limit"."""
    cl: float
    record_failure: bool
    poi: str
    method: str
    statistic: str
    toys: int | None
    precision: float | None
    seed: int


def _has_signal(hypotheses: Hypotheses) -> bool:
    problem = hypotheses.problem
    without_signal = problem.mean(problem.start_with(hypotheses.index, 0.0))
    with_signal = problem.mean(problem.start_with(hypotheses.index, 1.0))
    return not np.allclose(with_signal, without_signal, rtol=NEGLIGIBLE_SIGNAL, atol=0.0, equal_nan=True)


def _limit(calculator: Calculator, cl: float) -> Record:
    if calculator.scale.unit < 0:
        raise HepfitError(
            f"the signal lowers {calculator.parameter.name!r}, and a scan gives upper limits; "
            "`define` it by a parameter that the signal raises"
        )
    try:
        return upper_limit_of(calculator, cl).to_dict()
    except HepfitError:
        if _has_signal(calculator.hypotheses):
            raise
        return NO_LIMIT


def _record(problems: Problems, task: _SignalTask) -> Record:
    calculator = Calculator(
        problems.each[task.problem],
        poi=task.poi,
        method=task.method,
        statistic=task.statistic,
        toys=task.toys,
        precision=task.precision,
        rng=task.seed,
        progress=False,
    )
    if task.test == "upper_limit":
        return _limit(calculator, task.cl)
    if task.test == "exclusion":
        return exclusion_of(calculator, None).to_dict()
    return significance_of(calculator).to_dict()


def _encoded_record(problems: Problems, task: _SignalTask) -> Array:
    """The bytes of its JSON, since a task returns an array."""
    with located(task.place):
        try:
            record = _record(problems, task)
        except FitError as error:
            if not task.record_failure:
                raise
            record = {"valid": False, "method": "failed", "warnings": [str(error)], "failed_toys": 0}
    return np.frombuffer(json.dumps(record).encode(), np.uint8).astype(float)


def _decoded(encoded: Array) -> Record:
    record: Record = json.loads(encoded.astype(np.uint8).tobytes())
    return record


def _column(records: Sequence[Record], key: str, if_failed: float | list[float]) -> Array:
    """One field of every record. JSON holds infinity as `None`."""
    column = []
    for record in records:
        value = record.get(key, if_failed)
        if isinstance(value, list):
            value = [math.inf if entry is None else entry for entry in value]
        column.append(math.inf if value is None else value)
    return np.array(column, dtype=float)


def lopsided_notes(names: Sequence[str]) -> list[str]:
    """For the table of a scan."""
    if not names:
        return []
    return [
        f"where one-sided or lopsided systematics matter ({listing(names)}), this is the weaker of toys and formulae"
    ]


class SignalBatch:
    """Models by their place in messages, such as "mass 125". `calculator` is that of the middle one."""

    def __init__(self, models: Mapping[str, ProblemSource], **options: Unpack[TestOptions]) -> None:
        problems = []
        for place, model in models.items():
            with located(place):
                problems.append(problem_of(model))
        self.places = list(models)
        self.problems = Problems(tuple(problems))
        self.calculator = Calculator(problems[len(problems) // 2], **options)
        self.has_data = all(problem.is_complete for problem in problems)
        self.tests: list[Record] = []
        self.limits: list[Record] = []

    def run(self, test: str, cl: float, *, limits: bool, record_failures: bool = False) -> None:
        """Do a "significance" or an "exclusion" for each, and the limits. A failed fit is an error, or on record."""
        with suppress(HepfitError):  # the tests meet it too, and name the place
            self._announce_toys(test, limits)
        tasks = self._tasks(test, cl, record_failures)
        if limits:
            tasks += self._tasks("upper_limit", cl, record_failures)
        encoded = self.calculator.run.map(_encoded_record, self.problems, tasks, "hypotheses")
        records = [_decoded(each) for each in encoded]
        self.tests = records[: len(self.places)]
        self.limits = records[len(self.places) :]
        if limits and all(record["method"] == NO_LIMIT["method"] for record in self.limits):
            raise HepfitError("no hypothesis has a signal in the fitted bins; check the signals, and the axis's units")

    def _announce_toys(self, test: str, limits: bool) -> None:
        """Say so beforehand if "auto" will not use the asymptotic formulae."""
        calculator = self.calculator
        if calculator.method != "auto" or not calculator.run.is_heard:
            return
        reason = doubt(calculator.hypotheses, limit=limits or test == "exclusion")
        if not reason:
            return
        tests = 1 + TESTS_PER_LIMIT if limits else 1
        toys = (calculator.toys or USUAL_TOYS) * tests
        typical = Key("exclusion", calculator.hypotheses.resolution)
        seconds = toys * len(self.places) * calculator.timed_toy(typical)
        calculator.run.announce(f"using exact tests or toys for {len(self.places)} hypotheses, since {reason}", seconds)

    def _tasks(self, test: str, cl: float, record_failures: bool) -> list[_SignalTask]:
        calculator = self.calculator
        return [
            _SignalTask(
                problem=index,
                place=place,
                test=test,
                cl=cl,
                record_failure=record_failures,
                poi=calculator.hypotheses.poi,
                method=calculator.method,
                statistic=calculator.statistic,
                toys=calculator.toys,
                precision=calculator.precision,
                seed=calculator.seed,
            )
            for index, place in enumerate(self.places)
        ]

    def observed(self, records: Sequence[Record], key: str) -> Array:
        """A field of every record that needs data. It is NaN where the fit failed."""
        column: Array = _column(records, key, math.nan) if self.has_data else NO_DATA
        return column

    def expected(self, records: Sequence[Record], key: str) -> Array:
        """A field of every record that needs none. Where the fit failed, all its bands are NaN."""
        return _column(records, key, [math.nan for _ in BANDS])

    def warnings(self) -> list[str]:
        """Each stands once, with its places."""
        places_of: dict[str, list[str]] = {}
        for records in (self.tests, self.limits):
            for place, record in zip(self.places, records, strict=False):
                for message in record["warnings"]:
                    places = places_of.setdefault(message, [])
                    if place not in places:
                        places.append(place)
        warnings = []
        for message, places in places_of.items():
            where = ", ".join(places[:MOST_PLACES])
            if len(places) > MOST_PLACES:
                where += " and others"
            warnings.append(f"{where}: {message}")
        return warnings

    def _lopsided(self) -> tuple[str, ...]:
        names = []
        for record in self.tests + self.limits:
            names += record.get("lopsided", [])
        return tuple(dict.fromkeys(names))

    def shared_fields(self) -> dict[str, Any]:
        """What the result of any scan says of its limits, and of how it went."""
        records = self.tests + self.limits
        fields: dict[str, object] = {
            "poi": self.calculator.hypotheses.poi,
            "methods": tuple(record["method"] for record in self.tests),
            "limit_methods": tuple(record["method"] for record in self.limits),
            "limits": self.observed(self.limits, "observed"),
            "limit_errors": self.observed(self.limits, "observed_error"),
            "expected_limits": self.expected(self.limits, "expected"),
            "expected_limit_errors": self.expected(self.limits, "expected_errors"),
            "lopsided": self._lopsided(),
            "failed_toys": sum(record["failed_toys"] for record in records),
            "seed": self.calculator.seed,
            "valid": all(record["valid"] for record in records),
        }
        if not self.limits:
            fields.update(expected_limits=None, expected_limit_errors=None)
            if self.has_data:
                fields.update(limits=None, limit_errors=None)
        return fields
