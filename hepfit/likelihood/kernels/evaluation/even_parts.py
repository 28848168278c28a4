"""How much the likelihood wants of what a systematic does alike on both sides.

A systematic's parameter a changes the rows by a * odd + smooth_abs(a) * even. The search over valleys needs the slope
of -ln L along the even part.
"""

from hepfit.likelihood.kernels.algebra import clear
from hepfit.likelihood.kernels.compiler import step_of_kernel
from hepfit.likelihood.layout import Packed, State
from hepfit.results import Array


@step_of_kernel
def even_slopes(model: Packed, state: State, out: Array) -> None:
    """sum_b w_b even_b for each parameter, with the rows' slopes w of the last `gradient`."""
    clear(out)
    for s in range(len(model.samples)):
        sample, size = model.samples[s], state.sizes[s]
        even_sums = state.morph_slopes[2 * sample.morph + sample.morphs :]
        for j in range(sample.morphs):
            out[model.morphs[sample.morph + j].parameter] += size * even_sums[j]
        for norm in model.norms[sample.norm : sample.norm + sample.norms]:
            out[norm.parameter] += size * state.size_slopes[s] * norm.even_part
