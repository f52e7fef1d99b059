"""Loaders, which make batches ahead of the training loop."""

from paddle.fluid.dataloader import BatchSampler, Dataset
from paddle.fluid.reader.generators import GeneratorLoader, PyReader
from paddle.fluid.reader.loader import DataLoader, default_collate_fn
