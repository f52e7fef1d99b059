"""Base classes for scripts that turn raw lines into the MultiSlot text format."""

from paddle import _src
from paddle._src.fluid.data.multi_slot import (
    DataGenerator,
    MultiSlotDataGenerator,
    MultiSlotStringDataGenerator,
)

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

__getattr__ = _src.module_getattr(__name__)
