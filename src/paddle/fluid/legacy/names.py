"""Puts the names that 1.8.5 removed back where scripts look for them."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import paddle.fluid as fluid
from paddle.fluid import (
    backward,
    core,
    evaluator,
    executor,
    framework,
    inferencer,
    io,
    layers,
    learning_rate_decay,
    recordio_writer,
    trainer,
    transpiler,
)
from paddle.fluid.layers import control_flow, detection, device, metric_op
from paddle.fluid.legacy import checkpoints, readers, removed
from paddle.fluid.legacy.parallel_do import ParallelDo
from refluid.errors import Unsupported
from refluid.ir import VarType

_CONCURRENCY = ("Go", "Select", "make_channel", "channel_send", "channel_recv", "channel_close")


class WithGlobals(ModuleType):
    """A module that has 2017's global variables, which follow the guards."""

    g_main_program = property(lambda _: framework.default_main_program())
    g_scope = property(lambda _: executor.global_scope())
    g_startup_program = property(lambda _: framework.default_startup_program())


def _refused(advice: str, *names: str) -> dict[str, Callable[..., NoReturn]]:
    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise Unsupported(f"{name} is not supported: {advice}")

        return refuse

    return {name: refusal(name) for name in names}


def _listed(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _named(*things: Any) -> dict[str, Any]:
    return {thing.__name__: thing for thing in things}


def install() -> None:
    servers = "it belongs to 2018's parameter servers"
    scopes = {"fetch_var": removed.fetch_var, "switch_scope": executor._switch_scope}
    variables = {"get_var": framework._get_var}
    transpilers = _named(removed.InferenceTranspiler)
    transpilers |= _refused(servers, "SimpleDistributeTranspiler")
    old_layers = {
        **_listed(readers),
        **_named(ParallelDo, control_flow.BlockGuard, detection.detection_map, device.get_places),
        **_named(removed.upsampling_bilinear2d),
        **_refused(servers, "ListenAndServ", "Recv", "Send"),
    }
    homes: dict[ModuleType, dict[str, Any]] = {
        fluid: {
            **_listed(trainer),
            **_listed(inferencer),
            **_refused("use Python's threads and queues", *_CONCURRENCY),
            **scopes,
            **variables,
            **transpilers,
            "GPUPlace": core.CUDAPlace,
            "learning_rate_decay": learning_rate_decay,
        },
        backward: {"append_backward_ops": backward.append_backward},
        control_flow: _named(ParallelDo),
        core: {
            "DataType": VarType,
            "GPUPlace": core.CUDAPlace,
            "RecordIOWriter": recordio_writer.RecordIOWriter,
            "is_compile_gpu": core.is_compiled_with_cuda,
        },
        evaluator: _named(removed.Accuracy),
        executor: scopes,
        framework: variables,
        io: _listed(checkpoints)
        | _named(
            removed.get_inference_program,
            removed.get_parameter_value,
            removed.get_parameter_value_by_name,
            removed.load_persistables_if_exist,
        ),
        layers: old_layers | {"metric": metric_op},
        layers.io: _listed(readers),
        transpiler: transpilers,
    }
    for module, names in homes.items():
        vars(module).update(names)
    layers.__all__ += old_layers
    for module in (fluid, executor, framework):
        module.__class__ = WithGlobals
