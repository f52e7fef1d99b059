"""One run of a plan as a CUDA graph, with the memory that it reads and writes."""

import weakref
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from torch import Tensor

from refluid.compiler import Plan
from refluid.compiler.codegen.errors import error_context
from refluid.core.checks import check_indices
from refluid.core.error_flags import ErrorFlags
from refluid.core.transfers import clone_all, copy_all, known_on_host, to_host
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.runtime.device.checked import run_flagged
from refluid.runtime.device.graph_pool import GraphPool
from refluid.runtime.device.recorder import Recorder
from refluid.runtime.transaction import UndoLog


class CapturedRun:
    """Inputs are the feeds, the state and the constants in one list.

    The graph uses an input where it lies, and so sees what is written to it. But the feeds and
    some others have `buffers`, by position, which are filled before each replay, so these may be
    other tensors each time. `updated` are the positions that the plan overwrites.
    """

    def __init__(
        self,
        plan: Plan,
        groups: Sequence[Sequence[Ragged]],
        buffers: dict[int, Tensor],
        updated: Collection[int],
        recorder: Recorder,
        pool: GraphPool,
    ) -> None:
        inputs = [value for group in groups for value in group]
        self.replays = 0
        self._pool, self._recorder, self._undo = pool, recorder, UndoLog()
        self._lods = [lod for _, lod in inputs]
        self._buffers = buffers
        self._copied_back = [at for at in updated if at in buffers]
        # Weakly, so that a graph does not keep a dropped model's weights.
        self._in_place = {
            at: weakref.ref(value) if isinstance(value, Tensor) else lambda value=value: value
            for at, (value, _) in enumerate(inputs)
            if at not in buffers
        }
        known = (at for at, (rows, _) in enumerate(groups[0]) if known_on_host(rows) is not None)
        self._flags = ErrorFlags(error_context, {id(self._buffers[at]): at for at in known})
        own = [Ragged(self._buffers.get(at, value), lod) for at, (value, lod) in enumerate(inputs)]
        spans = pairwise(accumulate(map(len, groups), initial=0))
        self._fill_buffers(inputs)
        with pool.capturing() as self._graph, recorder.watching(capturing=True):
            given = [own[start:end] for start, end in spans]
            results = run_flagged(plan, self._flags, *given, [Ragged(self._undo)])
            self._outputs = [rows.detach().contiguous() for rows, _ in results]
            self._flags.gather()
        self._output_lods = [lod for _, lod in results]

    def changed(self, inputs: Sequence[Ragged]) -> list[int]:
        """The positions of the inputs that the graph cannot take."""
        changed = [at for at, held in self._in_place.items() if held() is not inputs[at][0]]
        for at, buffer in self._buffers.items():
            value = inputs[at][0]
            if not (isinstance(value, Tensor) and _same_type(value, buffer)):
                changed.append(at)
        if [lod for _, lod in inputs] != self._lods:
            changed += [at for at, (_, lod) in enumerate(inputs) if lod != self._lods[at]]
        return changed

    def feeds_are_in_range(self, inputs: Sequence[Ragged]) -> bool:
        """Make the checks of fed indices that the operators would make on the host."""
        for at, shape, strides, start, size, ignored in self._flags.fed_checks:
            fed = to_host(inputs[at][0]).contiguous()
            try:
                indices = fed.as_strided(shape, strides, fed.storage_offset() + start)
                check_indices("index", indices, size, ignored)
            except EnforceNotMet:
                return False
        return True

    def _fill_buffers(self, inputs: Sequence[Ragged]) -> None:
        self._pool.follow_last_use()
        copy_all(list(self._buffers.values()), [inputs[at][0] for at in self._buffers])

    def replay(self, inputs: Sequence[Ragged]) -> list[Ragged]:
        """The results, in tensors of their own. A set flag undoes the updates, and raises."""
        self._fill_buffers(inputs)
        self._graph.replay()
        self.replays += 1
        results = list(map(Ragged, clone_all(self._outputs), self._output_lods))
        try:
            self._flags.raise_if_set()
        except BaseException:
            self._undo.restore()
            raise
        back = self._copied_back
        copy_all([inputs[at][0] for at in back], [self._buffers[at] for at in back])
        return results


def _same_type(tensor: Tensor, other: Tensor) -> bool:
    return tensor.dtype is other.dtype and tensor.shape == other.shape
