"""Adds gradients to a program. One backward operator computes all those of a call."""

from collections.abc import Collection, Sequence
from typing import Any

from paddle._src.fluid.framework import Block, Parameter, Variable, as_list, name_of, unique_name
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.gradient_ops import spread_backward
from refluid.compiler import reached_variables
from refluid.core.collection import without_gc
from refluid.errors import Unsupported
from refluid.ir import Role, VarType, grad_name
from refluid.ir.program import LOSS_GRADIENT

__all__ = ["append_backward", "calc_gradient", "error_clip_callback", "gradients"]


def append_backward(
    loss: Variable,
    parameter_list: Collection[Variable | str] | None = None,
    no_grad_set: Collection[Variable | str] | None = None,
    callbacks: Sequence[Any] | None = None,
    checkpoints: Sequence[Variable] | None = None,
) -> list[tuple[Parameter, Variable]]:
    """Declare `x@GRAD` for each variable that the loss depends on.

    Returns (parameter, gradient) pairs for the trainable parameters, or for those listed.
    What lies between `checkpoints` is not kept for the gradients, but computed again.

    Args:
        loss: The variable to differentiate.
        parameter_list: Parameters, or their names.
        no_grad_set: Variables, or names, through which no gradient passes.
        callbacks: Only `[error_clip_callback]` is taken.

    >>> x = fluid.data("x", [None, 4])
    >>> loss = layers.mean(layers.fc(x, 1, param_attr="w", bias_attr=False))
    >>> [(param.name, grad.name) for param, grad in fluid.backward.append_backward(loss)]
    [('w', 'w@GRAD')]
    """
    if not isinstance(loss, Variable):
        raise TypeError(f"the loss must be a Variable, not {type(loss).__name__}")
    for callback in callbacks or ():
        if callback is not error_clip_callback:
            raise Unsupported("callbacks: the gradient operators run as one, with nothing between")
    block = loss.block.program.global_block()
    if parameter_list is None:
        chosen: list[Any] = [each for each in block.iter_parameters() if each.trainable]
    else:
        chosen = [block.var(name_of(each)) for each in parameter_list]
    kept = as_list(checkpoints)
    grads = _append([loss], [None], None, no_grad_set, LOSS_GRADIENT, bool(callbacks), kept)
    return [(parameter, grads[parameter.name]) for parameter in chosen if parameter.name in grads]


def error_clip_callback(block: Any, context: Any) -> None:
    """Given to `append_backward`, as optimizers do, it turns on each variable's `error_clip`.

    It is never called, so `block` and `context` are not read.
    """
    raise Unsupported("error_clip_callback is only for the callbacks of append_backward")


def gradients(
    targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None
) -> list[Variable | None]:
    """The gradient of the targets for each input, or None where no gradient reaches it.

    The results can be differentiated again.

    Args:
        targets, inputs: A variable or a list. The gradient is that of the sum of all the targets'
            values.
        target_gradients: A weight for each target, in its shape. The default is ones.
        no_grad_set: Variables, or names, through which no gradient passes.

    >>> x = layers.assign(np.float32([3]))
    >>> x.stop_gradient = False
    >>> [y] = fluid.gradients(x * x, x)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [6.0]
    """
    targets, names = as_list(targets), [name_of(each) for each in as_list(inputs)]
    seeds = as_list(target_gradients) or [None] * len(targets)
    if len(seeds) != len(targets):
        raise ValueError(f"there are {len(targets)} targets but {len(seeds)} target_gradients")
    for target, seed in zip(targets, seeds):
        if not isinstance(target, Variable):
            raise TypeError(f"a target must be a Variable, not {type(target).__name__}")
        if seed is not None and seed.shape != target.shape:
            raise ValueError(f"{target.name!r} has shape {target.shape}, its gradient {seed.shape}")
    grads = _append(targets, seeds, set(names), no_grad_set, Role.Backward, clip_errors=False)
    return [grads.get(name) for name in names]


def calc_gradient(
    targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None
) -> Any:
    """`gradients`, but the result for one input is not in a list.

    The arguments are as in `gradients`.
    """
    grads = gradients(targets, inputs, target_gradients, no_grad_set)
    return grads[0] if len(grads) == 1 else grads


@without_gc()
def _append(
    targets: list[Variable],
    seeds: list[Variable | None],
    sources: set[str] | None,
    no_grad_set: Any,
    role: Role,
    clip_errors: bool,
    checkpoints: Sequence[Variable] = (),
) -> dict[str, Variable]:
    """Append the operator. Returns the gradient of each variable that it reaches."""
    program = targets[0].block.program
    block = program.current_block()
    variables = list(program.list_vars())
    stopped = {var.name for var in variables if var.stop_gradient}
    stopped.update(map(name_of, as_list(no_grad_set)))
    names = [var.name for var in targets]
    reached = reached_variables(program.ir, names, stopped, sources, block.idx)
    grads = {
        var.name: _declare_gradient(block, var, sparse=var.name in reached.sparse)
        for var in variables
        if var.name in reached.names
        and block._find_var_recursive(var.name) is var
        and var.type is not VarType.LOD_TENSOR_ARRAY
    }
    if not grads:
        return grads
    clipped = [var for var in variables if clip_errors and var.error_clip]
    backward = block.append_op(
        type="backward",
        inputs={"Targets": targets, "Seeds": list(filter(None, seeds)), "Sources": list(grads)},
        outputs={"Grads": list(grads.values())},
        attrs={
            "op_role": role,
            "seeded": [position for position, seed in enumerate(seeds) if seed],
            "stopped": sorted(stopped),
            "checkpoints": list(map(name_of, checkpoints)),
            "clipped": [var.name for var in clipped],
            "clip_min": [var.error_clip.min for var in clipped],
            "clip_max": [var.error_clip.max for var in clipped],
        },
    )
    if role == LOSS_GRADIENT:
        spread_backward(backward)
    _cast_as_reductions_ask(block, grads)
    return grads


def _cast_as_reductions_ask(block: Block, grads: dict[str, Variable]) -> None:
    """A reduction's `in_dtype` is the type of its input's gradient, whatever the input's own."""
    for op in [op for op in block.ir.ops if op.type.startswith("reduce_")]:
        grad, wanted = grads.get(op.inputs["X"][0]), op.attrs.get("in_dtype", -1)
        if grad and wanted not in (-1, grad.dtype):
            types = {"in_dtype": grad.dtype, "out_dtype": wanted}
            emit_in(block, "cast", "", X=grad, Out=grad, op_role=Role.Backward, **types)


def _declare_gradient(block: Block, var: Variable, sparse: bool) -> Variable:
    name = grad_name(var.name)
    while block._find_var_recursive(name):
        name = unique_name.generate(grad_name(var.name))
    kind = VarType.SELECTED_ROWS if sparse else VarType.LOD_TENSOR
    return block.create_var(kind, name, var.shape, var.dtype, var.lod_level)
