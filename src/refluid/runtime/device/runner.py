"""Runs a plan on a device: an operator at a time, or as a CUDA graph once its shapes repeat."""

import logging
import warnings
import weakref
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from refluid.compiler import Options, Plan
from refluid.core.dispatch import in_reference_mode
from refluid.core.modes import is_transformed
from refluid.core.primitive import Tag
from refluid.core.transfers import copy_all, known_on_host
from refluid.core.values import Ragged
from refluid.ops.autodiff.tape import recompute
from refluid.ops.state.transaction import save_for_rollback
from refluid.runtime.device.captured import CapturedRun
from refluid.runtime.device.checked import run_checked
from refluid.runtime.device.graph_pool import pool_of
from refluid.runtime.device.recorder import Recorder
from refluid.runtime.device.self_check import run_and_compare
from refluid.runtime.transaction import owned

GRAPHS_A_PLAN = 32
# Runs with the same shapes before one is captured. It doubles for each graph that did not pay.
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 4096
_REPLAYS_THAT_PAY = 32
_log = logging.getLogger("refluid.cuda_graphs")
Group = Sequence[Ragged]


@dataclass
class _Shapes:
    """What is known of runs with one set of shapes and LoDs."""

    runs: int = 0
    captured: CapturedRun | None = None
    is_checked: bool = False


