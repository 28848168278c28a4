"""The significance of an excess."""

import math
from dataclasses import dataclass
from typing import Any

from hepfit.errors import FitError, choose
from hepfit.inference.hypotheses import Hypotheses, q0
from hepfit.inference.normal import log_tail
from hepfit.results import NO_DATA, Observed, Result, Table, number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Significance(Result):
    """How unlikely the data, and the median experiment with a signal, are under the background alone."""

    poi: str
    method: str
    observed: Observed[float | None] = Observed()
    """In sigma."""
    expected: float | None
    p_value: Observed[float] = Observed()
    log10_p_value: Observed[float] = Observed()

    def _table(self) -> Table:
        rows = [["expected", f"{number(self.expected, 3)} sigma"]]
        if self.has():
            rows.insert(0, ["observed", f"{number(self.observed, 3)} sigma (p = {number(self.p_value, 2)})"])
        return Table(f"Significance ({self.method})", rows)


def significance(workspace: Any, *, poi: str | None = None, method: str = "auto") -> Significance:
    """The observed significance, and the median one for a signal strength of 1, from q0."""
    choose("method", method, ("auto", "asymptotic"))
    hypotheses = Hypotheses(workspace, poi)
    z = math.sqrt(q0(hypotheses.observed)) if hypotheses.has_observed else None
    if z == math.inf:
        raise FitError(f"the background alone cannot give these data: {hypotheses.observed.at(0.0).failure}")
    return Significance(
        poi=hypotheses.poi,
        method="asymptotic",
        observed=NO_DATA if z is None else z,
        expected=math.sqrt(q0(hypotheses.asimov(1.0))),
        p_value=NO_DATA if z is None else math.exp(log_tail(z)),
        log10_p_value=NO_DATA if z is None else log_tail(z) / math.log(10),
    ).announced()
