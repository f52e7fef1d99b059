"""Data sets that are read by index."""

from paddle.fluid.dataloader.sampling import BatchSampler, Dataset
