"""Running the tapes of formulas."""

from hepfit.formula.tape import Op
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.layout import Packed, State
from hepfit.results import Array


@kernel
def run_tapes(model: Packed, state: State, point: Array) -> None:
    """Every formula's value, gradient and curvature."""
    registers = state.registers
    for tape in model.tapes:
        for i in range(tape.curvature_stop):
            step = model.code[tape.code + i]
            if step.op == Op.NUMBER:
                registers[i] = step.number
            elif step.op == Op.PARAMETER:
                registers[i] = point[model.tape_indices[tape.parameter + step.a]]
            elif step.op == Op.ADD:
                registers[i] = registers[step.a] + registers[step.b]
            else:
                registers[i] = registers[step.a] * registers[step.b]
        for i in range((tape.parameters + 1) * (tape.parameters + 2) // 2):
            state.results[tape.result + i] = registers[model.tape_indices[tape.output + i]]
