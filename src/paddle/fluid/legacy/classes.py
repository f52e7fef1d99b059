"""The old arguments and methods of classes that 1.8.5 still has."""

import inspect
from functools import wraps
from typing import Any

from paddle.fluid import layers, optimizer
from paddle.fluid.executor import Executor
from paddle.fluid.framework import Block, Operator, Program, Variable
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.legacy.arguments import Function, Spelling, accepting
from paddle.fluid.parallel_executor import ParallelExecutor
from paddle.fluid.param_attr import ParamAttr, WeightNormParamAttr
from paddle.fluid.scoring import Evaluator
from refluid.errors import Unsupported
from refluid.runtime import LoDTensor

# These methods have since gained a leading underscore.
_ONCE_PUBLIC = {
    Block: "clone_variable insert_op prepend_op remove_op remove_var rename_var slice_ops "
    "sync_with_cpp var_recursive",
    Evaluator: "create_state",
    LoDTensor: "get_dims",
    Operator: "rename_input rename_output set_attr",
    optimizer.Optimizer: "global_learning_rate",
    ParamAttr: "to_attr to_kwargs",
    Program: "create_block inference_optimize optimized_guard prune rollback sync_with_cpp",
    Variable: "set_error_clip",
}
_OPTIMIZERS = "Adadelta Adagrad Adam Adamax DecayedAdagrad Ftrl Momentum RMSProp SGD"
_ATTR = "name initializer learning_rate regularizer trainable gradient_clip do_model_average"
_WINDOWS = "min_average_window max_average_window"


def _clipped(init: Function, clip: Any, attr: Any, /, **kwargs: Any) -> None:
    init(attr, **kwargs)
    attr.gradient_clip = clip


def _with_clip(to_kwargs: Function) -> Function:
    @wraps(to_kwargs)
    def call(attr: Any, with_initializer: bool = False) -> dict[str, Any]:
        return to_kwargs(attr, with_initializer) | {"gradient_clip_attr": attr.gradient_clip}

    return call


def _counting(init: Function, step: Variable, trainer: Any, /, **kwargs: Any) -> None:
    init(trainer, **kwargs)
    finish_update = trainer._finish_update

    def finish_and_count(block: Block, parameters_and_grads: Any) -> None:
        finish_update(block, parameters_and_grads)
        layers.increment(step)

    trainer._finish_update = finish_and_count


def _without_lars(init: Function, decay: float, /, *args: Any, **kwargs: Any) -> None:
    if decay:
        raise Unsupported("LARS_weight_decay: use fluid.optimizer.LarsMomentum")
    init(*args, **kwargs)


def _on_first(init: Function) -> Function:
    @wraps(init)
    def call(executor: Executor, place: Any = None) -> None:
        init(executor, place[0] if isinstance(place, list | tuple) and place else place)

    return accepting(call, Spelling(renamed={"places": "place"}))


def _optimizer_spelling(kind: type) -> Spelling:
    names = list(inspect.signature(kind).parameters)
    own = names[: names.index("parameter_list")]
    if "use_nesterov" in names:
        own.append("use_nesterov")
    return Spelling(
        [" ".join([*own, *rest]) for rest in (["global_step"], ["regularization", "name"])],
        handled={"global_step": _counting, "LARS_weight_decay": _without_lars},
    )


def _float_element(tensor: LoDTensor, index: int) -> float:
    return float(tensor._tensor().reshape(-1)[index])


def install() -> None:
    clips = {"gradient_clip": _clipped, "clip": _clipped}
    optimizers = [getattr(optimizer, name) for name in _OPTIMIZERS.split()]
    spellings: dict[Any, Spelling] = {
        **{kind: _optimizer_spelling(kind) for kind in optimizers},
        optimizer.ModelAverage: Spelling(
            [
                f"average_window_rate params_grads {_WINDOWS}",
                f"params_grads average_window_rate {_WINDOWS}",
            ],
            ignored=["params_grads"],
        ),
        layers.While: Spelling(["cond name"]),
        ParallelExecutor: Spelling(ignored=["num_threads", "allow_op_delay"]),
        ParamAttr: Spelling([_ATTR], handled=clips),
        WeightNormParamAttr: Spelling([f"dim {_ATTR}"], handled=clips),
    }
    for kind, old in spellings.items():
        kind.__init__ = accepting(kind.__init__, old)
    members = [
        (Executor, "__init__", _on_first(Executor.__init__)),
        (LayerHelper, "create_tmp_variable", LayerHelper.create_variable_for_type_inference),
        (LoDTensor, "get_float_element", _float_element),
        (ParamAttr, "_to_kwargs", _with_clip(ParamAttr._to_kwargs)),
        (ParamAttr, "gradient_clip", None),
    ]
    for owner, name, member in members:
        setattr(owner, name, member)
    for owner, names in _ONCE_PUBLIC.items():
        for name in names.split():
            setattr(owner, name, inspect.getattr_static(owner, f"_{name}"))