class DeviceRunner:
    """Stands in for `plan.run`. The new values of written variables are tensors of their own."""

    def __init__(self, plan: Plan, reads: Sequence[str], options: Options) -> None:
        self._plan, self._device, self._pool = plan, options.device, pool_of(options.device)
        self._uses_graphs = options.cuda_graphs and not options.hooks and _is_self_contained(plan)
        self._shapes: dict[Hashable, _Shapes] = {}
        self._patience = _LEAST_PATIENCE
        fed = len(plan.graph.feeds)
        position = {reads[index]: at for at, index in enumerate(plan.state, fed)}
        self._updated = sorted({position[name] for name in plan.updated})
        # The inputs that are other tensors at each run.
        self._copied = {*range(fed), *(position[n] for n in plan.written if n in position)}
        self._replaced: dict[int, weakref.ref[Tensor]] = {}
        self._buffers = weakref.WeakValueDictionary[Hashable, Tensor]()

    def __call__(self, *groups: Group) -> list[Ragged]:
        if self._uses_graphs and (key := _signature(groups[0])) is not None:
            with self._pool.lock:
                if self._uses_graphs:
                    return self._run(self._record_of(key), groups)
        return self._plain(groups)

    def _plain(self, groups: Sequence[Group], recorder: Recorder | None = None) -> list[Ragged]:
        context = recorder.watching(capturing=False) if recorder else nullcontext()
        results = run_checked(self._plan, groups, context)
        originals, copies = [], []
        for at, name in enumerate(self._plan.written, len(results) - len(self._plan.written)):
            value, lod = results[at]
            if name in self._plan.fresh:
                continue
            if isinstance(value, Tensor):
                originals.append(value)
                copies.append(torch.empty_like(value, memory_format=torch.contiguous_format))
            results[at] = Ragged(copies[-1] if isinstance(value, Tensor) else owned(value), lod)
        with torch.no_grad():
            copy_all(copies, originals)
        return results

    def _record_of(self, key: Hashable) -> _Shapes:
        # Putting it back last makes the first the least recently used.
        shapes = self._shapes[key] = self._shapes.pop(key, _Shapes())
        if len(self._shapes) > GRAPHS_A_PLAN:
            self._drop_graph(self._shapes.pop(next(iter(self._shapes))))
        return shapes

    def _drop_graph(self, shapes: _Shapes) -> None:
        if shapes.captured:
            paid = shapes.captured.replays >= _REPLAYS_THAT_PAY
            self._patience = _LEAST_PATIENCE if paid else min(2 * self._patience, _MOST_PATIENCE)
        shapes.runs, shapes.captured, shapes.is_checked = 0, None, False

    def _run(self, shapes: _Shapes, groups: Sequence[Group]) -> list[Ragged]:
        inputs = [*groups[0], *groups[1], *groups[2]]
        if shapes.captured and (changed := shapes.captured.changed(inputs)):
            if shapes.captured.replays < _REPLAYS_THAT_PAY:
                self._note_replaced({at: inputs[at].rows for at in changed})
            self._drop_graph(shapes)
        if not (captured := shapes.captured):
            shapes.runs += 1
            repeats = shapes.runs > self._patience
            return self._capture(shapes, groups) if repeats else self._plain(groups)
        if not captured.feeds_are_in_range(inputs):
            return self._plain(groups)  # It raises, and names the operator.
        if shapes.is_checked:
            return captured.replay(inputs)
        results, fault = run_and_compare(
            partial(captured.replay, inputs),
            partial(self._plain, groups),
            [inputs[at].rows for at in self._updated],
            self._device,
        )
        shapes.is_checked = True
        if fault:
            self._give_way(fault, warn=True)
        return results

    def _note_replaced(self, values: dict[int, object]) -> None:
        """What is set again and again, such as a learning rate, gets a buffer from now on."""
        for at, value in values.items():
            if at in self._replaced and self._replaced[at]() is not value:
                self._copied.add(at)
            elif isinstance(value, Tensor):
                self._replaced[at] = weakref.ref(value)

    def _buffer_for(self, at: int, tensor: Tensor) -> Tensor:
        """The graphs of all shapes share it. That of a feed is contiguous."""
        key = at, tensor.dtype, tensor.shape
        if (buffer := self._buffers.get(key)) is None:
            is_feed = at < len(self._plan.graph.feeds)
            layout = torch.contiguous_format if is_feed else torch.preserve_format
            buffer = self._buffers[key] = torch.empty_like(tensor, memory_format=layout)
        return buffer

    def _capture(self, shapes: _Shapes, groups: Sequence[Group]) -> list[Ragged]:
        """Run it plainly, as the warm-up, and then capture it."""
        recorder = Recorder()
        results = self._plain(groups, recorder)
        obstacle = recorder.obstacle
        if not (recorder.launches and all(self._is_on_device(rows) for rows, _ in results)):
            obstacle = obstacle or "it computes nothing, or gives more than dense tensors"
        if obstacle:
            self._give_way(obstacle, warn=False)
            return results
        inputs = [*groups[0], *groups[1], *groups[2]]
        copied = [at for at in sorted(self._copied) if self._is_on_device(inputs[at].rows)]
        try:
            buffers = {at: self._buffer_for(at, inputs[at].rows) for at in copied}
            shapes.captured = CapturedRun(
                self._plan, groups[:3], buffers, self._updated, recorder, self._pool
            )
        except Exception as error:
            failure = f"its capture raised {type(error).__name__}: {error}"
            self._give_way(recorder.obstacle or failure, warn=not recorder.obstacle)
        return results

    def _is_on_device(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.device == self._device

    def _give_way(self, reason: str, warn: bool) -> None:
        """A program that by its nature cannot be a graph is no cause for a warning."""
        self._uses_graphs = False
        self._shapes.clear()
        message = f"this program runs without a CUDA graph: {' '.join(reason.split()):.400}"
        if warn:
            warnings.warn(message, stacklevel=2)
        else:
            _log.info(message)


def _is_self_contained(plan: Plan) -> bool:
    """Whether launches are all that it does.

    Recomputation also saves the generator's state, and a user's own operator may do anything.
    """
    return not any(
        op is recompute
        or (Tag.EFFECT in op.tags and op is not save_for_rollback)
        or (Tag.PER_RUN in op.tags and not op.internal)
        for op in {node.op for node in plan.graph.walk()}
    )


def _signature(fed: Group) -> Hashable:
    """All but the state that decides what a run launches, or None if it cannot be a graph."""
    if is_transformed() or not all(isinstance(x, Tensor) and not x.requires_grad for x, _ in fed):
        return None
    return (
        *((rows.dtype, rows.shape, lod, known_on_host(rows) is None) for rows, lod in fed),
        in_reference_mode(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
    )
