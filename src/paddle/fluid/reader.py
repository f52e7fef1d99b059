"""Loaders, which make batches ahead of the training loop."""

from paddle import _src
from paddle._src.fluid.reader.generators import GeneratorLoader, PyReader
from paddle._src.fluid.reader.loader import DataLoader, default_collate_fn
from paddle.fluid.dataloader import BatchSampler, Dataset

__getattr__ = _src.module_getattr(__name__)
