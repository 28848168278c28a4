"""Columns from awkward and Arrow arrays. A missing number becomes NaN, and a missing array or text is empty."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError
from hepfit.formula.columns import LARGEST_EXACT, Column, Indices

if TYPE_CHECKING:
    import awkward
    import pyarrow


def from_awkward(name: str, array: "awkward.Array") -> Column:
    import awkward as ak

    if array.ndim > 2 or array.fields:
        raise HepfitError(f"column {name!r} holds {array.type.content!s:.80}; use numbers, or one array an event")
    if array.ndim == 2:
        lengths = ak.to_numpy(ak.fill_none(ak.num(array), 0))
        return from_numbers(name, ak.to_numpy(ak.flatten(array)), _offsets_of(lengths))
    if "string" in str(array.type.content):
        return Column(ak.to_numpy(ak.fill_none(array, "")).astype(str))
    return from_numbers(name, ak.to_numpy(array), None)


def from_arrow(name: str, array: "pyarrow.Array", fields: Sequence[str] = ()) -> Column:
    """From an Arrow array, or from a field of its records. Awkward's conversion needs pandas with older pyarrows."""
    import pyarrow as pa
    from pyarrow import compute

    offsets = None
    remaining_fields = list(fields)
    while True:
        if isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        elif pa.types.is_struct(array.type) and remaining_fields:
            array = compute.struct_field(array, [remaining_fields.pop(0)])
        elif hasattr(array.type, "value_type") and offsets is None:
            offsets = _offsets_of(compute.list_value_length(array).fill_null(0))
            array = array.flatten()
        else:
            break

    is_text = "string" in str(array.type) and not pa.types.is_nested(array.type)
    if is_text and offsets is None:
        texts = array.cast(pa.large_string()).fill_null("")
        return Column(texts.to_numpy(zero_copy_only=False).astype(str))
    if pa.types.is_null(array.type):  # nothing tells the type of a column without a single value
        array = array.cast(pa.float64())
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest float
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)):
        raise HepfitError(f"column {name!r} holds {array.type!s:.80}; use numbers, or one array of them an event")
    if not array.null_count:
        return Column(array.to_numpy(zero_copy_only=False), offsets)
    values = array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(zero_copy_only=False)
    gaps = array.is_null().to_numpy(zero_copy_only=False)
    return from_numbers(name, np.ma.masked_array(values, gaps), offsets)


def from_numbers(name: str, values: NDArray[np.generic], offsets: Indices | None) -> Column:
    """From a flat array, in which a mask marks the missing numbers."""
    if values.dtype.kind not in "biuf":
        raise HepfitError(f"column {name!r} holds {values.dtype}; use a column of numbers")
    if not np.ma.is_masked(values):
        return Column(np.asarray(values), offsets)
    filled = np.ma.filled(values.astype(float), np.nan)
    if values.dtype.kind in "iu" and np.any(np.abs(filled) >= LARGEST_EXACT):
        raise HepfitError(
            f"column {name!r} has gaps, and integers too large for a float to keep exactly; fill the gaps"
        )
    return Column(filled, offsets)


def _offsets_of(lengths: Indices) -> Indices:
    return np.append(0, np.cumsum(lengths))
