"""Commands for the shards of a joined batch, so that its step stays one launch."""

from refluid.backends.cpu.jit.launch import NativeRoutine
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.views import parts_of
from refluid.core.checks import check_size
from refluid.core.values import Ragged
from refluid.ops.state.places import (
    mean_by_place,
    mean_by_place_grad,
    shard_sizes,
    split_by_place,
    with_shard_lods,
)

_MEAN, _MEAN_GRADIENT = NativeRoutine("places.mean"), NativeRoutine("places.mean_gradient")


def _calls(routine: NativeRoutine, numbers: Ref, rows: Ref, sizes: list[int]) -> bytes:
    """A call for each place, with its own number and its shard."""
    check_size("the places' numbers", numbers, len(sizes))  # type: ignore[arg-type]
    pairs = zip(parts_of(numbers, 0, [1] * len(sizes)), parts_of(rows, 0, sizes))
    return b"".join(routine.call(one.address, shard.address, shard.numel()) for one, shard in pairs)


@mean_by_place.command()
def _mean(recorder: Recorder, x: Ragged, places: Ragged, *, count: int, depth: int) -> Ref:
    out = recorder.empty(count)
    recorder.launch([_calls(_MEAN, out, x.rows, shard_sizes(x, places, depth))])
    return out


@mean_by_place_grad.command()
def _mean_grad(recorder: Recorder, grad: Ref, x: Ragged, places: Ragged, *, depth: int) -> Ref:
    out = recorder.empty(*x.rows.shape)
    recorder.launch([_calls(_MEAN_GRADIENT, grad, out, shard_sizes(x, places, depth))])
    return out


@split_by_place.command(
    when=lambda x: x.dtype.numpy.itemsize in (4, 8), exempt=["X"], strided=True, view=True
)
def _split(recorder: Recorder, x: Ragged, places: Ragged, *, depth: int) -> list[Ragged]:
    return with_shard_lods(parts_of(x.rows, 0, shard_sizes(x, places, depth)), x, places)
