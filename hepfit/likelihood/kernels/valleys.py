"""Finding other minima, which a systematic makes when both its variations go the same way.

With the rows' slopes held, -ln L along one systematic's parameter a is

    h(a) = (a - observed)^2 / 2 + odd * a + even * smooth_abs(a)

The costs are convex, so to first order in the other effects a lower minimum can exist only where some h is lower
than at the fit. That is rare and cheap to see, so only there is a second fit tried.
"""

import math

from hepfit.likelihood.kernels.algebra import clear
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.kernels.morphs import smooth_abs
from hepfit.likelihood.layout import Batch, Packed, State
from hepfit.results import Array

CONVEX = 0.25
"""An even part smaller than this cannot outweigh the constraint's curvature."""
MARGIN = 0.02
"""Another valley of h is tried even if it is higher by this much, for the effects that h leaves out."""


@kernel
def find_valleys(model: Packed, state: State, batch: Batch, point: Array, evens: Array, valleys: Array) -> None:
    """For each parameter, where else it might have a minimum, or NaN; at the point of the last `gradient`."""
    clear(evens)
    for s in range(len(model.samples)):
        sample, size = model.samples[s], state.sizes[s]
        sums = state.morph_slopes[2 * sample.morph + sample.morphs :]
        for j in range(sample.morphs):
            evens[model.morphs[sample.morph + j].parameter] += size * sums[j]
        for n in model.norms[sample.norm : sample.norm + sample.norms]:
            evens[n.parameter] += size * state.size_slopes[s] * (n.c2 + n.c4 + n.c6)
    for i in range(len(point)):
        valleys[i] = math.nan
        if abs(evens[i]) < CONVEX or batch.held[i]:
            continue
        height, slope, _ = smooth_abs(point[i], 1.0)
        least, before, last = MARGIN, -math.inf, -math.inf
        for step in range(61):
            a = 0.1 * step - 3.0
            move = a - point[i]
            h = 0.5 * move * move + evens[i] * (smooth_abs(a, 1.0)[0] - height - slope * move)
            if before > last < min(h, least) and abs(move - 0.1) > 0.15 and batch.lower[i] <= a - 0.1 <= batch.upper[i]:
                least, valleys[i] = last, a - 0.1
            before, last = last, h
