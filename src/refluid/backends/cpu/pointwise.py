"""Chains of pointwise operators, and tanh, which torch computes slowly on some processors."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.common.pointwise import recorded
from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch, padded, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.forking import fork_safe_lock
from refluid.core.formulas.expressions import Formula
from refluid.core.primitive import REGISTRY, Primitive
from refluid.core.values import VAR_TYPES
from refluid.core.vjp import differentiated_by_vjp
from refluid.ir import VarSpec
from refluid.ops.math.activations import tanh
from refluid.ops.math.basic import cast
from refluid.ops.math.pointwise import flattened, formula_of, map_slots, pointwise

_TANH = NativeRoutine("pointwise.tanh")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16
_MOST_FORMULAS = 256  # kept for each operator
_import_lock = fork_safe_lock()


@tanh.kernel("cpu", torch.float32, when=lambda x: x.numel() >= _FEWEST_VALUES and x.is_contiguous())
@differentiated_by_vjp(tanh)
def _tanh(x: Tensor) -> Tensor:
    out, count = torch.empty_like(x), x.numel()
    share = padded(-(-count // threads_for(count * _WORK_PER_VALUE)))
    parts = ((start, min(share, count - start)) for start in range(0, count, share))
    launch([_TANH.call(address(x, start), address(out, start), size) for start, size in parts])
    return out


@cache
def _planner() -> Callable[..., Any]:
    with _import_lock:
        return importlib.import_module("refluid.backends.cpu.generated.launches").plan_launch


@pointwise.kernel("cpu", exempt=["LoDs"])
def _pointwise(inputs: list[Tensor], lods: list[Tensor], *, formula: Formula) -> list[Tensor]:
    layouts = tuple([(x.shape, x.stride(), x.dtype) for x in inputs])
    plan = _planner()(formula, layouts, torch.get_num_threads())
    return recorded(partial(_run, plan), formula, inputs) if plan else NotImplemented


def _run(plan: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = [
        torch.empty_strided(*each, dtype=torch.float32, device="cpu") for each in plan.outputs
    ]
    launch(plan.chains([x.data_ptr() for x in (*inputs, *outputs)]))
    return outputs


@pointwise.command(exempt=["X", "LoDs"], strided=True)
def _record(recorder: Recorder, inputs: list[Ref], *, formula: Formula) -> Any:
    layouts = tuple((x.shape, x.strides, x.dtype) for x in inputs)
    if not (plan := _planner()(formula, layouts, torch.get_num_threads())):
        return NotImplemented
    outputs = [recorder.empty(*each.shape).as_strided(*each) for each in plan.outputs]
    recorder.keep(plan)
    recorder.launch(plan.chains([x.address for x in (*inputs, *outputs)]))
    return outputs


def _define_command(op: Primitive) -> None:
    formulas: dict[object, tuple[Formula, list[int]] | None] = {}

    def computes(*specs: Any, **attrs: Any) -> bool:
        found = formula_of(op, specs, attrs)
        return found is not None and len(found[0].steps) > 1

    @op.command(when=computes, exempt=["X"] if op is cast else (), strided=True)
    def record(recorder: Recorder, *inputs: Any, **attrs: Any) -> Any:
        refs = flattened(inputs)
        # A formula depends on no size, and tracing it costs more than the rest of a recording.
        key = repr(attrs), *[each is None for each in inputs], *[(x.ndim, x.dtype) for x in refs]
        if (found := formulas.get(key)) is None:
            if len(formulas) >= _MOST_FORMULAS:
                formulas.clear()
            specs = map_slots(inputs, lambda x: VarSpec((-1,) * x.ndim, VAR_TYPES[x.dtype]))
            found = formulas[key] = formula_of(op, specs, attrs)
        assert found is not None
        outputs = _record(recorder, [refs[each] for each in found[1]], formula=found[0])
        return outputs if outputs is NotImplemented else outputs[0]


for _op in REGISTRY.values():
    if _op.formula_rule:
        _define_command(_op)
