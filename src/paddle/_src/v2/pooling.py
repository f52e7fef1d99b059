"""Ways to reduce a sequence, or a window of an image."""


class BasePool:
    """The base of the pooling types. `name` is the one that v2's configurations used."""

    # The names of the reduction in Fluid's `sequence_pool` and `pool2d`, where they have it.
    of_sequences: str | None = None
    of_images: str | None = None
    output_max_index: bool | None = None
    counts_padding = False

    def __init__(self, name: str) -> None:
        self.name = name


class Max(BasePool):
    """The greatest value. With `output_max_index`, the number of its row in the batch."""

    of_sequences, of_images = "max", "max"

    def __init__(self, output_max_index: bool | None = None) -> None:
        super().__init__("max")
        self.output_max_index = output_max_index


class MaxWithMask(BasePool):
    """The greatest pixel, whose place `upsample` can then read."""

    of_images = "max"

    def __init__(self) -> None:
        super().__init__("max-pool-with-mask")


class Avg(BasePool):
    """The sum, divided as `strategy` says: 'average', 'sum' or 'squarerootn'."""

    of_images: str | None = "avg"

    def __init__(self, strategy: str = "average") -> None:
        super().__init__("average")
        if strategy not in ("average", "sum", "squarerootn"):
            raise ValueError(f"strategy is 'average', 'sum' or 'squarerootn', not {strategy!r}")
        self.strategy = strategy
        self.of_sequences = "sqrt" if strategy == "squarerootn" else strategy


class Sum(Avg):
    """The sum of a sequence."""

    of_images = None

    def __init__(self) -> None:
        super().__init__("sum")


class SquareRootN(Avg):
    """The sum of a sequence over the root of its length."""

    of_images = None

    def __init__(self) -> None:
        super().__init__("squarerootn")


class CudnnMax(BasePool):
    """The greatest pixel, on any device."""

    of_images = "max"

    def __init__(self) -> None:
        super().__init__("cudnn-max-pool")


class CudnnAvg(BasePool):
    """The mean pixel, on any device."""

    of_images: str | None = "avg"

    def __init__(self) -> None:
        super().__init__("cudnn-avg-pool")


class CudnnAvgInclPad(BasePool):
    """The mean pixel, with padding counted as zeros."""

    of_images, counts_padding = "avg", True

    def __init__(self) -> None:
        super().__init__("cudnn-avg-incl-pad-pool")
