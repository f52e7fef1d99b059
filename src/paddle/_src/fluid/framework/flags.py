"""Fluid's process-wide switches, set by `set_flags` or by environment variables at import."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from refluid.errors import near_match
from refluid.runtime.debug.finite import check_nan_inf

_EFFECTS: dict[str, Callable[[bool], None]] = {
    "FLAGS_check_nan_inf": check_nan_inf,
    "FLAGS_cudnn_deterministic": partial(setattr, torch.backends.cudnn, "deterministic"),
    "FLAGS_cudnn_exhaustive_search": partial(setattr, torch.backends.cudnn, "benchmark"),
}
# These tuned the original's engine. They keep their values, and have no effect.
_TUNING = {
    "allocator_strategy": "auto_growth",
    "benchmark": False,
    "conv_workspace_size_limit": 512,
    "cpu_deterministic": False,
    "cudnn_batchnorm_spatial_persistent": False,
    "eager_delete_scope": True,
    "eager_delete_tensor_gb": 0.0,
    "enable_parallel_graph": False,
    "enable_rpc_profiler": False,
    "fast_eager_deletion_mode": True,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_cuda_pinned_memory_to_use": 0.5,
    "fraction_of_gpu_memory_to_use": 0.92,
    "fuse_parameter_groups_size": 1,
    "fuse_parameter_memory_size": -1.0,
    "init_allocated_mem": False,
    "initial_cpu_memory_in_mb": 500,
    "initial_gpu_memory_in_mb": 0,
    "inner_op_parallelism": 0,
    "memory_fraction_of_eager_deletion": 1.0,
    "multiple_of_cupti_buffer_size": 1,
    "paddle_num_threads": 1,
    "pe_profile_fname": "",
    "print_sub_graph_dir": "",
    "reader_queue_speed_test_mode": False,
    "reallocate_gpu_memory_in_mb": 0,
    "sync_nccl_allreduce": True,
    "tracer_profile_fname": "xxgperf",
    "use_pinned_memory": False,
    "use_system_allocator": False,
}
_values: dict[str, Any] = dict.fromkeys(_EFFECTS, False)
_values.update((f"FLAGS_{name}", value) for name, value in _TUNING.items())


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The value of one flag or of several, by name."""
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"get_flags takes a name or a list of names, not {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    for name in names:
        if name not in _values:
            raise ValueError(f"there is no flag {name!r}.{near_match(str(name), _values)}")
    return {name: _values[name] for name in names}


def set_flags(flags: dict[str, Any]) -> None:
    """Set flags by name.

    With `FLAGS_check_nan_inf`, a run stops at the first operator that gives a NaN or an infinity.
    """
    if not isinstance(flags, dict):
        raise TypeError(f"set_flags takes a dict, not {type(flags).__name__}")
    get_flags(list(flags))
    _values.update(flags)
    for name in flags.keys() & _EFFECTS.keys():
        _values[name] = str(flags[name]).lower() in ("1", "t", "true", "y", "yes")
        _EFFECTS[name](_values[name])


set_flags({name: os.environ[name] for name in _EFFECTS if name in os.environ})
