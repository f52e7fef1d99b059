"""The interpreter of `bind` in dygraph mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import torch

from paddle._src.fluid.framework.emit import run_op
from paddle._src.fluid.framework.error_context import at_call_site
from paddle._src.fluid.framework.mode import tape_switch
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.framework.variable import as_list
from refluid.core.primitive import Primitive
from refluid.core.values import describe
from refluid.eager import EagerInterpreter
from refluid.errors import EnforceNotMet
from refluid.runtime.memory import keep_freed_memory

if TYPE_CHECKING:
    from paddle._src.fluid.framework.program import Program

_MOST_INPUTS_SHOWN = 8


class Tracer(EagerInterpreter):
    """Runs each operator at once, and puts it on the tape if that is switched on."""

    def __init__(self, place: Any, program: Program) -> None:
        super().__init__(place.device, VarBase)
        keep_freed_memory()
        self.place, self.program = place, program
        self._parameters: WeakValueDictionary[int, VarBase] = WeakValueDictionary()
        # Called with each new parameter, once that has its first value.
        self.parameter_hook: Any = None

    def add_parameter(self, parameter: VarBase) -> None:
        self._parameters[id(parameter)] = parameter
        if self.parameter_hook and parameter.rows is not None:
            self.parameter_hook(parameter)

    def all_parameters(self) -> list[Any]:
        """The live parameters that were made in its guard."""
        return list(self._parameters.values())

    def interpret(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        try:
            if out or op.in_place or not tape_switch.on:
                with torch.set_grad_enabled(tape_switch.on and torch.is_grad_enabled()):
                    return self(op, values, attrs, out, name)
            call = self.call_for(op, attrs) if attrs else self._calls.get(op)
            return (call or self.call_for(op, attrs))(*values)
        except Exception as error:
            if op.name.startswith("call_python"):
                raise  # It is the user's own.
            label = name if op.internal and name else op.name  # What it stands in for.
            raise at_call_site(_explained(error, op, values, attrs, label)) from None

    # Both are stated, since asking a method for what it lacks is slow.
    vars(interpret).update(is_eager=True, builds_only=False)

    def assign(self, target: Any, result: Any) -> None:
        """A variable that is not state takes the history, unless it was told to stop gradients."""
        if result.requires_grad and not target.persistable:
            if vars(target).get("_stop_gradient"):
                result = VarBase.wrap(result.rows.detach(), result.lod)
            else:
                target.mutable = False  # It leaves the array that `to_variable` shared with it.
        super().assign(target, result)

    @property
    def _train_mode(self) -> bool:
        return tape_switch.on

    @_train_mode.setter
    def _train_mode(self, on: bool) -> None:
        tape_switch.set(on)

    def trace_op(
        self, type: str, inputs: Any, outputs: Any, attrs: Any, stop_gradient: bool = False
    ) -> None:
        """Run an operator, given the arguments of `append_op`."""
        run_op(type, inputs, outputs, attrs, stop_gradient)

    def train_mode(self) -> None:
        tape_switch.set(True)

    def eval_mode(self) -> None:
        tape_switch.set(False)


def _explained(
    error: Exception, op: Primitive, values: Sequence[Any], attrs: dict[str, Any], label: str
) -> Exception:
    """Inputs are checked only now, and the shape rule's words are preferred to torch's."""
    inputs = [
        (slot.name, each) for slot, group in zip(op.inputs, values) for each in as_list(group)
    ]
    for slot, each in inputs:
        if not isinstance(each, VarBase):
            advice = ": convert it with to_variable" if hasattr(each, "__array__") else ""
            kind = "a program's variable" if hasattr(each, "ir") else type(each).__name__
            return TypeError(
                f"{label}: {slot} must be a Variable of dygraph mode, not {kind}{advice}"
            )
        if each.rows is None:
            return EnforceNotMet(f"{label}: {slot} has no value: nothing has written it")
    try:
        given = {name: value for name, value in attrs.items() if value is not None}
        op.check_input_slots([slot for slot, _ in inputs])
        decoded = op.defaults | given if op.internal else op.decode_attrs(given)
        if op.infer and not isinstance(error, EnforceNotMet):
            groups = [[each.spec for each in as_list(group)] for group in values]
            groups += [[]] * (len(op.inputs) - len(groups))
            specs = [
                (g if slot.many else g[0]) if g else None for slot, g in zip(op.inputs, groups)
            ]
            op.output_specs(specs, decoded)
    except (EnforceNotMet, TypeError, ValueError) as refusal:
        error = refusal
    except IndexError:
        error = EnforceNotMet("an input has the wrong number of axes")
    shown = inputs[:_MOST_INPUTS_SHOWN]
    listed = "".join(f"\n  {slot} = {describe(each.rows, each.lod)}" for slot, each in shown)
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    known = isinstance(error, EnforceNotMet | TypeError | ValueError)
    return (type(error) if known else EnforceNotMet)(f"{label}: {reason}{listed}")
