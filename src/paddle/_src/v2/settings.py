"""What `paddle.init` decides: the device and the random seed."""

import os
from typing import Any

import numpy as np
import torch

from refluid.runtime.places import CPUPlace, CUDAPlace

_PREFIX = "PADDLE_INIT_"

place: CPUPlace | CUDAPlace = CPUPlace()
random = np.random.default_rng(1)


def init(**kwargs: Any) -> None:
    """Choose the device with `use_gpu` and `gpu_id`, and the `seed`, where 0 means any.

    `PADDLE_INIT_USE_GPU` and the like give defaults. Other flags, such as `trainer_count`, only
    tuned the original engine.
    """
    global place, random
    flags: dict[str, Any] = {
        name.removeprefix(_PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX)
    }
    flags |= kwargs
    on_gpu = str(flags.get("use_gpu", False)).lower() in ("1", "true", "t", "yes", "y", "on")
    place = CUDAPlace(int(flags.get("gpu_id", 0))) if on_gpu else CPUPlace()
    seed = int(flags.get("seed", 1)) or int.from_bytes(os.urandom(4))
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
