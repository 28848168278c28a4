"""Passing a named tuple of arrays by its address.

numba passes a tuple by value: seven numbers for each of its arrays, at every call. For a small model, that took as long
as the arithmetic. An address has the same fields as its tuple, and reads them only where they are used.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from hepfit.likelihood.kernels.compiler import COMPILED

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.datamodel import DataModelManager
    from numba.core.typing import Context, Signature

Arrays = TypeVar("Arrays")


class _Address(types.Type):
    def __init__(self, arrays: types.BaseNamedTuple) -> None:
        self.arrays = arrays
        super().__init__(f"Address({arrays})")


@register_model(_Address)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: "DataModelManager", address: _Address) -> None:
        super().__init__(manager, address, manager.lookup(address.arrays).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Address

    def generic_resolve(self, address: _Address, name: str) -> types.Type:
        return address.arrays[address.arrays.fields.index(name)]


@lower_getattr_generic(_Address)
def _field(context: "BaseContext", builder: ir.IRBuilder, address: _Address, pointer: ir.Value, name: str) -> ir.Value:
    return _load(builder, cgutils.gep_inbounds(builder, pointer, 0, address.arrays.fields.index(name)))


def _load(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Number by number, each marked as unchanging. Otherwise a loop would read it again after every store."""
    kind = pointer.type.pointee
    if not isinstance(kind, ir.Aggregate):
        number = builder.load(pointer)
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
        return number
    whole = ir.Constant(kind, ir.Undefined)
    for index in range(len(kind.elements)):
        whole = builder.insert_value(whole, _load(builder, cgutils.gep_inbounds(builder, pointer, 0, index)), index)
    return whole


def _address_of(typing_context: "Context", arrays: types.Type) -> tuple["Signature", Callable[..., ir.Value]]:
    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", arguments: Sequence[ir.Value]
    ) -> ir.Value:
        # The address comes out of an empty piece of assembly, so that no load can be moved before the copy.
        copy = cgutils.alloca_once_value(builder, arguments[0])
        return builder.asm(ir.FunctionType(copy.type, [copy.type]), "", "=r,0,~{memory}", [copy], side_effect=True)

    return _Address(arrays)(arrays), generate


address_of: Callable[[Arrays], Arrays] = intrinsic(_address_of) if COMPILED else lambda arrays: arrays
"""It is valid until the kernel that took it returns."""
