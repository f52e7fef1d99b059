"""Base classes for scripts that turn raw lines into the MultiSlot text format."""

from paddle.fluid.incubate.data_generator.multi_slot import (
    DataGenerator,
    MultiSlotDataGenerator,
    MultiSlotStringDataGenerator,
)

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]
