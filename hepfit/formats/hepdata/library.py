"""Writing and validating a submission's YAML files through hepdata_lib, which is an extra."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hepfit.errors import HepfitError
from hepfit.formats.hepdata.tables import Axis, DataTable, Error, Quantity

if TYPE_CHECKING:
    from hepdata_lib import Uncertainty, Variable

DIGITS = 10
LONGEST_NAME = 58
"""HEPData allows a table's name 64 characters. This leaves room for a number."""
MISSING = "-"
"""How HEPData writes a value that does not exist."""
_RANGE = re.compile(r"([+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)\s*-\s*([+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)")


def require_library() -> None:
    try:
        with warnings.catch_warnings():  # it warns of its own imports, and changes the filters
            warnings.simplefilter("ignore", DeprecationWarning)
            import hepdata_lib  # noqa: F401
    except ImportError:
        raise HepfitError(
            'a HEPData submission needs hepdata_lib; install the extra, with pip install "hepfit[hepdata]"'
        ) from None


def write_yaml(folder: Path, tables: Sequence[DataTable], comment: str, resources: list[Mapping[str, str]]) -> None:
    """The library's `create_files` would leave an archive in the working directory, so its steps are taken here."""
    from hepdata_lib import Submission, Table
    from ruamel.yaml import YAML

    submission = Submission()
    heading = {
        "comment": comment,
        "data_license": submission.get_license(),
        "additional_resources": [*submission.additional_resources, *resources],
    }
    yaml = YAML(typ="safe", pure=True)
    yaml.explicit_start = True
    yaml.default_style = '"'  # type: ignore[assignment]  # so that no text is read as a number or a truth value
    yaml.default_flow_style = False
    yaml.dump(heading, folder / "submission.yaml")

    for data, name in zip(tables, _distinct_names(tables), strict=True):
        table = Table(name)
        table.description, table.location = str(data.description), ""
        for axis in data.axes:
            table.add_variable(_independent(axis))
        for quantity in data.quantities:
            table.add_variable(_dependent(quantity))
        table.write_yaml(str(folder))


def validate(folder: Path) -> None:
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # it leaves the files for Python to close
        is_valid = validator.validate(directory=str(folder))
    if not is_valid:
        file, messages = next(iter(validator.get_messages().items()))
        raise HepfitError(
            f"HEPData's validator refuses {Path(file).name} ({messages[0].message:.300}); leave that result out"
        )


def _distinct_names(tables: Sequence[DataTable]) -> list[str]:
    """A table's file is named after it, in small letters and with underscores for spaces."""
    files = {"submission"}
    names = []
    for table in tables:
        stem = re.sub(r"[^A-Za-z0-9+ -]", "_", table.name)[:LONGEST_NAME] or "table"
        name, number = stem, 1
        while name.lower().replace(" ", "_") in files:
            number += 1
            name = f"{stem} {number}"
        files.add(name.lower().replace(" ", "_"))
        names.append(name)
    return names


def _independent(axis: Axis) -> "Variable":
    from hepdata_lib import Variable

    values = [_label(value) if isinstance(value, str) else value for value in axis.values]
    is_binned = any(isinstance(value, tuple) for value in values)
    variable = Variable(str(axis.name), is_independent=True, is_binned=is_binned, values=values)
    variable.digits = DIGITS
    return variable


def _label(text: str) -> str:
    """The validator refuses a label such as "0-10"."""
    ends = _RANGE.fullmatch(text)
    return f"{ends[1]} to {ends[2]}" if ends else str(text)


def _dependent(quantity: Quantity) -> "Variable":
    from hepdata_lib import Variable

    values = [value if value is not None and math.isfinite(value) else MISSING for value in quantity.values]
    variable = Variable(
        str(quantity.name), is_independent=False, is_binned=False, values=values, zero_uncertainties_warning=False
    )
    variable.digits = DIGITS
    for name, value in quantity.qualifiers.items():
        variable.add_qualifier(name, str(value))
    for error in quantity.errors:
        variable.add_uncertainty(_uncertainty(error))
    return variable


def _uncertainty(error: Error) -> "Uncertainty":
    """An error that is missing or has no end is left out."""
    from hepdata_lib import Uncertainty

    uncertainty = Uncertainty(error.label, is_symmetric=False)
    uncertainty.values = [shifts or (0.0, 0.0) for shifts in error.shifts]
    for index, shifts in enumerate(error.shifts):
        if shifts is None or not all(math.isfinite(shift) for shift in shifts):
            uncertainty.values[index] = None  # which the setter does not take
    return uncertainty
