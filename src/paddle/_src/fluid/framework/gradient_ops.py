"""Shows a loss's gradient as the original did, with a `_grad` operator for each forward one.

Toolkits follow these from a weight to what depends on it. `ir.gradient_ops` folds them again.
"""

from collections.abc import Mapping

from paddle._src.fluid.framework.operator import Operator
from refluid.ir import OpDesc, Role, grad_name
from refluid.ops import REGISTRY


def spread_backward(backward: Operator) -> None:
    """Hand the sources of a block's last operator, a `backward`, to gradient operators after it."""
    block, start = backward.block, backward.ir
    grads = dict(zip(start.inputs.pop("Sources"), start.outputs["Grads"]))
    forward = [op for op in reversed(block.ir.ops) if op.role in (Role.Forward, Role.Loss)]
    (loss,) = start.inputs["Targets"]
    if last := next((op for op in forward if loss in op.output_names), None):
        last.role = Role.Loss
    ops = [op for each in forward if (op := _gradient_op(each, grads))]
    for op in ops:
        block._place(len(block.ir.ops), Operator(block, op))

    writers = {name: op for op in ops for name in op.output_names}
    start.outputs["Grads"] = [g for name, g in grads.items() if name == loss or g not in writers]
    start.attrs |= {"variables": list(grads), "gradients": list(grads.values())}
    for parameter in block.program.global_block().iter_parameters():
        if (grad := grads.get(parameter.name)) and parameter.trainable:
            attrs = writers.get(grad, start).attrs
            attrs["op_role_var"] = [*attrs.get("op_role_var", ()), parameter.name, grad]
    block.program.ir.bump_version()


def _gradient_op(forward: OpDesc, grads: Mapping[str, str]) -> OpDesc | None:
    """It reads the forward inputs, and the outputs with their gradients. Its terms add up."""

    def gradient_slots(slots: Mapping[str, list[str]]) -> dict[str, list[str]]:
        found = {slot: [grads[n] for n in names if n in grads] for slot, names in slots.items()}
        return {grad_name(slot): names for slot, names in found.items() if names}

    if forward.type not in REGISTRY or not (given := gradient_slots(forward.outputs)):
        return None
    no_grad = REGISTRY[forward.type].no_grad
    outputs = gradient_slots({s: names for s, names in forward.inputs.items() if s not in no_grad})
    if not outputs:
        return None
    op = forward.copy()
    op.inputs |= {slot: names for slot, names in op.outputs.items() if grad_name(slot) in given}
    op.inputs |= given
    op.type, op.outputs, op.role, op.callbacks = f"{op.type}_grad", outputs, Role.Backward, ()
    # A block is the body of one operator.
    op.attrs.pop("sub_block", None)
    op.attr_types.pop("sub_block", None)
    return op
