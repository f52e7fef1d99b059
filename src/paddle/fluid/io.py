"""Saving and loading."""

from paddle import _src
from paddle._src.fluid.io import *
from paddle._src.fluid.io.models import append_fetch_ops, prepend_feed_ops
from paddle._src.fluid.io.variables import _clone_var_in_block_
from paddle._src.fluid.legacy.checkpoints import *
from paddle._src.fluid.legacy.removed import (
    get_inference_program,
    get_parameter_value,
    get_parameter_value_by_name,
    load_persistables_if_exist,
)
from paddle._src.reader.batch import batch
from paddle.fluid.reader import BatchSampler, DataLoader, Dataset, PyReader, default_collate_fn
from paddle.reader import *

__getattr__ = _src.module_getattr(__name__)
