"""Files of MultiSlot text, for `Executor.train_from_dataset`."""

from paddle.fluid.dataset.kinds import DatasetBase, DatasetFactory, InMemoryDataset, QueueDataset
