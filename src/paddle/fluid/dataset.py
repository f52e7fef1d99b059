"""Files of MultiSlot text, for `Executor.train_from_dataset`."""

from paddle import _src
from paddle._src.fluid.data.datasets import (
    DatasetBase,
    DatasetFactory,
    InMemoryDataset,
    QueueDataset,
)

__getattr__ = _src.module_getattr(__name__)
