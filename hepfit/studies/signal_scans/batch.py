"""The same tests on each of many signal hypotheses, through the executor."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Unpack, cast

import numpy as np

from hepfit.errors import FitError, HepfitError, located
from hepfit.inference.common_toys import Problems
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, TestOptions
from hepfit.inference.hypothesis_tests.calculators.choice import doubt
from hepfit.inference.hypothesis_tests.exclusion import exclusion_of
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.hypothesis_tests.limits import upper_limit_of
from hepfit.inference.hypothesis_tests.significance import significance_of
from hepfit.inference.normal import BANDS
from hepfit.likelihood.problem import problem_of
from hepfit.results import NO_DATA, Array

Record = dict[str, Any]
NEGLIGIBLE_SIGNAL = 1e-12
"""Of the prediction in a bin. A smaller signal is lost in its rounding."""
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


def _has_signal(hypotheses: Hypotheses) -> bool:
    problem = hypotheses.problem
    without, with_signal = (problem.mean(problem.start_with(hypotheses.index, value)) for value in (0.0, 1.0))
    return not np.allclose(with_signal, without, rtol=NEGLIGIBLE_SIGNAL, atol=0.0, equal_nan=True)


def _limit(calculator: Calculator, cl: float) -> Record:
    try:
        return upper_limit_of(calculator, cl).to_dict()
    except HepfitError:
        if _has_signal(calculator.hypotheses):
            raise
        return NO_LIMIT


def _test(problems: Problems, task: tuple[int, str, str, float, bool, tuple[tuple[str, Any], ...]]) -> Array:
    """One result, as the bytes of its JSON, since a task returns an array."""
    index, place, test, cl, go_on, options = task
    with located(place):
        try:
            calculator = Calculator(problems.each[index], **cast(TestOptions, dict(options, progress=False)))
            if test == "upper_limit":
                record = _limit(calculator, cl)
            else:
                record = (
                    exclusion_of(calculator, 1.0) if test == "exclusion" else significance_of(calculator)
                ).to_dict()
        except FitError as error:
            if not go_on:
                raise
            record = {"valid": False, "method": "failed", "warnings": [str(error)], "failed_toys": 0}
    return np.frombuffer(json.dumps(record).encode(), np.uint8).astype(float)


class Batch:
    """Models by their place in messages, such as "mass 125". `calculator` is that of the middle one."""

    def __init__(self, models: Mapping[str, Any], **options: Unpack[TestOptions]) -> None:
        self.places, each = list(models), []
        for place, model in models.items():
            with located(place):
                each.append(problem_of(model))
        self.problems, self.calculator = Problems(tuple(each)), Calculator(each[len(each) // 2], **options)
        self.has_data = all(problem.is_complete for problem in each)
        self.tests: list[Record] = []
        self.limits: list[Record] = []

    def run(self, test: str, cl: float, *, limits: bool, go_on: bool = False) -> None:
        """Do a "significance" or an "exclusion" for each, and the limits. With `go_on`, a failed fit is on record."""
        calculator, count = self.calculator, len(self.places)
        with suppress(HepfitError):  # the tests meet it too, and name the place
            if calculator.method == "auto" and (
                reason := doubt(calculator.hypotheses, limit=limits or test == "exclusion")
            ):
                toys = (calculator.toys or 3000) * (1 + 8 * limits)
                seconds = 4 * toys * sum(problem.effort for problem in self.problems.each)
                calculator.run.announce(f"using exact tests or toys for {count} hypotheses, since {reason}", seconds)
        shared = {name: getattr(calculator, name) for name in ("method", "statistic", "toys", "precision")}
        options = (*shared.items(), ("poi", calculator.hypotheses.poi), ("rng", calculator.seed))
        kinds = [test, "upper_limit"][: 1 + limits]
        tasks = [(i, place, kind, cl, go_on, options) for kind in kinds for i, place in enumerate(self.places)]
        records = [
            json.loads(x.astype(np.uint8).tobytes())
            for x in calculator.run.map(_test, self.problems, tasks, "hypotheses")
        ]
        self.tests, self.limits = records[:count], records[count:]
        if self.limits and all(record["method"] == NO_LIMIT["method"] for record in self.limits):
            raise HepfitError("no hypothesis has a signal in the fitted bins; check the signals, and the axis's units")

    def column(self, records: list[Record], key: str) -> Any:
        """A field of every record: NaN where the fit failed, and `None` without records."""
        expected = key.startswith("expected")
        if not expected and not self.has_data:
            return NO_DATA
        failed = [math.nan] * len(BANDS) if expected else math.nan
        values = [record.get(key, failed) for record in records]
        return np.array([math.inf if x is None else x for x in values], dtype=float) if records else None

    def shared_fields(self) -> dict[str, Any]:
        """What a scan's result says of its limits and of how it went. Each warning stands once, with its places."""
        records = self.tests + self.limits
        places: dict[str, dict[str, None]] = {}
        for place, record in zip(self.places * 2, records, strict=False):
            for message in record["warnings"]:
                places.setdefault(message, {})[place] = None
        return {
            "poi": self.calculator.hypotheses.poi,
            "methods": tuple(record["method"] for record in self.tests),
            "limit_methods": tuple(record["method"] for record in self.limits),
            "limits": self.column(self.limits, "observed"),
            "limit_errors": self.column(self.limits, "observed_error"),
            "expected_limits": self.column(self.limits, "expected"),
            "expected_limit_errors": self.column(self.limits, "expected_errors"),
            "failed_toys": sum(record["failed_toys"] for record in records),
            "seed": self.calculator.seed,
            "valid": all(record["valid"] for record in records),
            "warnings": tuple(
                f"{', '.join([*at][:4])}{' and others' * (len(at) > 4)}: {text}" for text, at in places.items()
            ),
        }
