"""Where things start in the flat arrays.

A channel's part of `State.jacobian` is a matrix of derivatives by its columns. It has a line for each row, and then one
for each sample's ln(normsys factors). With shifts there follow one for each sample's size and one for each shift's
spread. `State.partners` has the same lines.
"""

from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.layout import ChannelRecord, RowRecord


@kernel
def norm_line(channel: ChannelRecord, sample: int) -> int:
    return (channel.rows + sample - channel.sample) * channel.columns


@kernel
def size_line(channel: ChannelRecord, sample: int) -> int:
    return (channel.rows + channel.samples + sample - channel.sample) * channel.columns


@kernel
def spread_line(channel: ChannelRecord, shift: int) -> int:
    return (channel.rows + 2 * channel.samples + shift - channel.shift) * channel.columns


@kernel
def coupling_line(channel: ChannelRecord, parameter: int) -> int:
    """Of a local parameter, in `Curvature.coupling`."""
    return channel.coupling + (parameter - channel.local) * channel.columns


@kernel
def block_line(row: RowRecord, rank: int) -> int:
    """Of the local parameter with this rank in its row, in `Curvature.blocks`."""
    return row.block + rank * row.locals


@kernel
def second_derivative(parameters: int, j: int, i: int) -> int:
    """Its number among a tape's outputs, for i <= j. The value is output 0, and the derivative by j is 1 + j."""
    return 1 + parameters + j * (j + 1) // 2 + i
