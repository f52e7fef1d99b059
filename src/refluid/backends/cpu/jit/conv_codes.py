"""Numbers that the convolution routines share with the kernels in front of them."""

# What `epilogues.activate` does after a tile has clipped its sums.
NOTHING, LEAKY_RELU, PRELU, HARD_SIGMOID, HARD_SWISH, SIGMOID, SWISH, TANH, MISH = range(9)

CHANNEL_BLOCK = 16  # Winograd's patches keep this many channels together
SPARE_ROWS = 16  # a tile may read this far past the last pixel of a table
