"""The eager interpreter's value, and the gradients that a backward pass leaves with it.

Torch keeps a gradient only for a leaf, but Fluid gives one for any value that a script still holds.
So each value on the tape is noted, weakly, and a backward pass asks for all that are alive.
"""

from collections.abc import Sequence
from typing import Any, Self
from weakref import getweakrefs, ref

import torch
from torch import Tensor

from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, LoD

# Stands for a gradient of zeros, which are made only if they are read.
_CLEARED = object()
_new = object.__new__


# The values on the tape. Each leaves as it dies: thousands of dead references would keep waking
# the garbage collector.
_noted: set[ref["EagerTensor"]] = set()
note, forget = _noted.add, _noted.discard


def _note_once(value: "EagerTensor") -> None:
    # The set would compare two references to one value with `==`, which is an operator.
    if not any(each.__callback__ is forget for each in getweakrefs(value)):
        note(ref(value, forget))


def _on_tape() -> list["EagerTensor"]:
    values = []
    for each in _noted.copy():
        value = each()
        if value is not None and getattr(value.rows, "requires_grad", False) and not value._freed:
            values.append(value)
        else:
            forget(each)
    return values


class EagerTensor:
    """A tensor with its LoD. In place of the tensor it may hold sparse rows, or nothing yet."""

    rows: Any = None
    lod: LoD = NO_LOD
    # Whether its memory may be overwritten, as a parameter's is. No other value shares that.
    mutable = False
    _grad: Any = None
    # Whether a backward pass has freed its history, and whether one started from it.
    _freed = _was_root = False
    # While gradients stop here: the tensor on the tape, and the hook that holds them back.
    _stopped: tuple[Tensor, Any] | None = None

    @classmethod
    def wrap(cls, rows: Any, lod: LoD = NO_LOD) -> Self:
        value = _new(cls)
        value.rows = rows
        if lod:
            value.lod = lod
        if getattr(rows, "requires_grad", False):
            note(ref(value, forget))
        return value

    @property
    def requires_grad(self) -> bool:
        """Setting it to False also cuts the paths through the uses that were made before."""
        return getattr(self.rows, "requires_grad", False)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        rows = self.rows
        if wanted == self.requires_grad or not isinstance(rows, Tensor):
            return
        if not wanted:
            hook = rows.grad_fn and rows.grad_fn.register_prehook(_without(rows.output_nr))
            self.rows, self._stopped = rows.detach(), (rows, hook)
        elif self._stopped:
            (self.rows, hook), self._stopped = self._stopped, None
            if hook:
                hook.remove()
            _note_once(self)
        elif rows.is_floating_point():
            self.rebind(rows.detach().requires_grad_(), self.lod)

    def rebind(self, rows: Any, lod: LoD = NO_LOD) -> None:
        """Hold another tensor, with its history."""
        self.rows, self.lod, self._stopped = rows, lod, None
        self._freed = self._was_root = False
        if self.requires_grad:
            _note_once(self)

    @property
    def grad_value(self) -> Tensor | SparseRows | None:
        """What the last backward pass to reach it gave. Other values may share it: do not write."""
        if self._grad is _CLEARED:
            self._grad = torch.zeros_like(self.rows)
        return self._grad

    @grad_value.setter
    def grad_value(self, grad: Tensor | SparseRows | None) -> None:
        self._grad = grad

    def zero_grad(self) -> None:
        """A dense gradient becomes zeros, and a sparse one is dropped."""
        self._grad = None if self._grad is None or type(self._grad) is SparseRows else _CLEARED


def _without(position: int) -> Any:
    return lambda grads: (*grads[:position], None, *grads[position + 1 :])


def backward(root: EagerTensor, retain_graph: bool) -> None:
    """Give each value that `root` depends on its gradient, in place of the one that it had."""
    if not root.requires_grad or root._was_root:
        return
    values = _on_tape()
    grads = gradients([root.rows], [None], [value.rows for value in values], retain_graph)
    for value, grad in zip(values, grads):
        if grad is not None:
            value._grad = grad
            if not (retain_graph or value.rows.is_leaf):
                value._freed = True
    root._was_root = root._freed


def gradients(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool = False,
) -> list[Any]:
    """The gradient for each input: a tensor, sparse rows, or None if the outputs do not use it."""
    seeds = [torch.ones_like(out) if seed is None else seed for out, seed in zip(outputs, seeds)]
    try:
        # `torch.autograd.grad` would check each input again, and import SymPy for the seeds.
        grads = torch.autograd.graph._engine_run_backward(
            tuple(outputs), tuple(seeds), retain_graph, create_graph, tuple(inputs), True, False
        )
    except RuntimeError as error:
        if "second time" not in str(error):
            raise
        raise EnforceNotMet(
            "the gradient must pass operators that an earlier backward has freed: give that one "
            "retain_graph=True, or detach() the variables that are carried over"
        ) from None
    return [
        SparseRows(grad._indices()[0], grad._values(), len(grad))
        if grad is not None and grad.is_sparse
        else grad
        for grad in grads
    ]
