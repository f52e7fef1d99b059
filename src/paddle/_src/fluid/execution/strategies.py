"""The options of a compiled program. Most only tuned the original's engine, and have no effect."""

from enum import IntEnum
from typing import Any

from refluid.errors import near_match


class _Options:
    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self)
        # A script's own subclass may add options.
        if kind.__module__ == __name__ and not hasattr(kind, name):
            raise AttributeError(f"{kind.__name__} has no {name!r}.{near_match(name, vars(kind))}")
        super().__setattr__(name, value)


class BuildStrategy(_Options):
    """`gradient_scale_strategy` says how the places' gradients are combined.

    Under the `reduce_strategy` Reduce, CPU places share their running statistics and counters.
    """

    class ReduceStrategy(IntEnum):
        AllReduce = 0
        Reduce = 1

    class GradientScaleStrategy(IntEnum):
        CoeffNumDevice = 0  # Their mean.
        One = 1  # Their sum.
        Customized = 2  # Weighted by the loss's gradient, which the script feeds.

    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    reduce_strategy = ReduceStrategy.AllReduce

    # These are refused where they would change results.
    async_mode = False
    sync_batch_norm = False

    cache_runtime_context = False
    debug_graphviz_path = ""
    enable_auto_fusion = False
    enable_backward_optimizer_op_deps = True
    enable_inplace = True
    enable_sequential_execution = False
    fuse_all_optimizer_ops = False
    fuse_all_reduce_ops = True
    fuse_bn_act_ops = False
    fuse_broadcast_ops = True
    fuse_elewise_add_act_ops = False
    fuse_relu_depthwise_conv = False
    hierarchical_allreduce_inter_nranks = 0
    is_distribution = False
    memory_optimize = None
    mkldnn_enabled_op_types: Any = frozenset()
    nccl_comm_num = 1
    num_trainers = 1  # Only checked against what the program was transpiled for.
    remove_unnecessary_lock = True
    trainer_id = 0
    trainers_endpoints: Any = ()
    use_hierarchical_allreduce = False

    def __init__(self) -> None:
        self.trainers_endpoints = []


class ExecutionStrategy(_Options):
    """Only `num_iteration_per_run` has an effect: one run takes that many steps.

    As in 1.8.5, that needs `use_experimental_executor = False` or the build's `async_mode`.
    """

    allow_op_delay = False
    num_iteration_per_drop_scope = 100
    num_iteration_per_run = 1
    num_threads = 0
    use_cuda = True
    use_experimental_executor = True
    use_thread_barrier = False
